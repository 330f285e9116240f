"""The model's structure, and a start for it from the pilot fit and the table's principal components."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior, Term
from mogp.inference.plan import (
    FEATURE_VALUES,
    FEWEST_POINTS,
    MOST_POINTS,
    NODE_POINTS,
    WEIGHT_POINTS,
    choose_backend,
    most_features,
)
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot, choose_scales, choose_smoothness, cut_tiles, fit_pilot, mean_variance
from mogp.inference.sparse.inducing import RESIDUAL_SHARE, InducingRule
from mogp.inference.sparse.snapshot import Snapshot
from mogp.inference.sparse.weights import WeightUpdate
from mogp.kernels.protocol import Kernel
from mogp.kernels.stationary import Stationary
from mogp.linalg import ops
from mogp.linalg.backend import Backend
from mogp.posteriors.moments import Moments

_VARIATION_RESIDUAL = 0.2  # as a share of what the other kernels' points may miss
_FILL_ROUNDS = 10
_FEW_FOR_A_PILOT = 8  # outputs
_SMOOTHING_POINTS = 128
OWN_KERNELS = 8  # later nodes are too faint to learn a kernel each, and share one


@dataclass(frozen=True)
class Structure:
    """What is fitted. A kernel left as None is chosen from the data."""

    varying: tuple[bool, ...]  # for each node, whether its weights change with the input
    mean_process: bool = True
    weight_offset: bool = True
    shared_noise: bool = False
    num_inducing: int | None = None
    most_points: int = MOST_POINTS  # for one kernel, unless their number is given
    most_features: float = np.inf  # of one output's weights, likewise
    most_node_points: int = NODE_POINTS  # of all the nodes, likewise
    residual_share: float = RESIDUAL_SHARE
    dense_nodes: int = 0  # the most that the plan lets the dense solver take on
    inducing_only: bool = False  # as a sample must be fitted, for a larger table to go on from
    mean_kernel: Kernel | None = None
    weight_kernel: Kernel | None = None
    node_kernels: tuple[Kernel | None, ...] = (None,)  # one for all nodes, or one each

    @property
    def is_dense(self) -> bool:
        return self.mean_process and 0 < len(self.varying) <= self.dense_nodes


@dataclass(frozen=True, kw_only=True)
class SparseStart(Snapshot):
    """With the rules by which the fit renews its inducing points."""

    weight_rule: InducingRule
    node_rule: InducingRule

    @classmethod
    def at(cls, snapshot: Snapshot, data: Observations, structure: Structure, rng: np.random.Generator) -> Self:
        X, Q, structure = data.X, snapshot.num_latents, replace(structure, varying=snapshot.varying)
        if data.is_sparse:  # what the nodes' points miss is paid for in every cell, not once in a row of many
            structure = replace(structure, residual_share=0.1 * RESIDUAL_SHARE)
        room = min(
            FEATURE_VALUES / len(X), most_features("sparse", data.shape, data.num_bases), structure.most_features
        )
        weight_rule = inducing_rule(X, structure, _within(_weight_limits(structure), snapshot.weights, room), rng)
        if structure.mean_process and any(structure.varying):  # with few points, the ELBO stretches the weights' kernel
            weight_rule = replace(
                weight_rule, residual_share=structure.residual_share * np.array([1.0, _VARIATION_RESIDUAL])
            )
        if data.sites and not data.is_sparse:  # a few precise cells bear all the cost of what is missed
            weight_rule = weight_rule.finer()
        in_all = min(structure.most_node_points, FEATURE_VALUES // len(X))
        limit = max(min(structure.most_points, in_all // max(Q, 1)), FEWEST_POINTS)
        node_rule = inducing_rule(X, structure, [limit] * len(snapshot.nodes.bases if snapshot.nodes else ()), rng)
        return cls(**vars(snapshot), weight_rule=weight_rule, node_rule=node_rule)

    def placed(self, weight_precision: float, node_precisions: np.ndarray) -> Self:
        """With inducing points for functions that one observation measures so precisely."""
        nodes = self.node_rule.place(self.nodes, node_precisions) if self.nodes else None
        weights = self.weight_rule.place(self.weights, np.full(self.weights.num_functions, weight_precision))
        return replace(self, weights=weights, nodes=nodes)


@ops.host_work()
def principal_components(data: Observations, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Unit-variance scores [N, count], and the variance per output that each explains.

    Subspace iteration, with the gaps filled by the current reconstruction. Scores past the table's rank are noise.
    """
    N, P = data.Y.shape
    rank, has_gaps = min(count, N, P), not data.patterns.all()
    backend = Backend(choose_backend(data.plan, data.shape, count + 6)[0])
    Y = table = backend.array(data.Y / (1 + data.sites.variances) if data.sites else data.Y)
    gaps, directions = backend.array(~data.mask) if has_gaps else None, rng.standard_normal((P, min(count + 6, N, P)))
    for _ in range(_FILL_ROUNDS if has_gaps else 3):
        span = np.linalg.qr(ops.matmul(Y, directions))[0]
        directions, singular, rotation = np.linalg.svd(ops.matmul(Y, span, transpose_a=True), full_matrices=False)
        left = span @ rotation[:rank].T
        if has_gaps:
            Y = table + gaps * ops.matmul(backend.array(left * singular[:rank]), directions[:, :rank], transpose_b=True)
    scores = np.hstack([np.sqrt(N) * left, rng.standard_normal((N, count - rank))])
    return scores, np.pad(singular[:rank] ** 2 / (N * P), (0, count - rank))


def weight_prior(
    structure: Structure, pilot: Pilot | None, shares: np.ndarray, X: np.ndarray
) -> tuple[Prior, list[int]]:
    """The prior, with inducing points still to be placed, and the limit on each kernel's points."""
    bases, terms, variances = [], [], []
    if structure.mean_process:
        assert pilot is not None
        bases = [Basis(pilot.kernel, X[:1])]
        # The offset's variance stays put: on centred outputs it would shrink to nothing, and claim the mean is known.
        terms = [Term(0, None, learned=False), Term(0, 0)]
        variances = [1.0, pilot.variance * max(1 - shares.sum(), 0.1)]
    if any(structure.varying):
        kernel = structure.weight_kernel or Stationary.for_inputs(X, "SquaredExponential")
        bases.append(Basis(kernel, X[:1]))
    # What the components and the noise leave may be variation.
    unexplained = (1 - shares.sum() - pilot.noise) / max(shares.sum(), 1e-3) if pilot else 0.0
    variation = float(np.clip(2 * unexplained, 0.1, 0.5)) if structure.weight_offset else 1.0
    for node, (share, varying) in enumerate(zip(shares, structure.varying, strict=True), int(structure.mean_process)):
        if structure.weight_offset:
            terms.append(Term(node, None))
            variances.append(share)
        if varying:
            terms.append(Term(node, len(bases) - 1))
            variances.append(share * variation / mean_variance(kernel, X))
    return Prior(tuple(bases), tuple(terms), np.log(variances)), _weight_limits(structure)


def _weight_limits(structure: Structure) -> list[int]:
    num_varying = sum(structure.varying)
    of_varying = [max(WEIGHT_POINTS // num_varying, FEWEST_POINTS)] if num_varying else []
    return [structure.most_points] * structure.mean_process + of_varying


def _node_prior(structure: Structure, pilot: Pilot, X: np.ndarray) -> Prior:
    Q = len(structure.varying)
    pilots = [fit_pilot(pilot.tiles, kernel) if kernel else pilot for kernel in structure.node_kernels]
    pilots *= min(Q, OWN_KERNELS + 1) if len(pilots) == 1 else 1
    terms = tuple(Term(j, min(j, len(pilots) - 1)) for j in range(Q))
    variances = [pilots[term.basis or 0].variance for term in terms]
    return Prior(tuple(Basis(fitted.kernel, X[:1]) for fitted in pilots), terms, np.log(variances))


def _within(limits: list[int], prior: Prior, room: float) -> list[int]:
    """The limits, lowered together until the prior has at most `room` features."""
    most = sum(limit * len(prior.terms_of(basis)) for basis, limit in enumerate(limits))
    return [max(int(limit * min(room / most, 1.0)), FEWEST_POINTS) for limit in limits]


def inducing_rule(X: np.ndarray, structure: Structure, limits: list[int], rng: np.random.Generator) -> InducingRule:
    chosen = structure.num_inducing
    return InducingRule(
        rng.permutation(X), tuple(chosen or limit for limit in limits), chosen is not None, structure.residual_share
    )


def choose_pilot(data: Observations, kernel: Kernel | None, rng: np.random.Generator) -> Pilot:
    """An exact fit on a few tiles of the table: of the given kernel, or else of the best default."""
    tiles = cut_tiles(data, rng)
    if data.sites and len(data.order) > _FEW_FOR_A_PILOT:  # those hold an output each, and a binary one says little
        tiles += cut_tiles(data.evened(), rng)
    return fit_pilot(tiles, kernel) if kernel else choose_scales(choose_smoothness(tiles, data.X))


def _smoothed(data: Observations, pilot: Pilot, rng: np.random.Generator) -> Observations:
    """The table filled by each output's own regression. Outputs that share few rows show no components otherwise."""
    begin = start(data, Structure((), most_points=_SMOOTHING_POINTS), rng, pilot)
    features = data.features(begin.weights, begin.noise_scale.noise)
    means = WeightUpdate(data.weighed(begin.noise_scale.noise), features, begin.moments, begin.noise_scale, None).means
    return Observations.group(data.X, np.asarray(features.blocks[0]) @ np.asarray(means).T)


def start(
    data: Observations, structure: Structure, rng: np.random.Generator, pilot: Pilot | None = None
) -> SparseStart:
    X, Q = data.X, len(structure.varying)
    pilot = pilot or choose_pilot(data, structure.mean_kernel, rng)
    scores, shares = np.zeros((len(X), 0)), np.zeros(0)
    if Q:
        scores, shares = principal_components(_smoothed(data, pilot, rng) if data.is_sparse else data, Q, rng)
    shares = np.maximum(shares, 1e-3)
    noise = float(np.clip(min(pilot.noise, max(1 - shares.sum(), 0.3 * pilot.noise)), 1e-6, 1.0))
    # Probabilistic PCA's uncertainty keeps the first weight update from taking few outputs' scores at their word.
    of_sites = data.sites.variances[data.mask] if data.sites else 0.0
    blurred, precision = noise + np.mean(of_sites / (1 + of_sites)), float(np.mean(1 / (noise + of_sites)))
    variances = blurred / (blurred + len(data.order) * shares)
    moments = Moments(scores * np.sqrt(1 - variances), np.tile(np.diag(variances), (len(X), 1, 1)))
    node_noise = np.full(Q, np.clip(pilot.noise, 1e-6, 0.5) * 0.5)
    nodes = _node_prior(structure, pilot, X) if Q else None
    noise_scale = NoiseScale.uniform(noise, len(data.order), structure.shared_noise)
    snapshot = Snapshot(weight_prior(structure, pilot, shares, X)[0], noise_scale, moments, nodes, np.log(node_noise))
    return SparseStart.at(snapshot, data, structure, rng).placed(precision, 1 / (node_noise + variances))
