"""The prior of a series on evenly spaced rows, and its whitening by Fourier transforms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from mogp.linalg import ops
from mogp.linalg.banded import Solver, banded_solver
from mogp.linalg.batched import log_determinant
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.signals import causal_phases, conjugate, irfft, moving_mean, rfft
from mogp.local.mixing import LatentMixing
from mogp.local.modulation import Modulation
from mogp.local.spectra import Spectra

_ORDER = 4  # of the autoregressions that precondition the gaps


@dataclass(frozen=True)
class SeriesPrior:
    """L y = H(t)^(-1/2) Θ(ω) R C(ω)^(-1/2) s(ω)^(-1/2) V y is white, where, from the right:

    V unmixes the outputs into latents, and s holds their spectra. C, the nodes' coherence in each band of frequencies,
    takes up what one mixing cannot: leads and lags, and other correlations at other scales. R turns the innovations so
    that each belongs to one output as nearly as it can. If `is_causal`, Θ shifts their phases so that each reads no
    later row; otherwise a jump spreads over its neighbours. H, their covariance, varies with time.
    """

    mixing: LatentMixing
    spectra: Spectra
    variances: np.ndarray  # [J, S], of each latent at each scale
    band_starts: np.ndarray  # in cycles per row
    coherence_roots: np.ndarray  # C^(-1/2) [bands, K, K, 2], real and imaginary
    rotation: np.ndarray  # R [K, K]
    innovation_variances: np.ndarray  # [J], of a latent at one row given all the other rows
    modulations: tuple[Modulation, ...] = ()
    is_causal: bool = False

    @cached_property
    def _innovation_mixing(self) -> np.ndarray:
        """[P, K]: how the nodes' turned innovations reach the outputs."""
        return self.mixing.weights * np.sqrt(self.innovation_variances[: self.mixing.num_nodes]) @ self.rotation.T

    def amplitudes(self, rows: np.ndarray) -> np.ndarray:
        """[N, P]: each output's variance at these rows, as a multiple of its usual one."""
        K, P, weights = self.mixing.num_nodes, len(self.mixing.weights), self._innovation_mixing
        specific = self.innovation_variances[K:] if self.mixing.has_specifics else 0.0
        amplitudes = np.ones((len(rows), P), np.float32)
        for modulation in self.modulations:
            groups, labels = np.unique(modulation.groups(rows), return_inverse=True)
            roots = modulation.roots_of(groups)
            if modulation.form == "scalar":
                amplitudes /= np.square(roots)[labels]
                continue
            if modulation.form == "full":
                varied = np.square(np.linalg.solve(roots, weights.T[None])).sum(1) + specific
            else:
                varied = roots[:, :K] ** -2 @ np.square(weights).T + (
                    roots[:, K:] ** -2 * specific if np.any(specific) else 0
                )
            amplitudes *= (varied / (np.square(weights).sum(1) + specific)).astype(np.float32)[labels]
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


def _markov_solver(spectra: Array, precisions: Array, rows: np.ndarray, channels: np.ndarray) -> Solver:
    """Q_mm⁻¹ and log|Q_mm| for some cells, if each channel were an autoregression.

    Its spectrum is near that given [F, C], and `precisions` [N, C or 1] scale those of its innovations.
    """
    lags, (N, C), put = np.arange(_ORDER + 1), precisions.shape, current_backend().put
    waves = np.cos(np.outer(lags, np.linspace(0, np.pi, len(spectra)))) / len(spectra)
    covariances = np.asarray(waves @ ops.cast(spectra, np.float64)).T
    filters = np.linalg.inv(covariances[:, np.abs(lags[:, None] - lags)] * (1 + 1e-12 * np.eye(len(lags))))[:, 0]
    filters = np.pad(filters / np.sqrt(filters[:, :1]), [(0, 0), (0, len(lags))])
    # [C (order + 2), lags]: the products of a channel's coefficients for two cells that are so many rows apart.
    products = put(
        (filters[:, np.arange(len(lags) + 1)[:, None] + lags] * filters[:, None, lags]).reshape(-1, len(lags))
    )
    places, starts = put(rows + channels * (N + len(lags))), put(channels * (len(lags) + 1))
    cells = put(rows * C + channels % C)[:, None] + C * lags
    weights = ops.cast(
        ops.gather(ops.reshape(ops.concat([precisions, precisions[:_ORDER]], 0), [-1]), cells), np.float64
    )
    bands = []
    for offset in lags[: len(rows)]:
        distances = ops.clip(places[offset:] - places[: len(rows) - offset], 0, len(lags))
        band = ops.dot(weights[offset:], ops.gather(products, starts[offset:] + distances), 1)
        bands.append(ops.concat([band, np.zeros(offset)], 0) if offset else band * (1 + 1e-10))
    return banded_solver(ops.stack(bands)) if bands else (lambda right: right, 0.0)


class Circulant:
    """The prior on consecutive rows that are bent into a circle, on which frequencies are independent."""

    def __init__(self, prior: SeriesPrior, rows: np.ndarray, dtype: np.dtype, densities: Array = None) -> None:
        """`densities` are those of the prior's kernels on this circle, if the backend has them already."""
        put, complex_type = current_backend().put, np.result_type(dtype, np.complex64)
        self._densities = put(prior.spectra.on_circle(len(rows))) if densities is None else densities
        self.dtype, self.num_latents, K = np.dtype(dtype), prior.mixing.num_latents, prior.mixing.num_nodes
        self._prior, self._rows, self._mixing = prior, rows, prior.mixing.astype(dtype)
        self._spectrum = spectrum_of(self._densities, prior.variances)
        self._filter = ops.cast(ops.sqrt(prior.mixing.unshared.astype(np.float32) / self._spectrum), complex_type)
        self._phases = put(np.ones((1, 1), complex_type))
        if prior.is_causal:
            nodes, specifics = ops.split(ops.cast(ops.log(self._spectrum), dtype), [K, self.num_latents - K], 1)
            turned = ops.concat([nodes @ np.square(prior.rotation.T).astype(dtype), specifics], 1)
            self._phases = causal_phases(turned, len(rows))
        ends = np.searchsorted(fft.rfftfreq(len(rows)), [*prior.band_starts, 1]).clip(1, (len(rows) + 1) // 2)
        roots = prior.rotation @ (prior.coherence_roots @ [1, 1j])
        # The first and last frequencies are real, and are only turned.
        self._band_sizes = np.diff([0, *ends, len(self._spectrum)]).tolist()
        self._turns = np.concatenate([prior.rotation[None], roots, prior.rotation[None]]).astype(complex_type)
        self._forward, self._backward = (
            list(map(put, M.copy())) for M in (self._turns.swapaxes(1, 2), self._turns.conj())
        )
        self._scale, self._mixers = put(np.ones((len(rows), 1), dtype)), []
        for grouping, roots in (modulation.on(rows, dtype) for modulation in prior.modulations):
            if grouping:
                self._mixers.append((grouping, roots))
            else:
                self._scale = self._scale * roots

    @cached_property
    def _log_spectra(self) -> np.ndarray:
        """[J]: the mean over all frequencies, of which all but the real ones come in pairs."""
        logs, N = ops.cast(ops.log(self._spectrum), np.float64), len(self._rows)
        return np.asarray(ops.total(logs, 0) + ops.total(logs[1 : (N + 1) // 2], 0)) / N

    @property
    def log_determinant(self) -> float:
        N, P = len(self._rows), len(self._mixing.weights)
        total = -N * self._prior.mixing.log_determinant(self._log_spectra)
        total += 4 * np.linalg.slogdet(self._turns)[1] @ self._band_sizes
        total += 2 * P * float(ops.total(ops.cast(ops.log(self._scale), np.float64))) / self._scale.shape[1]
        for grouping, roots in self._mixers:
            total += 2 * float(ops.dot(ops.cast(log_determinant(roots), np.float64), grouping.counts.astype(float)))
        return total

    def _turned(self, waves: Array, matrices: list[Array]) -> Array:
        """The nodes' coefficients in each band of frequencies, times its matrix."""
        K = self._mixing.num_nodes
        bands = ops.split(waves[..., :K], self._band_sizes, -2)
        nodes = ops.concat([band @ matrix for band, matrix in zip(bands, matrices, strict=True)], -2)
        return ops.concat([nodes, waves[..., K:]], -1) if self._mixing.has_specifics else nodes

    def whiten(self, Y: Array) -> Array:
        waves = rfft(self._mixing.latents(Y))
        waves *= self._filter
        innovations = irfft(self._turned(waves, self._forward) * self._phases, len(self._rows))
        innovations *= self._scale
        for grouping, roots in self._mixers:
            innovations = grouping.multiply(innovations, roots)
        return innovations

    def adjoint(self, innovations: Array) -> Array:
        for grouping, roots in reversed(self._mixers):
            innovations = grouping.multiply(innovations, roots)
        waves = self._turned(rfft(innovations * self._scale) * conjugate(self._phases), self._backward)
        waves *= self._filter
        return self._mixing.latents_adjoint(irfft(waves, len(self._rows)))

    def _without_peaks(self) -> Array:
        """The spectrum [F, J] that a gap's errors have: the rest of the series has settled the cycles' narrow peaks."""
        spectra = self._prior.spectra
        if not len(spectra.periods):
            return self._spectrum
        precision = moving_mean(1 / self._spectrum, max(int(len(self._rows) / spectra.periods.min() / 2), 1), "reflect")
        count = 1 + len(spectra.materns)
        return ops.maximum(1 / precision, spectrum_of(self._densities[:count], self._prior.variances[:, :count]))

    def preconditioner(self, rows: np.ndarray, outputs: np.ndarray) -> Solver:
        """Each output alone, given the others. In empty rows, where their errors go together, each latent alone."""
        P, J, mixing = len(self._mixing.weights), self.num_latents, self._mixing
        is_empty = np.bincount(rows, minlength=len(self._rows)) == P
        empty, whole, single = np.flatnonzero(is_empty), np.flatnonzero(is_empty[rows]), np.flatnonzero(~is_empty[rows])
        local = (self._scale * self._scale)[:, -P:] * np.ones(P, self.dtype)
        for grouping, roots in self._mixers * (not mixing.has_specifics):
            local = grouping.multiply(local, roots * roots)
        spectrum, common = self._without_peaks(), ops.total(local, 1)[:, None] / P
        by_latent, of_latents = _markov_solver(spectrum, common, np.tile(empty, J), np.repeat(np.arange(J), len(empty)))
        conditional = 1 / self._prior.mixing.precisions(ops.cast(1 / spectrum, np.float64))
        by_output, of_outputs = _markov_solver(conditional, local, rows[single], outputs[single])
        order = np.empty(len(rows), np.int64)
        order[np.r_[single, whole]] = np.arange(len(rows))
        single, whole, order = map(current_backend().put, (single, whole, order))

        def precondition(right: Array) -> Array:
            S, of_rows = len(right), ops.gather(right, whole, 1)
            latents = mixing.outputs_adjoint(ops.transpose(ops.reshape(of_rows, (S, P, len(empty)))))
            latents = ops.cast(by_latent(ops.reshape(ops.transpose(latents), (S, -1))), self.dtype)
            of_rows = ops.transpose(mixing.outputs(ops.transpose(ops.reshape(latents, (S, J, len(empty))))))
            of_cells = ops.cast(by_output(ops.gather(right, single, 1)), self.dtype)
            return ops.gather(ops.concat([of_cells, ops.reshape(of_rows, (S, -1))], 1), order, 1)

        return precondition, of_latents + of_outputs + len(empty) * (
            self._log_spectra.sum() - mixing.log_determinant(self._log_spectra)
        )

    def _signal_shares(self) -> Array:
        return ops.maximum(1 - self._prior.variances[:, 0] / ops.cast(self._spectrum, np.float64), 0.0)

    def _filtered(self, latents: Array, gain: Array) -> Array:
        waves = rfft(latents)
        return irfft(waves * ops.cast(gain, waves.dtype), len(self._rows))

    def denoised(self, Y: Array) -> Array:
        """The mean of the signal given a whole table [..., N, P]: Wiener's filter."""
        return self._mixing.outputs(self._filtered(self._mixing.latents(Y), self._signal_shares()))

    def denoising_errors(self, noise: np.ndarray) -> np.ndarray:
        """Standard normal values [S, N, J], correlated over rows as the latents' errors about that mean are."""
        shares = self._signal_shares() + 1e-12
        gain = ops.sqrt(shares / ops.total(shares, 0) * len(shares))
        return np.asarray(self._filtered(ops.like(noise, gain), gain))


def spectrum_of(densities: Array, variances: np.ndarray) -> Array:
    """[F, J], of latents with these variances [J, S] at each scale."""
    return ops.matmul(densities, variances.T.astype(np.float32), transpose_a=True)


def modulated(
    steady: SeriesPrior, candidates: list[Modulation], rows: np.ndarray, innovations: Array, is_seen: np.ndarray
) -> SeriesPrior:
    """With H fitted to its innovations [N, J], where `is_seen` [N, P]. Each part takes what the last leaves."""
    K, dtype, kept = steady.mixing.num_nodes, ops.dtype(innovations), []
    if steady.mixing.has_specifics:
        is_seen = np.hstack([np.repeat(is_seen.any(1, keepdims=True), K, 1), is_seen])
        innovations = innovations / np.sqrt(steady.mixing.unshared).astype(dtype)
    seen = ops.cast(ops.like(is_seen, innovations), dtype)
    for modulation in candidates:
        width = K if modulation.form == "full" else None
        if not (modulation.num_phases and modulation.roots):  # later rows are too few to change a cycle's
            modulation = modulation.fitted(rows, innovations[:, :width], seen[:, :width])
        if modulation.matters:
            grouping, roots = modulation.on(rows, dtype)
            innovations = grouping.multiply(innovations, roots) if grouping else innovations * roots
            kept.append(modulation)
    return replace(steady, modulations=tuple(kept))
