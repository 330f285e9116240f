"""The prior of a complete series, by Whittle's likelihood.

With ŷ(ω) the series' Fourier coefficients, and s_j = Σ_s v_js φ_s the spectrum of latent j,

    log p(y) = N log|V| - ½ Σ_ω Σ_j [log 2π s_j(ω) + |V_j ŷ(ω)|² / s_j(ω)].
"""

import numpy as np
from scipy import fft, sparse

from mogp.inference.local.structure import LEAST_VARIANCE, LocalStructure, constrained, start_mixing, unmixing_step
from mogp.local.mixing import LatentMixing
from mogp.local.modulation import Form, Modulation, symmetric_inverse_root
from mogp.local.series import Circulant, SeriesPrior
from mogp.local.spectra import Spectra

_MOST_PHASES = 48
_FEWEST_REPEATS = 8  # of a cycle, for its phases to get covariances of their own


def _pools(frequencies: np.ndarray, periods: np.ndarray) -> sparse.csr_array:
    """[B, F]: sums over frequencies at which every kernel's density is nearly the same."""
    keys = np.round(5 * np.log2(1 + np.arange(len(frequencies)))).astype(int)
    for period in periods:
        from_harmonic = np.abs(frequencies * period - np.round(frequencies * period))
        keys = 64 * keys + np.round(-1.5 * np.log2(from_harmonic + 2e-4)).astype(int)
    pools = np.unique(keys, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(keys), np.float32), (pools, np.arange(len(keys)))))


def _real(waves: np.ndarray) -> np.ndarray:
    return np.concatenate([waves.real, waves.imag])


def _coherence_root(waves: np.ndarray) -> np.ndarray:
    """C^(-1/2) from a band's whitened coefficients [F, K], shrunk towards the identity as in Ledoit and Wolf (2004)."""
    identity, power = np.eye(waves.shape[1]), np.square(np.abs(waves))
    C = waves.T @ waves.conj() / len(waves)
    noise = ((power.T @ power / len(waves) - np.abs(C) ** 2) * (1 - identity)).sum() / (2 * len(waves))
    real, imaginary = (np.square(part * (1 - identity)).sum() + 1e-30 for part in (C.real, C.imag))
    kept = np.clip(1 - noise / np.array([real, min(real, imaginary)]), 0, 1)
    root = symmetric_inverse_root(identity + kept[0] * (C.real - identity) + 1j * kept[1] * C.imag)
    return np.stack([root.real, root.imag], -1)


class Whittle:
    """Steps of the likelihood's ascent, on one circle."""

    def __init__(self, spectra: Spectra, num_rows: int, size: int, structure: LocalStructure) -> None:
        """The series takes up the first `num_rows` of the circle's `size`."""
        self.spectra, self.num_rows, self.structure = spectra, num_rows, structure
        self.rows = np.arange(size)
        self.densities = spectra.on_circle(len(self.rows))
        self._pools = _pools(fft.rfftfreq(len(self.rows)), spectra.periods)
        self._counts = self._pools.sum(1)[:, None].astype(float)
        self._pooled = self._pools @ self.densities.T / self._counts  # [B, S]

    def _periodogram(self, waves: np.ndarray, mixing: LatentMixing) -> np.ndarray:
        """[B, J], summed over each pool."""
        floor = LEAST_VARIANCE * np.r_[np.square(mixing.unmixing).sum(1), np.ones(len(mixing.weights))]
        return self._pools @ (waves.real**2 + waves.imag**2) + self._counts * floor[: mixing.num_latents]

    def _variances(self, variances: np.ndarray, periodogram: np.ndarray, num_steps: int) -> np.ndarray:
        """Multiplicative steps, which keep the variances positive and need no step size (Févotte and Idier 2011)."""
        for _ in range(num_steps):
            precision = 1 / (self._pooled @ variances.T)
            found, expected = (periodogram * precision**2).T @ self._pooled, (self._counts * precision).T @ self._pooled
            variances = np.maximum(variances * ((found + 1e-30) / (expected + 1e-30)) ** 0.8, 1e-12)
            sizes = (periodogram / self._counts / (self._pooled @ variances.mean(0))[:, None]).T @ self._counts[:, 0]
            variances = constrained(variances, sizes, self.structure)
        return variances

    def _unmixing_step(self, waves: np.ndarray, periodogram: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The arguments are those of the nodes."""
        scaled = waves / (self.densities.T @ variances.T.astype(np.float32))
        gradient = _real(scaled).T @ _real(waves) / len(waves)
        curvature = (1 / (self._pooled @ variances.T)).T @ periodogram / len(waves)
        sizes = np.exp(np.log(self._pooled @ variances.T).T @ self._counts[:, 0] / (2 * len(waves)))
        return unmixing_step(gradient, curvature, sizes)

    def step(self, Y: np.ndarray, prior: SeriesPrior | None) -> SeriesPrior:
        """A better steady prior for the complete table Y [N, P], from an earlier one or from none."""
        K = self.structure.num_nodes
        if prior is None:
            mixing = start_mixing(Y[: self.num_rows], np.diff(Y[: self.num_rows], axis=0), K)
            variances = np.full((mixing.num_latents, len(self.densities)), 1 / len(self.densities))
        else:
            mixing, variances = prior.mixing, prior.variances
        waves = fft.rfft(mixing.astype(Y.dtype).latents(Y), axis=0, norm="ortho")
        for remaining in range(2 * (K > 1), -1, -1):
            periodogram = self._periodogram(waves, mixing)
            variances = self._variances(variances, periodogram, 10 if prior else 30)
            if remaining:
                change = self._unmixing_step(waves[:, :K], periodogram[:, :K], variances[:K])
                mixing, waves[:, :K] = mixing.transformed(change), waves[:, :K] @ change.T.astype(waves.dtype)

        spectrum = self.densities.T @ variances.T.astype(np.float32)
        innovation_variances, rotation = 1 / (1 / spectrum).mean(0, float), np.eye(K)
        if not mixing.has_own:
            left, _, right = np.linalg.svd(mixing.unmixing.T / np.sqrt(innovation_variances))
            rotation = left @ right
        # Octaves, down to one with a few frequencies for each node.
        starts = np.r_[0, len(waves) >> np.arange(max(int(np.log2(len(waves) / max(4 * K, 60))) + 1, 0), 0, -1)]
        bands = np.split(waves[:, :K] / np.sqrt(spectrum[:, :K]), starts[1:])
        if self.structure.varies:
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
