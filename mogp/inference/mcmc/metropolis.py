"""What the Metropolis steps on hyperparameters share: a weak prior, and proposals that learn their shape."""

import numpy as np

# The variational fit leaves most log hyperparameters without a prior, which makes their posterior improper.
ANCHOR_SD = 2.0
_ACCEPTANCE = 0.3
_DISPERSION = 2.0  # posterior standard deviations
_MOST_DISPERSED = 0.5  # a standard deviation, in log units


def anchor_log_prior(offsets: np.ndarray) -> float:
    """Of log hyperparameters at these offsets from the variational fit's."""
    return -0.5 * float(offsets @ offsets) / ANCHOR_SD**2


def walk_root(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The root [K, F] of a first random-walk proposal in the F `free` parameters (Roberts, Gelman and Gilks 1997)."""
    return np.diag(2.38 / np.sqrt(free.sum() * (curvature + ANCHOR_SD**-2)))[:, free]


def dispersed(parameters: np.ndarray, root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A start for one chain, further from the others than the posterior is wide, so that R-hat means something."""
    spread = _DISPERSION * np.linalg.norm(root, axis=1)
    shrink = _MOST_DISPERSED / np.maximum(spread, _MOST_DISPERSED)
    return parameters + _DISPERSION * shrink * (root @ rng.standard_normal(root.shape[1]))


def adapted(root: np.ndarray, z: np.ndarray, log_ratio: float, rate: float) -> np.ndarray:
    """Stretches a proposal that was root · z if it was likelier to be accepted than is best, and shrinks it if not.

    Most of all along z (Vihola 2012). A `rate` of zero, as after warm-up, leaves it as it is.
    """
    excess = rate * (np.exp(min(np.nan_to_num(log_ratio, nan=-np.inf), 0.0)) - _ACCEPTANCE)
    along = (np.sqrt(1 + excess) - 1) * np.outer(root @ z, z) / (z @ z)
    return (root + along) * np.exp(0.3 * excess)
