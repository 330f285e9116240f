"""The training table, with outputs grouped by their pattern of gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from mogp.inducing.prior import Features, Prior
from mogp.inference.plan import MOST_PATTERNS, MOST_ROWS, Plan, Shape, choose_backend, is_mostly_empty, pools_gaps
from mogp.inference.shared.patterns import Patterns
from mogp.linalg.backend import Backend
from mogp.linalg.ops import Array
from mogp.posteriors.cell_sites import CellSites

_DOUBLE = Plan("sparse", "float64")


@dataclass(frozen=True)
class Observations:
    """Outputs with the same gaps share one factorisation, so they are stored side by side.

    With `sites`, Y holds their means, and each output is a group of its own, in the caller's order.
    """

    X: np.ndarray  # [N, D]
    Y: np.ndarray  # [N, P] in group order, zero in the gaps
    order: np.ndarray  # [P], the caller's column at each position
    patterns: np.ndarray  # [G, N], true where the group is observed
    sizes: list[int]  # [G], outputs in each group
    counts: np.ndarray  # [P], observed cells
    squares: np.ndarray  # [P], their sum of squares
    plan: Plan
    sites: CellSites | None = None
    log_scale: float = 0.0  # what the ELBO of a `weighed` table lacks

    @classmethod
    def group(cls, X: np.ndarray, Y: np.ndarray, plan: Plan = _DOUBLE, sites: CellSites | None = None) -> Self:
        if len(Y) > MOST_ROWS:
            raise ValueError(f"The table has {len(Y):,} rows, and the limit is {MOST_ROWS:,}. Fit a sample of them.")
        seen = ~np.isnan(Y)
        if sites:
            order, patterns, sizes, Y = np.arange(Y.shape[1]), seen.T, np.ones(Y.shape[1], int), np.nan_to_num(Y)
        elif seen.all():
            order, patterns, sizes = np.arange(Y.shape[1]), np.ones((1, len(Y)), bool), np.array([Y.shape[1]])
        else:
            packed = np.ascontiguousarray(np.packbits(seen, axis=0).T)
            keys = packed.view(f"V{packed.shape[1]}")[:, 0]
            _, first, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
            if len(sizes) > MOST_PATTERNS:
                raise ValueError(
                    f"The outputs have {len(sizes):,} different patterns of gaps, and the limit is {MOST_PATTERNS:,}. "
                    "Fit fewer outputs at a time, or drop the rows that hold most of the gaps."
                )
            order, patterns = np.argsort(groups, kind="stable"), seen[:, first].T
            Y = np.where(seen, Y, 0.0)[:, order]
        counts = np.repeat(patterns.sum(1), sizes).astype(float)
        return cls(X, Y, order, patterns, sizes.tolist(), counts, np.einsum("np,np->p", Y, Y), plan, sites)

    def refined(self, errors: np.ndarray, variances: np.ndarray) -> Self:
        """With new sites for the censored cells, from every cell's leave-one-out error and variance [N, P]."""
        assert self.sites is not None
        Y, sites = self.sites.refined(self.Y, errors, variances)
        return replace(self, Y=Y, squares=np.einsum("np,np->p", Y, Y), sites=sites)

    def weighed(self, noise: np.ndarray) -> Self:
        """With a site of variance v as the share r = σ² / (σ² + v) of a plain cell: `patterns` holds r, and Y r y."""
        if self.sites is None:
            return self
        shares = noise / (noise + self.sites.variances)
        Y, log_scale = shares * self.Y, 0.5 * np.log(shares)[self.mask].sum() + self.sites.log_scale
        squares, patterns = np.einsum("np,np->p", Y, self.Y), shares.T * self.patterns
        return replace(self, Y=Y, patterns=patterns, squares=squares, sites=None, log_scale=log_scale)

    def evened(self) -> "Observations":
        """A complete table that says nearly the same, with one site variance for each row.

        A standardised cell counts by its share r = 1 / (1 + v), over the mean share in its row.
        """
        assert self.sites is not None
        shares = self.mask / (1 + self.sites.variances)
        typical = shares.mean(1, keepdims=True)
        sites = CellSites(np.broadcast_to(1 / typical - 1, shares.shape))
        return replace(Observations.group(self.X, shares * self.Y / typical, self.plan), sites=sites)

    @property
    def is_weighed(self) -> bool:
        return self.patterns.dtype != bool

    def backend(self, noise: np.ndarray, *priors: Prior | None) -> Backend:
        """The planner's, for these noise variances and the features of the weights' and the nodes' priors."""
        name, precision = choose_backend(self.plan, self.shape, *(sum(prior.sizes) for prior in priors if prior))
        return Backend(name, np.dtype(precision).type).for_noise(noise)

    def features(self, prior: Prior, noise: np.ndarray) -> Features:
        return Features(prior, self.X, self.backend(noise, prior))

    @cached_property
    def Y_on(self) -> Callable[[Backend], Array]:
        """Y where a backend keeps its arrays, in the precision of its products."""
        return cache(partial(Backend.rounded, values=self.Y))

    @cached_property
    def mask_on(self) -> Callable[[Backend], Array]:
        return cache(partial(Backend.rounded, values=self.mask))

    def columns(self, positions: np.ndarray) -> "Observations":
        """The outputs at these positions, which the result's `order` numbers from 0 up."""
        if self.is_weighed:
            parts = self.patterns[positions], [1] * len(positions), self.counts[positions], self.squares[positions]
            return Observations(self.X, self.Y[:, positions], np.arange(len(positions)), *parts, self.plan)
        seen = self.patterns[self.groups[positions]].T
        return Observations.group(self.X, np.where(seen, self.Y[:, positions], np.nan), self.plan)

    def in_given_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Yᵀ and where it is observed [P, N], with the outputs as the caller had them."""
        back = np.argsort(self.order)
        return self.Y.T[back], self.patterns[self.groups[back]]

    @cached_property
    def pattern_rows(self) -> Patterns | None:
        return Patterns.of(self.patterns)

    @cached_property
    def mask(self) -> np.ndarray:
        """[N, P], true in the observed cells."""
        return np.ascontiguousarray(self.patterns[self.groups].T)

    @property
    def shape(self) -> Shape:
        return Shape(len(self.X), len(self.order), self.X.shape[1], self.num_cells)

    @property
    def is_sparse(self) -> bool:
        return is_mostly_empty(self.shape)

    @property
    def is_scattered(self) -> bool:
        return pools_gaps(self.shape, len(self.sizes))

    @property
    def num_bases(self) -> int:
        """The eigenbases that the outputs have between them."""
        return 1 if self.is_scattered else len(self.sizes)

    @property
    def groups(self) -> np.ndarray:
        """The group of each output [P]."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def group_cells(self) -> np.ndarray:
        """The observed cells of each group [G]. NumPy's default integers have only 32 bits on Windows."""
        return np.count_nonzero(self.patterns, 1).astype(np.int64) * self.sizes

    @cached_property
    def num_cells(self) -> int:
        return int(self.group_cells.sum())
