"""Exact regressions whose means are averaged, with a covariance that is fitted to their leave-one-out errors.

Output p errs by √(s_p² v_p + d_p²) ε_p + s_p σ_p z_p, where v(x) is the posterior variance of its likeliest kernel,
s(x) a scale that changes with the input, and both ε(x) and z have unit variances and one correlation between outputs.
d(x) is the distance from that kernel's mean to the average, which stands for not knowing the kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from mogp.inducing.basis import Basis
from mogp.kernels.viewed import ViewedKernel
from mogp.linalg import ops
from mogp.linalg.low_rank import Evidence, LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import times
from mogp.posteriors.base import Marginals, Posterior, Sampler
from mogp.posteriors.draws import Process, Streams
from mogp.posteriors.eigenbasis import KernelSpectrum

_REACH = 0.12  # of an input's range. New rows from the same source seldom lie further beyond it


def unit_errors(loadings: np.ndarray, num_rows: int) -> LowRank:
    parts = np.zeros(loadings.shape[1]), loadings, 1 - np.square(loadings).sum(0)
    return LowRank(*(np.broadcast_to(part, (num_rows, *part.shape)) for part in parts))


@dataclass(frozen=True)
class ErrorScale:
    """log s², as a regression."""

    kernel: ViewedKernel
    points: np.ndarray
    coefficients: np.ndarray  # [M, P]


@dataclass(frozen=True)
class StackedBlock:
    """P outputs that share their points."""

    outputs: np.ndarray  # [P]
    coefficients: np.ndarray  # of each of J kernels, with its weight in them [J, M, P]
    spectra: tuple[KernelSpectrum, ...]
    choices: np.ndarray  # [P]: which of those is an output's likeliest, and gives its variance
    alone: np.ndarray  # that kernel's coefficients [M, P]
    ratios: np.ndarray  # [P]
    scales: np.ndarray  # of the kernel [P]
    noise: np.ndarray  # [P]

    def likeliest(self, X: Array) -> Marginals:
        """The signal's, under each output's likeliest kernel."""
        parts = []
        for k, spectrum in enumerate(self.spectra):
            K, chosen = spectrum.kernel(X, spectrum.points), self.choices == k
            variances = spectrum.variances(X, K, self.ratios[chosen]) * self.scales[chosen]
            parts.append(Marginals(times(K, self.alone[:, chosen]), variances))
        return Marginals.joined(parts, 1, np.argsort(np.argsort(self.choices, kind="stable")))


class _PosteriorCorrelation(NamedTuple):
    """Between rows, as a kernel to draw from."""

    spectrum: KernelSpectrum
    ratio: float

    def _whitened(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spectrum = self.spectrum
        features = spectrum.kernel(X, spectrum.points) @ spectrum.transform / np.sqrt(spectrum.values + self.ratio)
        prior = spectrum.kernel.diagonal(X)
        return features, np.sqrt(np.maximum(prior - ops.dot(features, features, 1), 1e-13 * prior))

    def matrix(self, A: np.ndarray, B: np.ndarray | None = None) -> tuple[np.ndarray, None]:
        B = A if B is None else B
        (a, left), (b, right) = self._whitened(A), self._whitened(B)
        correlations = (self.spectrum.kernel(A, B) - a @ b.T) / np.outer(left, right)
        return np.ones((1, 1)) if A is B and len(A) == 1 else correlations.clip(-1, 1), None

    def diagonal(self, A: np.ndarray) -> tuple[np.ndarray, None]:
        return np.ones(len(A)), None


@dataclass(frozen=True)
class StackedPosterior(Posterior):
    X: np.ndarray  # the training table, for updates
    Y: np.ndarray
    kernels: tuple[ViewedKernel, ...]
    blocks: tuple[StackedBlock, ...]
    scale: ErrorScale | None
    levels: np.ndarray  # s² where the regression for it is zero [P]
    loadings: np.ndarray  # of the correlation [K, P]
    gap_errors: np.ndarray  # standardised, in the remembered rows [G, P]; NaN in their gaps
    gap_variances: np.ndarray  # v there, where a block's other outputs were seen [G, P]

    def _in_order(self, parts: Sequence[Array]) -> Array:
        order = np.argsort(np.concatenate([block.outputs for block in self.blocks]))
        return ops.gather(ops.concat(parts, 1), order, 1) if len(parts) > 1 else parts[0]

    @cached_property
    def _box(self) -> np.ndarray:
        """Where the average is trusted in full, and the distance beyond over which it gives way.

        It gives way only along a lone input, or those that a likeliest kernel leaves to its trend.
        """
        kernels = [spectrum.kernel for block in self.blocks for spectrum in block.spectra]
        trends = reduce(or_, (kernel.linear_inputs for kernel in kernels), self.X.shape[1] == 1)
        reach = _REACH * np.ptp(self.X, axis=0)
        return np.array([self.X.min(0) - reach, self.X.max(0) + reach, np.where(trends & (reach > 0), reach, np.inf)])

    @cached_property
    def _noise(self) -> np.ndarray:
        return self._in_order([block.noise[None] for block in self.blocks])[0]

    @cached_property
    def noise(self) -> np.ndarray:
        """Its mean over the training rows."""
        return self._noise * self._squared_scale(self.X[:: 1 + len(self.X) // 500]).mean(0)

    @property
    def row_cost(self) -> int:
        return max(self.marginal_cost, 2 * self.loadings.size)

    @property
    def marginal_cost(self) -> int:
        return 4 * max(len(self.levels), self.blocks[0].coefficients.shape[1], self.X.shape[1])

    def _squared_scale(self, X: Array) -> Array:
        if self.scale is None:
            return ops.filled(X[:, :1], 1.0) * self.levels
        return ops.exp(times(self.scale.kernel(X, self.scale.points), self.scale.coefficients)) * self.levels

    def _means(self, X: Array) -> Array:
        def of(block: StackedBlock) -> Array:
            pairs = zip(self.kernels, block.coefficients, strict=True)
            return sum(times(kernel(X, block.spectra[0].points), columns) for kernel, columns in pairs if columns.any())

        return self._in_order([of(block) + ops.filled(X[:, :1], 0.0) * block.noise for block in self.blocks])

    def _beyond(self, X: Array) -> Array:
        """[N, 1]: from zero within the box to one."""
        low, high, reach = self._box
        beyond = (ops.maximum(low - X, 0.0) + ops.maximum(X - high, 0.0)) / reach
        return ops.clip(ops.dot(beyond, beyond, 1), 0.0, 1.0)[:, None]

    def _likeliest(self, X: Array) -> Marginals:
        return Marginals(*map(self._in_order, zip(*(block.likeliest(X) for block in self.blocks), strict=True)))

    def extrapolated(self, X: Array, means: Array, outputs: np.ndarray) -> Array:
        """Held-out rows say nothing of what lies beyond all rows. There `means` give way to the likeliest kernels'."""
        if ops.on_host(share := self._beyond(X)) and not share.any():
            return means
        return means + share * outputs * (self._likeliest(X).mean - means)

    def _variances(self, X: Array, means: Array, known: np.ndarray | None = None) -> tuple[Array, Array]:
        """The signal's and the noise's."""
        (likeliest, signal), scale = self._likeliest(X), self._squared_scale(X)
        if known is not None:
            signal[known >= 0] = np.maximum(signal[known >= 0], self.gap_variances[known[known >= 0]])
        return signal * scale + ((1.0 - self._beyond(X)) * (means - likeliest)) ** 2, self._noise * scale

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        means = self._means(X)
        return Marginals(means, sum(self._variances(X, means)[: 1 + noise]) if with_variance else None)

    def _unit(self, known: np.ndarray) -> LowRank:
        """The standardised errors. In a remembered row, those in the gaps are conditioned on the others."""
        prior = unit_errors(self.loadings, len(known))
        if (known < 0).all():
            return prior
        errors = np.where((known >= 0)[:, None], self.gap_errors[known], np.nan)
        mean, loadings, diagonal = Evidence(prior, seen := ~np.isnan(errors)).condition(prior, errors)
        return LowRank(np.where(seen, 0.0, mean), loadings, np.where(seen, 1.0, diagonal))

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        unit, variances = self._unit(known), self._variances(X, means := self._means(X), known)
        variance = sum(parts := variances[: 1 + noise])
        loadings = np.concatenate([unit.loadings * np.sqrt(part)[:, None] for part in parts], 1)
        mean = means + unit.mean * variance / np.sqrt(sum(variances))
        return LowRank(mean, loadings, unit.diagonal * variance)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        unit, variances = unit_errors(self.loadings, len(X)), self._noise * self._squared_scale(X)
        return LowRank(unit.mean, unit.loadings * np.sqrt(variances)[:, None], unit.diagonal * variances)

    def _processes(self, X: np.ndarray) -> tuple[list[Process], np.ndarray]:
        """For each kernel that gives variances; and which of them each factor, then each output, follows over rows."""
        processes: list[Process] = []
        follows = np.empty(len(self.levels), int)
        for block in self.blocks:
            for k, spectrum in enumerate(block.spectra):
                follows[block.outputs[block.choices == k]] = len(processes)
                kernel: Any = _PosteriorCorrelation(spectrum, float(np.median(block.ratios[block.choices == k])))
                processes.append(Process.of(Basis(kernel, X[:1]), X))
        return processes, np.append(follows[np.abs(self.loadings).argmax(1)], follows)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        (processes, follows), is_known, (K, P) = self._processes(X), known >= 0, self.loadings.shape
        held, mean = self._unit(known[is_known]), self._means(X)
        variances, shifts = np.array(self._variances(X, mean, known)), np.zeros((2, *mean.shape))
        shifts[:, is_known] = held.mean * (variances / np.sqrt(variances.sum(0)))[:, is_known]

        def errors(part: int, z: np.ndarray) -> np.ndarray:
            unit = z[..., :K] @ self.loadings + z[..., K:] * np.sqrt(1 - np.square(self.loadings).sum(0))
            unit[is_known] = z[is_known, :, :K] @ held.loadings + z[is_known, :, K:] * np.sqrt(held.diagonal)[:, None]
            return unit * np.sqrt(variances[part])[:, None] + shifts[part][:, None]

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            z = np.empty((len(X), count, K + P))
            for number, process in enumerate(processes):
                size = count * np.count_nonzero(follows == number)
                drawn = process.draws(streams, number, np.ones(size), streams.normal((number, "first"), size, 1))
                z[..., follows == number] = drawn.reshape(len(X), count, -1)
            signal = mean[:, None] + errors(0, z)
            return signal, signal + errors(1, streams.normal("noise", count, len(X), K + P).swapaxes(0, 1))

        return draw
