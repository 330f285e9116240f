"""The posterior of a small table's weights and kernels, with the nodes and the outputs' own processes integrated out.

It is the bound of `mogp.inference.dense.nodes` for weights that are known, in NumPy, which is ten times as fast on
the smallest tables.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrmm

from mogp.inducing.processes import Processes
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.structured_weights import WeightFeatures, Weights
from mogp.kernels.stacks import Grams
from mogp.linalg import dense


def _inverses(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """Of symmetric matrices [J, N, N], from their upper triangles and in place; and their summed log determinant."""
    factors = [dense.cholesky(matrix, 0.0) for matrix in matrices]
    log_determinant = 2 * np.log([factor.diagonal() for factor in factors]).sum()
    for factor, matrix in zip(factors, matrices, strict=True):
        lower = dense.lower_inverse(factor)
        np.add(lower, lower.T, out=matrix)
    np.einsum("jnn->jn", matrices)[:] *= 0.5
    return matrices, log_determinant


class Factors:
    """The inverses [J, N, N] of a set of processes' covariances, zero in the rows and columns not seen."""

    def __init__(self, processes: Processes, grams: Grams) -> None:
        self.processes, seen = processes, processes.seen
        self._matrices, self._pullback = grams(processes.parameters[2 * len(seen) :])
        self._variances = np.exp(processes.log_variances)
        covariances = self._matrices * self._variances[:, None, None] + processes.offset
        covariances[~seen] = covariances.transpose(0, 2, 1)[~seen] = 0.0
        np.einsum("jnn->jn", covariances)[:] += np.where(seen, processes.noise[:, None], 1.0)
        self.precision, self.log_determinant = _inverses(covariances)
        self.precision[~seen] = 0.0
        self.log_prior, self._prior_slope = processes.log_prior()

    def slope(self, second: np.ndarray) -> np.ndarray:
        """Of E log p(values) plus the log prior, from E[values valuesᵀ] [J, N, N], which is overwritten."""
        # Λ S Λ - Λ only ever meets symmetric matrices, so one triangle of S, doubled, does as well at half the cost.
        np.einsum("jnn->jn", second)[:] *= 0.5
        twice = second
        for own, precision in zip(twice, self.precision, strict=True):
            half = dtrmm(2.0, own.T, precision.T)
            np.einsum("nn->n", half)[:] -= 1.0
            np.matmul(precision, half, out=own)
        by_noise = np.exp(self.processes.log_noise) * twice.trace(axis1=1, axis2=2)
        twice *= self._variances[:, None, None]
        parts = by_noise, np.einsum("jnm,jnm->j", twice, self._matrices), self._pullback(twice)
        return 0.5 * np.concatenate(parts) + self._prior_slope


def node_system(
    Y: np.ndarray, W: np.ndarray, features: WeightFeatures, own: Factors, nodes: Factors
) -> tuple[np.ndarray, np.ndarray]:
    """The upper blocks of the nodes' precision [Q N, Q N] given the weights, and their linear term [Q N]."""
    Q, N = len(W), Y.shape[1]
    precision = np.zeros((Q, N, Q, N))
    for j in range(Q):
        if features.left_out is None:
            precision[j, :, j:] = np.tensordot(W[j, :, 0] * W[j:, :, 0], own.precision, 1).transpose(1, 0, 2)
        else:
            precision[j, :, j:] = np.einsum("pnm,kpm->nkm", own.precision * W[j, :, :, None], W[j:])
            precision[j, :, j] += features.charges[j] * features.left_out * own.precision.sum(0)
        precision[j, :, j] += nodes.precision[j]
    return precision.reshape(Q * N, -1), (W * (own.precision @ Y[..., None])[..., 0]).sum(1).ravel()


class SmallTable:
    """The nodes' variances stay put, since the weights' size can stand in for them."""

    def __init__(self, Y: np.ndarray, own: Processes, nodes: Processes) -> None:
        self.Y, self._sets = Y, [(part, Grams(part.kernels, part.X)) for part in (own, nodes)]
        self.anchor, self._split = np.append(own.parameters, nodes.parameters), len(own.parameters)
        self.free, Q = np.ones(len(self.anchor), bool), len(nodes.kernels)
        self.free[self._split + Q : self._split + 2 * Q] = False
        self.node_sizes = np.sqrt(np.exp(nodes.log_variances) + nodes.noise)

    def factors(self, parameters: np.ndarray) -> list[Factors]:
        parts = zip(self._sets, (parameters[: self._split], parameters[self._split :]), strict=True)
        return [Factors(processes.at(own), grams) for (processes, grams), own in parts]


class StructuredPoint:
    """Its coordinates are the processes' free parameters, then the weights'. Costs O(P N³ + (Q N)³)."""

    num_whitened = 0

    def __init__(self, table: SmallTable, parameters: np.ndarray, weights: Weights) -> None:
        self._table, self.parameters, self.weights = table, parameters, weights
        self.own, self.nodes = table.factors(parameters)
        self.v = weights.coefficients()
        self._W = weights.features.functions(self.v)
        precision, self._linear = node_system(table.Y, self._W, weights.features, self.own, self.nodes)
        (self._covariance,), self._log_determinant = _inverses(precision[None])
        self._mean = self._covariance @ self._linear

    def moved(self, step: np.ndarray) -> "StructuredPoint":
        parameters, count = self.parameters.copy(), np.count_nonzero(self._table.free)
        parameters[self._table.free] += step[:count]
        return StructuredPoint(self._table, parameters, self.weights.moved(step[count:]))

    @cached_property
    def value(self) -> float:
        Y, own, nodes = self._table.Y, self.own, self.nodes
        misfit = np.vdot(Y, own.precision @ Y[..., None]) - self._mean @ self._linear + np.vdot(self.v, self.v)
        prior = own.log_prior + nodes.log_prior + metropolis.anchor_log_prior(self.parameters - self._table.anchor)
        sizes = self._log_determinant + own.log_determinant + nodes.log_determinant
        return float(prior - 0.5 * (misfit + sizes) + self.weights.offsets.log_jacobian())

    @cached_property
    def gradient(self) -> np.ndarray:
        table, W, features, precision = self._table, self._W, self.weights.features, self.own.precision
        mean = self._mean.reshape(len(W), -1)
        blocks = self._covariance.reshape(2 * mean.shape)
        errors = table.Y - (W * mean[:, None]).sum(0)
        squares = errors[:, :, None] * errors[:, None]  # E r rᵀ of the errors, once the nodes' doubt is added
        seconds = np.einsum("jnjm->jnm", blocks) + mean[:, :, None] * mean[:, None]
        by_W = mean[:, None] * (precision @ errors[..., None])[..., 0]
        if features.left_out is None:
            w, Q = W[..., 0], len(W)
            pairs = blocks.transpose(0, 2, 1, 3).reshape(Q * Q, -1)
            traces = (pairs @ precision.reshape(len(precision), -1).T).reshape(Q, Q, -1)
            by_W = (by_W.sum(2) - (traces * w).sum(1))[..., None]
            squares += ((w[:, None] * w).reshape(Q * Q, -1).T @ pairs).reshape(squares.shape)
        else:
            squares += features.left_out * np.tensordot(features.charges, seconds, 1)
            for j, row in enumerate(blocks):
                through = np.einsum("nkm,kpm->pnm", row, W)
                by_W[j] -= np.einsum("pnm,pnm->pn", precision, through)
                squares += through * W[j, :, :, None]
        by_coefficients = ((by_W @ features.values) * features.of_node[:, None]).sum(0) - self.v / features.amplitudes
        slopes = np.append(self.own.slope(squares), self.nodes.slope(seconds))
        slopes += (table.anchor - self.parameters) / metropolis.ANCHOR_SD**2
        return np.append(slopes[table.free], self.weights.gradient(by_coefficients))
