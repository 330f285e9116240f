"""The rivals' recursions. EWMA, iterated EWMA, DCC and BEKK are all one pair of GARCH equations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.blas import dger

from mogp.volatility.matrices import Covariance, Dense, Factored
from mogp.volatility.outlook import Feedback
from mogp.volatility.tails import Tails

LEAST_VARIANCE = 1e-7  # of an asset's typical one: a peg would otherwise sink to zero
PLAIN_GARCH = (0.02, 0.06, 0.0, 0.92)  # for an asset with too short a history, or one on which `arch` fails
LEAST_SHRINKAGE = 1e-8  # keeps repeated assets positive definite


def _covariance(products: np.ndarray, variances: np.ndarray, shrinkage: float) -> Covariance:
    """The correlations of `products`, drawn towards zero by `shrinkage`, at these variances."""
    if shrinkage >= 1:
        return Covariance(Factored(np.zeros((1, len(variances))), np.ones(len(variances))), np.sqrt(variances))
    values = products.copy()
    diagonal = np.maximum(products.diagonal(), LEAST_VARIANCE) / (1 - max(shrinkage, LEAST_SHRINKAGE))
    np.fill_diagonal(values, diagonal)
    return Covariance(Dense(values), np.sqrt(variances / diagonal))


@dataclass
class Margins:
    """v ← constant + (news + bad_news [y < 0]) y² + memory v. A gap counts as its expected square."""

    variances: np.ndarray  # [P]; the others are that, or numbers
    constant: Any
    news: Any
    bad_news: Any
    memory: Any

    def expected(self, variances: np.ndarray) -> np.ndarray:
        return np.maximum(self.constant + (self.news + 0.5 * self.bad_news + self.memory) * variances, LEAST_VARIANCE)

    def step(self, y: np.ndarray) -> None:
        moved = self.constant + (self.news + self.bad_news * (y < 0)) * y * y + self.memory * self.variances
        self.variances = np.where(np.isnan(y), self.expected(self.variances), np.maximum(moved, LEAST_VARIANCE))

    def draws(
        self, steps: list[Covariance], tails: Tails, count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Each path has variances of its own, and the expected correlations."""
        paths, expected = replace(self), self.variances
        for step in steps:
            y = tails.sample(step, count, rng) * np.sqrt(paths.variances / expected)
            yield y
            paths.step(y * np.sqrt(expected / step.variance()))
            expected = self.expected(expected)

    def add_assets(self, count: int) -> None:
        self.variances = np.append(self.variances, np.ones(count))
        for name, plain in zip(("constant", "news", "bad_news", "memory"), PLAIN_GARCH, strict=True):
            if np.ndim(values := getattr(self, name)):
                setattr(self, name, np.append(values, np.full(count, plain)))
        if np.ndim(self.constant):
            self.constant[-count:] = np.broadcast_to(1 - self.news - self.memory, len(self.variances))[-count:]


@dataclass
class Recursion:
    """C ← constant + news ∘ x xᵀ + memory ∘ C. The forecast has C's correlations and the margins' variances."""

    margins: Margins
    products: np.ndarray  # C [P, P]
    constant: Any  # [P, P], or 0
    news: Any  # a number, or [P, P] of rank 1
    memory: Any
    limit: float | None  # x is the return over its volatility, clipped here; None takes the return itself
    shrinkage: float = 0.0

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        return y if self.limit is None else np.clip(y / np.sqrt(self.margins.variances), -self.limit, self.limit)

    def step(self, returns: np.ndarray) -> None:
        if self.shrinkage < 1:
            x, C = self._standardised(returns), self.products
            root = np.sqrt(np.diagonal(self.news) if np.ndim(self.news) else np.full(len(x), self.news))
            gaps = np.flatnonzero(np.isnan(x))
            block = np.ix_(gaps, gaps)  # assets that are closed together keep their correlations
            x, expected = np.nan_to_num(x) * root, C[block] * np.outer(root[gaps], root[gaps])
            C *= self.memory
            if np.ndim(self.constant):
                C += self.constant
            self.products = C = dger(1.0, x, x, a=C.T, overwrite_a=True).T
            C[block] += expected
        self.margins.step(returns)

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        products, variances = self.products, self.margins.variances
        yield _covariance(products, variances, self.shrinkage)
        for _ in range(1, horizon):
            products, variances = self.constant + (self.news + self.memory) * products, self.margins.expected(variances)
            yield _covariance(products, variances, self.shrinkage)

    def feedback(self) -> Feedback:
        return replace(self.margins).draws

    def add_assets(self, count: int) -> None:
        """Each starts with a typical variance, and no correlations."""
        self.margins.add_assets(count)
        self.products = block_diag(self.products, np.eye(count))
        if np.ndim(self.news):  # diagonal BEKK
            self.news, self.memory = (np.sqrt(np.outer(v, v)) for v in (self.margins.news, self.margins.memory))
        if np.ndim(self.constant):
            rate = np.atleast_2d(1 - self.news - self.memory)[-1, -1]
            self.constant = block_diag(self.constant, rate * np.eye(count))


@dataclass
class Window:
    """The second moments of the latest rows."""

    rows: np.ndarray  # [window, P], oldest first, NaN in the gaps and before the first
    shrinkage: float

    def step(self, returns: np.ndarray) -> None:
        self.rows = np.vstack([self.rows[1:], returns])

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        counts, rows = np.isfinite(self.rows).sum(0), np.nan_to_num(self.rows)
        products = rows.T @ rows
        variances = np.where(counts > 1, np.maximum(products.diagonal() / np.maximum(counts, 1), LEAST_VARIANCE), 1.0)
        return iter([_covariance(products, variances, self.shrinkage)] * horizon)

    def feedback(self) -> None:
        return None

    def add_assets(self, count: int) -> None:
        self.rows = np.pad(self.rows, [(0, 0), (0, count)], constant_values=np.nan)
