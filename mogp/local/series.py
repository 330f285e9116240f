"""The prior of a series on evenly spaced rows, and its whitening by Fourier transforms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.ndimage import uniform_filter1d

from mogp.local.gaps import Operator
from mogp.local.mixing import LatentMixing
from mogp.local.modulation import Modulation
from mogp.local.spectra import Spectra

_ORDER = 4  # of the autoregressions that precondition the gaps


@dataclass(frozen=True)
class SeriesPrior:
    """L y = H(t)^(-1/2) R C(ω)^(-1/2) s(ω)^(-1/2) V y is white, where, from the right:

    V unmixes the outputs into latents, and s holds their spectra. C, the nodes' coherence in each band of frequencies,
    takes up what one mixing cannot: leads and lags, and other correlations at other scales. R turns the innovations so
    that each belongs to one output as nearly as it can. H is their covariance, which varies with time.
    """

    mixing: LatentMixing
    spectra: Spectra
    variances: np.ndarray  # [J, S], of each latent at each scale
    band_starts: np.ndarray  # in cycles per row
    coherence_roots: np.ndarray  # C^(-1/2) [bands, K, K, 2], real and imaginary
    rotation: np.ndarray  # R [K, K]
    innovation_variances: np.ndarray  # [J], of a latent at one row given all the other rows
    modulations: tuple[Modulation, ...] = ()

    @cached_property
    def _innovation_mixing(self) -> np.ndarray:
        """[P, K]: how the nodes' turned innovations reach the outputs."""
        return self.mixing.weights * np.sqrt(self.innovation_variances[: self.mixing.num_nodes]) @ self.rotation.T

    def amplitudes(self, rows: np.ndarray) -> np.ndarray:
        """[N, P]: each output's variance at these rows, as a multiple of its usual one."""
        K, P, weights = self.mixing.num_nodes, len(self.mixing.weights), self._innovation_mixing
        own = self.innovation_variances[K:] if self.mixing.has_own else 0.0
        amplitudes = np.ones((len(rows), P), np.float32)
        for modulation in self.modulations:
            groups, labels = np.unique(modulation.groups(rows), return_inverse=True)
            roots = modulation.roots_of(groups)
            if modulation.form == "scalar":
                amplitudes /= np.square(roots)[labels]
                continue
            if modulation.form == "full":
                varied = np.square(np.linalg.solve(roots, weights.T[None])).sum(1) + own
            else:
                varied = roots[:, :K] ** -2 @ np.square(weights).T + (roots[:, K:] ** -2 * own if np.any(own) else 0)
            amplitudes *= (varied / (np.square(weights).sum(1) + own)).astype(np.float32)[labels]
        return amplitudes

    def node_mixing(self, rows: np.ndarray) -> np.ndarray:
        """[N, K, K]: the matrix T by which H mixes the standardised nodes at each row."""
        K = self.mixing.num_nodes
        product = np.tile(self.rotation.T, (len(rows), 1, 1))
        for modulation in self.modulations:
            groups, labels = np.unique(modulation.groups(rows), return_inverse=True)
            roots = modulation.roots_of(groups)
            is_full = modulation.form == "full"
            product = product @ np.linalg.inv(roots)[labels] if is_full else product / roots[labels, None, :K]
        return product @ self.rotation

    def steady(self) -> Self:
        return replace(self, modulations=())


def _markov_solver(
    spectra: np.ndarray, precisions: np.ndarray, rows: np.ndarray, channels: np.ndarray
) -> tuple[Operator, float]:
    """Q_mm⁻¹ and log|Q_mm| for some cells, if each channel were an autoregression.

    Its spectrum is near that given [F, C], and `precisions` [N, C] scale those of its innovations.
    """
    lags = np.arange(_ORDER + 1)
    covariances = spectra.T @ np.cos(np.outer(np.linspace(0, np.pi, len(spectra)), lags)) / len(spectra)
    filters = np.linalg.inv(covariances[:, np.abs(lags[:, None] - lags)] * (1 + 1e-12 * np.eye(len(lags))))[:, 0]
    filters = np.pad(filters / np.sqrt(filters[:, :1]), [(0, 0), (0, len(lags))])
    banded, places = np.zeros((len(lags), len(rows)), order="F"), rows + channels * (len(precisions) + len(lags))
    weights = [precisions[(rows + lag) % len(precisions), channels] * filters[channels, lag] for lag in lags]
    for offset in lags[: len(rows)]:
        distances = places[offset:] - places[: len(rows) - offset]
        earlier = np.flatnonzero(distances <= _ORDER)
        entries = channels[earlier] * filters.shape[1] + distances[earlier]
        banded[offset, earlier] = sum(weights[lag][earlier + offset] * filters.take(entries + lag) for lag in lags)
    banded[0] *= 1 + 1e-10
    factor = cholesky_banded(banded, overwrite_ab=True, lower=True, check_finite=False)

    def solve(right: np.ndarray) -> np.ndarray:
        return cho_solve_banded((factor, True), right.T, check_finite=False).T.astype(right.dtype)

    return solve, 2 * float(np.log(factor[0]).sum())


class Circulant:
    """The prior on consecutive rows that are bent into a circle, on which frequencies are independent."""

    def __init__(
        self, prior: SeriesPrior, rows: np.ndarray, dtype: np.dtype, densities: np.ndarray | None = None
    ) -> None:
        """`densities` are those of the prior's kernels on this circle, if they are at hand."""
        densities = prior.spectra.on_circle(len(rows)) if densities is None else densities
        self.dtype, self.num_latents = np.dtype(dtype), prior.mixing.num_latents
        self._prior, self._rows, self._mixing = prior, rows, prior.mixing.astype(dtype)
        self._spectrum = densities.T @ prior.variances.T.astype(np.float32)  # [F, J]
        count = 1 + len(prior.spectra.materns)
        self._acyclic = densities[:count].T @ prior.variances[:, :count].T.astype(np.float32)
        self._filter = np.sqrt(prior.mixing.unshared / self._spectrum).astype(dtype)
        self._rotation = prior.rotation.astype(dtype)
        ends = np.searchsorted(fft.rfftfreq(len(rows)), [*prior.band_starts, 1]).clip(1, (len(rows) + 1) // 2)
        roots = prior.rotation @ (prior.coherence_roots @ [1, 1j])
        # The first and last frequencies are real, and are only turned.
        bands = [slice(0, 1), *map(slice, ends[:-1], ends[1:]), slice(ends[-1], None)]
        matrices = np.concatenate([prior.rotation[None], roots, prior.rotation[None]]).swapaxes(1, 2)
        self._bands = list(zip(bands, matrices.astype(np.result_type(dtype, np.complex64), order="C"), strict=True))
        self._scale, self._mixers = np.ones((), dtype), []
        for grouping, roots in (modulation.on(rows) for modulation in prior.modulations):
            if grouping:
                self._mixers.append((grouping, roots.astype(dtype)))
            else:
                self._scale = self._scale * roots.astype(dtype)

    @cached_property
    def _log_spectra(self) -> np.ndarray:
        """[J]: the mean over all frequencies, of which all but the real ones come in pairs."""
        logs, N = np.log(self._spectrum), len(self._rows)
        return (logs.sum(0, float) + logs[1 : (N + 1) // 2].sum(0, float)) / N

    @property
    def log_determinant(self) -> float:
        N, P = len(self._rows), len(self._mixing.weights)
        total = -N * self._prior.mixing.log_determinant(self._log_spectra)
        total += 4 * sum(len(self._filter[band]) * np.linalg.slogdet(matrix)[1] for band, matrix in self._bands)
        total += 2 * N * P * np.log(self._scale).mean(dtype=float)
        return float(total + 2 * sum(grouping.counts @ np.linalg.slogdet(roots)[1] for grouping, roots in self._mixers))

    def whiten(self, Y: np.ndarray) -> np.ndarray:
        waves, K = fft.rfft(self._mixing.latents(Y), axis=-2), self._mixing.num_nodes
        waves *= self._filter
        for band, matrix in self._bands:
            waves[..., band, :K] = waves[..., band, :K] @ matrix
        innovations = fft.irfft(waves, len(self._rows), axis=-2, overwrite_x=True)
        innovations *= self._scale
        for grouping, roots in self._mixers:
            innovations = grouping.multiply(innovations, roots)
        return innovations

    def adjoint(self, innovations: np.ndarray) -> np.ndarray:
        for grouping, roots in reversed(self._mixers):
            innovations = grouping.multiply(innovations, roots)
        waves, K = fft.rfft(innovations * self._scale, axis=-2), self._mixing.num_nodes
        for band, matrix in self._bands:
            waves[..., band, :K] = waves[..., band, :K] @ matrix.conj().T
        waves *= self._filter
        return self._mixing.latents_adjoint(fft.irfft(waves, len(self._rows), axis=-2, overwrite_x=True))

    def _without_peaks(self) -> np.ndarray:
        """The spectrum [F, J] that a gap's errors have: the rest of the series has settled the cycles' narrow peaks."""
        if not len(periods := self._prior.spectra.periods):
            return self._spectrum
        precision = uniform_filter1d(1 / self._spectrum, max(int(len(self._rows) / periods.min() / 2), 1), 0)
        return np.maximum(1 / precision, self._acyclic)

    def preconditioner(self, rows: np.ndarray, outputs: np.ndarray) -> tuple[Operator, float]:
        """Each output alone, given the others. In empty rows, where their errors go together, each latent alone."""
        P, J, mixing = len(self._mixing.weights), self.num_latents, self._mixing
        is_empty = np.bincount(rows, minlength=len(self._rows)) == P
        empty, whole, single = np.flatnonzero(is_empty), np.flatnonzero(is_empty[rows]), np.flatnonzero(~is_empty[rows])
        local = np.broadcast_to(self._scale**2, (len(self._rows), J))[:, -P:]
        for grouping, roots in self._mixers * (not mixing.has_own):
            local = grouping.multiply(local, np.square(roots))
        common = np.broadcast_to(local.mean(1, keepdims=True), (len(local), J))
        channels = np.repeat(np.arange(J), len(empty))
        spectrum = self._without_peaks()
        by_latent, of_latents = _markov_solver(spectrum, common, np.tile(empty, J), channels)
        conditional = 1 / mixing.precisions(1 / spectrum)
        by_output, of_outputs = _markov_solver(conditional, local, rows[single], outputs[single])

        def precondition(right: np.ndarray) -> np.ndarray:
            S, solved = len(right), np.empty_like(right)
            solved[:, single] = by_output(right[:, single])
            latents = mixing.outputs_adjoint(right[:, whole].reshape(S, P, -1).swapaxes(1, 2))
            latents = by_latent(latents.swapaxes(1, 2).reshape(S, -1)).reshape(S, J, -1)
            solved[:, whole] = mixing.outputs(latents.swapaxes(1, 2)).swapaxes(1, 2).reshape(S, -1)
            return solved

        return precondition, of_latents + of_outputs + len(empty) * (
            self._log_spectra.sum() - mixing.log_determinant(self._log_spectra)
        )

    def _signal_shares(self) -> np.ndarray:
        return (1 - self._prior.variances[:, 0] / self._spectrum).clip(0).astype(self.dtype)

    def denoised(self, Y: np.ndarray) -> np.ndarray:
        """The mean of the signal given a whole table [..., N, P]: Wiener's filter."""
        waves = fft.rfft(self._mixing.latents(Y), axis=-2) * self._signal_shares()
        return self._mixing.outputs(fft.irfft(waves, len(self._rows), axis=-2))

    def denoising_errors(self, noise: np.ndarray) -> np.ndarray:
        """Standard normal values [S, N, J], correlated over rows as the latents' errors about that mean are."""
        shares = self._signal_shares() + 1e-12
        return fft.irfft(fft.rfft(noise, axis=-2) * np.sqrt(shares / shares.mean(0)), len(self._rows), axis=-2)


def modulated(
    steady: SeriesPrior, candidates: list[Modulation], rows: np.ndarray, innovations: np.ndarray, is_seen: np.ndarray
) -> SeriesPrior:
    """With H fitted to its innovations [N, J], where `is_seen` [N, P]. Each part takes what the last leaves."""
    K, kept = steady.mixing.num_nodes, []
    if steady.mixing.has_own:
        is_seen = np.hstack([np.repeat(is_seen.any(1, keepdims=True), K, 1), is_seen])
        innovations = innovations / np.sqrt(steady.mixing.unshared).astype(innovations.dtype)
    for modulation in candidates:
        width = K if modulation.form == "full" else None
        if not (modulation.num_phases and modulation.roots):  # later rows are too few to change a cycle's
            modulation = modulation.fitted(rows, innovations[:, :width], is_seen[:, :width])
        if modulation.matters:
            grouping, roots = modulation.on(rows)
            innovations = grouping.multiply(innovations, roots) if grouping else innovations * roots
            kept.append(modulation)
    return replace(steady, modulations=tuple(kept))
