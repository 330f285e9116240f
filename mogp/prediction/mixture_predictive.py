"""A mixture over draws at given inputs, conditioned on the outputs seen there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mogp.linalg.low_rank import Evidence, LowRank
from mogp.posteriors.base import Posterior, chunks
from mogp.posteriors.draws import Streams
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.predictive import Predictive, sample_batches
from mogp.posteriors.student import StudentNoise

_STUDENT_COST = 10  # values per cell in its quadrature, beyond those of a Gaussian row


class Atom(NamedTuple):
    """One draw's prediction of some rows, given the cells observed in them."""

    draw: int
    rows: slice
    log_weight: np.ndarray  # [N], not normalised
    gaussian: LowRank
    tails: StudentNoise | None  # to be added to it


class _Conditioning(NamedTuple):
    log_weight: np.ndarray  # [N]
    evidence: Evidence
    variances: np.ndarray  # of Student-t noise in the observed cells, or zeros [N, P]


@dataclass(frozen=True)
class MixturePredictive(Predictive):
    """Observed cells move each draw's Gaussian, and weigh the draws, row by row, by their predictive densities."""

    posterior: Mixture

    def _condition(self, draw: int, rows: slice, source: LowRank, tails: StudentNoise | None) -> _Conditioning:
        assert self.observed is not None
        Y, is_new = self.observed[rows], self.known[rows] < 0
        if tails is None:
            log_density, variances = source.log_density(Y), np.zeros(Y.shape)
        else:
            log_density, variances = tails.explain(source, Y, np.random.default_rng([draw, rows.start]))
            source = source._replace(diagonal=source.diagonal + variances)
        evidence = Evidence(source, ~np.isnan(Y), is_new)
        return _Conditioning(np.where(is_new, log_density, 0.0), evidence, variances)  # draws have seen the others

    def _chunks(self, posterior: Posterior, tails: StudentNoise | None, block: slice) -> Iterator[slice]:
        cost = posterior.row_cost * (_STUDENT_COST if tails else 1)
        for rows in chunks(block.stop - block.start, cost):
            yield slice(block.start + rows.start, block.start + rows.stop)

    def _given(
        self, draw: int, rows: slice, posterior: Posterior, tails: StudentNoise | None
    ) -> tuple[LowRank, _Conditioning | None]:
        target = posterior.rows(self.X[rows], self.known[rows], self.noise).on_host()
        if self.observed is None:
            return target, None
        source = target if self.noise else posterior.rows(self.X[rows], self.known[rows], True)
        return target, self._condition(draw, rows, source, tails)

    def atoms(self, block: slice, joint: bool = True) -> Iterator[Atom]:
        """Of every draw at a block of rows, whose start and stop are given. Unless `joint`, marginals may be all."""
        for draw, (posterior, tails) in enumerate(self.posterior.parts()):
            for rows in self._chunks(posterior, tails, block):
                if joint or self.observed is not None:
                    gaussian, given = self._given(draw, rows, posterior, tails)
                else:
                    gaussian, given = LowRank.uncorrelated(*posterior.marginals(self.X[rows], self.noise)), None
                log_weight = np.zeros(rows.stop - rows.start)
                if given is not None and self.observed is not None:
                    gaussian, log_weight = given.evidence.condition(gaussian, self.observed[rows]), given.log_weight
                yield Atom(draw, rows, log_weight, gaussian, tails if self.noise else None)

    def _choices(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The draw behind each sample's rows [S, N]. Rows share it as far as their own weights allow."""
        everything, log_weights = slice(0, len(self.X)), np.zeros((len(self.X), len(self.posterior.draws)))
        for atom in () if self.observed is None else self.atoms(everything):
            log_weights[atom.rows, atom.draw] = atom.log_weight
        positions = rng.random(count)
        return np.stack([np.searchsorted(sums[:-1], positions) for sums in softmax(log_weights, 1).cumsum(1)], 1)

    def samples(self, count: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
        """One batch [S, N, P]. Conditioning moves each draw's samples by Matheron's rule."""
        rng = np.random.default_rng(seed)
        choices, result = self._choices(count, rng), np.empty((count, len(self.X), len(self.posterior.noise)))
        for draw, (posterior, tails) in enumerate(self.posterior.parts()):
            users = np.flatnonzero((choices == draw).any(1))
            if not len(users):
                continue
            sample = posterior.sampler(self.X, self.known, Streams(int(rng.integers(2**62))))
            pieces = [] if self.observed is None else list(self._chunks(posterior, tails, slice(0, len(self.X))))
            targets = [self._given(draw, rows, posterior, tails) for rows in pieces]
            for batch in sample_batches(len(users), posterior, len(self.X)):
                signal, noisy = map(np.asarray, sample(batch.stop - batch.start))
                values = (noisy if self.noise else signal).copy()
                for rows, (target, given) in zip(pieces, targets, strict=True):
                    assert given is not None and self.observed is not None
                    seen = noisy[rows] + np.sqrt(given.variances)[:, None] * rng.standard_normal(noisy[rows].shape)
                    values[rows] += given.evidence.shift(target, self.observed[rows, None] - seen)
                if tails and self.noise:
                    values += np.sqrt(tails.squared_scale) * rng.standard_t(tails.freedom, values.shape)
                numbers, row_numbers = np.nonzero(choices[users[batch]] == draw)
                result[users[batch][numbers], row_numbers] = values[row_numbers, numbers]
        yield slice(None), result
