"""A complete table as the nodes see it: each row's least-squares scores, which hold all that it says about them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mogp.inference.lmc.model import LMCModel, LMCObjective
from mogp.inference.lmc.start import regress
from mogp.inference.plan import may_unmix
from mogp.inference.shared.noise_scale import Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.nodes import NodeSums, NodeValues
from mogp.linalg import ops
from mogp.linalg.backend import NUMPY, Backend
from mogp.linalg.batched import inverse
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.posteriors.nodes import NodePosterior

_MOST_ERROR_VARIANCE = 2.0  # of a node's score, where the node's is near one


class NodeScores(NamedTuple):
    """z_n = Λ⁻¹ Wᵀ Ψ⁻¹ (y_n - offsets) ~ N(f̂_n, Λ⁻¹), with Λ = Wᵀ Ψ⁻¹ W for the outputs' noise Ψ."""

    scores: np.ndarray  # z [N, Q]
    error_covariance: np.ndarray  # Λ⁻¹ [Q, Q]
    rest: float  # log p(y) - log p(z), whatever the nodes' prior

    @classmethod
    def of(cls, data: Observations, model: LMCModel, backend: Backend = NUMPY) -> Self:
        offsets, noise = model.offsets, model.noise
        weighted = model.weights / noise[:, None]
        error_covariance, log_determinant = inverse(model.weights.T @ weighted)
        linear = np.asarray(ops.matmul_in(backend.dtype, data.Y_on(backend), weighted)) - offsets @ weighted
        (N, Q), scores = linear.shape, linear @ error_covariance
        squares = data.squares + offsets * (N * offsets - 2 * (data.Y.sum(0) if offsets.any() else 0.0))
        constant = np.log(2 * np.pi * noise).sum() + log_determinant - Q * np.log(2 * np.pi)
        return cls(
            scores, error_covariance, -0.5 * float((squares / noise).sum() - np.vdot(linear, scores) + N * constant)
        )


def tells_nodes_apart(data: Observations, model: LMCModel) -> bool:
    """Whether every row measures every node well on its own, and the nodes have noise to take up the error."""
    Q = model.weights.shape[1]
    if not (data.patterns.all() and model.has_node_noise and may_unmix(data.shape, Q)):
        return False
    return bool(inverse((model.weights.T / model.noise) @ model.weights)[0].diagonal().max() < _MOST_ERROR_VARIANCE)


def factor_analysis_step(data: Observations, model: LMCModel, projection: NodeScores, backend: Backend) -> LMCModel:
    """A step of factor analysis, which keeps each node's identity: the outputs are regressed on the scores."""
    coefficients, errors, freedom = regress(data, projection.scores, backend)
    weights, pool = coefficients[:, 1:], Pool(1.0, model.pooling).recentred(model.noise)
    # The scores have taken up this much of each output's own noise.
    taken = ops.dot(model.weights @ projection.error_covariance, model.weights, 1)
    log_noise = np.log(pool.shrink(errors + freedom * taken, freedom))
    offsets = np.zeros(len(weights))  # the table is centred
    return replace(model, offsets=offsets, loadings=weights, rotation=np.eye(len(model.rotation)), log_noise=log_noise)


class _Design:
    """Node q's features Φ_q are a constant and its kernel's, each times an amplitude. A kernel's are held once."""

    def __init__(self, model: LMCModel, X: Array) -> None:
        (self._owners, variances), backend = model.node_table, current_backend()
        self._values, residuals = [], []
        for values, residual, _ in (basis.features(X, backend) for basis in model.prior.bases):
            self._values.append(ops.pad(values, [1], 1.0))
            residuals.append(float(ops.total(residual)))
        self.residuals = variances[1] * np.array(residuals)[self._owners]  # summed over the rows [Q]
        self._amplitudes = [
            np.sqrt(np.repeat(variances[:2, q], [1, self._values[b].shape[1] - 1])) for q, b in enumerate(self._owners)
        ]
        self._ranks = np.bincount(self._owners)  # a kernel's nodes are consecutive
        self._products: dict[tuple[int, int], np.ndarray] = {}

    def gram(self, q: int, r: int) -> np.ndarray:
        """Φ_qᵀ Φ_r"""
        if (pair := (self._owners[q], self._owners[r])) not in self._products:
            left, right = (self._values[b] for b in pair)
            self._products[pair] = np.asarray(ops.matmul(left, right, transpose_a=True))
        return self._amplitudes[q][:, None] * self._products[pair] * self._amplitudes[r]

    def times(self, u: np.ndarray) -> Array:
        """The nodes [N, Q] that have the coefficients u [1, R]."""
        parts = ops.split(u[0] * np.concatenate(self._amplitudes), self._ranks * [A.shape[1] for A in self._values])
        pairs = zip(self._values, parts, strict=True)
        return ops.concat([ops.matmul(A, part.reshape(-1, A.shape[1]), transpose_b=True) for A, part in pairs], 1)

    def transposed(self, f: Array) -> np.ndarray:
        """Φ_qᵀ f_q, side by side [1, R]."""
        pairs = zip(ops.split(f, self._ranks.tolist(), 1), self._values, strict=True)
        sums = [np.ravel(ops.matmul(part, A, transpose_a=True)) for part, A in pairs]
        return (np.concatenate(sums) * np.concatenate(self._amplitudes))[None]


class ProjectedELBO(LMCObjective):
    """`InducingELBO`'s value and q, for a complete table. Its rows share one precision, which saves N Q³."""

    def __init__(self, data: Observations, model: LMCModel, joint: bool) -> None:
        super().__init__(data, model)
        self.joint = joint

    @cached_property
    @ops.host_work()
    def _nodes(self) -> NodeValues:
        scores, error_covariance, rest = NodeScores.of(self.data, self.model)
        (N, Q), design = scores.shape, _Design(self.model, current_backend().array(self.data.X))
        precision, log_determinant = inverse(error_covariance + np.diag(np.exp(self.model.log_node_noise)))
        linear = scores @ precision
        misfit = np.vdot(linear, scores) + precision.diagonal() @ design.residuals
        constant = rest - 0.5 * (misfit + N * (log_determinant + Q * np.log(2 * np.pi)))

        def times_precision(u: np.ndarray) -> np.ndarray:
            return u + design.transposed(ops.matmul(design.times(u), precision))

        if self.joint:
            grams = [np.block([[precision[q, r] * design.gram(q, r) for r in range(Q)] for q in range(Q)])]
        else:
            grams = [precision[q, q] * design.gram(q, q) for q in range(Q)]
        sums = NodeSums(grams, design.transposed(linear), constant)
        nodes = sums.solved(None if self.joint else times_precision)
        imbalance = np.vdot(nodes.mean, sums.target - times_precision(nodes.mean))  # zero, but for rounding
        return nodes._replace(value=nodes.value + 0.5 * imbalance)

    @cached_property
    def log_evidence(self) -> float:
        return float(self._nodes.value)

    def node_posterior(self, remembered: np.ndarray) -> NodePosterior:
        """No row has a gap, so none is remembered."""
        nodes, noise = self._nodes, np.exp(self.model.log_node_noise)
        offsets, gains = np.zeros((0, len(noise))), np.zeros((0, len(noise), len(noise)))
        return NodePosterior(self.model.prior, nodes.mean, tuple(nodes.covariances), noise, offsets, gains, gains)
