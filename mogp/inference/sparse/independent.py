"""Independent Gaussian processes: the variational fit without nodes, then, if asked, a kernel for each output."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.plan import EXACT_INPUTS
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.optimism import independent_outputs, optimism
from mogp.inference.sparse.fit import SparseFit
from mogp.inference.sparse.inducing import InducingRule
from mogp.inference.sparse.pooled import weight_update
from mogp.inference.sparse.start import SparseStart
from mogp.inference.sparse.weights import WeightUpdate
from mogp.posteriors.independent import IndependentPosterior
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.weights import WeightPosterior

_REFITTING_COST = 1e9  # limits N M², summed over the kernels
_FEWEST_KERNELS, _MOST_KERNELS = 32, 1000  # that the limit leaves
_LEAST_GAIN = 0.1  # nats that a refitting step must promise


class Part(NamedTuple):
    """What is kept of the fit of one kernel."""

    posterior: NetworkPosterior
    value: float
    log_prior: float

    @classmethod
    def of(cls, update: WeightUpdate) -> Self:
        noise = update.noise_scale.noise[np.argsort(update.data.order)]
        return cls(
            NetworkPosterior(WeightPosterior.of(update.features.prior, update.factors()), None, noise),
            update.value,
            update.log_prior,
        )


@dataclass(frozen=True)
class IndependentState:
    """The fit after a sweep."""

    shared: WeightUpdate
    parts: tuple[Part, ...] = ()  # none while the shared fit goes on
    owners: np.ndarray | None = None
    settled: bool = True
    num_latents = 0

    @property
    def bound(self) -> float:
        return sum(part.value for part in self.parts or [self.shared])

    def terms(self) -> dict[str, float]:
        return {"log_prior": sum(part.log_prior for part in self.parts or [self.shared])}

    def training_scores(self) -> dict[str, float]:
        return {} if self.parts else self.shared.leave_one_out()

    def posterior(self) -> IndependentPosterior:
        owners = np.zeros(len(self.shared.data.order), int) if self.owners is None else self.owners
        return IndependentPosterior(tuple(part.posterior for part in self.parts or [Part.of(self.shared)]), owners)


class IndependentFit:
    """`earlier` is the fit that a warm `start` came from. Each output's refit then sets out from its kernel there."""

    def __init__(
        self,
        data: Observations,
        start: SparseStart,
        num_inducing: int | None,
        tolerance: float,
        rng: np.random.Generator,
        earlier: IndependentPosterior | None = None,
    ) -> None:
        self._data, self._start, self._tolerance, self._earlier = data, start, tolerance, earlier
        self._num_inputs, most = len(np.unique(data.X, axis=0)), num_inducing or EXACT_INPUTS
        self.is_exact = self._num_inputs <= most
        self._rule = InducingRule(rng.permutation(data.X), (most,), num_inducing is not None)

    def _refit_start(self, shared: WeightUpdate, outputs: np.ndarray) -> tuple[Prior, NoiseScale]:
        """A prior for these outputs, and their noise and scale under the pools of the shared fit."""
        noise_scale = shared.noise_scale.columns(np.argsort(self._data.order)[outputs])
        if self._earlier is None:
            return shared.features.prior, noise_scale
        prior = self._earlier.parts[np.bincount(self._earlier.owners[outputs]).argmax()].weights.prior
        if noise_scale.pools is not None:
            noise_scale = replace(self._start.noise_scale.columns(outputs), pools=noise_scale.pools)
        return self._rule.place(prior, noise_scale.mean_ratio), noise_scale

    def shared(self) -> Iterator[IndependentState]:
        return (IndependentState(state.weights) for state in SparseFit(self._data, self._start, self._tolerance))

    def _finished(self, update: WeightUpdate) -> Part:
        """With the variances that a new cell shows, which are wider where cells are few; exact on small data."""
        data, noise = update.data, update.expected_noise
        fitted = 1 + len(update.parameters) / independent_outputs(data.Y)
        factor = optimism(fitted * max(1 - noise.mean(), 0.0), data.counts.mean())
        noise_scale = replace(update.noise_scale, noise=factor * noise, scale=factor * update.noise_scale.scale)
        if self.is_exact:
            return Part.of(update.exact(noise_scale))
        prior = self._rule.finer().place(update.features.prior, noise_scale.mean_ratio)
        features = update.data.features(prior, noise_scale.noise) if len(update.data.sizes) == 1 else update.features
        return Part.of(weight_update(update.data, features, update.nodes, noise_scale, None))

    def finished(self, state: IndependentState) -> IndependentState:
        return replace(state, parts=(self._finished(state.shared),))

    def _refitted(self, shared: WeightUpdate, outputs: np.ndarray, max_steps: int) -> tuple[Part, bool]:
        """The fit of these outputs alone, and whether it settled."""
        data = self._data.columns(np.argsort(self._data.order)[outputs])
        prior, noise_scale = self._refit_start(shared, outputs)
        enough = max(self._tolerance * data.num_cells, _LEAST_GAIN)

        def optimised(prior: Prior, noise_scale: NoiseScale) -> WeightUpdate:
            update = weight_update(data, data.features(prior, noise_scale.noise), shared.nodes, noise_scale, enough)
            return ascent.maximise(WeightUpdate.moved, update, max_steps, enough)

        ascent = Ascent()
        update = optimised(prior, noise_scale.reordered(data.order))
        precision = update.noise_scale.mean_ratio
        if self._rule.is_short(update.features, precision):
            update = optimised(self._rule.place(update.features.prior, precision), update.noise_scale)
        return self._finished(update), ascent.settled

    def separated(self, state: IndependentState, max_steps: int) -> IndependentState:
        """A kernel for each output, or for as many groups of them as can be afforded."""
        shared, P = state.shared, len(self._data.order)
        size = self._num_inputs if self.is_exact else sum(shared.features.prior.sizes)
        count = int(np.clip(_REFITTING_COST / (len(self._data.X) * size**2), _FEWEST_KERNELS, _MOST_KERNELS))
        ratios = (shared.noise_scale.scale / shared.noise_scale.noise)[np.argsort(self._data.order)]
        owners = np.arange(P) if count >= P else np.argsort(np.argsort(ratios)) * count // P
        fits = [self._refitted(shared, np.flatnonzero(owners == part), max_steps) for part in range(min(count, P))]
        return IndependentState(shared, tuple(part for part, _ in fits), owners, all(settled for _, settled in fits))
