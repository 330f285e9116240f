"""Results after sampling, where the predictive is a mixture over the stored draws."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, ndtr, ndtri

from mogp.linalg.threads import for_each, slices
from mogp.posteriors.base import PASSES, Marginals, chunks
from mogp.posteriors.cell_sites import log_normal
from mogp.posteriors.predictive import CellBlock
from mogp.posteriors.student import StudentNoise
from mogp.prediction.covariances import matrices, zero_matrices
from mogp.prediction.mixture_predictive import Atom, MixturePredictive
from mogp.prediction.results import Cells, Results
from mogp.support.quantiles import solve_quantile

_BLOCK_VALUES = 2**24  # draws times cells. Each further block factorises every draw's kernels again.
_ROOT_TWO_PI = np.sqrt(2 * np.pi)


class _Draws(NamedTuple):
    """Each of S draws' marginals at a block of rows, for the modelled outputs."""

    log_weights: np.ndarray  # [S, N], normalised
    means: np.ndarray  # [S, N, P]
    variances: np.ndarray  # [S, N, P], without the tails
    tails: StudentNoise | None  # with the squared scales [S, 1, P]

    def parts(self) -> Iterator["_Draws"]:
        cost = PASSES * self.means[:, 0].size * (len(self.tails.grid()[0]) if self.tails else 1)
        for rows in chunks(self.means.shape[1], cost):
            yield _Draws(self.log_weights[:, rows], self.means[:, rows], self.variances[:, rows], self.tails)

    def moments(self, with_variance: bool = True) -> Marginals:
        weights = np.exp(self.log_weights)[..., None]
        mean = (weights * self.means).sum(0)
        variances = self.variances + np.square(self.means - mean) + (self.tails.variance if self.tails else 0.0)
        return Marginals(mean, (weights * variances).sum(0))

    def log_density(self, Z: np.ndarray) -> np.ndarray:
        errors, variances = np.nan_to_num(Z) - self.means, np.where(np.isnan(Z), 1.0, self.variances)
        by_draw = self.tails.log_density(errors, variances) if self.tails else log_normal(errors, variances)
        return logsumexp(by_draw + self.log_weights[..., None], 0)

    def quantile(self, probability: float) -> np.ndarray:
        weights, means, variances = np.exp(self.log_weights)[..., None], self.means, self.variances
        if self.tails:
            factors, shares = (each[:, None, None, None] for each in self.tails.grid())
            weights, variances = shares * weights, variances + factors * self.tails.squared_scale
        spreads, axes = np.sqrt(np.maximum(variances, 1e-300)), tuple(range(variances.ndim - 2))
        wanted, (mean, variance) = ndtri(probability), self.moments()
        each = means + wanted * spreads

        def distribution(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            z = (values - means) / spreads
            return (weights * ndtr(z)).sum(axes), (weights * np.exp(-0.5 * z**2) / spreads).sum(axes) / _ROOT_TWO_PI

        bracket = each.min(axes), each.max(axes)
        return solve_quantile(distribution, probability, mean + wanted * np.sqrt(variance), bracket)


class MixtureResults(Results):
    """Quantiles, densities and conditioning are the mixture's own, heavy tails and all."""

    predictive: MixturePredictive

    def _blocks(self) -> list[slice]:
        posterior = self.predictive.posterior
        size = max(_BLOCK_VALUES // (len(posterior.draws) * len(posterior.noise)), 1)
        return list(slices(self.shape[0], size))

    def _gather(self, block: slice) -> _Draws:
        posterior = self.predictive.posterior
        shape = len(posterior.draws), block.stop - block.start, len(posterior.noise)
        log_weights, means, variances = np.empty(shape[:2]), np.empty(shape), np.empty(shape)
        scales, tails = np.empty((shape[0], 1, shape[2])), None
        for atom in self.predictive.atoms(block, joint=False):
            where = atom.draw, slice(atom.rows.start - block.start, atom.rows.stop - block.start)
            log_weights[where], means[where] = atom.log_weight, atom.gaussian.mean
            variances[where] = atom.gaussian.variance()
            if atom.tails:
                scales[atom.draw], tails = atom.tails.squared_scale, StudentNoise(scales, atom.tails.freedom)
        return _Draws(log_softmax(log_weights, 0), means, variances, tails)

    @cached_property
    def _first_block(self) -> _Draws:
        return self._gather(self._blocks()[0])

    def _parts(self) -> Iterator[tuple[slice, _Draws]]:
        """In chunks of rows. Most predictions are one block, which is then worked out only once."""
        for block in self._blocks():
            start = block.start
            for part in (self._gather(block) if start else self._first_block).parts():
                yield slice(start, start := start + part.means.shape[1]), part

    def _tiles(self, with_variance: bool) -> Iterable[CellBlock]:
        if with_variance or self.predictive.observed is not None:
            return (CellBlock(rows, slice(None), draws.moments) for rows, draws in self._parts())
        mixture, X, noise = self.predictive.posterior, self.predictive.X, self.predictive.noise
        batches = chunks(*self.shape)
        return (CellBlock(rows, slice(None), partial(mixture.marginals, X[rows], noise)) for rows in batches)

    def quantiles(self, *probabilities: float) -> list[np.ndarray]:
        results, scaling = [np.empty(self.shape) for _ in probabilities], self.scaling

        def fill(part: tuple[slice, _Draws]) -> None:
            rows, draws = part
            for result, probability in zip(results, probabilities, strict=True):
                standard = scaling.widen(draws.quantile(probability), ndtri(probability))
                self._pin(scaling.decode(standard, out=result[rows]), rows)

        for_each(fill, self._parts())
        return results

    def _atoms(self) -> Iterator[Atom]:
        return (atom for block in self._blocks() for atom in self.predictive.atoms(block))

    def _covariances(self, positions: np.ndarray) -> np.ndarray:
        result = zero_matrices(self.shape[0], len(positions))
        weights, mean = np.empty((self.shape[0], len(self.predictive.posterior.draws))), []
        for rows, draws in self._parts():
            weights[rows] = np.exp(draws.log_weights.T)
            mean.append(draws.moments()[0])
        centre = np.concatenate(mean)
        for draw, rows, _, gaussian, tails in self._atoms():
            loadings = np.concatenate([gaussian.loadings, (gaussian.mean - centre[rows])[:, None]], 1)
            spread = gaussian._replace(loadings=loadings, diagonal=gaussian.diagonal + (tails.variance if tails else 0))
            result[rows] += weights[rows, draw, None, None] * matrices(spread, self.scaling, positions)
        return result

    def _standard_log_density(self, cells: Cells, joint: bool) -> np.ndarray:
        (Z, sites), modelled = cells(slice(None)), self.scaling.modelled
        known = np.broadcast_to(sites.variances if sites else 0.0, Z.shape)  # the variances of known errors
        by_cell = -0.5 * (np.square(Z) / (1 + known) + np.log(2 * np.pi * (1 + known)))  # stays for constant outputs
        if not joint:
            for rows, draws in self._parts():
                widened = draws._replace(variances=draws.variances + known[rows, modelled])
                by_cell[rows, modelled] = widened.log_density(Z[rows, modelled])
            return np.where(np.isnan(Z), np.nan, by_cell)
        total, normaliser = np.full((2, len(Z)), -np.inf)
        for draw, rows, log_weight, gaussian, tails in self._atoms():
            gaussian = gaussian._replace(diagonal=gaussian.diagonal + known[rows, modelled])
            if tails:
                by_draw = tails.explain(gaussian, Z[rows, modelled], np.random.default_rng([draw, rows.start, 1]))[0]
            else:
                by_draw = gaussian.floored().log_density(Z[rows, modelled])
            total[rows] = np.logaddexp(total[rows], log_weight + by_draw)
            normaliser[rows] = np.logaddexp(normaliser[rows], log_weight)
        return total - normaliser + np.nansum(np.delete(by_cell, modelled, 1), 1)
