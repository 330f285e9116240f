"""The shapes of the predictive distributions. Each has mean zero, and exactly the covariance that it is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, poch, softmax, stdtr, stdtrit

from mogp.support.quantiles import solve_quantile
from mogp.volatility.matrices import Covariance, Factored

_MOST_FREEDOM = 1e9  # stands for the Gaussian
_DAY_GRID, _MARKET_GRID = np.linspace(-3.0, 4.2, 17), np.linspace(-2.4, 3.6, 7)
_DAY_SHARES, _MARKET_SHARES = softmax(-0.5 * _DAY_GRID**2), softmax(-0.5 * _MARKET_GRID**2)
_DAY_SHAPE = _DAY_GRID + 0.04 * np.maximum(_DAY_GRID, 0.0) ** 3  # crashes lie beyond a log-normal's reach
MARKET_PRIOR = np.array([[np.log(0.55), 0.15], [0.4, 0.25]])  # means and deviations of log spread and skew
_RARE_SHARE = 0.002  # of days


def _student_log_density(z: np.ndarray, freedom: np.ndarray | float) -> np.ndarray:
    """Of the textbook t, whose variance is freedom / (freedom - 2)."""
    return np.log(poch(freedom / 2, 0.5) / np.sqrt(np.pi * freedom)) - (freedom + 1) / 2 * np.log1p(z * z / freedom)


def _log_mix(terms: np.ndarray, shares: np.ndarray) -> np.ndarray:
    top = terms.max(-1)
    return top + np.log(np.exp(terms - top[..., None]) @ shares)


class StudentMixtures(NamedTuple):
    """K returns, each a mixture of C components."""

    shares: np.ndarray  # [C]
    means: np.ndarray  # [K, C]
    deviations: np.ndarray  # [K, C]
    freedom: np.ndarray  # [K, 1] or [K, C]

    @property
    def _scales(self) -> np.ndarray:
        return self.deviations * np.sqrt(1 - 2 / self.freedom)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scales = self._scales
        terms = _student_log_density((values[:, None] - self.means) / scales, self.freedom) - np.log(scales)
        return _log_mix(terms, self.shares)

    def quantile(self, probability: float) -> np.ndarray:
        scales = self._scales
        freedoms, positions = np.unique(self.freedom, return_inverse=True)  # few differ, and the inverse is slow
        quantiles = self.means + scales * stdtrit(freedoms, probability)[positions].reshape(self.freedom.shape)
        if len(self.shares) == 1:
            return quantiles[:, 0]

        def distribution(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            z = (values[:, None] - self.means) / scales
            densities = np.exp(_student_log_density(z, self.freedom)) / scales
            return stdtr(self.freedom, z) @ self.shares, densities @ self.shares

        return solve_quantile(distribution, probability, quantiles @ self.shares, (quantiles.min(1), quantiles.max(1)))

    def partial_mean(self, limits: np.ndarray) -> np.ndarray:
        """E[y; y < limit]."""
        scales, freedom = self._scales, self.freedom
        z = (limits[:, None] - self.means) / scales
        tail = np.exp(_student_log_density(z, freedom)) * (freedom + z * z) / (freedom - 1)
        return (self.means * stdtr(freedom, z) - scales * tail) @ self.shares

    def risk(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Value at risk and expected shortfall, as positive losses."""
        limits = self.quantile(1 - level)
        return -limits, -self.partial_mean(limits) / (1 - level)


def student_log_densities(squares: Any, counts: Any, freedom: float | None) -> Any:
    """Of white vectors with these squared norms and lengths, under a multivariate t, or a Gaussian for None."""
    if freedom is None:
        return -0.5 * (squares + counts * np.log(2 * np.pi))
    constant = gammaln((freedom + counts) / 2) - gammaln(freedom / 2) - counts / 2 * np.log(np.pi * (freedom - 2))
    return constant - (freedom + counts) / 2 * np.log1p(squares / (freedom - 2))


@dataclass(frozen=True)
class Student:
    """The multivariate t: one scale for the whole day. Gaussian if `freedom` is None."""

    freedom: float | None

    @classmethod
    def fitted(cls, squares: np.ndarray, counts: np.ndarray) -> Self:
        def loss(log_excess: float) -> float:
            return -student_log_densities(squares, counts, 2 + np.exp(log_excess)).sum()

        return cls(float(2 + np.exp(minimize_scalar(loss, bounds=(-2.0, 6.0), method="bounded").x)))

    def log_density(self, covariance: Covariance, returns: np.ndarray) -> float:
        z = covariance.whiten(returns)
        return float(student_log_densities(z @ z, len(z), self.freedom)) - 0.5 * covariance.log_determinant()

    def marginals(self, covariance: Covariance, weights: np.ndarray) -> StudentMixtures:
        deviations = covariance.volatilities(weights)[:, None]
        freedom = np.full_like(deviations, self.freedom or _MOST_FREEDOM)
        return StudentMixtures(np.ones(1), np.zeros_like(deviations), deviations, freedom)

    def sample(self, covariance: Covariance, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, len(covariance.scale)))
        if self.freedom is not None:
            z *= np.sqrt((self.freedom - 2) / rng.chisquare(self.freedom, (count, 1)))
        return covariance.core.colour(z) * covariance.scale


def _day_scales(spread: Any) -> np.ndarray:
    scales = np.exp(spread * _DAY_SHAPE)
    return scales / (scales @ _DAY_SHARES)[..., None]


def jumpy_log_densities(Z: np.ndarray, counts: Any, excess: Any, spread: Any) -> np.ndarray:
    """Of z = √g e, where e has independent t entries of variance 1 and 2 + `excess` degrees of freedom.

    Shapes: Z [..., P], zero beyond `counts` cells; the others are numbers, or broadcast against [..., 1].
    """
    scales = excess * _day_scales(spread)
    terms = (Z * Z)[..., None, :] * (1 / scales)[..., None]
    terms += 1.0
    constant = np.log(poch(1 + excess / 2, 0.5)) - 0.5 * np.log(np.pi * scales)
    return _log_mix(counts * constant - (excess + 3) / 2 * np.log(terms, out=terms).sum(-1), _DAY_SHARES)


def _student_shocks(freedom: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Of variance 1, by Bailey's polar formula (1994). In single precision, it is several times as fast as NumPy's."""
    radial, angular = rng.random((2, *shape), np.float32)
    radii = np.sqrt((freedom - 2) * (np.exp(-2 / freedom * np.log(1 - radial)) - 1))
    return (radii * np.cos(2 * np.pi * angular)).astype(float)


def _kinds_of_day(covariance: Covariance) -> list[tuple[float, Covariance]]:
    """Ordinary and rare days' shares and covariances, whose mean is the one given."""
    core, scale, rare = covariance
    if rare is None:
        return [(1.0, covariance)]
    assert isinstance(core, Factored)
    ordinary = np.maximum(core.noise - rare, 1e-12 * rare)  # against rounding
    kinds = ((1 - _RARE_SHARE, ordinary), (_RARE_SHARE, ordinary + rare / _RARE_SHARE))
    return [(share, Covariance(Factored(core.loadings, noise), scale)) for share, noise in kinds]


@dataclass(frozen=True)
class Jumps:
    """y = √g A [e + u ((√h - 1) uᵀe + m)], with A Aᵀ the covariance and u the market's whitened direction.

    Each asset has a Student-t shock e_i of its own, so one asset's jump is no surprise in the others. The day has a
    scale g, and the market a scale h and a mean m that falls with h. Both lie on fixed grids, so the density is an
    exact finite sum. A covariance with a rare part gives a mixture of two of these.
    """

    freedom: float  # of each e_i
    day_spread: float  # of log g
    market_spread: float  # of log h
    market_skew: float  # -dm/dh

    @cached_property
    def _market(self) -> tuple[np.ndarray, np.ndarray]:
        """√h and m, such that E m = 0 and E h + E m² = 1."""
        scales = np.exp(self.market_spread * _MARKET_GRID)
        scales /= scales @ _MARKET_SHARES
        means = self.market_skew * (1 - scales)
        total = 1 + means**2 @ _MARKET_SHARES
        return np.sqrt(scales / total), means / np.sqrt(total)

    @cached_property
    def _days(self) -> np.ndarray:
        return np.sqrt(_day_scales(self.day_spread))

    @staticmethod
    def _direction(covariance: Covariance) -> np.ndarray:
        assert isinstance(covariance.core, Factored)
        direction = covariance.core.leading_direction()
        return direction if direction.any() else np.eye(1, len(direction))[0]

    def log_density(self, covariance: Covariance, returns: np.ndarray) -> float:
        terms = [np.log(share) + self._log_density(kind, returns) for share, kind in _kinds_of_day(covariance)]
        return float(np.logaddexp.reduce(terms))

    def _log_density(self, covariance: Covariance, returns: np.ndarray) -> float:
        z, u, (roots, means) = covariance.whiten(returns), self._direction(covariance), self._market
        excess, days = self.freedom - 2, self._days[:, None]
        along = (z @ u) / days
        shifts = (along - means) / roots - along  # [g, h]
        terms = shifts[..., None] * (u / np.sqrt(excess))
        terms += (z / np.sqrt(excess) / days)[:, None]
        terms *= terms
        terms += 1.0
        constant = len(z) * np.log(poch(self.freedom / 2, 0.5) / np.sqrt(np.pi * excess) / days) - np.log(roots)
        by_atom = constant - (self.freedom + 1) / 2 * np.log(terms, out=terms).sum(-1)
        return float(_log_mix(_log_mix(by_atom, _MARKET_SHARES), _DAY_SHARES)) - 0.5 * covariance.log_determinant()

    def mixture(self, deviations: np.ndarray, cosines: np.ndarray, concentrations: np.ndarray) -> StudentMixtures:
        """Of K sums aᵀe of unit vectors a, with aᵀu = `cosines` and Σ a⁴ = `concentrations`, times `deviations`.

        Given g and h, a sum of t shocks is taken as a t of the same variance, which is exact for one and for many.
        """
        (roots, means), cosines = self._market, cosines[:, None, None]
        days = deviations[:, None, None] * self._days[:, None]
        spreads = days * np.sqrt(1 + (roots**2 - 1) * cosines**2)
        growth = max(self.freedom - 4, (self.freedom - 2) / 2)  # matches the kurtosis, where that is a sound guide
        freedom = np.minimum(self.freedom + growth * (1 / concentrations - 1), _MOST_FREEDOM)
        shares, shape = np.outer(_DAY_SHARES, _MARKET_SHARES).ravel(), (len(deviations), -1)
        centres = days * cosines * means
        return StudentMixtures(shares, centres.reshape(shape), spreads.reshape(shape), freedom[:, None])

    def market_log_densities(self, values: np.ndarray, concentration: float) -> np.ndarray:
        """Of whitened returns along the market, as from `Factored.along_market`."""
        return self.mixture(np.ones(1), np.ones(1), np.array([max(concentration, 1e-9)])).log_density(values)

    def marginals(self, covariance: Covariance, weights: np.ndarray) -> StudentMixtures:
        parts = [(share, self._marginals(kind, weights)) for share, kind in _kinds_of_day(covariance)]
        if len(parts) == 1:
            return parts[0][1]
        columns = zip(*(np.broadcast_arrays(*part[1:]) for _, part in parts), strict=True)
        return StudentMixtures(np.concatenate([share * part.shares for share, part in parts]), *map(np.hstack, columns))

    def _marginals(self, covariance: Covariance, weights: np.ndarray) -> StudentMixtures:
        exposures = covariance.exposures(weights)
        deviations = np.linalg.norm(exposures, axis=1)
        exposures /= deviations[:, None]
        return self.mixture(deviations, exposures @ self._direction(covariance), np.square(exposures**2).sum(1))

    def sample(self, covariance: Covariance, count: int, rng: np.random.Generator) -> np.ndarray:
        (_, ordinary), *others = _kinds_of_day(covariance)
        draws = self._sample(ordinary, count, rng)
        for share, rare in others:
            chosen = rng.random(count) < share
            draws[chosen] = self._sample(rare, chosen.sum(), rng)
        return draws

    def _sample(self, covariance: Covariance, count: int, rng: np.random.Generator) -> np.ndarray:
        u, (roots, means) = self._direction(covariance), self._market
        e = _student_shocks(self.freedom, (count, len(u)), rng)
        market = rng.choice(len(roots), count, p=_MARKET_SHARES)
        e += np.outer((roots[market] - 1) * (e @ u) + means[market], u)
        return covariance.core.colour(e * rng.choice(self._days, (count, 1), p=_DAY_SHARES)) * covariance.scale


Tails = Student | Jumps
