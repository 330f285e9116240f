"""What the posteriors of long series and large maps share. Both hold their table, with its gaps filled."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from mogp.linalg import ops
from mogp.linalg.low_rank import Evidence, LowRank
from mogp.linalg.ops import Array
from mogp.local.chunked import ChunkedArray
from mogp.local.descriptions import KernelSum, Summand
from mogp.local.mixing import LatentMixing
from mogp.local.warp import Warp
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler, chunks
from mogp.posteriors.draws import Streams

_SPURIOUS = 0.7  # the size of false correlations in noise that is negligible beside the roughest signal
_DIAGONAL_SHARE = 1e-6  # of each variance, which is taken as independent, so that conditioning can divide by it


class LocalMoments(NamedTuple):
    """At new rows, of the warped outputs. The first four are [N, P], and the last two [N, J]."""

    mean: Array
    signal: Array  # its variance, were the table's filled cells known
    noise: Array
    gaps: Array  # the variance of the filled cells there, below which a new row's cannot lie
    latent_signal: Array = None
    latent_amplitudes: Array = 1.0  # by which the latents' prior variances are multiplied there


class Errors(NamedTuple):
    """Draws of standardised errors, which are correlated over the rows."""

    latents: np.ndarray  # [S, N, J], of the latents' signal
    gaps: np.ndarray  # [S, N, P], of the filled cells there; zero for cells that were observed


def _rescaled(gaussian: LowRank, variance: np.ndarray) -> LowRank:
    """The same correlations, with these variances."""
    factors = (1 - _DIAGONAL_SHARE) * variance / (gaussian.variance() + 1e-300)
    diagonal = gaussian.diagonal * factors + _DIAGONAL_SHARE * variance
    return LowRank(gaussian.mean, gaussian.loadings * np.sqrt(factors)[:, None], diagonal)


@dataclass(frozen=True)
class LocalPosterior(Posterior):
    prior: Any
    warp: Warp
    filled: ChunkedArray  # [N, P], warped
    gap_variances: ChunkedArray  # [N, P], zero where observed
    num_shown: int  # the latents that are reported as nodes, from the smoothest; the rest, as mean processes
    _: KW_ONLY
    varies: bool = False  # whether variances may follow the input; if not, the latents' variances are the whole model
    inflation: float = 1.0  # of the variances at new rows, as held-out errors ask
    gap_inflation: np.ndarray | float = 1.0  # and of those in gaps [P]

    def _moments(self, X: Array) -> LocalMoments:
        raise NotImplementedError

    def _latent_errors(self, X: np.ndarray, moments: LocalMoments) -> tuple[np.ndarray | None, np.ndarray]:
        """How the standardised nodes are mixed at some rows [N, K, K], if at all, and the signal's variances [N, J]."""
        raise NotImplementedError

    def _held(self, X: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The filled values and their variances, in rows that are remembered."""
        raise NotImplementedError

    def _errors(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Callable[[int], Errors]:
        """A function from a number of draws to their `Errors`."""
        raise NotImplementedError

    @property
    def _innovation_variances(self) -> np.ndarray:
        """[J]: of each latent in a row, given its neighbours."""
        raise NotImplementedError

    def _summands(self) -> list[Summand]:
        raise NotImplementedError

    def _observed_at(self, X: np.ndarray) -> np.ndarray:
        """The table's warped values at these very inputs, and NaN where it has none."""
        raise NotImplementedError

    def holds(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """[N]: whether a row's values are all in the table already, so that they must not count again."""
        return (np.isclose(self.warp.forward(Y), self._observed_at(X), 1e-6, 1e-6) | np.isnan(Y)).all(1)

    def updated(self, X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> Self:
        """Conditioned on more rows, each with a value. Those with gaps are remembered, after the earlier ones."""
        raise NotImplementedError

    @property
    def mixing(self) -> LatentMixing:
        return self.prior.mixing

    @property
    def noise(self) -> np.ndarray:
        """All of an output's white noise at its usual level, whether or not other outputs share it."""
        ratio = self.warp.moments(np.zeros(len(self.warp.low)), 0.0)[1]
        return ratio * self.mixing.variances(self.prior.variances[:, 0])

    @property
    def row_cost(self) -> int:
        return max((2 * self.mixing.num_nodes + 1) * len(self.mixing.weights), self.marginal_cost)

    def components(self) -> list[Component]:
        """Nodes are scaled to a variance of one."""
        summands, K, found = self._summands(), self.mixing.num_nodes, []
        for j, variances in enumerate(self.prior.variances):
            signal, unit = variances[1:].sum(), variances.sum() if j < K else 1.0
            kernel: Any = KernelSum(summands, variances[1:] / signal) if signal else None
            sizes = {"variance": signal / unit, "noise_variance": variances[0] / unit}
            is_node = j < self.num_shown
            found.append(
                Component(
                    "node" if is_node else "mean process", j + 1 - self.num_shown * (not is_node), kernel, 0, sizes
                )
            )
        return found

    def _variances(self, moments: LocalMoments) -> tuple[Array, Array, Array]:
        """Of the signal given the filled table, of what its gaps add to that, and of the noise."""
        signal, noise = self.inflation * moments.signal, self.inflation * moments.noise
        return signal, ops.maximum(self.gap_inflation * moments.gaps - signal - noise, 0.0), noise

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        moments = self._moments(X)
        signal, from_gaps, white = self._variances(moments)
        mean, ratio = self.warp.moments(moments.mean, signal + from_gaps + white)
        return Marginals(mean, ratio * (signal + from_gaps + float(noise) * white) if with_variance else None)

    def remembered(self, X: np.ndarray, known: np.ndarray) -> Marginals:
        filled, variances = self._held(X, known)
        variances = np.where(
            variances > 0, self.gap_inflation * variances, self.mixing.variances(self.prior.variances[:, 0])
        )
        mean, ratio = self.warp.moments(filled, variances)
        return Marginals(mean, ratio * variances)

    def _mixed(self, local: np.ndarray | None, latent_variances: np.ndarray) -> LowRank:
        nodes, specifics = np.split(latent_variances, [self.mixing.num_nodes], 1)
        zeros, loadings = (
            np.zeros((len(nodes), len(self.mixing.weights))),
            np.sqrt(nodes)[..., None] * self.mixing.weights.T,
        )
        return LowRank(
            zeros,
            loadings if local is None else local.swapaxes(1, 2) @ loadings,
            specifics if self.mixing.has_specifics else zeros,
        )

    def _parts(self, X: np.ndarray, with_gaps: bool = True) -> tuple[LocalMoments, LowRank, LowRank]:
        """The signal's errors and the noise, before the warp."""
        moments, prior_variances = self._moments(X), self.prior.variances[:, 1:].sum(1)
        signal, from_gaps, white = self._variances(moments)
        local, latent_signal = self._latent_errors(X, moments)
        if with_gaps:  # the longer a gap, the more its errors are correlated as the outputs themselves are
            share = from_gaps.sum(1, keepdims=True) / (self.mixing.variances(prior_variances).sum() + 1e-300)
            signal, latent_signal = signal + from_gaps, latent_signal + share * prior_variances
        latent_noise = np.broadcast_to(moments.latent_amplitudes * self.prior.variances[:, 0], latent_signal.shape)
        return (
            moments,
            _rescaled(self._mixed(local, latent_signal), signal),
            _rescaled(self._mixed(local, latent_noise), white),
        )

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        moments, signal, white = self._parts(X)
        whole = LowRank(signal.mean, np.hstack([signal.loadings, white.loadings]), signal.diagonal + white.diagonal)
        mean, ratio = self.warp.moments(moments.mean, whole.variance())
        gaussian, ratio = whole if noise else signal, np.broadcast_to(ratio, mean.shape)
        gaussian = LowRank(mean, gaussian.loadings * np.sqrt(ratio)[:, None], gaussian.diagonal * ratio)
        if noise and (held := np.flatnonzero(known >= 0)).size:
            is_seen, (mean, variance) = self._held(X[held], known[held])[1] == 0, self.remembered(X[held], known[held])
            source = LowRank(*(part[held] for part in gaussian))
            given = Evidence(source, is_seen).condition(source, source.mean)
            given = _rescaled(LowRank(mean, given.loadings * ~is_seen[:, None], given.diagonal + is_seen), variance)
            for part, values in zip(gaussian, given, strict=True):
                part[held] = values
        return gaussian

    def _prior_covariance(self, X: np.ndarray, variances: np.ndarray) -> LowRank:
        """Of the latents with these variances [J], through the weights at each row."""
        moments = self._moments(X)
        local, white = self._latent_errors(X, moments)[0], self.prior.variances[:, 0]
        amplitudes = np.broadcast_to(moments.latent_amplitudes, (len(X), len(variances)))
        by_output = moments.noise / self.mixing.variances(amplitudes * white)
        ratio = self.warp.moments(moments.mean, moments.signal + moments.noise)[1]
        sizes = ratio * by_output * self.mixing.variances(amplitudes * variances)
        return _rescaled(self._mixed(local, amplitudes * variances), sizes)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self._prior_covariance(X, self.prior.variances[:, 1:].sum(1))

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        """Noise is hard to tell from rough signal, so its correlations are shrunk by what that could cause."""
        noise, white = self._prior_covariance(X, self.prior.variances[:, 0]), self.prior.variances[:, 0]
        if not self.varies:
            return noise
        shares = self.mixing.variances(white) / self.mixing.variances(self._innovation_variances)
        unit = noise.loadings / np.sqrt(noise.variance() + 1e-300)[:, None]
        squares = (unit @ unit.swapaxes(1, 2) @ unit * unit).sum(1) - np.square(unit).sum(1) ** 2  # with the others
        by_chance = (len(shares) - 1) * np.square(_SPURIOUS * (1 - shares))
        loadings = noise.loadings * np.sqrt(1 - by_chance / np.maximum(squares, by_chance + 1e-300))[:, None]
        return LowRank(noise.mean, loadings, noise.variance() - np.square(loadings).sum(1))

    def network(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means and variances [N, Q] of the nodes that are shown, and their weights [N, Q, P]."""
        moments, shown = self._moments(X), slice(self.num_shown)
        (local, variances), sizes = self._latent_errors(X, moments), self.prior.variances.sum(1)
        weights = self._mixed(local, np.broadcast_to(moments.latent_amplitudes * sizes, variances.shape)).loadings
        means = self.mixing.latents(moments.mean) / np.sqrt(sizes)
        return means[:, shown], (variances / sizes)[:, shown], weights[:, shown]

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        """Standardised errors carry the dependence between rows, and each row's own covariance scales them."""
        errors, K, P = self._errors(X, known, streams), self.mixing.num_nodes, len(self.mixing.weights)
        held, new = np.flatnonzero(known >= 0), np.flatnonzero(known < 0)
        filled, gap_variances = self._held(X[held], known[held])

        @lru_cache(8)
        def parts_of(start: int, stop: int) -> tuple[LocalMoments, LowRank, LowRank]:
            return self._parts(X[new[start:stop]], with_gaps=False)

        def scaled(gaussian: LowRank, z: np.ndarray) -> np.ndarray:
            return (
                z[..., :K] @ gaussian.loadings
                + z[..., -P:] * np.sqrt(gaussian.diagonal)[:, None] * self.mixing.has_specifics
            )

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            latents, gaps = (part.swapaxes(0, 1) for part in errors(count))
            white = streams.normal("noise", count, len(new), self.mixing.num_latents).swapaxes(0, 1)
            signal, noisy = np.empty((2, len(X), count, P))
            values = filled[:, None] + np.sqrt(self.gap_inflation * gap_variances)[:, None] * gaps[held]
            signal[held] = noisy[held] = self.warp.backward(values)
            for batch in chunks(len(new), self.row_cost):
                rows, (moments, of_signal, of_noise) = new[batch], parts_of(batch.start, batch.stop)
                from_gaps, noise = self._variances(moments)[1:]
                values = (
                    moments.mean[:, None] + scaled(of_signal, latents[rows]) + np.sqrt(from_gaps)[:, None] * gaps[rows]
                )
                signal[rows] = self.warp.moments(values, noise[:, None])[0]
                noisy[rows] = self.warp.backward(values + scaled(of_noise, white[batch]))
            return signal, noisy

        return draw
