"""Convolved multi-output Gaussian processes."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inference.lmc.start import Survey
from mogp.inference.shared.observations import Observations
from mogp.inference.warm import Earlier, lmc_start
from mogp.kernels.convolved import Convolved, stack_table
from mogp.kernels.protocol import Kernel
from mogp.kernels.stationary import Stationary
from mogp.models import settings
from mogp.models.constant_weights import ConstantWeightEstimator, LMCSetup, count_note
from mogp.posteriors.lmc import ConvolvedPosterior

_MOST_AUTOMATIC = 16  # latents
_OWN_WIDTHS_UP_TO = 16  # outputs
_SHARED_WIDTHS = 3
_STARTING_WIDTH = 0.5


@dataclass(eq=False, repr=False)
class CMOGP(ConstantWeightEstimator):
    """y_i(x) = b_i + Σ_q W_iq ∫ G_iq(x - z) f_q(z) dz + noise (Álvarez and Lawrence, 2011).

    Each latent f_q is squared exponential, and each smoothing kernel G_iq is a Gaussian whose standard deviation is
    `widths_[i, q]` times the latent's lengthscales. It is scaled to keep the latent's unit variance.

    Args:
        num_latents: the number of latents; "auto" counts the principal components that stand above the noise.
        kernel: a GPflow SquaredExponential, or a list with one for each latent. It is copied, then optimised.
        num_widths: outputs are sorted by their roughness into this many classes, which share smoothing kernels.
            "auto" gives up to 16 outputs a class each, and more outputs 3 classes.
        num_inducing, log_outputs, tolerance, max_sweeps, solver, device, progress, seed, warm_start: as for `GPRN`.
    """

    num_latents: int | str = "auto"
    _: KW_ONLY
    kernel: Any = None
    num_widths: int | str = "auto"

    def _setup(self, survey: Survey, Y: np.ndarray) -> LMCSetup:
        X, P = survey.data.X, Y.shape[1]
        given = self.kernel if isinstance(self.kernel, list | tuple) else [self.kernel]
        convolved = [_convolved(kernel, X) for kernel in given]
        latents = tuple(kernel.latent for kernel in convolved)
        count, notes = settings.num_latents(self.num_latents, latents), []
        num_classes = settings.whole_number("num_widths", self.num_widths, 1, settings.MOST_LATENTS, auto=True)
        num_classes = min(num_classes or (P if P <= _OWN_WIDTHS_UP_TO else _SHARED_WIDTHS), P)
        pilots = survey.pilots(latents)
        if count is None:
            count = survey.count_components(pilots[0].noise, _MOST_AUTOMATIC)
            notes.append(count_note(count, _MOST_AUTOMATIC))
        if num_classes < P:
            notes.append(f"The outputs share {num_classes} smoothing widths for each latent, by their roughness.")
        repeats = count // len(pilots)
        start = survey.start(pilots * repeats, [[q] for q in range(count)], node_noise=False)

        weights = start.weights[np.argsort(survey.data.order)]
        classes = _classes(weights, survey.roughness(pilots[0], count), num_classes)
        data = Observations.group(*stack_table(X, Y, classes))
        bases = tuple(
            Basis(kernel.matching(pilot.kernel, num_classes, _STARTING_WIDTH), data.X[:1])
            for kernel, pilot in zip(convolved * repeats, pilots * repeats, strict=True)
        )
        start = start.reordered(np.argsort(survey.data.order)[data.order])
        return LMCSetup(data, replace(start, prior=replace(start.prior, bases=bases)), notes, classes)

    def _warm_setup(self, X: np.ndarray, Y: np.ndarray, earlier: Earlier) -> LMCSetup:
        data = Observations.group(*stack_table(X, Y, earlier.posterior.classes))
        return LMCSetup(data, lmc_start(earlier, data), [], earlier.posterior.classes)

    @property
    def widths_(self) -> np.ndarray:
        """[P, Q]: the standard deviation of each smoothing kernel, in lengthscales of its latent."""
        posterior = self._posterior
        assert isinstance(posterior, ConvolvedPosterior)
        widths = np.stack([basis.kernel.hyperparameters()["widths"] for basis in posterior.nodes.prior.bases])
        return np.asarray(self._fitted.scaling.widen(widths[:, posterior.classes])).T


def _convolved(given: Any, X: np.ndarray) -> Convolved:
    """The user's kernel or the default, as the latent of a kernel that has no classes yet."""
    default = Stationary.for_inputs(X, "SquaredExponential")
    latent: Kernel | None = default
    used = default.spread > 0
    if given is not None:
        import gpflow

        from mogp.kernels.builder import as_gpflow

        given = as_gpflow(given, X)
        if type(given) is not gpflow.kernels.SquaredExponential:
            raise ValueError(
                f"kernel is a {type(given).__name__}, but CMOGP can only smooth gpflow.kernels.SquaredExponential. "
                "Give that, or use SLFM or LMC, which take any kernel."
            )
        unit = gpflow.utilities.deepcopy(given)
        unit.variance = gpflow.Parameter(1.0, trainable=False, dtype=np.float64)  # the weights carry the variance
        latent, used = settings.kernel("kernel", unit, X), used[given.active_dims]
    assert latent is not None
    return Convolved(latent, default.centre, int(used.sum()), np.zeros(0))


def _classes(weights: np.ndarray, roughness: np.ndarray, count: int) -> np.ndarray:
    """The class of each output [P], in equal shares by the mean roughness of the components that make it up."""
    shares = np.square(weights)
    ranks = np.argsort(np.argsort(shares @ roughness / shares.sum(1)))
    return np.arange(count) if count == len(weights) else ranks * count // len(weights)
