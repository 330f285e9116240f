"""A fitted regression with one kernel. It works in the user's units, and answers in those units over `scale`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from mogp.inducing.basis import Basis
from mogp.linalg import dense, ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored, times
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler
from mogp.posteriors.draws import Streams

if TYPE_CHECKING:  # loading a model of another kind need not import GPflow
    from mogp.kernels.gpflow_kernel import GPflowKernel


class _Projection(NamedTuple):
    """For some outputs: their means [N, p], and their covariance k - explainedᵀ explained + uncertainᵀ uncertain."""

    outputs: np.ndarray
    mean: Array
    explained: Array  # [M, N]; neither is to be read if only means were asked for
    uncertain: Array  # [M or 0, N]


@dataclass(frozen=True)
class Regression(Posterior):
    signal: "GPflowKernel"
    white: "GPflowKernel"  # the noise
    scale: float
    optima: dict[str, np.ndarray]  # a table of the distinct optima, best first

    def _project(self, X: Array, part: "GPflowKernel", with_variance: bool = True) -> Iterator[_Projection]:
        """For the summand of the signal that has the kernel `part`."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of points that predictions rest on, and of outputs."""
        raise NotImplementedError

    @property
    def row_cost(self) -> int:
        return max(self.shape)

    @cached_property
    def noise_variance(self) -> float:
        return float(self.white.hyperparameters()["variance"])

    @property
    def noise(self) -> np.ndarray:
        return np.full(self.shape[1], self.noise_variance / self.scale**2)

    def components(self) -> list[Component]:
        return [Component("process", None, self.signal, self.shape[0], {"noise": self.noise_variance})]

    def moments(self, X: Array, part: "GPflowKernel", with_variance: bool = True) -> Marginals:
        """Of a summand of the signal."""
        prior, found, outputs = part.diagonal(X)[0], [], []
        for block in self._project(X, part, with_variance):
            variance = None
            if with_variance:
                residual = (
                    prior - ops.dot(block.explained, block.explained, 0) + ops.dot(block.uncertain, block.uncertain, 0)
                )
                variance = ops.maximum(residual, 1e-16 * prior)[:, None] * np.full(len(block.outputs), self.scale**-2)
            found.append(Marginals(block.mean / self.scale, variance))
            outputs.append(block.outputs)
        return Marginals.joined(found, 1, np.argsort(np.concatenate(outputs)))

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        mean, variance = self.moments(X, self.signal, with_variance)
        return Marginals(mean, variance + noise * self.noise if with_variance else None)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        variances = np.outer(self.signal.diagonal(X)[0] / self.scale**2, np.ones(self.shape[1]))
        return LowRank.uncorrelated(0 * variances, variances)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        dense.check_memory([len(X)], self.signal.num_matrices, "Draw joint samples at fewer rows.")
        K, P = self.signal.matrix(X)[0], self.shape[1]
        parts = [
            (outputs, mean, dense.semidefinite_root(K - explained.T @ explained + uncertain.T @ uncertain))
            for outputs, mean, explained, uncertain in self._project(X, self.signal)
        ]

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal = np.empty((len(X), count, P))
            for number, (outputs, mean, root) in enumerate(parts):
                z = streams.normal(number, count, root.shape[1], len(outputs))
                signal[:, :, outputs] = (mean[:, None] + np.tensordot(root, z, (1, 1))) / self.scale
            noise = streams.normal("noise", count, len(X), P).transpose(1, 0, 2) * np.sqrt(self.noise)
            return signal, signal + noise

        return draw


@dataclass(frozen=True)
class ExactPosterior(Regression):
    """Holds the data, from which the factors are rebuilt: they would make a file N times as large."""

    X: np.ndarray  # [N, D]
    Y: np.ndarray  # [N, P], less each output's prior mean

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.Y), self.Y.shape[1]

    def at(self, position: np.ndarray) -> Self:
        signal, white = np.split(position, [len(self.signal.parameters)])
        return replace(self, signal=self.signal.at(signal), white=self.white.at(white))

    @cached_property
    def solved(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """For each set of outputs that were seen at the same rows: those rows, the outputs, L, and α = (L Lᵀ)⁻¹ Y."""
        seen, members = ~np.isnan(self.Y), defaultdict(list)
        for output, column in enumerate(seen.T):
            members[column.tobytes()].append(output)
        blocks = [(np.flatnonzero(seen[:, outputs[0]]), np.array(outputs)) for outputs in members.values()]
        mend = "Use a machine with more memory, or fit the model with num_inducing=500."
        dense.check_memory([len(rows) for rows, _ in blocks], self.signal.num_matrices, mend)
        factors = [dense.cholesky(self.signal.matrix(self.X[rows])[0], self.noise_variance) for rows, _ in blocks]
        return [(*cells, L, dense.solve(L, self.Y[np.ix_(*cells)])) for cells, L in zip(blocks, factors, strict=True)]

    def _project(self, X: Array, part: "GPflowKernel", with_variance: bool = True) -> Iterator[_Projection]:
        for rows, outputs, L, alpha in self.solved:
            cross = part.matrix(X, self.X[rows])[0]
            explained = ops.solve_lower(stored(L, X), ops.transpose(cross)) if with_variance else cross
            yield _Projection(outputs, times(cross, alpha), explained, explained[:0])

    def log_evidence(self) -> float:
        return -0.5 * sum(
            float(np.vdot(self.Y[np.ix_(rows, outputs)], alpha))
            + len(outputs) * (dense.log_determinant(L) + len(rows) * np.log(2 * np.pi))
            for rows, outputs, L, alpha in self.solved
        )

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each observed cell's mean and variance [N, P] given all the others."""
        mean, variance = np.full((2, *self.Y.shape), np.nan)
        for rows, outputs, L, alpha in self.solved:
            variances, cells = 1 / dense.lower_inverse(L.copy("F")).diagonal()[:, None], np.ix_(rows, outputs)
            mean[cells], variance[cells] = self.Y[cells] - alpha * variances, variances
        return mean / self.scale, variance / self.scale**2


@dataclass(frozen=True)
class SparsePosterior(Regression):
    points: np.ndarray  # Z [M, D]
    outputs: list[np.ndarray]  # of each block
    means: list[np.ndarray]  # of its whitened inducing values [M, p]
    factors: list[np.ndarray]  # of their precision [M, M]
    pinned_whitener: np.ndarray | None = None  # as in `Basis`

    def pinned(self) -> Self:
        return replace(self, pinned_whitener=self.basis.pinned().pinned_whitener)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points), sum(map(len, self.outputs))

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.signal, self.points, pinned_whitener=self.pinned_whitener)

    def _project(self, X: Array, part: "GPflowKernel", with_variance: bool = True) -> Iterator[_Projection]:
        features = times(part.matrix(X, self.points)[0], self.basis.whitener.T)
        for outputs, mean, factor in zip(self.outputs, self.means, self.factors, strict=True):
            explained = ops.transpose(features)
            uncertain = ops.solve_lower(stored(factor, X), explained) if with_variance else None
            yield _Projection(outputs, times(features, mean), explained, uncertain)
