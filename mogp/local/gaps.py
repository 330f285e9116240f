"""The posterior of a table's missing cells, under a Gaussian prior with the precision Q = Lᵀ L.

With m the missing cells and o the others, it is N(-Q_mm⁻¹ Q_mo y_o, Q_mm⁻¹). Adding (Lᵀ z)_m to the right-hand side,
for standard normal z, turns the solve for the mean into a draw (Papandreou and Yuille 2010).
"""

from math import ceil, prod
from typing import Protocol

import numpy as np

from mogp.linalg import ops
from mogp.linalg.banded import Solver
from mogp.linalg.batched import conjugate_gradients
from mogp.linalg.devices import batch_values, current_backend
from mogp.linalg.ops import Array
from mogp.linalg.threads import slices

_BATCH_CELLS = 100_000  # of the tables that are solved for together
_DRAWN_CELLS, _NUM_DRAWS = 1_000_000, (6, 24)  # of all the exact draws behind the variances, and their number
_POOLED_DRAWS = 4
# Squared error of a solve, for each cell and in units of its posterior variance.
_MEAN_TOLERANCE, _DRAW_TOLERANCE = 3e-6, 3e-4


class Whitening(Protocol):
    """L, for batches of tables [S, N, P]."""

    dtype: np.dtype
    num_latents: int

    @property
    def log_determinant(self) -> float:
        """log|Q|"""

    def whiten(self, Y: Array) -> Array:
        """L y [S, N, J], which is standard normal under the prior."""

    def adjoint(self, innovations: Array) -> Array: ...

    def preconditioner(self, rows: np.ndarray, outputs: np.ndarray) -> Solver:
        """Roughly Q_mm⁻¹, on [S, G], and its log|Q_mm|, for G cells in order of output and then of row."""


class Gaps:
    """Its tables are arrays or tensors as the backend has them."""

    def __init__(self, prior: Whitening, is_missing: np.ndarray) -> None:
        self._prior, self._shape, self._backend = prior, is_missing.shape, current_backend()
        self._outputs, self._rows = np.nonzero(is_missing.T)
        self._cells = self._backend.put(self._rows * self._shape[1] + self._outputs)
        self._precondition, self._log_determinant = prior.preconditioner(self._rows, self._outputs)

    def _tables(self, values: Array) -> Array:
        return ops.reshape(ops.scattered(values, self._cells, prod(self._shape)), (len(values), *self._shape))

    def _adjoint(self, innovations: Array) -> Array:
        return ops.gather(ops.reshape(self._prior.adjoint(innovations), (len(innovations), -1)), self._cells, 1)

    def _solve(self, right: Array, tolerance: float) -> Array:
        def product(values: Array) -> Array:
            return self._adjoint(self._prior.whiten(self._tables(values)))

        return conjugate_gradients(product, self._precondition, right, np.array([tolerance * len(self._rows)]))

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        return self._backend.normal(rng, (count, self._shape[0], self._prior.num_latents), self._prior.dtype)

    def elbo(self, draw: Array) -> float:
        """An estimate of E log p(y) + H[q], from one draw of the table, with the preconditioner as q's covariance."""
        innovations, num_missing = self._prior.whiten(draw[None]), len(self._rows)
        squares = float(ops.total(ops.cast(ops.dot(innovations, innovations, -1), np.float64)))
        determinants = self._prior.log_determinant - self._log_determinant
        return 0.5 * (determinants - squares + num_missing - (prod(self._shape) - num_missing) * np.log(2 * np.pi))

    def mean(self, start: Array) -> Array:
        """The table `start` [N, P], whose gaps hold a guess, with their posterior means."""
        start = self._backend.put(start)
        right = -self._adjoint(self._prior.whiten(start[None]))
        return start + self._tables(self._solve(right, _MEAN_TOLERANCE))[0]

    def draw(self, start: Array, rng: np.random.Generator) -> Array:
        start = self._backend.put(start)
        right = self._adjoint(self._noise(1, rng) - self._prior.whiten(start[None]))
        return start + self._tables(self._solve(right, _DRAW_TOLERANCE))[0]

    def errors(self, noise: np.ndarray) -> np.ndarray:
        """Draws less the mean [S, N, P], from standard normal values [S, N, J]."""
        right = self._adjoint(self._backend.put(noise.astype(self._prior.dtype)))
        return np.asarray(self._tables(self._solve(right, _DRAW_TOLERANCE)))

    def variances(self, rng: np.random.Generator, effort: float = 1.0) -> np.ndarray:
        """[N, P], by Monte Carlo, and zero where observed.

        The preconditioner alone turns the same right-hand sides into rough draws, at a small part of the cost. Many
        of those give each cell's variance, and the few exact draws correct it by their ratio to their own rough twins.
        That ratio is drawn towards the one of its output's cells in rows with about as many values.
        """

        def squares(draws: Array) -> Array:
            return ops.cast(ops.dot(draws, draws, 0), np.float64)

        if not len(self._rows):
            return np.zeros(self._shape, self._prior.dtype)
        exact, twins, rough, cells = 0.0, 0.0, 0.0, prod(self._shape)
        num_draws = effort * np.clip(_DRAWN_CELLS / cells, *_NUM_DRAWS)
        # Noise comes in the same sets on every device, however many sets are solved for together.
        size = int(np.clip(_BATCH_CELLS // cells, 1, num_draws))
        num_exact, num_sets = ceil(num_draws / size), ceil(8 * num_draws / size)
        for is_exact, count in ((True, num_exact), (False, num_sets - num_exact)):
            for sets in slices(count, max(batch_values(_BATCH_CELLS) // (size * cells), 1)):
                right = self._adjoint(ops.concat([self._noise(size, rng) for _ in range(sets.stop - sets.start)], 0))
                rough += (of_batch := squares(self._precondition(right)))
                if is_exact:
                    exact, twins = exact + squares(self._solve(right, _DRAW_TOLERANCE)), twins + of_batch
        rough = np.asarray(rough) / (num_sets * size)
        exact, twins = np.asarray(exact) / rough, np.asarray(twins) / rough
        kinds = np.log2(self._shape[1] + 1 - np.bincount(self._rows)[self._rows]).astype(int)
        ratios = np.ones(len(kinds))
        for pools in (kinds, kinds * self._shape[1] + self._outputs, np.arange(len(kinds))):
            ratios = np.bincount(pools, exact)[pools] + _POOLED_DRAWS * ratios
            ratios /= np.bincount(pools, twins)[pools] + _POOLED_DRAWS
        variances = rough * ratios
        return np.asarray(self._tables(self._backend.put(variances[None].astype(self._prior.dtype)))[0])
