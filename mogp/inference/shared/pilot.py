"""A quick exact fit of one shared kernel on a few tiles of the table, from which the real fit starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.data.folds import nearby_blocks
from mogp.inducing.basis import JITTER
from mogp.inference.plan import FEW_OUTPUTS
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.lengthscales import starting_lengthscales
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.inference.shared.observations import Observations
from mogp.kernels.protocol import Kernel, Pullback
from mogp.kernels.stationary import FAMILIES, Stationary, centre_and_spread
from mogp.kernels.two_scale import TwoScale
from mogp.linalg import dense, ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.support.groups import members_of

_WHOLE_UP_TO = 400  # rows
_TILE_ROWS = 192
_ROWS_PER_INPUT = 64
_TILE_OUTPUTS = 512
_MOST_GROUPS = 4
_TOLERANCE = 3e-4  # nats per cell
_SECOND_SCALE_PRICE = 0.002  # likewise
_SMOOTH_SECOND_SCALE_PRICE = 0.05  # two of the smoothest kernel always gain a little, without predicting better
_ROUGHNESS_PRICE = 0.5  # nats per output


class PilotTile(NamedTuple):
    X: np.ndarray  # [n, D]
    root: np.ndarray  # of Y Yᵀ, [n, at most n]
    num_outputs: int
    variances: np.ndarray | float = 0.0  # of the sites [n], which the tile's outputs share
    pieces: int = 1  # that its outputs' rows were cut into


class _Solved(NamedTuple):
    K: np.ndarray
    pullback: Pullback
    factor: Array  # of the covariance, until the gradient overwrites it
    errors: np.ndarray  # the precision times the tile's root
    log_evidence: float  # less its constant


@ops.host_work()
def cut_tiles(data: Observations, rng: np.random.Generator, quick: bool = False) -> list[PilotTile]:
    """Complete sub-tables. A long table gives a scattered tile for the large scales and a tight one for the small.

    A `quick` pilot, for a model whose fit would be mostly this, cuts a shorter table of a few outputs in two. That
    loses little, except with one input, whose longest scale it would hide.
    """
    tiles, groups, D = [], data.groups, data.X.shape[1]
    spread, may_halve = centre_and_spread(data.X)[1], quick and D > 1 and len(groups) <= FEW_OUTPUTS
    for group in np.argsort(-data.group_cells, kind="stable")[:_MOST_GROUPS]:
        rows = np.flatnonzero(data.patterns[group])
        outputs = rng.permutation(np.flatnonzero(groups == group))[:_TILE_OUTPUTS]
        choices, pieces = [rows], 1
        if len(rows) > _WHOLE_UP_TO:
            distances = np.square((data.X[rows] - data.X[rng.choice(rows)]) / np.where(spread > 0, spread, 1)).sum(1)
            choices = [rng.choice(rows, _TILE_ROWS, replace=False), rows[np.argsort(distances)[: _TILE_ROWS // 2]]]
        elif may_halve and len(np.unique(data.X[rows], axis=0)) > max(_TILE_ROWS, _ROWS_PER_INPUT * D):
            choices, pieces = [rows[part] for part in members_of(nearby_blocks(data.X[rows], 2))], 2
        for chosen in choices:
            part = data.Y[chosen][:, outputs]
            root = part if part.shape[1] <= len(part) or not part.any() else dense.semidefinite_root(part @ part.T)
            variances = data.sites.variances[chosen, outputs[0]] if data.sites else 0.0
            tiles.append(PilotTile(data.X[chosen], np.asfortranarray(root), part.shape[1], variances, pieces))
    return tiles


@dataclass(frozen=True)
class Pilot:
    """The evidence of the tiles, taken as independent, under the covariance 1 + variance · k + noise."""

    tiles: list[PilotTile]
    kernel: Kernel
    variance: float
    noise: float

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([np.log([self.variance, self.noise]), self.kernel.parameters])

    def moved(self, parameters: np.ndarray) -> "Pilot":
        return Pilot(self.tiles, self.kernel.at(parameters[2:]), *np.exp(parameters[:2]))

    @property
    def num_cells(self) -> int:
        return sum(len(tile.X) * tile.num_outputs for tile in self.tiles)

    @cached_property
    def _jitter(self) -> float:
        """As in the real fit. Without it, noise-free data drive the variance up until rounding stops the optimiser."""
        return JITTER * self.variance

    @cached_property
    def _solved(self) -> list[_Solved]:
        solved = []
        for tile in self.tiles:
            K, pullback = self.kernel.matrix(tile.X)
            covariance = K * self.variance
            covariance += 1.0
            noise = self.noise + NOISE_FLOOR + self._jitter + tile.variances
            factor = dense.cholesky(current_backend().array(covariance), noise)
            errors = np.asarray(dense.solve(factor, tile.root))
            misfit = np.vdot(errors.T, tile.root.T) + tile.num_outputs * dense.log_determinant(factor)
            solved.append(_Solved(K, pullback, factor, errors, -0.5 * float(misfit)))
        return solved

    @cached_property
    def value(self) -> float:
        try:
            value = self.kernel.log_prior()[0] + sum(solved.log_evidence for solved in self._solved)
        except np.linalg.LinAlgError:
            return -np.inf
        return value if np.isfinite(value) else -np.inf

    @cached_property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        gradient = np.concatenate([[0.0, 0.0], self.kernel.log_prior()[1]])
        if self.value == -np.inf:
            return gradient * np.nan, np.ones_like(gradient)
        left_over = by_sites = 0.0
        for tile, (K, pullback, factor, errors, _) in zip(self.tiles, self._solved, strict=True):
            precision = dense.lower_inverse(factor)
            left_over += tile.num_outputs * self.noise * precision.trace()
            by_sites += tile.num_outputs * float(np.sum(tile.variances * precision.diagonal()))
            by_covariance = dense.evidence_gradient(precision, errors, tile.num_outputs)
            gradient[0] += self.variance * np.vdot(by_covariance, K)
            gradient[:2] += np.array([self._jitter, self.noise]) * by_covariance.trace()
            gradient[2:] += self.variance * pullback(by_covariance)
        determined, count = self.num_cells - left_over - by_sites, len(gradient) - 2
        curvature = np.array(
            [0.5 * determined, 0.5 * left_over, *[self.kernel.stiffness * determined / max(count, 1)] * count]
        )
        return gradient, np.maximum(curvature + 0.5 * gradient.clip(0), 0.0) + 0.25

    @ops.host_work()
    def optimised(self, tolerance: float = _TOLERANCE) -> "Pilot":
        return Ascent().maximise(Pilot.moved, self, 40, tolerance * self.num_cells)


def mean_variance(kernel: Kernel, X: np.ndarray) -> float:
    return float(np.mean(kernel.diagonal(X)[0])) or 1.0


def fit_pilot(tiles: list[PilotTile], kernel: Kernel) -> Pilot:
    """The best fit from several lengthscales, the kernel's own among them.

    Long ones start best and then stay put, taking all the fine structure for noise. So the shortest is optimised first,
    and a longer start gets its turn only if that run ended well short of it.
    """

    def optimised(start: Kernel) -> Pilot:
        return Pilot(tiles, start, 0.8 / mean_variance(start, tiles[0].X), 0.2).optimised(10 * _TOLERANCE)

    starts = [kernel.stretched(stretch) for stretch in starting_lengthscales(*(tile.X for tile in tiles))]
    found = [optimised(starts[0])]
    for start in starts[1:]:
        if all((start.parameters - earlier.kernel.parameters).max(initial=0) > 1 for earlier in found):
            found.append(optimised(start))
    if not any(np.array_equal(start.parameters, kernel.parameters) for start in starts):
        found.append(optimised(kernel))
    return max(found, key=lambda pilot: pilot.value).optimised()


def choose_smoothness(tiles: list[PilotTile], X: np.ndarray) -> Pilot:
    """Walk along the Matérn family, in whichever direction the evidence rises.

    A rougher kernel takes noise for signal, and is overconfident if that is wrong. So it must win by a margin that
    grows with the number of outputs, whose evidence counts many times over when they are correlated.
    """
    margin = _ROUGHNESS_PRICE * sum(tile.num_outputs / tile.pieces for tile in tiles)
    middle = FAMILIES.index("Matern52")
    first = best = fit_pilot(tiles, Stationary.for_inputs(X, FAMILIES[middle]))
    for families, price in ((FAMILIES[middle + 1 :], -margin), (FAMILIES[middle - 1 :: -1], margin)):
        for family in families:
            assert isinstance(best.kernel, Stationary)
            trial = replace(best, kernel=replace(best.kernel, family=family)).optimised()
            if trial.value <= best.value + price:
                break
            best = trial
        if best is not first:
            break
    return best


def choose_scales(single: Pilot) -> Pilot:
    """Adds a second scale if the evidence pays for it."""
    kernel = single.kernel
    assert isinstance(kernel, Stationary)

    def doubled(family: str, tolerance: float = 0.3 * _TOLERANCE) -> Pilot:
        return replace(single, kernel=TwoScale.around(replace(kernel, family=family))).optimised(tolerance)

    price = _SMOOTH_SECOND_SCALE_PRICE if kernel.family == FAMILIES[-1] else _SECOND_SCALE_PRICE
    # Alone, the roughest kernel can win just by mimicking two scales of a smoother one.
    families = FAMILIES[:2] if kernel.family == FAMILIES[0] else [kernel.family]
    double = max((doubled(family, 0.045 * price) for family in families), key=lambda pilot: pilot.value)
    if not double.value > single.value + price * single.num_cells + len(kernel.parameters):
        return single
    if kernel.family != FAMILIES[-1]:
        return double
    # The smoothness was judged on one scale, where the smoothest kernel had the benefit of the doubt.
    return max(double.optimised(0.3 * _TOLERANCE), doubled(FAMILIES[-2]), key=lambda pilot: pilot.value)
