"""The fit of a model with constant weights.

Many complete outputs are unmixed. Otherwise all parameters are optimised jointly, on the cheapest form of the evidence.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inference import plan
from mogp.inference.lmc.elbo import InducingELBO
from mogp.inference.lmc.model import LMCModel, LMCObjective
from mogp.inference.lmc.projection import ProjectedELBO, tells_nodes_apart
from mogp.inference.lmc.tiled import TileCells, TiledEvidence, cut_cells
from mogp.inference.lmc.unmixing import unmixing_sweeps
from mogp.inference.shared.lbfgs import maximise_nearby
from mogp.inference.shared.newton import newton_steps
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.inducing import RESIDUAL_SHARE, InducingRule
from mogp.inference.sparse.nodes import needs_joint_covariance
from mogp.posteriors.lmc import ConvolvedPosterior, MixingPosterior

_TILE_CELLS, _FEWEST_TILE_ROWS = 220, 36  # larger tiles give parameters that predict no better
_NEWTON_GAIN = 2  # times the least gain: a step does as much as several of L-BFGS
_ROWS_PER_NODE = 10  # in a tile, and for each input. With fewer, chance decides the mixing and the lengthscales
_MOST_POINTS = 512
_FEWEST_POINTS = 32
_SEPARATE_COST = 1e9  # limits a step's N M², summed over the nodes
_STEPS_PER_SWEEP = 12
_FINAL_RESIDUAL_SHARE = 0.1 * RESIDUAL_SHARE
Solved = InducingELBO | ProjectedELBO


@dataclass(frozen=True)
class LMCState:
    """The fit after a sweep."""

    evidence: LMCObjective
    classes: np.ndarray | None  # of each output, if the table's rows are pairs of input and class
    solve: Callable[[LMCObjective], Solved]

    @property
    def bound(self) -> float:
        return self.evidence.log_evidence / self.evidence.share + self.evidence.log_prior

    @property
    def num_latents(self) -> int:
        return len(self.evidence.model.rotation)

    def terms(self) -> dict[str, float]:
        return {"log_prior": self.evidence.log_prior}

    def training_scores(self) -> dict[str, float]:
        return {}

    def finished(self) -> "LMCState":
        return replace(self, evidence=self.solve(self.evidence))

    def posterior(self) -> MixingPosterior:
        solved = self.evidence if isinstance(self.evidence, Solved) else self.solve(self.evidence)
        data, model = solved.data, solved.model
        back = np.argsort(data.order)
        outputs = model.offsets[back], model.weights[back], model.noise[back]
        if self.classes is None:
            return MixingPosterior(solved.node_posterior(~data.patterns.all(0)), *outputs)
        return ConvolvedPosterior(solved.node_posterior(np.zeros(len(data.X), bool)), *outputs, self.classes)


class LMCFit:
    """Iterating gives the state after each sweep, and ends when steps gain under `tolerance` nats per cell."""

    def __init__(
        self,
        data: Observations,
        start: LMCModel,
        num_inducing: int | None,
        tolerance: float,
        rng: np.random.Generator,
        classes: np.ndarray | None = None,
        most_points: float = np.inf,  # for each kernel, before the last solve
    ) -> None:
        self._data, self._start, self._classes, self._tolerance = data, start, classes, tolerance
        self._inputs = np.unique(data.X, axis=0)
        N, Q = len(data.X), len(start.rotation)
        self.is_exact = (num_inducing or np.inf) >= len(self._inputs) and Q * len(self._inputs) <= plan.LMC_JOINT_VALUES
        self._separate_points = min(np.sqrt(_SEPARATE_COST / (N * Q)), most_points)
        self._is_unmixed = classes is None and tells_nodes_apart(data, start)
        self._candidates, self._num_inducing = rng.permutation(data.X), num_inducing
        # Many outputs drown the nodes' share of the ELBO, yet every prediction rests on it.
        self._enough = tolerance * min(data.num_cells, plan.LMC_FEW_OUTPUTS * N * Q)

    def _tiles(self) -> list[TileCells]:
        """There are none if the user has asked for inducing points, or if those serve better."""
        data, X = self._data, self._data.X if self._classes is None else self._data.X[:, :-1]
        inputs, fewest = len(np.unique(X, axis=0)), -(-data.num_cells // plan.LMC_TILE_CELLS)
        if fewest > max(inputs // _FEWEST_TILE_ROWS, 1) or (self._num_inducing and not self.is_exact):
            return []
        placed = cache(lambda: self._with_points(self._start, self._separate_points))
        if fewest > plan.LMC_MOST_TILES:  # a sample of the cells is only better than a poor approximation to all
            are_too_few = max(placed().prior.sizes) >= self._rule(self._separate_points).limits[0]
            return cut_cells(data, X, fewest, plan.LMC_MOST_TILES) if are_too_few else []
        rows = max(_FEWEST_TILE_ROWS, _ROWS_PER_NODE * max(min(self._start.loadings.shape), X.shape[1]))
        tiles = cut_cells(data, X, max(min(round(data.num_cells / _TILE_CELLS), inputs // rows), fewest))
        cells, count = np.array([len(tile.rows) for tile in tiles]), np.count_nonzero(self._start.is_free)
        work = np.sum(cells**3.0) + (cells.sum() + count) * float(count) ** 2
        is_tiny = max(cells.sum(), count) < 2 * _TILE_CELLS
        return tiles if is_tiny or work <= plan.LMC_DENSE_ADVANTAGE * self._joint_cost(placed()) else []

    def _rule(self, affordable: float) -> InducingRule:
        limit = self._num_inducing or int(np.clip(affordable, _FEWEST_POINTS, _MOST_POINTS))
        return InducingRule(self._candidates, (limit,) * len(self._start.prior.bases), self._num_inducing is not None)

    def _with_points(self, model: LMCModel, affordable: float, residual_share: float = RESIDUAL_SHARE) -> LMCModel:
        """With inducing points that suit the kernels as they are."""
        rule = replace(self._rule(affordable), residual_share=residual_share)
        return replace(model, prior=rule.place(model.prior, model.node_precision(self._data)))

    def _joint_cost(self, model: LMCModel) -> int:
        return (len(self._data.X) + sum(model.prior.sizes)) * sum(model.prior.sizes) ** 2

    def inducing_elbo(self, model: LMCModel) -> InducingELBO:
        """On new inducing points, with the covariance between nodes if it matters and can be afforded."""
        data, model = self._data, self._with_points(model, self._separate_points)
        bound, noise = InducingELBO(data, model), np.exp(model.log_node_noise)
        budget = plan.LMC_JOINT_COST if len(data.order) <= plan.LMC_FEW_OUTPUTS else 0.05 * plan.LMC_JOINT_COST
        joint = self._joint_cost(model) <= budget and needs_joint_covariance(bound.features, bound.sites, noise)
        return bound if joint else InducingELBO(data, model, joint=False)

    def __iter__(self) -> Iterator[LMCState]:
        data, start = self._data, self._start
        if self._is_unmixed:
            sweeps = unmixing_sweeps(data, start, self._rule(self._separate_points), self._tolerance, self._enough)
        elif tiles := self._tiles():
            start = replace(start, loadings=start.weights, rotation=np.eye(len(start.rotation)))
            evidence = TiledEvidence(data, start, tiles)
            sweeps = newton_steps(evidence, _NEWTON_GAIN * self._enough * evidence.share)
        else:
            sweeps = self._inducing_sweeps()
        return (LMCState(evidence, self._classes, self.solved) for evidence in sweeps)

    def _inducing_sweeps(self) -> Iterator[LMCObjective]:
        elbo = self.inducing_elbo(self._start)
        for done in itertools.count(1):
            elbo, settled = maximise_nearby(elbo, _STEPS_PER_SWEEP, self._enough)
            yield elbo
            # Points are placed anew ever more rarely, and once more in case the fit stopped for want of them.
            if settled or done.bit_count() == 1:
                replaced = self.inducing_elbo(elbo.model)
                settled, elbo = settled and not replaced.value > elbo.value + self._enough, replaced
            if settled:
                return

    def solved(self, evidence: LMCObjective) -> Solved:
        """The parameters to predict with, and the best q that one solve can afford: the exact one, on small data."""
        data = self._data
        model, joint = evidence.model.widened(data.counts), True
        if self.is_exact:
            bases = tuple(Basis.exact(basis.kernel, self._inputs) for basis in model.prior.bases)
            model = replace(model, prior=replace(model.prior, bases=bases))
        elif self._is_unmixed:
            model, joint = self._with_points(model, self._separate_points, _FINAL_RESIDUAL_SHARE), False
        elif isinstance(evidence, InducingELBO) and len(data.order) > plan.LMC_FEW_OUTPUTS:
            joint = evidence.joint
        else:
            model = self._with_points(model, plan.LMC_JOINT_VALUES / len(model.rotation))
            joint = sum(model.prior.sizes) <= plan.LMC_JOINT_VALUES
        return (ProjectedELBO if self._is_unmixed else InducingELBO)(data, model, joint)
