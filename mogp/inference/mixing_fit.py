"""Quasi-Newton ascent on all the parameters of a model with constant weights, by the cheapest way to its evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mogp.algebra.basis import Basis
from mogp.inference.ascent import Ascent
from mogp.inference.inducing import InducingRule
from mogp.inference.mixing import Mixing, MixingEvidence
from mogp.inference.mixing_bound import MixingBound
from mogp.inference.mixing_dense import DenseEvidence
from mogp.inference.mixing_posterior import ConvolvedPosterior, MixingPosterior
from mogp.inference.nodes import needs_joint_covariance
from mogp.inference.observations import Observations
from mogp.inference.posterior import NodePosterior

import os

KN = lambda n, d: float(os.environ.get(n, d))
MOST_JOINT = 3000  # values of the nodes that one factorisation takes, once
_MOST_DENSE = 1600  # cells
_MOST_POINTS = 512
_FEWEST_POINTS = 32
# Limits on a step's cost: N M² summed over the nodes, and N R² if it keeps the covariance between them.
_SEPARATE_COST = KN("SC", 1e9)
_JOINT_COST = KN("JC", 1e9)
_FEW_OUTPUTS = 100  # more tell the nodes apart
_STEPS_PER_SWEEP = 5


@dataclass(frozen=True)
class MixingState:
    """The fit after a sweep."""

    evidence: MixingEvidence
    classes: np.ndarray | None  # of each output, if the table's rows are pairs of input and class

    @property
    def bound(self) -> float:
        return self.evidence.value

    @property
    def num_latents(self) -> int:
        return len(self.evidence.mixing.turn)

    def terms(self) -> dict[str, float]:
        return {"log_prior": self.evidence.log_prior}

    def training_scores(self) -> dict[str, float]:
        return {}

    def posterior(self) -> MixingPosterior:
        data, mixing = self.evidence.data, self.evidence.mixing
        solved = self.evidence if isinstance(self.evidence, MixingBound) else MixingBound(data, mixing)
        back = np.argsort(data.order)
        outputs = mixing.offsets[back], mixing.weights[back], mixing.noise[back]
        if self.classes is None:
            return MixingPosterior(NodePosterior.of(solved.nodes, ~data.patterns.all(0)), *outputs)
        return ConvolvedPosterior(NodePosterior.of(solved.nodes, np.zeros(len(data.X), bool)), *outputs, self.classes)


class MixingFit:
    """Iterating gives the state after each sweep, and ends with one that gains under `tolerance` nats per cell."""

    def __init__(
        self,
        data: Observations,
        start: Mixing,
        num_inducing: int | None,
        tolerance: float,
        rng: np.random.Generator,
        classes: np.ndarray | None = None,
    ) -> None:
        self._data, self._start, self._classes = data, start, classes
        self._inputs = np.unique(data.X, axis=0)
        N, Q = len(data.X), len(start.turn)
        self.is_exact = (num_inducing or np.inf) >= len(self._inputs) and Q * len(self._inputs) <= MOST_JOINT
        limit = num_inducing or int(np.clip(np.sqrt(_SEPARATE_COST / (N * Q)), _FEWEST_POINTS, _MOST_POINTS))
        self._rule = InducingRule(rng.permutation(data.X), (limit,) * len(start.prior.bases), num_inducing is not None)
        # Many outputs drown the nodes' share of the bound, yet every prediction rests on it.
        self._enough = tolerance * min(data.num_cells, KN("NQ", 10) * N * Q)

    def _at_every_input(self, mixing: Mixing) -> Mixing:
        bases = tuple(Basis(basis.kernel, self._inputs) for basis in mixing.prior.bases)
        return replace(mixing, prior=replace(mixing.prior, bases=bases))

    def _placed(self, mixing: Mixing) -> MixingEvidence:
        """The evidence, with inducing points to suit the kernels as they are."""
        data = self._data
        mixing = replace(mixing, prior=self._rule.place(mixing.prior, mixing.node_precision(data)))
        size = sum(mixing.prior.sizes)
        if self.is_exact and data.num_cells <= min(_MOST_DENSE, max(2.5 * size, 400)):
            return DenseEvidence(data, self._at_every_input(mixing))
        bound = MixingBound(data, mixing)
        affordable = len(data.X) * size**2 <= _JOINT_COST
        joint = affordable and needs_joint_covariance(bound.features, bound.sites, np.exp(mixing.log_node_noise))
        return MixingBound(data, mixing, joint)

    def __iter__(self) -> Iterator[MixingState]:
        ascent, evidence, done = Ascent(), self._placed(self._start), 0
        while True:
            before, done = evidence.value, done + 1
            evidence = ascent.climb(MixingEvidence.moved, evidence, _STEPS_PER_SWEEP, KN("ST", 0.05) * self._enough)
            yield MixingState(evidence, self._classes)
            is_short = isinstance(evidence, MixingBound) and self._rule.is_short(
                evidence.features, evidence.mixing.node_precision(self._data)
            )
            if not is_short and (ascent.settled or evidence.value - before < self._enough):
                return
            if is_short or (isinstance(evidence, MixingBound) and done.bit_count() == 1):
                evidence = self._placed(evidence.mixing)

    def finished(self, state: MixingState) -> MixingState:
        """The same parameters with the best q that one solve can afford: the exact posterior, on small data."""
        evidence, data = state.evidence, self._data
        if not isinstance(evidence, MixingBound):
            return state
        if self.is_exact:
            return replace(state, evidence=MixingBound(data, self._at_every_input(evidence.mixing)))
        if not evidence.joint and len(data.order) <= _FEW_OUTPUTS and sum(evidence.mixing.prior.sizes) <= MOST_JOINT:
            return replace(state, evidence=MixingBound(data, evidence.mixing))
        return state
