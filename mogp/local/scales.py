"""The kernels of a map: Matérn kernels at a few scales, each with a metric of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mogp.kernels.matern import DISTANCE_FACTORS, ROUNDING, profile
from mogp.linalg import ops
from mogp.linalg.ops import Array
from mogp.local.descriptions import Summand

_UNLIKE = 6.0  # the ratio by which two metrics differ in shape


@dataclass(frozen=True)
class Scales:
    """k_s(x, x') = Matérn(‖A_s (φ(x) - φ(x'))‖).

    φ holds the standardised inputs, and then the cosine and sine of each cycle's phase.
    """

    centre: np.ndarray  # [D]
    spread: np.ndarray  # [D]
    time: int  # the input that has the cycles
    periods: np.ndarray  # in its units
    families: tuple[str, ...]
    metrics: np.ndarray  # A [S, F, F]

    def features(self, X: Array) -> Array:
        """φ [..., F]"""
        centred = X - self.centre
        angles = [centred[..., self.time, None] * (2 * np.pi / period) for period in self.periods]
        return ops.concat(
            [centred / self.spread, *(wave(angle) for angle in angles for wave in (ops.cos, ops.sin))], -1
        )

    def profiles(self, a: Array, b: Array) -> Iterator[tuple[Array, Callable[[], Array], float]]:
        """Each scale's `profile` between features a [..., N, F] and b [..., M, F], taken from a nearby point."""
        transposed = self.metrics.swapaxes(1, 2)
        a, b = (side[..., None, :, :] @ transposed for side in (a, b))
        norms = [ROUNDING * ops.total(side * side, -1)[..., None] for side in (a, b)]
        factors = np.array([DISTANCE_FACTORS[family] for family in self.families])[:, None, None]
        left = factors * ops.concat([-2 * a, norms[0], ops.filled(norms[0], 1.0)], -1)
        right = ops.transpose(ops.concat([b, ops.filled(norms[1], 1.0), norms[1]], -1))
        for scale, family in enumerate(self.families):
            yield profile(family, left[..., scale, :, :] @ right[..., scale, :, :])

    def matrices(self, a: Array, b: Array) -> Array:
        """[S, ..., N, M]"""
        return ops.stack([K for K, *_ in self.profiles(a, b)])

    @cached_property
    def search_metrics(self) -> np.ndarray:
        """The finest metric, and each other that would find quite different neighbours."""
        kept: list[np.ndarray] = []
        for metric in self.metrics[np.argsort(-np.linalg.norm(self.metrics, axis=(1, 2)))]:
            is_used = metric.any(0)
            alike = (other for other in kept if (other.any(0) == is_used).all())
            if all(np.linalg.cond((metric @ np.linalg.pinv(other))[is_used][:, is_used]) > _UNLIKE for other in alike):
                kept.append(metric)
        return np.array(kept)

    def rates(self) -> np.ndarray:
        """The distance in each search metric of a small step in each input, for each of its units."""
        norms, D = np.linalg.norm(self.search_metrics, axis=1), len(self.centre)
        rates = norms[:, :D] / self.spread
        rates[:, self.time] += norms[:, D::2] @ (2 * np.pi / self.periods)
        return rates

    def summands(self) -> list[Summand]:
        norms, D = np.linalg.norm(self.metrics, axis=1), len(self.centre)
        periods = (norms[:, D::2] > 0) @ self.periods
        parts = zip(self.families, self.spread / norms[:, :D], periods, strict=True)
        return [Summand(*part, time=self.time) for part in parts]
