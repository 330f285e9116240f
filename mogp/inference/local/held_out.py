"""Cells that a fit did not see: how far off its variances are there, and what it gains on a plain reference."""

from typing import NamedTuple, Self

import numpy as np

_HELD_CELLS, _MOST_SHARE = 8000, 0.08
_RUN = 12  # rows
_TRUSTED = 60  # cells, at which a correction counts half


def held_share(num_cells: int) -> float:
    return min(_HELD_CELLS / num_cells, _MOST_SHARE)


def held_cells(is_seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N, P]: stretches of the table's own pattern of gaps, moved; and single cells, runs and whole rows besides."""
    (N, P), share = is_seen.shape, held_share(int(is_seen.sum()))

    def runs(length: int, width: int, chance: float) -> np.ndarray:
        return np.repeat(rng.random((N // length + 1, width)) < chance, length, 0)[:N]

    moved_gaps = np.roll(~is_seen & is_seen.any(1, keepdims=True), rng.integers(N // 4, N // 2 + 1), 0)
    held = moved_gaps & runs(4 * _RUN, 1, 0.6 * share / max(moved_gaps.mean(), 1e-9))
    held |= runs(1, P, 0.2 * share) | runs(_RUN, P, 0.1 * share) | runs(2, 1, 0.1 * share)
    held &= is_seen
    return held & (2 * held.sum(0) < is_seen.sum(0))


class HeldOut(NamedTuple):
    inflation: float
    error: float  # squared, as a share of the outputs' variance
    reference_error: float

    @classmethod
    def of(cls, truth: np.ndarray, mean: np.ndarray, variance: np.ndarray, reference: np.ndarray) -> Self:
        """Real errors have heavy tails, so the factor lies between the best for densities and for 95% intervals."""
        if not len(truth):
            return cls(1.0, np.nan, np.nan)
        squares = np.square(truth - mean) / variance + 1e-12
        for_intervals = np.quantile(squares, 0.95) / 1.96**2
        factor = np.sqrt(np.clip(squares.mean(), for_intervals / 2, 2 * for_intervals) * for_intervals)
        inflation = np.clip(factor, 0.5, 100) ** (len(truth) / (len(truth) + _TRUSTED))
        return cls(float(inflation), float(np.square(truth - mean).mean()), float(np.square(truth - reference).mean()))

    def notes(self, reference: str) -> list[str]:
        return [
            f"Held-out squared error, as a share of variance: {self.error:.3g}; "
            f"{reference} has {self.reference_error:.3g}.",
            f"Variances are multiplied by {self.inflation:.2f}, as those errors ask.",
        ] * bool(np.isfinite(self.error))
