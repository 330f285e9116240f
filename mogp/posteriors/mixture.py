"""The posterior as an equal mixture over a run's stored draws, and that mixture at given inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from mogp.inducing.basis import Basis
from mogp.inference.mcmc.run import Run
from mogp.inference.mcmc.target import Arrays
from mogp.linalg.low_rank import Evidence, LowRank
from mogp.posteriors.cells import Cells
from mogp.posteriors.draws import Streams
from mogp.posteriors.predictive import Component, Posterior, chunks, marginal_cost, sample_batches, write_marginals
from mogp.posteriors.student import StudentNoise

_FEW = 8
_STUDENT_COST = 10  # values per cell in its quadrature, beyond those of a Gaussian row


@dataclass(frozen=True)
class Mixture:
    run: Run
    # For each draw, those of the bases of its "weights" and its "nodes", as in `Basis`
    pinned_whiteners: list[dict[str, list[np.ndarray | None]]] | None = field(default=None, kw_only=True)

    def whiteners(self, of_basis: Callable[[Basis], np.ndarray | None]) -> list[dict[str, list[np.ndarray | None]]]:
        sides = ({side: getattr(part, side) for side in ("weights", "nodes")} for part, _ in self.parts())
        return [
            {side: list(map(of_basis, own.prior.bases)) for side, own in both.items() if hasattr(own, "prior")}
            for both in sides
        ]

    def pinned(self) -> Self:
        whiteners = self.pinned_whiteners or self.whiteners(lambda basis: basis.pinned().pinned_whitener)
        return replace(self, pinned_whiteners=whiteners)

    def _component(self, number: int) -> Posterior:
        part: Any = self.run.target.component(self.draws[number])
        for side, whiteners in self.pinned_whiteners[number].items() if self.pinned_whiteners else ():
            own = getattr(part, side)
            part = replace(part, **{side: replace(own, prior=own.prior.with_whiteners(whiteners))})
        return part

    @cached_property
    def draws(self) -> list[Arrays]:
        return [
            {name: values[index] for name, values in block.items()}
            for block in self.run.draws.blocks
            for index in np.ndindex(block["weight_parameters"].shape[:2])
        ]

    def parts(self) -> Iterator[tuple[Posterior, StudentNoise | None]]:
        """Built one at a time, because each holds its kernels' factorisations."""
        target = self.run.target
        for number, draw in enumerate(self.draws):
            yield self._component(number), StudentNoise(target.noise(draw), target.freedom) if target.freedom else None

    @property
    def has_tails(self) -> bool:
        """Whether the output noise is Student-t, and so in no draw's own covariances."""
        return self.run is not None and bool(self.run.target.freedom)

    def few(self) -> list[Posterior]:
        """Evenly spaced draws, for summaries that need only be rough."""
        return list(map(self._component, range(0, len(self.draws), 1 + len(self.draws) // _FEW)))

    @cached_property
    def noise(self) -> np.ndarray:
        target = self.run.target
        mean = np.mean([target.noise(draw) for draw in self.draws], 0)
        return StudentNoise(mean, target.freedom).variance if target.freedom else mean

    @property
    def row_cost(self) -> int:
        return len(self.draws) * (self.run.target.num_nodes + 1) * len(self.noise)

    def components(self) -> list[Component]:
        """At the mean of the log hyperparameters."""
        draws = self.draws
        means = {name: np.mean([own[name] for own in draws], 0) for name in draws[0] if name.endswith("_parameters")}
        return self.run.target.component(draws[0] | means).components()

    def _average(self, covariance: Callable[[Posterior], LowRank]) -> LowRank:
        parts = [covariance(posterior) for posterior, _ in self.parts()]
        loadings = np.concatenate([part.loadings for part in parts], 1) / np.sqrt(len(parts))
        return LowRank(parts[0].mean, loadings, np.mean([part.diagonal for part in parts], 0))

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self._average(lambda posterior: posterior.signal_covariance(X))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        average = self._average(lambda posterior: posterior.noise_covariance(X))
        return average._replace(diagonal=average.diagonal + self.noise) if self.has_tails else average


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
class MixturePredictive:
    """Observed cells move each draw's Gaussian, and weigh the draws, row by row, by how well they foresaw them."""

    posterior: Mixture
    X: np.ndarray  # [N, D]
    known: np.ndarray  # [N]
    observed: np.ndarray | None  # [N, P], NaN where not
    noise: bool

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

    def _target(
        self, draw: int, rows: slice, posterior: Posterior, tails: StudentNoise | None
    ) -> tuple[LowRank, _Conditioning | None]:
        target = posterior.rows(self.X[rows], self.known[rows], self.noise).on_host()
        if self.observed is None:
            return target, None
        source = target if self.noise else posterior.rows(self.X[rows], self.known[rows], True)
        return target, self._condition(draw, rows, source, tails)

    def _marginals(self, posterior: Posterior, rows: slice) -> LowRank:
        out = Cells.empty(rows.stop - rows.start, len(self.posterior.noise))
        write_marginals(posterior, self.X[rows], self.known[rows], self.noise, out)
        return LowRank.uncorrelated(out.mean, out.variance)

    def write_means(self, out: Cells) -> None:
        """Where nothing is observed, so that the draws weigh the same."""
        out.mean[:] = 0.0
        for posterior, _ in self.posterior.parts():
            for rows in chunks(len(self.X), marginal_cost(posterior)):
                own = Cells(np.empty(out.mean[rows].shape), None)
                write_marginals(posterior, self.X[rows], self.known[rows], self.noise, own)
                out.mean[rows] += own.mean / len(self.posterior.draws)
        out.put(out.mean)

    def atoms(self, block: slice, joint: bool = True) -> Iterator[Atom]:
        """Of every draw at a block of rows, whose start and stop are given. Unless `joint`, marginals may be all."""
        for draw, (posterior, tails) in enumerate(self.posterior.parts()):
            for rows in self._chunks(posterior, tails, block):
                if joint or self.observed is not None:
                    gaussian, given = self._target(draw, rows, posterior, tails)
                else:
                    gaussian, given = self._marginals(posterior, rows), None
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
        return np.stack([np.searchsorted(own[:-1], positions) for own in softmax(log_weights, 1).cumsum(1)], 1)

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
            targets = [self._target(draw, rows, posterior, tails) for rows in pieces]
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
