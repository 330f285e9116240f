"""The kernels of a series on evenly spaced rows, as spectral densities. Lengths are in rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft, special

_SIDEBAND_DECAY = 0.7  # a week mostly scales its days' shapes, so its teeth are tallest beside the day's
_MEMORIES = (4, 24, 128)  # periods, over which a cycle's shape changes
_HARMONIC_RATIO = 2.0  # between the centres of one window and the next
_DISTANT_PERIODS = 30


def _autoregressive(decay: float, angles: np.ndarray) -> np.ndarray:
    """The spectrum of the covariance exp(-decay |lag|)."""
    return np.sinh(decay) / (2 * np.sinh(decay / 2) ** 2 + 2 * np.sin(angles / 2) ** 2)


def _matern(smoothness: float, length: float, angles: np.ndarray) -> np.ndarray:
    if smoothness == 0.5:
        return _autoregressive(1 / length, angles)
    rate = np.sqrt(2 * smoothness) / length
    aliases = (1 + np.square((angles + 2 * np.pi * turns) / rate) for turns in (-1, 0, 1))
    return 2 * np.pi / special.beta(0.5, smoothness) / rate * sum(alias ** -(smoothness + 0.5) for alias in aliases)


def _window(ratios: np.ndarray) -> np.ndarray:
    return np.cos(np.pi / 2 * np.clip(np.log(ratios) / np.log(_HARMONIC_RATIO), -1, 1)) ** 2


def _highest_harmonic(period: float, periods: list[float]) -> float:
    """A week has a shape within each day, but a year is not taken to have one within each week."""
    return max(period / max([2, *(other for other in periods if other * _DISTANT_PERIODS < period)]), 1)


@dataclass(frozen=True)
class Spectra:
    """S kernels: white noise, Matérn kernels, and cycles.

    A cycle's spectrum is a comb, with a tooth at each harmonic that is as wide as the cycle's shape is quick to change,
    times a smooth window on a range of the harmonics.
    """

    materns: np.ndarray  # smoothness and lengthscale of each
    cycles: np.ndarray  # period, memory, and the harmonic at the centre of the window

    @classmethod
    def spanning(cls, num_rows: int, periods: list[float]) -> Self:
        """Kernels at every scale from one row to the whole series."""
        lengths = 4.0 ** np.arange(np.log(num_rows / 2) / np.log(4))
        materns = [
            *((0.5, length) for length in lengths),
            (1.5, 2),
            (1.5, 8),
            *((2.5, 4 * length) for length in lengths),
        ]
        cycles = [
            (period, memory, harmonic)
            for period in periods
            for memory in np.unique(np.minimum(np.multiply(_MEMORIES, period), 2 * num_rows))
            for harmonic in _HARMONIC_RATIO
            ** np.arange(np.log(_highest_harmonic(period, periods)) / np.log(_HARMONIC_RATIO) + 0.5)
        ]
        return cls(np.array(materns), np.reshape(cycles, (-1, 3)))

    @property
    def periods(self) -> np.ndarray:
        return np.unique(self.cycles[:, 0])

    def on_circle(self, size: int) -> np.ndarray:
        """[S, F]: at the frequencies of a real Fourier transform of so many rows."""
        angles = 2 * np.pi * fft.rfftfreq(size)
        densities = np.zeros((1 + len(self.materns) + len(self.cycles), len(angles)), np.float32)
        densities[0] = 1
        for density, (smoothness, length) in zip(densities[1:], self.materns, strict=False):
            density[:] = _matern(smoothness, length, angles)
        for density, (period, memory, harmonic) in zip(densities[1 + len(self.materns) :], self.cycles, strict=True):
            centre = 2 * np.pi * harmonic / period
            near = slice(*np.searchsorted(angles, [centre / _HARMONIC_RATIO, centre * _HARMONIC_RATIO]))
            total = _window(np.arange(1, period / 2 + 1) / harmonic).sum()
            # A tooth narrower than the frequencies' spacing could fall between them.
            comb = _autoregressive(period / min(memory, size), angles[near] * period)
            is_divisor = np.isclose(period / self.periods, np.round(period / self.periods)) & (
                self.periods * _DISTANT_PERIODS > period
            )
            for shorter in self.periods[(self.periods < period) & is_divisor][-1:]:
                comb *= _autoregressive(_SIDEBAND_DECAY, angles[near] * shorter)
            density[near] = period / (2 * total) * _window(angles[near] / centre) * comb
        return densities

    def circle_size(self, num_rows: int, longest_at_ends: int = 0) -> int:
        """Of a circle that is quick to transform, and on which the cycles close.

        Empty rows part the series' ends: enough that the longest gap at one end learns little from the other.
        """
        least = num_rows + int(np.clip(num_rows // 8, 64, 1024)) + min(4 * longest_at_ends, num_rows)
        periods = self.periods[3 * self.periods < num_rows]
        sizes = [fft.next_fast_len(least)]
        while len(periods) and sizes[-1] < 1.1 * least + periods.max():
            sizes.append(fft.next_fast_len(sizes[-1] + 1))
        turns = np.divide.outer(sizes, periods)
        return sizes[np.argmin(np.abs(turns - turns.round()).sum(1) + np.divide(sizes, least))]
