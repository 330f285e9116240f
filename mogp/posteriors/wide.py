"""A GPRN with so many outputs that its posterior is stored compactly, and unpacked a part at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mogp.inducing.prior import Prior
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.threads import slices
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.draws import Streams
from mogp.posteriors.factors import Factors
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.weights import WeightPosterior

_PART_OUTPUTS, _PART_GROUPS = 4096, 64
_KEPT_UNPACKED = 10_000_000  # values of the means and eigenvectors
_ROWS_PER_UNPACKING = 25  # times as many as an ordinary chunk of rows holds


@dataclass(frozen=True)
class WidePosterior(Posterior):
    prior: Prior
    parts_of_factors: tuple[np.ndarray, ...]
    nodes: NodePosterior | None
    variance_factors: tuple[float, float] = (1.0, 1.0)  # as in `Calibrated`
    nested: tuple[float, Prior, np.ndarray] | None = None  # likewise: the share, prior and means
    is_compact = takes_tensors = True

    @property
    def _factors(self) -> Factors:
        return Factors(*self.parts_of_factors)

    @property
    def noise(self) -> np.ndarray:
        return self._factors.noise * self.variance_factors[0]

    @property
    def is_small(self) -> bool:
        return self._factors.means.size + self._factors.eigenvectors.size <= _KEPT_UNPACKED

    @property
    def row_cost(self) -> int:
        loadings = 2 * len(self.nodes.noise) if self.nodes else 0
        return len(self._factors.noise) * (loadings + 3) // (1 if self.is_small else _ROWS_PER_UNPACKING)

    @property
    def marginal_cost(self) -> int:
        return max(len(self.noise), next(self.column_blocks())[1].marginal_cost)

    def columns(self, outputs: np.ndarray | slice) -> Posterior:
        """The posterior of some outputs. Those of different outputs load on the same latent values."""
        factors = self._factors.columns(outputs)
        network = NetworkPosterior(WeightPosterior.of(self.prior, factors), self.nodes, factors.noise)
        if self.nested is None:
            return Calibrated(network, *self.variance_factors)
        share, prior, means = self.nested
        return Calibrated(network, *self.variance_factors, share, prior, means[outputs])

    def _unpacked(self) -> Iterator[tuple[slice, Posterior]]:
        P, G = len(self._factors.noise), len(self._factors.eigenvalues)
        return ((part, self.columns(part)) for part in slices(P, min(_PART_OUTPUTS, _PART_GROUPS * P // G)))

    @cached_property
    def _kept(self) -> list[tuple[slice, Posterior]]:
        return list(self._unpacked())

    def column_blocks(self) -> Iterator[tuple[slice, Posterior]]:
        return iter(self._kept) if self.is_small else self._unpacked()

    def _joined(self, ask: Callable[[Posterior], LowRank]) -> LowRank:
        blocks = (ask(part) for _, part in self.column_blocks())
        return LowRank(*(ops.concat(parts, -1) for parts in zip(*blocks, strict=True)))

    def components(self) -> list[Component]:
        return self.columns(slice(1)).components()

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        return Marginals.joined([part.marginals(X, noise, with_variance) for _, part in self.column_blocks()], 1)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        return self._joined(lambda part: part.rows(X, known, noise))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self._joined(lambda part: part.signal_covariance(X))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self._joined(lambda part: part.noise_covariance(X))

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw = self.columns(slice(None)).sampler(X, known, streams)

        def one_at_a_time(count: int) -> tuple[np.ndarray, np.ndarray]:
            """Each draw takes as much memory as all the weights."""
            signals, noisy = zip(*(draw(1) for _ in range(count)), strict=True)
            return np.concatenate(signals, 1), np.concatenate(noisy, 1)

        return one_at_a_time
