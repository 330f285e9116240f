"""The Gaussian process regression network."""

from typing import Any

import numpy as np

from mogp.inference.calibration import Calibrated, variance_factor
from mogp.inference.candidate import Candidate
from mogp.inference.network import Fitter
from mogp.inference.observations import Observations
from mogp.inference.progress import Report, run
from mogp.inference.search import Search
from mogp.inference.start import Structure, survey
from mogp.inference.structured.fit import is_affordable
from mogp.models import settings
from mogp.models.estimator import Estimator, Outcome

_TOO_SMALL = "The table is too small to hold any of it out, so the simplest model was fitted."


class GPRN(Estimator):
    """y(x) = g(x) + W(x) [f(x) + σ_f ε] + σ_y z, where every entry of g, W and f is a Gaussian process.

    The outputs' signal and noise correlations change with x through W. The model of Wilson, Knowles and
    Ghahramani (2012) is `GPRN(mean_process=False, weight_offset=False, noise="shared")`.

    Args:
        num_latents: the number of nodes f. "auto" chooses it, and which weights vary, on held-out training data, and
            calibrates the variances there. A number skips all that, and is several times faster.
        inference: "vb", mean-field variational Bayes.
        num_inducing: inducing points per kernel; "auto" adds them until what they miss is small beside the noise.
        node_kernel: a GPflow kernel, or a list with one for each node. It is copied, then optimised.
            Lengthscales and periods are in the units of X, and dates in seconds. None chooses from the data.
        weight_kernel: likewise, for W.
        mean_kernel: likewise, for g.
        mean_process: whether each output has a process g of its own.
        weights: "varying", or "constant" to fix the correlations. With num_latents="auto", varying weights are kept
            only where they earn their place.
        weight_offset: whether each weight varies around a constant of its own, or around zero.
        noise: "per_output", or "shared" for one σ_y on the standardised outputs.
        log_outputs: True, or a list of names or positions: outputs to model on the log scale.
        tolerance: the fit ends when sweeps raise the bound by less than this many nats per observed cell.
        max_sweeps: the fit ends here at the latest, with a warning.
        progress: whether to show a progress bar; None shows one on a terminal.
        seed: fixes every random choice.
    """

    def __init__(
        self,
        num_latents: int | str = "auto",
        *,
        inference: str = "vb",
        num_inducing: int | str = "auto",
        node_kernel: Any = None,
        weight_kernel: Any = None,
        mean_kernel: Any = None,
        mean_process: bool = True,
        weights: str = "varying",
        weight_offset: bool = True,
        noise: str = "per_output",
        log_outputs: Any = False,
        tolerance: float = 5e-4,
        max_sweeps: int = 300,
        progress: bool | None = None,
        seed: int = 0,
    ) -> None:
        self.num_latents = num_latents
        self.inference = inference
        self.num_inducing = num_inducing
        self.node_kernel = node_kernel
        self.weight_kernel = weight_kernel
        self.mean_kernel = mean_kernel
        self.mean_process = mean_process
        self.weights = weights
        self.weight_offset = weight_offset
        self.noise = noise
        self.log_outputs = log_outputs
        self.tolerance = tolerance
        self.max_sweeps = max_sweeps
        self.progress = progress
        self.seed = seed

    @property
    def num_latents_(self) -> int:
        """The number of nodes in the fitted model."""
        return sum(part.name.startswith("node") for part in self._fitted.posterior.components())

    def _kernels(self, kind: str) -> list[Any]:
        """As GPflow kernels on the user's inputs, for standardised outputs; None for a constant."""
        found = [part for part in self._fitted.posterior.components() if part.name.startswith(kind)]
        return [part.kernel and part.kernel.to_gpflow(part.variances["variance"]) for part in found]

    @property
    def node_kernels_(self) -> list[Any]:
        """The fitted GPflow kernel of each node."""
        return self._kernels("node")

    @property
    def weight_kernels_(self) -> list[Any]:
        """The fitted GPflow kernel of each node's weights, or None where they are constant."""
        return self._kernels("weights") or [None] * self.num_latents_

    @property
    def mean_kernels_(self) -> list[Any]:
        """The mean process's fitted GPflow kernel: one for all outputs, one for each on a small table, or none."""
        return self._kernels("mean process")

    @property
    def _chooses_nodes(self) -> bool:
        return isinstance(self.num_latents, str) and not isinstance(self.node_kernel, list | tuple)

    def _structure(self, X: np.ndarray) -> Structure:
        settings.one_of("inference", self.inference, "vb")
        mean_process = settings.one_of("mean_process", self.mean_process, True, False)
        least = 0 if mean_process else 1
        count = settings.whole_number("num_latents", self.num_latents, least, settings.MOST_LATENTS, auto=True)
        node_kernels = settings.kernels("node_kernel", self.node_kernel, X)
        if count is None:
            count = len(node_kernels) if isinstance(self.node_kernel, list | tuple) else least
        if len(node_kernels) not in (1, count):
            raise ValueError(f"node_kernel lists {len(node_kernels)} kernels. Give one, or set num_latents to match.")
        may_vary = settings.one_of("weights", self.weights, "varying", "constant") == "varying"
        if not (may_vary or self.weight_offset):
            raise ValueError('Constant weights with no offset are zero. Set weight_offset=True or weights="varying".')
        return Structure(
            varying=(may_vary,) * count,
            mean_process=mean_process,
            weight_offset=settings.one_of("weight_offset", self.weight_offset, True, False),
            shared_noise=settings.one_of("noise", self.noise, "per_output", "shared") == "shared",
            num_inducing=settings.whole_number("num_inducing", self.num_inducing, 1, settings.MOST_INDUCING, auto=True),
            mean_kernel=settings.kernel("mean_kernel", self.mean_kernel, X),
            weight_kernel=settings.kernel("weight_kernel", self.weight_kernel, X),
            node_kernels=node_kernels,
        )

    def _train(self, X: np.ndarray, Y: np.ndarray, rng: np.random.Generator, report: Report) -> Outcome:
        structure, tolerance = self._structure(X), settings.positive_number("tolerance", self.tolerance)
        max_sweeps = settings.whole_number("max_sweeps", self.max_sweeps, 1)
        data = Observations.group(X, Y)
        fitter = Fitter(data, survey(data, structure.mean_kernel, rng), tolerance, rng)
        search = Search(X, Y, structure, self.weights == "varying", fitter, report) if self._chooses_nodes else None
        if search is None or not search.is_possible:
            sweeps = fitter.structured(structure) if is_affordable(data, structure) else fitter.inducing(structure)
            state, converged = run(sweeps, max_sweeps, report)
            return Outcome(state.posterior(), converged, [] if search is None else [_TOO_SMALL])
        chosen = search.choose()
        state, converged = run(search.refit(chosen), max_sweeps, report)
        factor = variance_factor(chosen.losses, chosen.is_structured)
        posterior = Calibrated(state.posterior(), *((1.0, factor) if search.holdout.fills_gaps else (factor, 1.0)))
        return Outcome(posterior, converged, _explain(search, chosen, factor))


def _explain(search: Search, chosen: Candidate, factor: float) -> list[str]:
    varying, holdout = chosen.trimmed.varying, search.holdout
    return [
        f"Nodes: {len(varying)}, {sum(varying)} with varying weights. Chosen on held-out {holdout.description}:",
        *(f"  {'*' if candidate is chosen else ' '} {candidate}" for candidate in search.tried),
        f"Variances {'in gaps' if holdout.fills_gaps else 'at new rows'} are multiplied by {factor:.3g} "
        "to match the held-out errors.",
    ]
