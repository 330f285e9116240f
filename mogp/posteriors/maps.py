"""The posterior on scattered inputs: kriging of each latent from a neighbourhood of the filled table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from mogp.linalg import ops
from mogp.linalg.batched import whitened
from mogp.linalg.devices import batch_values, current_backend
from mogp.linalg.low_rank import Evidence
from mogp.linalg.ops import Array
from mogp.linalg.signals import filter_matrix
from mogp.linalg.threads import slices
from mogp.linalg.tracing import stored
from mogp.local.chunked import ChunkedArray
from mogp.local.descriptions import Summand
from mogp.local.gaps import Gaps
from mogp.local.neighbourhoods import Neighbourhoods
from mogp.local.vecchia import MapPrior, Vecchia, earlier_neighbours, without_repeats
from mogp.posteriors.base import chunks
from mogp.posteriors.draws import Streams
from mogp.posteriors.local import Errors, LocalMoments, LocalPosterior

_AMPLITUDE_SITES = 24.0  # the nearest sites' innovations set the local amplitude, with weights that fade over so many
_AMPLITUDE_PRIOR = 3.0  # and the usual amplitude counts as so many sites
_GAP_SITES = 4.0  # likewise, for the variance of the filled cells near a query
_CELLS_AT_ONCE, _QUERIES_AT_ONCE = 4000, 1000
_BLUR = 1e-11  # of a site's squared distance


@dataclass(frozen=True)
class MapPosterior(LocalPosterior):
    prior: MapPrior
    sites: ChunkedArray  # [N, D], in the order of the tables
    places: ChunkedArray  # the site of each row that is remembered

    @property
    def marginal_cost(self) -> int:
        """Large chunks let more queries share a neighbourhood."""
        return 4 * self.mixing.num_latents + 40

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.prior.scales, self.sites)

    @cached_property
    def _innovation_variances(self) -> np.ndarray:
        features = self.prior.scales.features(np.asarray(self.sites))
        with ops.host_work():
            near = earlier_neighbours(self.prior.scales, features, np.arange(len(features))[-_QUERIES_AT_ONCE:])
            return np.exp(self.prior.log_variances(self.prior.filters(features, near)))

    def _summands(self) -> list[Summand]:
        return self.prior.scales.summands()

    def _kriged(self, X: Array, sites: Array, latents: Array, gap_variances: Array, present: Array = None) -> Array:
        """[B, N, 3 J + P]: the latents' means, variances and amplitudes, and the gaps' variance, at queries [B, N, D].

        Each of the B neighbourhoods [B, C, ...] has its nearest site last, so that the last innovations are those of
        close sites at fine scales. Smaller ones begin with sites that are not `present` [B, C].
        """
        prior, count = self.prior, ops.length(sites[0])
        features = prior.scales.features(ops.concat([sites, X], 1))
        features = features - features[:, count - 1, None]
        matrices = prior.scales.matrices(features, features[:, :count])
        # Rounding blurs the distances among sites that are very far off, and noise to match keeps K positive definite.
        offsets = features[:, :count] @ prior.scales.metrics.swapaxes(1, 2)[:, None]
        blurs = _BLUR * ops.total(offsets * offsets, -1)
        ranks = ops.cumulative(ops.filled(sites[0, :, 0], 1.0))[None, None, ::-1]
        weights = ops.exp(-ranks / _AMPLITUDE_SITES) / (1 + ops.total(blurs, 0)[:, None])
        gap_weights, parts = ops.exp(-ranks / _GAP_SITES), []
        if present is not None:
            weights, gap_weights = weights * present[:, None], gap_weights * present[:, None]
        total = _AMPLITUDE_PRIOR + ops.total(weights, 2)[..., None]
        for shares, members in zip(prior.shares, prior.members, strict=True):
            K, noise = ops.weighted_sum(shares[1:], matrices), shares[0] + ops.weighted_sum(shares[1:], blurs)
            between, right = K[:, :count], ops.concat([ops.gather(latents, members, 2), ops.transpose(K[:, count:])], 2)
            if present is not None:
                between, right = between * (present[:, None] * present[..., None]), right * present[..., None]
            solved, deviations = whitened(ops.add_diagonal(between, noise), right)
            z, gain, sizes = solved[..., : len(members)], solved[..., len(members) :], prior.sizes[members]
            variance = ops.maximum(shares[1:].sum() - ops.dot(gain, gain, 1), 0.0)[..., None]
            # How rough the field is near the sites says little of a query far from them.
            trust = (
                float(self.varies) * (weights @ (deviations * deviations)[..., None]) / total / (variance + shares[0])
            )
            amplitudes = ((_AMPLITUDE_PRIOR + weights @ (z * z) / sizes) / total) ** ops.clip(trust, 0, 1)
            parts.append(ops.stack([ops.matmul(gain, z, transpose_a=True), variance * sizes, amplitudes]))
        by_latent = ops.gather(ops.concat(parts, 3), np.argsort(np.concatenate(prior.members)), 3)
        gaps = ops.filled(X[..., :1], 1.0) * (gap_weights @ gap_variances / ops.total(gap_weights, 2)[..., None])
        return ops.concat([*ops.unstack(by_latent), gaps], 2)

    def _cell_by_cell(self, X: np.ndarray) -> np.ndarray:
        """Cells with about as many queries go together, the shorter ones repeating their last."""
        centres, cells = np.unique(self._neighbourhoods.centres(X), axis=0, return_inverse=True)
        found, put = np.empty((len(X), 3 * self.mixing.num_latents + len(self.mixing.weights))), current_backend().array
        order, counts = np.argsort(cells, kind="stable"), np.bincount(cells)
        ends = np.cumsum(counts)
        for chunk in np.array_split(np.argsort(-counts, kind="stable"), len(centres) // _CELLS_AT_ONCE + 1):
            sites = without_repeats(self._neighbourhoods.around(centres[chunk]))[:, ::-1]
            while len(chunk):
                most, width = counts[chunk[0]], sites.shape[1]
                size = batch_values(0) // (width * (width + most) * len(self.prior.scales.metrics)) + 1
                (batch, chunk), near, sites = (chunk[:size], chunk[size:]), sites[:size], sites[size:]
                near = near[:, (near >= 0).any(0)]
                present, near = (
                    None if near.min() >= 0 else put((near >= 0) * 1.0),
                    np.where(near < 0, near[:, -1:], near),
                )
                tables = (
                    put(self.sites[near]),
                    self.mixing.latents(put(self.filled[near].astype(float))),
                    put(self.gap_variances[near].astype(float)),
                )
                for span in slices(most, _QUERIES_AT_ONCE):
                    rows = order[ends[batch, None] - np.minimum(1 + np.r_[span], counts[batch, None])]
                    found[rows] = self._kriged(put(X[rows]), *tables, present)
        return found

    def _query_by_query(self, X: tf.Tensor) -> tf.Tensor:
        """A graph has no search trees, so each query is compared with every site."""
        tables = np.asarray(self.sites), self.mixing.latents(np.asarray(self.filled)), np.asarray(self.gap_variances)
        tables = tuple(stored(np.asarray(table, float), X) for table in tables)

        def krige(x: tf.Tensor) -> tf.Tensor:
            candidates = self._neighbourhoods.around(self._neighbourhoods.centres(tf.stop_gradient(x[None])))[0]
            near = tf.unique(candidates).y[None, ::-1]
            return self._kriged(x[None, None], *(tf.gather(table, near) for table in tables))[0, 0]

        width = 3 * self.mixing.num_latents + len(self.mixing.weights)
        return tf.ensure_shape(tf.map_fn(krige, X, parallel_iterations=1), [None, width])

    def _moments(self, X: Array) -> LocalMoments:
        J, P, X = self.mixing.num_latents, len(self.mixing.weights), ops.at_hand(X)
        with ops.host_work():
            found = self._cell_by_cell(X) if ops.on_host(X) else self._query_by_query(X)
        mean, variance, amplitudes, gaps = ops.split(found, [J, J, J, P], 1)
        signal, noise = (self.mixing.variances(amplitudes * part) for part in (variance, self.prior.variances[:, 0]))
        return LocalMoments(self.mixing.outputs(mean), signal, noise, gaps, amplitudes * variance, amplitudes)

    def _latent_errors(self, X: np.ndarray, moments: LocalMoments) -> tuple[None, np.ndarray]:
        return None, moments.latent_signal

    def _held(self, X: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.filled[self.places[known]], self.gap_variances[self.places[known]]

    def _observed_at(self, X: np.ndarray) -> np.ndarray:
        near = self._neighbourhoods.closest(X)
        is_there = (self.sites[near] == X).all(1, keepdims=True) & (self.gap_variances[near] == 0)
        return np.where(is_there, self.filled[near], np.nan)

    def _errors(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Callable[[int], Errors]:
        """Sequential simulation: each query is conditioned on its nearest among the sites and the earlier queries."""
        prior, J, held = self.prior, self.mixing.num_latents, np.flatnonzero(known >= 0)
        candidates = self._neighbourhoods.around(np.unique(self._neighbourhoods.centres(X), axis=0))
        held_sites = self.places[known[held]]
        near, (queries, repeats) = np.union1d(candidates, held_sites), np.unique(X, axis=0, return_inverse=True)
        order = np.random.default_rng(0).permutation(len(queries))
        features = prior.scales.features(np.vstack([self.sites[near], queries[order]]))
        neighbours = earlier_neighbours(prior.scales, features, np.arange(len(near), len(features)))
        filters = prior.filters(features, neighbours, num_noisy=len(near))
        factors = [filter_matrix(np.asarray(weights), neighbours, len(features))[:, len(near) :] for weights in filters]
        deviations = list(map(_deviations, factors))
        gaps = Gaps(Vecchia(prior, features[: len(near)]), self.gap_variances[near] > 0) if len(held) else None

        def draw(count: int) -> Errors:
            latents = streams.normal("signal", count, len(queries), J).swapaxes(0, 1)
            for factor, members, deviation in zip(factors, prior.members, deviations, strict=True):
                solved = spsolve_triangular(factor, latents[..., members].reshape(len(queries), -1))
                latents[..., members] = (solved / deviation[:, None]).reshape(len(queries), count, -1)
            errors = streams.normal("beside gaps", count, len(X), len(self.mixing.weights))
            if gaps:
                exact = gaps.errors(streams.normal("gaps", count, len(near), J))[:, np.searchsorted(near, held_sites)]
                errors[:, held] = ops.ratio(exact, np.sqrt(self.gap_variances[held_sites]))
            return Errors(latents[np.argsort(order)[repeats]].swapaxes(0, 1), errors)

        return draw

    def replaced(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, keeping the search trees of the sites that stay."""
        posterior = replace(self, **changes)
        vars(posterior)["_neighbourhoods"] = Neighbourhoods(self.prior.scales, posterior.sites, self._neighbourhoods)
        return posterior

    def updated(self, X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> Self:
        """A row at a site that is held, and which differs from it only in its gaps, fills those. Any other is added."""
        sites, values, observed = self._neighbourhoods.closest(X), self.warp.forward(Y), self._observed_at(X)
        agrees = (np.isclose(values, observed, 1e-6, 1e-6) | np.isnan(values + observed)).all(1)
        late = np.flatnonzero(agrees & (self.sites[sites] == X).all(1))
        late = late[np.unique(sites[late], return_index=True)[1]]
        is_gap, new = np.isnan(Y[late]), np.setdiff1d(np.arange(len(X)), late)
        posterior = self.replaced(
            filled=self.filled.amended(sites[late], np.where(is_gap, self.filled[sites[late]], values[late])),
            gap_variances=self.gap_variances.amended(sites[late], is_gap * self.gap_variances[sites[late]]),
        )
        if len(new := rng.permutation(new)):
            posterior, sites[new] = posterior._with_sites(X[new], Y[new]), len(self.sites) + np.arange(len(new))
        return posterior.replaced(places=self.places.spliced(len(self.places), sites[np.isnan(Y).any(1)]))

    def _with_sites(self, X: np.ndarray, Y: np.ndarray) -> Self:
        """A new row's gaps are filled from its other cells and from the sites that were held before."""
        filled, gap_variances = self.warp.forward(Y).copy(), np.zeros(Y.shape)
        gappy, unwarped = np.flatnonzero(np.isnan(Y).any(1)), self.replaced(warp=self.warp.none(Y.shape[1]))
        for rows in (gappy[batch] for batch in chunks(len(gappy), self.row_cost)):
            gaussian, is_seen = unwarped.rows(X[rows], np.full(len(rows), -1), True), ~np.isnan(Y[rows])
            gaussian = Evidence(gaussian, is_seen).condition(gaussian, filled[rows])
            filled[rows] = np.where(is_seen, filled[rows], gaussian.mean)
            gap_variances[rows] = ~is_seen * gaussian.variance() / self.gap_inflation
        tables = {"sites": X, "filled": filled, "gap_variances": gap_variances}
        return self.replaced(
            **{name: getattr(self, name).spliced(len(self.sites), cells) for name, cells in tables.items()}
        )


def _deviations(factor: sparse.csr_array) -> np.ndarray:
    """Of each query's error under the sequential simulation, from a fixed set of draws."""
    rng, size = np.random.default_rng(0), factor.shape[0]
    count = int(np.clip(2e7 // size, 200, 4000))
    draws = (
        spsolve_triangular(factor, rng.standard_normal((size, batch.stop - batch.start)))
        for batch in chunks(count, size)
    )
    return np.sqrt(sum(np.square(batch).sum(1) for batch in draws) / count)
