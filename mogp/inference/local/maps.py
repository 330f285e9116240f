"""The fit on scattered inputs: maps, uneven times, and time beside other inputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from mogp.inference.local.held_out import HeldOut, held_cells
from mogp.inference.local.neighbour_likelihood import NeighbourLikelihood, neighbouring_pairs, start_scales
from mogp.inference.local.sweeps import LocalFit, LocalOptions, until_settled
from mogp.inference.local.thin_outputs import gap_inflations, with_thin_outputs_drawn
from mogp.inference.shared.progress import Report, SweepRecord, run
from mogp.local.chunked import ChunkedArray
from mogp.local.gaps import Gaps
from mogp.local.scales import Scales
from mogp.local.vecchia import MapPrior, Vecchia, tree_of
from mogp.local.warp import Warp
from mogp.posteriors.maps import MapPosterior

_HELD_SITES, _MOST_HELD_SHARE = 600, 0.1
_COMPLETE_SWEEPS = 2  # without gaps, a further sweep only chooses the neighbours anew
_JITTER_SHARE = 0.01  # of the difference between neighbours
_REFERENCE_SITES = 5


def _from_nearest(features: np.ndarray, Y: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    """Y with each wanted cell [N, P] set to the mean of the nearest values of its output."""
    guessed, trees = Y.copy(), {}
    for output in np.flatnonzero(wanted.any(0)):
        seen = np.flatnonzero(~np.isnan(Y[:, output]))
        if (key := seen.tobytes()) not in trees:
            trees = {key: tree_of(features[seen])}
        near = trees[key].query(features[wanted[:, output]], np.arange(min(count, len(seen))) + 1)[1]
        guessed[wanted[:, output], output] = Y[seen[near], output].mean(1)
    return guessed


class MapFit:
    """Sites are shuffled. The last few are held out whole, to check new rows by; with gaps, some cells are too."""

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        time: int | None,
        periods: list[float],
        options: LocalOptions,
        rng: np.random.Generator,
    ) -> None:
        self._options, self._rng, self._order = options, rng, rng.permutation(len(X))
        self._has_gaps = np.isnan(Y).any(1)
        self._X, self._scales = X[self._order], start_scales(X, time, periods)
        self._features = self._scales.features(self._X)
        pairs = neighbouring_pairs(self._scales, self._features)
        self._warp = (
            Warp.chosen(Y, self._order[pairs[:, : 2_000_000 // Y.shape[1]]])
            if options.structure.varies
            else Warp.none(Y.shape[1])
        )
        self._values, self._pairs = self._warp.forward(Y[self._order]), pairs
        is_seen = ~np.isnan(self._values)
        self._held = held_cells(is_seen, rng) if self._has_gaps.any() else ~is_seen
        self._is_missing = ~is_seen | self._held
        self._likelihood = NeighbourLikelihood(self._features, options.structure, rng)

    @cached_property
    def _path(self) -> np.ndarray:
        """Through the sites, mostly from one to a near one."""
        return tree_of(self._features).indices

    def _posterior(
        self, prior: MapPrior, table: np.ndarray, is_missing: np.ndarray, whitening: Vecchia | None
    ) -> MapPosterior:
        variances = np.zeros(table.shape, np.float32)
        if whitening:
            gaps = Gaps(whitening, is_missing)
            table, variances = np.asarray(gaps.mean(table)), gaps.variances(np.random.default_rng(0))
        tables = table, variances, self._X, np.argsort(self._order)[self._has_gaps]
        filled, gap_variances, sites, places = (ChunkedArray((cells,)) for cells in tables)
        num_shown, varies = self._options.num_shown, self._options.structure.varies
        return MapPosterior(prior, self._warp, filled, gap_variances, num_shown, sites, places, varies=varies)

    def _sweeps(self) -> Iterator[SweepRecord]:
        table = _from_nearest(self._features, np.where(self._is_missing, np.nan, self._values), self._is_missing, 1)
        if self._is_missing.any():
            table[self._path] = with_thin_outputs_drawn(table[self._path], self._is_missing[self._path], self._rng)
        prior: MapPrior | Scales = self._scales
        whitening, log_jacobian = None, self._warp.log_jacobian(self._values)
        while True:
            # A little noise keeps outputs that repeat each other, or add up, from making the prior singular.
            jitter = _JITTER_SHARE * np.std(table[self._pairs[0]] - table[self._pairs[1]], 0) * (table.shape[1] > 1)
            prior, elbo = self._likelihood.step(table + jitter * self._rng.normal(size=table.shape), prior, self._pairs)
            if self._is_missing.any():
                gaps = Gaps(whitening := Vecchia(prior, self._features), self._is_missing)
                table = np.asarray(draw := gaps.draw(table, self._rng))
                elbo = gaps.elbo(draw) * (1 + self._held.sum() / np.count_nonzero(~self._is_missing))
            self._latest = prior, table, whitening
            posterior = partial(self._posterior, prior, table, self._is_missing, whitening)
            yield SweepRecord(elbo + log_jacobian, self._options.num_shown, posterior)

    def fit(self, report: Report) -> LocalFit:
        options, sweeps = self._options, self._sweeps()
        if self._is_missing.any():
            sweeps = until_settled(sweeps, options.tolerance * np.count_nonzero(~self._is_missing), 4)
        _, converged = run(
            sweeps if self._is_missing.any() else islice(sweeps, _COMPLETE_SWEEPS), options.max_sweeps, report
        )
        (prior, table, whitening), in_gaps = self._latest, None
        posterior = self._posterior(prior, table, self._is_missing, whitening)
        if self._held.any():
            mean, ratio = self._warp.moments(*map(np.asarray, (posterior.filled, posterior.gap_variances)))
            in_gaps = self._held_out(self._held, mean, ratio * np.asarray(posterior.gap_variances))
            is_missing = np.isnan(self._values)
            posterior = self._posterior(prior, np.where(is_missing, table, self._values), is_missing, whitening)
            factors = gap_inflations(
                posterior.filled[self._path], posterior.gap_variances[self._path], in_gaps.inflation
            )
            posterior = replace(posterior, gap_inflation=factors)
        posterior, at_sites = self._checked_at_sites(posterior)
        return LocalFit(
            posterior, converged, (in_gaps or at_sites).notes(f"the mean of the {_REFERENCE_SITES} nearest")
        )

    def _held_out(self, held: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> HeldOut:
        """The moments are those of the last rows."""
        truth, in_last = self._warp.backward(self._values), held[-len(mean) :]
        reference = _from_nearest(self._features, np.where(held, np.nan, truth), held, _REFERENCE_SITES)
        return HeldOut.of(truth[held], mean[in_last], variance[in_last], reference[held])

    def _checked_at_sites(self, whole: MapPosterior) -> tuple[MapPosterior, HeldOut]:
        """Predicts the last sites from the others, and then adds them, so that the search trees serve both."""
        first = len(self._X) - min(_HELD_SITES, max(int(_MOST_HELD_SHARE * len(self._X)), 1))
        tables = {name: np.asarray(getattr(whole, name)) for name in ("sites", "filled", "gap_variances")}
        rest = whole.replaced(**{name: ChunkedArray((cells[:first],)) for name, cells in tables.items()})
        held = ~np.isnan(self._values) & (np.arange(len(self._X)) >= first)[:, None]
        held_out = self._held_out(
            held & (held.sum(0) < (~np.isnan(self._values)).sum(0)), *rest.marginals(self._X[first:], True)
        )
        extended = {name: getattr(rest, name).spliced(first, cells[first:]) for name, cells in tables.items()}
        return rest.replaced(inflation=max(held_out.inflation, 1.0), **extended), held_out
