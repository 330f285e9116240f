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
from mogp.linalg.low_rank import Evidence
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored
from mogp.local.descriptions import Summand
from mogp.local.gaps import Gaps
from mogp.local.ledger import Ledger
from mogp.local.neighbourhoods import Neighbourhoods
from mogp.local.vecchia import MapPrior, Vecchia, earlier_neighbours, filter_matrix
from mogp.posteriors.base import chunks
from mogp.posteriors.draws import Streams
from mogp.posteriors.local import Errors, LocalMoments, LocalPosterior
from mogp.support.groups import members_of

_AMPLITUDE_SITES = 24.0  # the nearest sites' innovations set the local amplitude, with weights that fade over so many
_AMPLITUDE_PRIOR = 3.0  # and the usual amplitude counts as so many sites
_GAP_SITES = 4.0  # likewise, for the variance of the filled cells near a query
_BLUR = 1e-11  # of a site's squared distance


@dataclass(frozen=True)
class MapPosterior(LocalPosterior):
    prior: MapPrior
    sites: Ledger  # [N, D], in the order of the tables
    places: Ledger  # the site of each row that is remembered
    varies: bool  # whether each latent's variance follows the innovations near a query

    @property
    def marginal_cost(self) -> int:
        """Large chunks let more queries share a neighbourhood."""
        return 4 * self.mixing.num_latents + 40

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.prior.scales, self.sites)

    def _summands(self) -> list[Summand]:
        return self.prior.scales.summands()

    def _kriged(self, X: Array, sites: Array, latents: Array, gap_variances: Array) -> Array:
        """[N, 3 J + P]: the latents' means, variances and amplitudes, and the gaps' variance, from one neighbourhood.

        Its nearest site comes last, so that the last innovations are those of close sites at fine scales.
        """
        prior, features = self.prior, self.prior.scales.features(ops.concat([sites, X], 0))
        count = ops.length(sites)
        features = features - features[count - 1]
        matrices = prior.scales.matrices(features, features[:count])
        # Rounding blurs the distances among sites that are very far off, and noise to match keeps K positive definite.
        offsets = features[None, :count] @ prior.scales.metrics.swapaxes(1, 2)
        blurs = _BLUR * ops.total(offsets * offsets, -1)
        ranks = ops.cumulative(ops.filled(sites[:, 0], 1.0))[::-1, None]
        weights, parts = ops.exp(-ranks / _AMPLITUDE_SITES) / (1 + ops.total(blurs, 0)[:, None]), []
        total = _AMPLITUDE_PRIOR + ops.total(weights)
        for shares, members in zip(prior.shares, prior.members, strict=True):
            K = ops.weighted_sum(shares[1:], matrices)
            right = ops.concat([ops.gather(latents, members, 1), ops.transpose(K[count:])], 1)
            noise = shares[0] + ops.total(shares[1:, None] * blurs, 0)
            solved, deviations = whitened(ops.add_diagonal(K[:count], noise), right)
            z, gain, sizes = solved[:, : len(members)], solved[:, len(members) :], prior.sizes[members]
            variance = ops.maximum(shares[1:].sum() - ops.dot(gain, gain, 0), 0.0)[:, None]
            # How rough the field is near the sites says little of a query far from them.
            near = ops.total(weights[:, 0] * deviations**2) / total
            trust = float(self.varies) * near / (variance + shares[0])
            amplitudes = ((_AMPLITUDE_PRIOR + ops.total(weights * z * z, 0) / sizes) / total) ** ops.clip(trust, 0, 1)
            parts.append(ops.stack([ops.matmul(gain, z, transpose_a=True), variance * sizes, amplitudes]))
        by_latent = ops.gather(ops.concat(parts, 2), np.argsort(np.concatenate(prior.members)), 2)
        weights = ops.exp(-ranks / _GAP_SITES)
        gaps = ops.filled(X[:, :1], 1.0) * ops.total(weights * gap_variances, 0) / ops.total(weights)
        return ops.concat([*ops.unstack(by_latent), gaps], 1)

    def _cell_by_cell(self, X: np.ndarray) -> np.ndarray:
        centres, cells = np.unique(self._neighbourhoods.centres(X), axis=0, return_inverse=True)
        found = np.empty((len(X), 3 * self.mixing.num_latents + len(self.mixing.weights)))
        members = members_of(cells)
        for batch in chunks(len(centres), 2000):
            for rows, candidates in zip(members[batch], self._neighbourhoods.around(centres[batch]), strict=True):
                near = candidates[np.sort(np.unique(candidates, return_index=True)[1])[::-1]]
                latents = self.mixing.latents(self.filled[near])
                for own in np.array_split(rows, len(rows) // 1000 + 1):
                    found[own] = self._kriged(X[own], self.sites[near], latents, self.gap_variances[near])
        return found

    def _query_by_query(self, X: tf.Tensor) -> tf.Tensor:
        """A graph has no search trees, so each query is compared with every site."""
        tables = np.asarray(self.sites), self.mixing.latents(np.asarray(self.filled)), np.asarray(self.gap_variances)
        tables = tuple(stored(np.asarray(table, float), X) for table in tables)

        def krige(x: tf.Tensor) -> tf.Tensor:
            candidates = self._neighbourhoods.around(self._neighbourhoods.centres(tf.stop_gradient(x[None])))[0]
            return self._kriged(x[None], *(tf.gather(table, tf.unique(candidates).y[::-1]) for table in tables))[0]

        return tf.map_fn(krige, X, parallel_iterations=1)

    def _moments(self, X: Array) -> LocalMoments:
        J, P = self.mixing.num_latents, len(self.mixing.weights)
        with ops.host_work():
            found = self._cell_by_cell(X) if ops.on_host(X) else self._query_by_query(X)
        mean, variance, amplitudes, gaps = ops.split(found, [J, J, J, P], 1)
        signal, noise = (self.mixing.variances(amplitudes * own) for own in (variance, self.prior.variances[:, 0]))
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
        factors = [filter_matrix(own, neighbours, len(features))[:, len(near) :] for own in filters]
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
        for rows in (gappy[own] for own in chunks(len(gappy), self.row_cost)):
            gaussian, is_seen = unwarped.rows(X[rows], np.full(len(rows), -1), True), ~np.isnan(Y[rows])
            gaussian = Evidence(gaussian, is_seen).condition(gaussian, filled[rows])
            filled[rows] = np.where(is_seen, filled[rows], gaussian.mean)
            gap_variances[rows] = ~is_seen * gaussian.variance() / self.gap_inflation
        tables = {"sites": X, "filled": filled, "gap_variances": gap_variances}
        return self.replaced(
            **{name: getattr(self, name).spliced(len(self.sites), own) for name, own in tables.items()}
        )


def _deviations(factor: sparse.csr_array) -> np.ndarray:
    """Of each query's error under the sequential simulation, from a fixed set of draws."""
    rng, size = np.random.default_rng(0), factor.shape[0]
    count = int(np.clip(2e7 // size, 200, 4000))
    draws = (
        spsolve_triangular(factor, rng.standard_normal((size, own.stop - own.start))) for own in chunks(count, size)
    )
    return np.sqrt(sum(np.square(own).sum(1) for own in draws) / count)
