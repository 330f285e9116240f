"""Each output's noise variance and signal scale, under priors that pool them across outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mogp.linalg import ops

NOISE_FLOOR = 1e-9  # of an output's variance; below it the ELBO is lost in rounding


@dataclass(frozen=True)
class Pool:
    """A scaled inverse chi-squared prior on variances, worth `strength` observations at `centre`."""

    centre: float
    strength: float

    def _deviance(self, variances: np.ndarray) -> np.ndarray:
        return ops.log(variances / self.centre) + self.centre / variances - 1

    def log_prior(self, variances: np.ndarray) -> np.ndarray:
        """Relative to its peak, so never positive."""
        return -0.5 * self.strength * self._deviance(variances)

    def shrink(self, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return (squares + self.strength * self.centre) / (counts + self.strength)

    def reweighed(self, variances: np.ndarray, counts: np.ndarray | float) -> Self:
        """The strength that explains the variances' spread (empirical Bayes); weak when there are few."""
        determined = np.mean(counts / (counts + self.strength)) * len(variances)
        spread = self.recentred(variances)._deviance(variances).sum()
        return replace(self, strength=float((determined + 1) / (spread + 1)))

    def recentred(self, variances: np.ndarray) -> Self:
        return replace(self, centre=float(1 / np.mean(1 / variances)))


class SettledPool(Pool):
    """The pool of all the outputs, which a few of them must not pull along."""

    def recentred(self, variances: np.ndarray) -> Self:
        return self


@dataclass(frozen=True)
class NoiseScale:
    """Arrays, which are quicker when they are few; or tensors, so that a sweep can stay on its device."""

    noise: np.ndarray  # σ² [P]
    scale: np.ndarray  # s [P]
    pools: tuple[Pool, Pool] | None  # of noise and scale; None: one noise variance, and s = 1

    @classmethod
    def uniform(cls, noise: float, num_outputs: int, shared: bool) -> Self:
        pools = None if shared else (Pool(noise, 2.0), Pool(1.0, 10.0))
        return cls(np.full(num_outputs, noise), np.ones(num_outputs), pools)

    @property
    def mean_ratio(self) -> np.ndarray:
        """[1]: the precision with which a typical cell measures a function of unit scale."""
        return np.mean(self.scale / self.noise, keepdims=True)

    def noise_for(self, errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The likeliest noise variances, given each output's squared errors over so many degrees of freedom."""
        if self.pools is None:
            return np.full_like(errors, max(errors.sum() / counts.sum(), NOISE_FLOOR))
        return ops.maximum(self.pools[0].shrink(errors, counts), NOISE_FLOOR)

    def recentred(self) -> Self:
        return replace(self, pools=self.pools and (self.pools[0].recentred(self.noise), self.pools[1]))

    def reweighed(self, left_over: np.ndarray | float, determined: np.ndarray | float) -> Self:
        """With the pools' strengths that suit so many cells for each noise, and coefficients for each scale."""
        assert self.pools is not None
        pools = self.pools[0].reweighed(self.noise, left_over), self.pools[1].reweighed(self.scale, determined)
        return replace(self, pools=pools)

    def placed(self, array: Callable[[Any], Any]) -> "NoiseScale":
        return NoiseScale(array(self.noise), array(self.scale), self.pools)

    def reordered(self, order: np.ndarray) -> "NoiseScale":
        return NoiseScale(self.noise[order], self.scale[order], self.pools)

    def columns(self, outputs: np.ndarray | slice) -> "NoiseScale":
        """Some outputs' noise and scale, under the pools of them all."""
        pools = self.pools and (SettledPool(self.pools[0].centre, self.pools[0].strength), self.pools[1])
        return NoiseScale(self.noise[outputs], self.scale[outputs], pools)

    def log_prior(self) -> np.ndarray:
        if self.pools is None:
            return 0.0 * self.noise
        return self.pools[0].log_prior(self.noise) + self.pools[1].log_prior(self.scale)
