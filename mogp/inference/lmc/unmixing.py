"""The fit to many complete outputs, whose scores on the nodes can be regressed one node at a time.

Factor analysis gives the weights' span and the outputs' noise. Within that span the scores are rotated, as in
independent component analysis, until each follows its own kernel. Their errors are taken as independent meanwhile,
so the value is an estimate of the evidence and not a bound on it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mogp.inference.lmc.model import LMCModel, LMCObjective, nodes_of
from mogp.inference.lmc.projection import NodeScores, factor_analysis_step
from mogp.inference.lmc.smoother import Eigenfeatures, Smoother
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.inducing import InducingRule
from mogp.linalg import ops
from mogp.linalg.backend import Backend

_FACTOR_STEPS = 2
_FEWEST_ROWS, _ROWS_PER_POINT = 1000, 12  # that the kernels and the rotation are learned on
_KERNEL_STEPS = 6
_PASSES = 2
_ROTATION_WORK = 32  # nodes times rounds in a sweep. A few nodes are there to be looked at, and can afford more
_ROWS_TO_ROTATE = 6  # for each node; with fewer, some mixture of them fits any kernel by chance
_KERNEL_TOLERANCES = 3  # that a step must promise for each score, since these make up only part of each output
_LEAST_NODE_NOISE = 1e-3  # as a share of the error in a node's score


class _Estimate(LMCObjective):
    def __init__(self, data: Observations, model: LMCModel, log_evidence: float) -> None:
        super().__init__(data, model)
        self.log_evidence = log_evidence


def _unmixing(misfits: list[np.ndarray], num_rows: int) -> np.ndarray:
    """A [Q, Q] that raises N log|A| - ½ Σ_q a_qᵀ V_q a_q, by the best value of each column in turn (Ono, 2011)."""
    A = np.eye(len(misfits))
    for q in list(range(len(A))) * _PASSES:
        column = np.linalg.solve(A.T @ misfits[q], np.eye(len(A))[q])
        size = column @ misfits[q] @ column / num_rows
        A[:, q] = column / np.sqrt(size) if size > 0 else A[:, q]
    return A


class _Unmixer:
    def __init__(self, data: Observations, start: LMCModel, rule: InducingRule, tolerance: float) -> None:
        self._data, self._rule, self._tolerance = data, rule, tolerance
        self._model, self._projection = start, NodeScores.of(data, start, self._backend(start))
        self._groups = [nodes_of(start.prior, b) for b in range(len(start.prior.bases))]
        self._ascents = [Ascent() for _ in self._groups]

    def _backend(self, model: LMCModel) -> Backend:
        return replace(self._data.backend(model.noise, model.prior), name="numpy")

    def _place_points(self) -> None:
        prior = self._rule.place(self._model.prior, self._model.node_precision(self._data))
        N, wanted = len(self._data.X), max(_FEWEST_ROWS, _ROWS_PER_POINT * max(prior.sizes))
        self._model = replace(self._model, prior=prior)
        self._rows = np.sort(np.random.default_rng(0).permutation(N)[:wanted])

    def _smoothers(
        self, features: list[Eigenfeatures], scores: np.ndarray, error_covariance: np.ndarray
    ) -> list[Smoother]:
        parts = zip(features, self._groups, strict=True)
        return [Smoother(phi, scores[:, nodes], error_covariance.diagonal()[nodes]) for phi, nodes in parts]

    @ops.host_work()
    def sweep(self) -> tuple[_Estimate, float]:
        """The state after it, and what the kernels' steps and the rotation gained."""
        self._place_points()
        data, model = self._data, self._model
        for _ in range(_FACTOR_STEPS):
            model = factor_analysis_step(data, model, self._projection, self._backend(model))
            self._projection = NodeScores.of(data, model, self._backend(model))
        scores, error_covariance, rest = self._projection
        X, sample = data.X[self._rows], scores[self._rows] - scores[self._rows].mean(0)
        share = len(X) / len(data.X)

        smoothers = self._smoothers([Eigenfeatures(basis, X) for basis in model.prior.bases], sample, error_covariance)
        before, least = sum(smoother.value for smoother in smoothers), _KERNEL_TOLERANCES * self._tolerance * len(X)
        parts = zip(self._ascents, smoothers, strict=True)
        smoothers = [
            ascent.maximise(Smoother.moved, smoother, _KERNEL_STEPS, least * len(smoother.noise))
            for ascent, smoother in parts
        ]

        A = np.eye(len(error_covariance))
        for _ in range(max(_ROTATION_WORK // len(A), 1) if len(X) >= _ROWS_TO_ROTATE * len(A) else 0):
            rotated = sample @ A
            A = A @ _unmixing([V for smoother in smoothers for V in smoother.misfits(rotated)], len(X))
            A /= (sample @ A).std(0)
            smoothers = self._smoothers(
                [smoother.features for smoother in smoothers], sample @ A, A.T @ error_covariance @ A
            )
        error_covariance, log_volume = A.T @ error_covariance @ A, len(data.X) * np.linalg.slogdet(A)[1]
        self._projection = NodeScores(scores @ A, error_covariance, rest + log_volume)
        self._model = _with_nodes(
            replace(model, loadings=np.linalg.solve(A, model.weights.T).T), smoothers, error_covariance
        )
        by_chance = len(A) * (len(A) - 1) / 2  # half a nat for each angle
        gain = (sum(smoother.value for smoother in smoothers) - before - by_chance) / share + log_volume
        return _Estimate(
            data, self._model, rest + log_volume + sum(smoother.elbo for smoother in smoothers) / share
        ), gain


def _with_nodes(model: LMCModel, smoothers: list[Smoother], error_covariance: np.ndarray) -> LMCModel:
    """With the smoothers' kernels and variances. A score's noise is the node's own, plus its error."""
    noise, ratios = (
        np.concatenate([getattr(smoother, name) for smoother in smoothers]) for name in ("noise", "ratios")
    )
    log_variances = model.prior.log_variances.copy()
    log_variances[[term.basis is not None for term in model.prior.terms]] = np.log(ratios * noise)
    prior = replace(
        model.prior, bases=tuple(smoother.features.basis for smoother in smoothers), log_variances=log_variances
    )
    node_noise = np.maximum(noise - error_covariance.diagonal(), _LEAST_NODE_NOISE * error_covariance.diagonal())
    return replace(model, prior=prior, log_node_noise=np.log(node_noise))


def unmixing_sweeps(
    data: Observations, start: LMCModel, rule: InducingRule, tolerance: float, enough: float
) -> Iterator[LMCObjective]:
    """Until one gains less than `enough`."""
    with ops.host_work():
        unmixer, gain = _Unmixer(data, start, rule, tolerance), np.inf
    while gain >= enough:
        estimate, gain = unmixer.sweep()
        yield estimate
