"""Which of the local prior's parts a model has, and where its mixing starts."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from sklearn.utils.extmath import randomized_svd

from mogp.local.mixing import LatentMixing

LEAST_VARIANCE = 1e-9  # of white noise on each standardised output, which keeps repeated outputs from being singular
_MOST_FACTORED_ROWS = 4000


@dataclass(frozen=True)
class LocalStructure:
    num_nodes: int  # with fewer than the outputs, each output has a specific process too
    varies: bool = True  # whether variances and correlations may change with the input
    specific_signal: bool = True  # False leaves the specific processes white
    ties: tuple[int, ...] = ()  # how many latents share each kernel, smoothest first; the rest have their own


def start_mixing(Y: np.ndarray, steps: np.ndarray, num_nodes: int) -> LatentMixing:
    """From a complete table, and differences between neighbouring rows of it.

    The nodes are uncorrelated in both, and sorted from smooth to rough: maximum autocorrelation factors (Switzer and
    Green 1984). If they are fewer than the outputs, factor analysis finds their span first.
    """
    P = Y.shape[1]
    if not num_nodes:
        return LatentMixing(np.zeros((0, P)), np.zeros((P, 0)))
    mixing = LatentMixing(np.eye(P), np.eye(P))
    if num_nodes < P:
        parts = [part[:: len(part) // _MOST_FACTORED_ROWS + 1] for part in (Y, steps)]
        both = np.vstack([part / (np.linalg.norm(part) + 1e-30) for part in parts]).astype(float)
        totals = np.square(both).sum(0) + LEAST_VARIANCE
        unique = totals / 2
        for _ in range(4):
            scale = np.sqrt(unique)
            _, values, axes = randomized_svd(both / scale, num_nodes, n_iter=2, random_state=0)
            unique = np.maximum(totals - unique * (np.maximum(values**2 - 1, 0) @ np.square(axes)), 1e-3 * totals)
        mixing = LatentMixing(axes / scale, axes.T * scale[:, None])
    V = mixing.unmixing
    far, near = (nodes.T @ nodes / len(nodes) + LEAST_VARIANCE * V @ V.T for nodes in (Y @ V.T, steps @ V.T))
    return mixing.transformed(eigh(near, far)[1].T)


def unmixing_step(products: np.ndarray, squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The matrix [K, K] by which a quasi-Newton step on the likelihood multiplies V (Pham 2001).

    With e_ij node j whitened as node i would be, the arguments are the means of e_ii e_ij and of e_ij², and the
    standard deviations of the nodes' innovations, in whose units the step is kept short.
    """
    gradient = products - np.diag(np.diag(products))
    step = (gradient.T - squares.T * gradient) / np.maximum(squares * squares.T - 1, 0.1)
    return np.eye(len(step)) + step / max(1, 1.5 * np.linalg.norm(step * sizes / sizes[:, None], 2))


def constrained(variances: np.ndarray, sizes: np.ndarray, structure: LocalStructure) -> np.ndarray:
    """The latents' variances at each scale [J, S], in proportion to `sizes` [J] within each tie."""
    variances = variances.copy()
    for members in np.split(np.arange(len(variances)), np.cumsum(structure.ties))[:-1]:
        variances[members] = np.outer(sizes[members], (variances[members] / sizes[members, None]).mean(0))
    if not structure.specific_signal:
        variances[structure.num_nodes :, 1:] = 0
    return variances
