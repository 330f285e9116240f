"""The prior of a complete series, by Whittle's likelihood.

With ŷ(ω) the series' Fourier coefficients, and s_j = Σ_s v_js φ_s the spectrum of latent j,

    log p(y) = N log|V| - ½ Σ_ω Σ_j [log 2π s_j(ω) + |V_j ŷ(ω)|² / s_j(ω)].
"""

import numpy as np
from scipy import fft

from mogp.inference.local.structure import LEAST_VARIANCE, LocalStructure, constrained, start_mixing, unmixing_step
from mogp.linalg import ops
from mogp.linalg.devices import current_backend
from mogp.linalg.ops import Array
from mogp.linalg.signals import filter_matrix, filtered, real_and_imaginary, rfft
from mogp.local.mixing import LatentMixing
from mogp.local.modulation import Form, Modulation
from mogp.local.series import Circulant, SeriesPrior, spectrum_of
from mogp.local.spectra import Spectra

_LEAST_COHERENCE = 0.03  # of its eigenvalues
_MOST_PHASES = 48
_FEWEST_REPEATS = 8  # of a cycle, for its phases to get covariances of their own


def _pools(frequencies: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """[F]: the pool of each frequency. Within one, every kernel's density is nearly the same."""
    keys = np.round(5 * np.log2(1 + np.arange(len(frequencies)))).astype(int)
    for period in periods:
        from_harmonic = np.abs(frequencies * period - np.round(frequencies * period))
        keys = 64 * keys + np.round(-1.5 * np.log2(from_harmonic + 2e-4)).astype(int)
    return np.unique(keys, return_inverse=True)[1]


def _mean_products(A: Array, B: Array) -> np.ndarray:
    """[K, K], over the frequencies of A and B [2, F, K], summed over the real and imaginary parts."""
    return np.asarray(ops.total(ops.matmul(A, B, transpose_a=True), 0)) / A.shape[1]


def _coherence_root(waves: Array) -> np.ndarray:
    """C^(-1/2) from a band's whitened coefficients [2, F, K], shrunk towards the identity (Ledoit and Wolf 2004)."""
    identity, power = np.eye(waves.shape[2]), ops.dot(waves, waves, 0)[None]
    cross = _mean_products(waves[1:], waves[:1])
    C = _mean_products(waves, waves) + 1j * (cross - cross.T)
    noise = ((_mean_products(power, power) - np.abs(C) ** 2) * (1 - identity)).sum() / (2 * waves.shape[1])
    real, imaginary = (np.square(part * (1 - identity)).sum() + 1e-30 for part in (C.real, C.imag))
    kept = np.clip(1 - noise / np.array([real, imaginary / 2]), 0, 1)  # leads and lags are the rarer
    values, vectors = np.linalg.eigh(identity + kept[0] * (C.real - identity) + 1j * kept[1] * C.imag)
    root = (vectors / np.sqrt(np.maximum(values, _LEAST_COHERENCE))) @ vectors.conj().T
    return np.stack([root.real, root.imag], -1)


class Whittle:
    """Steps of the likelihood's ascent, on one circle."""

    def __init__(self, spectra: Spectra, num_rows: int, size: int, structure: LocalStructure) -> None:
        """The series takes up the first `num_rows` of the circle's `size`."""
        self.spectra, self.num_rows, self.structure = spectra, num_rows, structure
        self.rows = np.arange(size)
        self.densities = current_backend().put(spectra.on_circle(size))
        pools = _pools(fft.rfftfreq(size), spectra.periods)
        self._counts = np.bincount(pools)[:, None].astype(float)
        self._pools = filter_matrix(current_backend().put(np.ones((len(pools), 1))), pools[:, None], len(self._counts))
        self._pooled = self._pool_sums(ops.transpose(self.densities)) / self._counts  # [B, S]

    def _pool_sums(self, by_frequency: Array) -> np.ndarray:
        return np.asarray(filtered(self._pools, ops.cast(by_frequency, np.float64), transpose=True))

    def _periodogram(self, waves: Array, mixing: LatentMixing) -> np.ndarray:
        """[B, J], summed over each pool, from the real and imaginary parts [2, F, J] of the latents' coefficients."""
        floor = LEAST_VARIANCE * np.r_[np.square(mixing.unmixing).sum(1), np.ones(len(mixing.weights))]
        return self._pool_sums(ops.dot(waves, waves, 0)) + self._counts * floor[: waves.shape[2]]

    def _variances(self, variances: np.ndarray, periodogram: np.ndarray, num_steps: int) -> np.ndarray:
        """Multiplicative steps, which keep the variances positive and need no step size (Févotte and Idier 2011)."""
        for _ in range(num_steps):
            precision = 1 / (self._pooled @ variances.T)
            found, expected = (periodogram * precision**2).T @ self._pooled, (self._counts * precision).T @ self._pooled
            variances = np.maximum(variances * ((found + 1e-30) / (expected + 1e-30)) ** 0.8, 1e-12)
            sizes = (periodogram / self._counts / (self._pooled @ variances.mean(0))[:, None]).T @ self._counts[:, 0]
            variances = constrained(variances, sizes, self.structure)
        return variances

    def _unmixing_step(self, waves: Array, periodogram: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The arguments are those of the nodes."""
        F, spectrum = waves.shape[1], ops.cast(spectrum_of(self.densities, variances), ops.dtype(waves))
        curvature = (1 / (self._pooled @ variances.T)).T @ periodogram / F
        sizes = np.exp(np.log(self._pooled @ variances.T).T @ self._counts[:, 0] / (2 * F))
        return unmixing_step(_mean_products(waves / spectrum, waves), curvature, sizes)

    def step(self, Y: Array, prior: SeriesPrior | None) -> SeriesPrior:
        """A better steady prior for the complete table Y [N, P], from an earlier one or from none."""
        K, F, dtype = self.structure.num_nodes, len(Y) // 2 + 1, ops.dtype(Y)
        if prior is None:
            series = np.asarray(Y)[: self.num_rows]
            mixing = start_mixing(series, np.diff(series, axis=0), K)
            variances = np.full((mixing.num_latents, len(self.densities)), 1 / len(self.densities))
        else:
            mixing, variances = prior.mixing, prior.variances
        waves = real_and_imaginary(rfft(mixing.astype(dtype).latents(Y))) / len(Y) ** 0.5
        nodes, periodogram = waves[..., :K], self._periodogram(waves, mixing)
        for remaining in range(2 * (K > 1), -1, -1):
            variances = self._variances(variances, periodogram, 10 if prior else 30)
            if remaining:
                change = self._unmixing_step(nodes, periodogram[:, :K], variances[:K])
                mixing, nodes = mixing.transformed(change), nodes @ change.T.astype(dtype)
                periodogram[:, :K] = self._periodogram(nodes, mixing)

        spectrum, rotation = spectrum_of(self.densities, variances), np.eye(K)
        innovation_variances = F / np.asarray(ops.total(ops.cast(1 / spectrum, np.float64), 0))
        if not mixing.has_specifics:
            left, _, right = np.linalg.svd(mixing.unmixing.T / np.sqrt(innovation_variances))
            rotation = left @ right
        # Octaves, down to one with a few frequencies for each node.
        starts = np.r_[0, F >> np.arange(max(int(np.log2(F / max(4 * K, 60))) + 1, 0), 0, -1)]
        if self.structure.varies:
            bands = ops.split(nodes / ops.cast(ops.sqrt(spectrum[:, :K]), dtype), np.diff([*starts, F]).tolist(), 1)
            roots = np.stack([_coherence_root(band) for band in bands])
        else:
            starts, roots = starts[:1], np.stack([np.eye(K), np.zeros((K, K))], -1)[None]
        return SeriesPrior(mixing, self.spectra, variances, starts / len(Y), roots, rotation, innovation_variances)

    def circle(self, prior: SeriesPrior, dtype: np.dtype) -> Circulant:
        return Circulant(prior, self.rows, dtype, self.densities)

    def modulations(self) -> list[Modulation]:
        """Those worth trying, in the order in which they whiten."""
        K, periods = self.structure.num_nodes, self.spectra.periods

        def by_phase(form: Form) -> list[Modulation]:
            counts = np.minimum(periods.round(), _MOST_PHASES).astype(int).tolist()
            repeated = periods[periods * _FEWEST_REPEATS <= self.num_rows]
            return [Modulation(form, period / count, count) for period, count in zip(repeated, counts, strict=False)]

        sizes = [*by_phase("diagonal"), Modulation("scalar", 1), Modulation("diagonal", 8)]
        correlations = [*by_phase("full"), Modulation("full", max(32, K))] if K > 1 else []
        return sizes + correlations if self.structure.varies else []
