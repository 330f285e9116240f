"""The posterior of a table's missing cells, under a Gaussian prior with the precision Q = Lᵀ L.

With m the missing cells and o the others, it is N(-Q_mm⁻¹ Q_mo y_o, Q_mm⁻¹). Adding (Lᵀ z)_m to the right-hand side,
for standard normal z, turns the solve for the mean into a draw (Papandreou and Yuille 2010).
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]
_BATCH_CELLS = 100_000  # of the tables that are solved for together
_DRAWN_CELLS, _NUM_DRAWS = 1_000_000, (6, 24)  # of all the exact draws behind the variances, and their number
_POOLED_DRAWS = 4
_MOST_STEPS = 200
# Squared error of a solve, for each cell and in units of its posterior variance.
_MEAN_TOLERANCE, _DRAW_TOLERANCE = 3e-6, 3e-4


class Whitening(Protocol):
    """L, for batches of tables [S, N, P]."""

    dtype: np.dtype
    num_latents: int

    @property
    def log_determinant(self) -> float:
        """log|Q|"""

    def whiten(self, Y: np.ndarray) -> np.ndarray:
        """L y [S, N, J], which is standard normal under the prior."""

    def adjoint(self, innovations: np.ndarray) -> np.ndarray: ...

    def preconditioner(self, rows: np.ndarray, outputs: np.ndarray) -> tuple[Operator, float]:
        """Roughly Q_mm⁻¹, on [S, G], and its log|Q_mm|, for G cells in order of output and then of row."""


def conjugate_gradients(
    product: Operator, right: np.ndarray, precondition: Operator, tolerance: np.ndarray | float
) -> np.ndarray:
    """Solves a positive definite system for each row of `right`, until rᵀ precondition(r) is within `tolerance`."""

    def dot(A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return (A * B).sum(-1, keepdims=True) + np.finfo(A.dtype).tiny

    solution, residual, direction = np.zeros_like(right), right, precondition(right)
    size = dot(residual, direction)
    for _ in range(_MOST_STEPS):
        if not (is_open := size > tolerance).any():
            break
        image = product(direction)
        step = is_open * size / dot(direction, image)
        solution, residual = solution + step * direction, residual - step * image
        preconditioned = precondition(residual)
        size, previous = dot(residual, preconditioned), size
        direction = preconditioned + size / previous * direction
    return solution


class Gaps:
    def __init__(self, prior: Whitening, is_missing: np.ndarray) -> None:
        self._prior, self._shape = prior, is_missing.shape
        outputs, rows = np.nonzero(is_missing.T)
        self._cells = np.ravel_multi_index((rows, outputs), self._shape)
        self._precondition, self._log_determinant = prior.preconditioner(rows, outputs)

    def _tables(self, values: np.ndarray) -> np.ndarray:
        tables = np.zeros((len(values), *self._shape), values.dtype)
        tables.reshape(len(values), -1)[:, self._cells] = values
        return tables

    def _adjoint(self, innovations: np.ndarray) -> np.ndarray:
        return self._prior.adjoint(innovations).reshape(len(innovations), -1).take(self._cells, 1)

    def _solve(self, right: np.ndarray, tolerance: float) -> np.ndarray:
        def product(values: np.ndarray) -> np.ndarray:
            return self._adjoint(self._prior.whiten(self._tables(values)))

        return conjugate_gradients(product, right, self._precondition, tolerance * len(self._cells))

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self._shape[0], self._prior.num_latents), self._prior.dtype)

    def elbo(self, draw: np.ndarray) -> float:
        """An estimate of E log p(y) + H[q], from one draw of the table, with the preconditioner as q's covariance."""
        num_seen, squares = draw.size - len(self._cells), np.square(self._prior.whiten(draw[None])).sum(dtype=float)
        determinants = self._prior.log_determinant - self._log_determinant
        return 0.5 * float(determinants - squares + len(self._cells) - num_seen * np.log(2 * np.pi))

    def mean(self, start: np.ndarray) -> np.ndarray:
        """The table `start` [N, P], whose gaps hold a guess, with their posterior means."""
        right = -self._adjoint(self._prior.whiten(start[None]))
        return start + self._tables(self._solve(right, _MEAN_TOLERANCE))[0]

    def draw(self, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        right = self._adjoint(self._noise(1, rng) - self._prior.whiten(start[None]))
        return start + self._tables(self._solve(right, _DRAW_TOLERANCE))[0]

    def errors(self, noise: np.ndarray) -> np.ndarray:
        """Draws less the mean [S, N, P], from standard normal values [S, N, J]."""
        return self._tables(self._solve(self._adjoint(noise.astype(self._prior.dtype)), _DRAW_TOLERANCE))

    def variances(self, rng: np.random.Generator, effort: float = 1.0) -> np.ndarray:
        """[N, P], by Monte Carlo, and zero where observed.

        The preconditioner alone turns the same right-hand sides into rough draws, at a small part of the cost. Many
        of those give each cell's variance, and the few exact draws correct it by their ratio to their own rough twins.
        That ratio is drawn towards the one of all cells in rows with about as many values.
        """
        exact, twins, rough = np.zeros((3, len(self._cells)))
        num_draws = effort * np.clip(_DRAWN_CELLS / np.prod(self._shape), *_NUM_DRAWS)
        batch, num_rough = int(np.clip(_BATCH_CELLS // np.prod(self._shape), 1, num_draws)), 0
        while num_rough < 8 * num_draws and len(self._cells):
            right = self._adjoint(self._noise(batch, rng))
            squares = np.square(self._precondition(right)).sum(0)
            if num_rough < num_draws:
                exact += np.square(self._solve(right, _DRAW_TOLERANCE)).sum(0)
                twins += squares
            rough, num_rough = rough + squares, num_rough + batch
        rough /= max(num_rough, 1)
        exact, twins, rows = exact / rough, twins / rough, self._cells // self._shape[1]
        kinds = np.log2(self._shape[1] + 1 - np.bincount(rows)[rows]).astype(int)
        usual = (np.bincount(kinds, exact) / (np.bincount(kinds, twins) + 1e-300))[kinds]
        variances = rough * (exact + _POOLED_DRAWS * usual) / (twins + _POOLED_DRAWS)
        return self._tables(variances[None].astype(self._prior.dtype))[0]
