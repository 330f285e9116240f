"""Quasi-Newton ascent on all the parameters of a model with constant weights, by the cheapest way to its evidence."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mogp.algebra.basis import Basis
from mogp.algebra.stationary import centre_and_spread
from mogp.inference.boxed_ascent import climb_in_box
from mogp.inference.inducing import InducingRule
from mogp.inference.mixing.bound import MixingBound
from mogp.inference.mixing.dense import Cells, DenseEvidence, cut_cells
from mogp.inference.mixing.model import Mixing, MixingEvidence
from mogp.inference.mixing.posterior import ConvolvedPosterior, MixingPosterior
from mogp.inference.nodes import needs_joint_covariance
from mogp.inference.observations import Observations
from mogp.inference.posterior import NodePosterior

MOST_JOINT = 3600  # values of the nodes that one factorisation takes, once
_TILE_CELLS = 1000
_MOST_TILES = 5
_FEWEST_TILE_ROWS = 40
_DENSE_ADVANTAGE = 8  # in time for each operation: LAPACK works on triangles, and has no features to differentiate
_MOST_POINTS = 512
_FEWEST_POINTS = 32
# Limits on a step's cost: N M² summed over the nodes, and N R² if it keeps the covariance between them.
_SEPARATE_COST = 1e9
_JOINT_COST = 3e9
_FEW_OUTPUTS = 100  # more tell the nodes apart
_STEPS_PER_SWEEP = 12


@dataclass(frozen=True)
class MixingState:
    """The fit after a sweep."""

    evidence: MixingEvidence
    classes: np.ndarray | None  # of each output, if the table's rows are pairs of input and class
    solve: Callable[[MixingEvidence], MixingBound]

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

    def finished(self) -> "MixingState":
        return replace(self, evidence=self.solve(self.evidence))

    def posterior(self) -> MixingPosterior:
        solved = self.evidence if isinstance(self.evidence, MixingBound) else self.solve(self.evidence)
        data, mixing = solved.data, solved.mixing
        back = np.argsort(data.order)
        outputs = mixing.offsets[back], mixing.weights[back], mixing.noise[back]
        if self.classes is None:
            return MixingPosterior(NodePosterior.of(solved.nodes, ~data.patterns.all(0)), *outputs)
        return ConvolvedPosterior(NodePosterior.of(solved.nodes, np.zeros(len(data.X), bool)), *outputs, self.classes)


class MixingFit:
    """Iterating gives the state after each sweep, and ends when steps gain under `tolerance` nats per cell."""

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
        self._tiles = self._cut() if self.is_exact or num_inducing is None else []
        self._candidates, self._num_inducing = rng.permutation(data.X), num_inducing
        # Many outputs drown the nodes' share of the bound, yet every prediction rests on it.
        self._enough = tolerance * min(data.num_cells, _FEW_OUTPUTS * N * Q)

    def _cut(self) -> list[Cells]:
        """The table in tiles, unless they would be too many or too short."""
        data, count = self._data, -(-self._data.num_cells // _TILE_CELLS)
        X = data.X if self._classes is None else data.X[:, :-1]
        if count > 1 and (count > _MOST_TILES or len(np.unique(X, axis=0)) < count * _FEWEST_TILE_ROWS):
            return []
        spread = centre_and_spread(X)[1]
        return cut_cells(data, X / np.where(spread > 0, spread, np.inf), count)

    def _with_points(self, mixing: Mixing, affordable: float) -> Mixing:
        """With inducing points that suit the kernels as they are."""
        limit = self._num_inducing or int(np.clip(affordable, _FEWEST_POINTS, _MOST_POINTS))
        rule = InducingRule(self._candidates, (limit,) * len(mixing.prior.bases), self._num_inducing is not None)
        return replace(mixing, prior=rule.place(mixing.prior, mixing.node_precision(self._data)))

    def cheapest_evidence(self, mixing: Mixing) -> MixingEvidence:
        data = self._data
        mixing = self._with_points(mixing, np.sqrt(_SEPARATE_COST / (len(data.X) * len(mixing.turn))))
        joint_cost = (len(data.X) + sum(mixing.prior.sizes)) * sum(mixing.prior.sizes) ** 2
        if self._tiles and sum(len(tile.rows) ** 3 for tile in self._tiles) <= _DENSE_ADVANTAGE * joint_cost:
            return DenseEvidence(data, mixing, self._tiles)
        bound, noise = MixingBound(data, mixing), np.exp(mixing.log_node_noise)
        budget = _JOINT_COST if len(data.order) <= _FEW_OUTPUTS else 0.1 * _JOINT_COST
        joint = joint_cost <= budget and needs_joint_covariance(bound.features, bound.sites, noise)
        return bound if joint else MixingBound(data, mixing, joint=False)

    def __iter__(self) -> Iterator[MixingState]:
        evidence = self.cheapest_evidence(self._start)
        if len(self._data.order) > _FEW_OUTPUTS:
            # The principal components give nearly the right weights and noise; the nodes' priors must catch up first.
            held = self._start.num_output_parameters
            evidence = climb_in_box(MixingEvidence.moved, evidence, _STEPS_PER_SWEEP, self._enough, held)[0]
            yield MixingState(evidence, self._classes, self.solved)
            evidence = self.cheapest_evidence(evidence.mixing)
        for done in itertools.count(1):
            evidence, settled = climb_in_box(MixingEvidence.moved, evidence, _STEPS_PER_SWEEP, self._enough)
            yield MixingState(evidence, self._classes, self.solved)
            # Points are placed anew ever more rarely, and once more in case the fit stopped for want of them.
            if isinstance(evidence, MixingBound) and (settled or done.bit_count() == 1):
                replaced = self.cheapest_evidence(evidence.mixing)
                settled = settled and not replaced.value > evidence.value + self._enough
                evidence = replaced
            if settled:
                return

    def solved(self, evidence: MixingEvidence) -> MixingBound:
        """The same parameters with the best q that one solve can afford: the exact posterior, on small data."""
        data, mixing = self._data, evidence.mixing
        if self.is_exact:
            bases = tuple(Basis.exact(basis.kernel, self._inputs) for basis in mixing.prior.bases)
            return MixingBound(data, replace(mixing, prior=replace(mixing.prior, bases=bases)))
        if isinstance(evidence, MixingBound) and len(data.order) > _FEW_OUTPUTS:
            return evidence
        mixing = self._with_points(mixing, MOST_JOINT / len(mixing.turn))
        return MixingBound(data, mixing, joint=sum(mixing.prior.sizes) <= MOST_JOINT)
