"""The arrays that a predictive gives, in the user's units. Each is filled in place, a chunk on each thread.

Each output is a rising function of a Gaussian value, and so are its quantiles. The signal of an output with a kind is
its expected value given the Gaussian's signal: a rate, or a probability.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from mogp.linalg.low_rank import LowRank, only
from mogp.linalg.threads import for_each
from mogp.posteriors.base import PASSES, chunks
from mogp.posteriors.cell_sites import CellSites
from mogp.posteriors.predictive import CellBlock, Predictive
from mogp.prediction.covariances import allocate, kind_covariances, matrices, restricted, zero_matrices
from mogp.prediction.scaling import Scaling

_KEPT_CELLS = 2**24  # up to so many, means and variances are worked out once, and each result starts from a copy
Cells = Callable[[slice], tuple[np.ndarray, CellSites | None]]  # standardised outputs in some rows, and their sites


class Results:
    """Quantiles and densities are those of each row's Gaussian. Cells of `observed` keep their values."""

    def __init__(self, predictive: Any, scaling: Scaling, observed: np.ndarray | None = None) -> None:
        """`predictive` is a `Predictive`, or stands in for one."""
        self.predictive, self.scaling, self.shape = predictive, scaling, (len(predictive.X), len(scaling.scale))
        self.given = observed if predictive.noise else None  # the signal stays uncertain where y was seen
        self._are_chunks_small = not predictive.posterior.is_compact  # enough to hold one on each thread
        self._is_conditioned = observed is not None
        self._kept: list[np.ndarray] = []

    def _in_chunks(self, work: Callable[[slice], object]) -> None:
        for_each(work, chunks(self.shape[0], PASSES * self.shape[1]))

    def _tiles(self, with_variance: bool) -> Iterable[CellBlock]:
        return self.predictive.tiles()

    def _computed(self, with_variance: bool) -> list[np.ndarray]:
        """The mean of each output, or of its logarithm, and if asked the variance."""
        scaling, results = self.scaling, [np.empty(self.shape) for _ in range(1 + with_variance)]
        has_constants = len(scaling.modelled) < self.shape[1]
        if has_constants:
            constant = np.setdiff1d(np.arange(self.shape[1]), scaling.modelled)
            for result, values in zip(results, (scaling.centre, scaling.scale**2), strict=False):
                result[:, constant] = values[constant]

        def fill(tile: CellBlock) -> None:
            outputs = scaling.modelled[tile.outputs] if has_constants else tile.outputs
            targets, scale = [result[tile.rows, outputs] for result in results], scaling.scale[outputs]
            mean, variance = tile.marginals(with_variance)
            mean = np.multiply(mean, scale, out=mean if mean.flags.writeable else None)
            np.add(mean, scaling.centre[outputs], out=targets[0])
            if with_variance:
                np.multiply(variance, scale * scale, out=targets[1])
            if has_constants:  # those were copies
                for result, values in zip(results, targets, strict=True):
                    result[tile.rows, outputs] = values

        for_each(fill, self._tiles(with_variance), self._are_chunks_small or not self._is_conditioned)
        if with_variance and self.given is not None:
            results[1] *= np.isnan(self.given)
        return results

    def _marginals(self) -> list[np.ndarray]:
        """The Gaussians' means and variances, in arrays that the caller may overwrite."""
        if self.shape[0] * self.shape[1] > _KEPT_CELLS:
            return self._computed(True)
        self._kept = self._kept or self._computed(True)
        return [kept.copy() for kept in self._kept]

    def _pin(self, values: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Cuts the values at the floors, and puts the given cells in."""
        if self.scaling.floors is not None:
            np.maximum(values, self.scaling.floors, out=values)
        if self.given is not None:
            np.copyto(values, self.given[rows], where=~np.isnan(self.given[rows]))
        return values

    @cached_property
    def _omitted_noise(self) -> np.ndarray | None:
        """[N, P]: the variance that a prediction of the signal leaves out of the kinds' Gaussian values."""
        if self.predictive.noise or not self.scaling.kinds:
            return None
        posterior, X = self.predictive.posterior, self.predictive.X
        noisy, signal = (posterior.chunked_marginals(X, noise).variance for noise in (True, False))
        return self.scaling.widen(np.maximum(noisy - signal, 0.0)) * self.scaling.scale**2 * self.scaling.has_kind

    def _in_units(self, values: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """The outputs at these values of their Gaussians, which are overwritten."""
        if self._omitted_noise is None:
            return self._pin(self.scaling.unwarp(values), rows)
        values[...] = self.scaling.moments(values, np.broadcast_to(self._omitted_noise[rows], values.shape))[0]
        return values

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        (mean, variance), noise = self._marginals(), self._omitted_noise

        def unwarp(rows: slice) -> None:
            omitted = None if noise is None else noise[rows]
            mean[rows], variance[rows] = self.scaling.moments(mean[rows], variance[rows], omitted)

        if self.scaling.is_warped:
            self._in_chunks(unwarp)
        if self.scaling.kinds and self.given is not None:
            variance *= np.isnan(self.given)
        return self._pin(mean), variance

    def means(self) -> np.ndarray:
        """Without the cost of variances, unless logarithms or kinds need them."""
        return self.moments()[0] if self.scaling.is_warped else self._pin(self._computed(False)[0])

    def quantiles(self, *probabilities: float) -> list[np.ndarray]:
        """One or two, written over the means and variances."""
        results = self._marginals()

        def fill(rows: slice) -> None:
            mean, deviation = results[0][rows].copy(), np.sqrt(results[1][rows])
            for result, z in zip(results, ndtri(probabilities), strict=False):
                self._in_units(np.add(mean, z * deviation, out=result[rows]), rows)

        self._in_chunks(fill)
        return results[: len(probabilities)]

    def _covariances(self, positions: np.ndarray) -> np.ndarray:
        """Of the outputs, or of their logarithms."""
        result = zero_matrices(self.shape[0], len(positions))

        def fill(rows: slice) -> None:
            result[rows] = matrices(self.predictive.at(rows), self.scaling, positions)

        for_each(fill, self.predictive.chunks(len(positions) ** 2), self._are_chunks_small)
        return result

    def covariances(self, positions: np.ndarray) -> np.ndarray:
        result = self._with_kinds(positions) if self.scaling.kinds else self._with_logarithms(positions)
        if self.given is not None:
            unseen = np.isnan(self.given[:, positions])
            result *= unseen[:, :, None] & unseen[:, None]
        return result

    def _with_logarithms(self, positions: np.ndarray) -> np.ndarray:
        narrow = self
        if type(self.predictive) is Predictive and self.predictive.observed is None:
            posterior, scaling, positions = restricted(self.predictive.posterior, self.scaling, positions)
            narrow = Results(replace(self.predictive, posterior=posterior), scaling)
        result, logged = narrow._covariances(positions), narrow.scaling.logged[positions]
        if logged.any():
            np.expm1(result, out=result, where=np.outer(logged, logged))
            factors = np.where(logged, narrow.means()[:, positions], 1.0)
            result *= factors[:, :, None]
            result *= factors[:, None, :]
        return result

    def _with_kinds(self, positions: np.ndarray) -> np.ndarray:
        unique, repeats = np.unique(positions, return_inverse=True)
        noise = np.zeros(self.shape) if self._omitted_noise is None else self._omitted_noise
        gaussians = self._marginals()[0][:, unique], self._covariances(unique), noise[:, unique]
        result = kind_covariances(self.scaling.columns(unique), *gaussians)
        np.einsum("nkk->nk", result)[:] = self.moments()[1][:, unique]
        return result[:, repeats][:, :, repeats]

    def ranks(self, Y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[N, P]: the randomised probability integral transform, P(y < Y) + U P(y = Y). NaN without a kind.

        So they are uniform under a calibrated prediction, though many cells tie with its quantiles.
        """
        (mean, variance), result = self._marginals(), np.full(self.shape, np.nan)
        for kind in self.scaling.kinds:
            k = kind.positions
            lower, upper = ndtr((kind.bounds(Y[:, k].clip(0)) - mean[:, k]) / np.sqrt(variance[:, k]))
            result[:, k] = lower + rng.random(lower.shape) * (upper - lower)
        return result

    def _standard_log_density(self, cells: Cells, joint: bool) -> np.ndarray:
        scaling, result = self.scaling, np.empty(self.shape[0])

        def fill_rows(rows: slice) -> None:
            gaussian, (Z, sites) = scaling.widen_rows(self.predictive.at(rows)).floored(), cells(rows)
            result[rows] = sites.log_density(gaussian.on_host(), Z) if sites else gaussian.log_density(Z)

        def fill_cells(rows: slice) -> None:
            (Z, sites), centre = cells(rows), (mean[rows] - scaling.centre) / scaling.scale
            gaussian = LowRank.uncorrelated(centre, variance[rows] / scaling.scale**2)
            mean[rows] = (sites or CellSites(np.zeros(1))).cell_log_densities(gaussian, Z)

        if joint:
            for_each(fill_rows, self.predictive.chunks(), self._are_chunks_small)
            return result
        mean, variance = self._marginals()
        self._in_chunks(fill_cells)
        return mean

    def log_density(self, Y: np.ndarray, joint: bool, errors: np.ndarray | None = None) -> np.ndarray:
        def scored(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            """The cells that have a density, and where those are that no output can give."""
            cells = Y[rows] if self.given is None else np.where(np.isnan(self.given[rows]), Y[rows], np.nan)
            impossible = self.scaling.is_impossible(cells)
            return np.where(impossible, np.nan, cells) if impossible.any() else cells, impossible

        def to_units(rows: slice) -> None:
            cells, impossible = scored(rows)
            jacobian = self.scaling.log_jacobian(cells)
            result[rows] += only(~np.isnan(cells), jacobian).sum(1) if joint else jacobian
            result[rows][impossible.any(1) if joint else impossible] = -np.inf

        def standardised(rows: slice) -> tuple[np.ndarray, CellSites | None]:
            if errors is None and not self.scaling.kinds:
                return self.scaling.standardise(scored(rows)[0]), None
            return self.scaling.sites(scored(rows)[0], None if errors is None else errors[rows])

        if not self.predictive.noise and not np.isnan(Y[:, self.scaling.has_kind]).all():
            raise ValueError("With output_kinds, noise=False predicts rates, which have no density. Set noise=True.")
        result = self._standard_log_density(standardised, joint)
        self._in_chunks(to_units)
        return result

    def samples(self, count: int, seed: int) -> np.ndarray:
        result = allocate((count, *self.shape), "Samples", "Draw fewer at a time, with different seeds.")
        for batch, values in self.predictive.samples(count, seed):
            np.add(self.scaling.widen(values) * self.scaling.scale, self.scaling.centre, out=result[batch])
            self._in_units(result[batch])
        return result


def r_squared(Y: np.ndarray, means: np.ndarray, by_row: np.ndarray | None = None) -> np.ndarray:
    """[P], over each output's observed cells, with a weight for each row. NaN for one that does not vary there."""
    # Measured from its largest value, a constant has no spread at all.
    origin, sums = np.fmax.reduce(Y, 0), np.zeros((4, Y.shape[1]))
    by_row = np.ones(len(Y)) if by_row is None else by_row
    for rows in chunks(len(Y), PASSES * Y.shape[1]):
        seen = ~np.isnan(Y[rows])
        values, errors = only(seen, Y[rows] - origin), only(seen, Y[rows] - means[rows])
        sums += [by_row[rows] @ term for term in (seen, values, np.square(values), np.square(errors))]
    weights, first, second, squared_errors = sums
    totals = second - first * (first / np.maximum(weights, 1e-300))
    return 1 - squared_errors / np.where(totals > 1e-14 * second, totals, np.nan)
