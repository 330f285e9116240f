"""The fit to many complete outputs, whose scores on the nodes can be regressed one node at a time.

Factor analysis gives the weights' span and the outputs' noise. Within that span the scores are turned, as in
independent component analysis, until each follows its own kernel. Their errors are taken as independent meanwhile,
so the value is an estimate of the evidence and not a bound on it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mogp.inference.lmc.model import LMCObjective, LMCParameters, nodes_of
from mogp.inference.lmc.projection import Projection, refactored
from mogp.inference.lmc.smoother import Eigenfeatures, Smoother
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.inducing import InducingRule
from mogp.linalg import ops

_FACTOR_STEPS = 2
_FEWEST_ROWS, _ROWS_PER_POINT = 1000, 12  # that the kernels and the turn are learned on
_KERNEL_STEPS = 6
_TURNS = 2
_TURNING_WORK = 32  # nodes times rounds in a sweep. A few nodes are there to be looked at, and can afford more
_ROWS_TO_TURN = 6  # for each node; with fewer, some mixture of them fits any kernel by chance
_KERNEL_TOLERANCES = 3  # that a step must promise for each score, since these make up only part of each output
_LEAST_NODE_NOISE = 1e-3  # as a share of the error in a node's score


class _Estimate(LMCObjective):
    def __init__(self, data: Observations, mixing: LMCParameters, log_evidence: float) -> None:
        super().__init__(data, mixing)
        self.log_evidence = log_evidence


def _unmixing(misfits: list[np.ndarray], num_rows: int) -> np.ndarray:
    """A [Q, Q] that raises N log|A| - ½ Σ_q a_qᵀ V_q a_q, by the best value of each column in turn (Ono, 2011)."""
    A = np.eye(len(misfits))
    for q in list(range(len(A))) * _TURNS:
        column = np.linalg.solve(A.T @ misfits[q], np.eye(len(A))[q])
        size = column @ misfits[q] @ column / num_rows
        A[:, q] = column / np.sqrt(size) if size > 0 else A[:, q]
    return A


class _Unmixer:
    def __init__(self, data: Observations, start: LMCParameters, rule: InducingRule, tolerance: float) -> None:
        self._data, self._rule, self._tolerance = data, rule, tolerance
        self._mixing, self._projection = start, Projection.of(data, start)
        self._groups = [nodes_of(start.prior, b) for b in range(len(start.prior.bases))]
        self._ascents = [Ascent() for _ in self._groups]

    def _place_points(self) -> None:
        prior = self._rule.place(self._mixing.prior, self._mixing.node_precision(self._data))
        N, wanted = len(self._data.X), max(_FEWEST_ROWS, _ROWS_PER_POINT * max(prior.sizes))
        self._mixing = replace(self._mixing, prior=prior)
        self._rows = np.sort(np.random.default_rng(0).permutation(N)[:wanted])

    def _smoothers(self, features: list[Eigenfeatures], scores: np.ndarray, doubt: np.ndarray) -> list[Smoother]:
        parts = zip(features, self._groups, strict=True)
        return [Smoother(own, scores[:, nodes], doubt.diagonal()[nodes]) for own, nodes in parts]

    @ops.host_work()
    def sweep(self) -> tuple[_Estimate, float]:
        """The state after it, and what the kernels' steps and the turn gained."""
        self._place_points()
        data, mixing = self._data, self._mixing
        for _ in range(_FACTOR_STEPS):
            mixing = refactored(data, mixing, self._projection)
            self._projection = Projection.of(data, mixing)
        scores, doubt, rest = self._projection
        X, sample = data.X[self._rows], scores[self._rows] - scores[self._rows].mean(0)
        share = len(X) / len(data.X)

        smoothers = self._smoothers([Eigenfeatures(basis, X) for basis in mixing.prior.bases], sample, doubt)
        before, least = sum(own.value for own in smoothers), _KERNEL_TOLERANCES * self._tolerance * len(X)
        parts = zip(self._ascents, smoothers, strict=True)
        smoothers = [
            ascent.maximise(Smoother.moved, own, _KERNEL_STEPS, least * len(own.noise)) for ascent, own in parts
        ]

        A = np.eye(len(doubt))
        for _ in range(max(_TURNING_WORK // len(A), 1) if len(X) >= _ROWS_TO_TURN * len(A) else 0):
            turned = sample @ A
            A = A @ _unmixing([own for smoother in smoothers for own in smoother.misfits(turned)], len(X))
            A /= (sample @ A).std(0)
            smoothers = self._smoothers([own.features for own in smoothers], sample @ A, A.T @ doubt @ A)
        doubt, log_volume = A.T @ doubt @ A, len(data.X) * np.linalg.slogdet(A)[1]
        self._projection = Projection(scores @ A, doubt, rest + log_volume)
        self._mixing = _with_nodes(replace(mixing, loadings=np.linalg.solve(A, mixing.weights.T).T), smoothers, doubt)
        by_chance = len(A) * (len(A) - 1) / 2  # half a nat for each angle
        gain = (sum(own.value for own in smoothers) - before - by_chance) / share + log_volume
        return _Estimate(data, self._mixing, rest + log_volume + sum(own.bound for own in smoothers) / share), gain


def _with_nodes(mixing: LMCParameters, smoothers: list[Smoother], doubt: np.ndarray) -> LMCParameters:
    """With the smoothers' kernels and variances. A score's noise is the node's own, plus its error."""
    noise, ratios = (np.concatenate([getattr(own, name) for own in smoothers]) for name in ("noise", "ratios"))
    log_variances = mixing.prior.log_variances.copy()
    log_variances[[term.basis is not None for term in mixing.prior.terms]] = np.log(ratios * noise)
    prior = replace(mixing.prior, bases=tuple(own.features.basis for own in smoothers), log_variances=log_variances)
    own_noise = np.maximum(noise - doubt.diagonal(), _LEAST_NODE_NOISE * doubt.diagonal())
    return replace(mixing, prior=prior, log_node_noise=np.log(own_noise))


def unmixing_sweeps(
    data: Observations, start: LMCParameters, rule: InducingRule, tolerance: float, enough: float
) -> Iterator[LMCObjective]:
    """Until one gains less than `enough`."""
    with ops.host_work():
        unmixer, gain = _Unmixer(data, start, rule, tolerance), np.inf
    while gain >= enough:
        estimate, gain = unmixer.sweep()
        yield estimate
