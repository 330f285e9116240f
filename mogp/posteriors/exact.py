"""A fitted regression with one kernel. It works in the user's units, and answers in those units over `scale`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy.linalg import solve_triangular

from mogp.inducing.basis import Basis
from mogp.inference.exact.tasks import Block, split_blocks
from mogp.linalg import dense
from mogp.linalg.batched import tensor
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.draws import Streams
from mogp.posteriors.predictive import Component

if TYPE_CHECKING:  # loading a model of another kind need not import GPflow
    from mogp.kernels.gpflow_kernel import GPflowKernel


def _independent(mean: np.ndarray, variance: np.ndarray) -> LowRank:
    return LowRank(tensor(mean), tensor(np.zeros((len(mean), 0, mean.shape[1]))), tensor(variance))


class _Projection(NamedTuple):
    """For some outputs: their means [N, p], and their covariance k - explainedᵀ explained + doubtᵀ doubt."""

    outputs: np.ndarray
    mean: np.ndarray
    explained: np.ndarray  # [M, N]
    doubt: np.ndarray  # [M or 0, N]


@dataclass(frozen=True)
class Regression:
    signal: "GPflowKernel"
    white: "GPflowKernel"  # the noise
    scale: float
    optima: dict[str, np.ndarray]  # a table of the distinct optima, best first

    def _project(self, X: np.ndarray, part: "GPflowKernel") -> Iterator[_Projection]:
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
        return [Component("process", self.signal, self.shape[0], {"noise": self.noise_variance})]

    def moments(self, X: np.ndarray, part: "GPflowKernel") -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance [N, P] of a summand of the signal."""
        (mean, variance), prior = np.empty((2, len(X), self.shape[1])), part.diagonal(X)[0]
        for outputs, own, explained, doubt in self._project(X, part):
            left = prior - np.square(explained).sum(0) + np.square(doubt).sum(0)
            mean[:, outputs], variance[:, outputs] = own, np.maximum(left, 1e-16 * prior)[:, None]
        return mean / self.scale, variance / self.scale**2

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        mean, variance = self.moments(X, self.signal)
        return _independent(mean, variance + noise * self.noise)

    def _diagonal(self, variances: np.ndarray) -> LowRank:
        variances = np.outer(variances / self.scale**2, np.ones(self.shape[1]))
        return _independent(0 * variances, variances)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self._diagonal(self.signal.diagonal(X)[0])

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self._diagonal(np.full(len(X), self.noise_variance))

    def sampler(
        self, X: np.ndarray, known: np.ndarray, streams: Streams
    ) -> Callable[[int], tuple[tf.Tensor, tf.Tensor]]:
        dense.check_memory([len(X)], self.signal.num_matrices, "Draw joint samples at fewer rows.")
        K, P = self.signal.matrix(X)[0], self.shape[1]
        parts = [
            (outputs, mean, dense.semidefinite_root(K - explained.T @ explained + doubt.T @ doubt))
            for outputs, mean, explained, doubt in self._project(X, self.signal)
        ]

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            signal = np.empty((len(X), count, P))
            for number, (outputs, mean, root) in enumerate(parts):
                z = streams.normal(number, count, root.shape[1], len(outputs))
                signal[:, :, outputs] = (mean[:, None] + np.tensordot(root, z, (1, 1))) / self.scale
            noise = streams.normal("noise", count, len(X), P).transpose(1, 0, 2) * np.sqrt(self.noise)
            return tensor(signal), tensor(signal + noise)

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
    def solved(self) -> list[tuple[Block, np.ndarray, np.ndarray]]:
        blocks = split_blocks(self.X, self.Y)
        mend = "Use a machine with more memory, or fit the model with num_inducing=500."
        dense.check_memory([len(block.X) for block in blocks], self.signal.num_matrices, mend)
        factors = [dense.cholesky(self.signal.matrix(block.X)[0], self.noise_variance) for block in blocks]
        return [(block, own, dense.solve(own, block.Y)) for block, own in zip(blocks, factors, strict=True)]

    def _project(self, X: np.ndarray, part: "GPflowKernel") -> Iterator[_Projection]:
        for block, factor, alpha in self.solved:
            cross = part.matrix(X, block.X)[0]
            explained = solve_triangular(factor, cross.T, lower=True, check_finite=False)
            yield _Projection(block.outputs, cross @ alpha, explained, explained[:0])

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each observed cell's mean and variance [N, P] given all the others."""
        mean, variance = np.full((2, *self.Y.shape), np.nan)
        for block, factor, alpha in self.solved:
            variances = 1 / dense.lower_inverse(factor.copy("F")).diagonal()[:, None]
            cells = np.ix_(block.rows, block.outputs)
            mean[cells], variance[cells] = block.Y - alpha * variances, variances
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

    def _project(self, X: np.ndarray, part: "GPflowKernel") -> Iterator[_Projection]:
        features = np.asarray(self.basis.whitener) @ part.matrix(self.points, X)[0]
        for outputs, mean, factor in zip(self.outputs, self.means, self.factors, strict=True):
            yield _Projection(outputs, features.T @ mean, features, solve_triangular(factor, features, lower=True))
