"""The table as the chains see it: cell (n, i) is Gaussian around its signal, with the variance σ_i² / λ_ni.

λ is one under Gaussian noise, zero in a gap, and Gamma under Student-t noise. σ² is then the variance of the Gaussian
noise that is as informative as the real one, whose squared scale is σ² (ν + 1) / (ν + 3).
"""

from typing import NamedTuple

import numpy as np

from mogp.linalg.ops import Array


def squared_scale(noise: Array, freedom: float) -> Array:
    return noise * ((freedom + 1) / (freedom + 3))


class Completed(NamedTuple):
    """A table with no gaps, in which all of an output's cells have the variance σ² / κ, so that one eigenbasis serves.

    The real cells are these plus further noise, which tells of σ² alone: through its `counts` and `squares`.
    """

    Y: np.ndarray  # [C or 1, N, P]
    precision: np.ndarray | float  # κ [C, P]
    counts: np.ndarray | float  # [C, P]
    squares: np.ndarray | float  # [C, P], in units of σ²


class Cells(NamedTuple):
    Y: np.ndarray  # [N, P], zero in the gaps
    precisions: np.ndarray  # λ [C or 1, N, P]
    freedom: float | None

    @property
    def are_alike(self) -> bool:
        return self.freedom is None and bool(self.precisions.all())

    def log_likelihood(self, squares: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Of each chain, up to terms in σ² [C, P], from the squared errors [C, N, P] and with λ integrated out."""
        ratios, nu = squares * (self.precisions > 0) / noise[:, None], self.freedom
        return -0.5 * (ratios if nu is None else (nu + 1) * np.log1p(ratios / squared_scale(nu, nu))).sum((1, 2))

    def reweighed(self, squares: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> "Cells":
        """With λ drawn given the squared errors."""
        if (nu := self.freedom) is None:
            return self
        drawn = 2 * rng.standard_gamma((nu + 1) / 2, squares.shape) / (squared_scale(nu, nu) + squares / noise[:, None])
        return self._replace(precisions=drawn * (self.precisions > 0))

    def completed(self, signal: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> Completed:
        """Drawn given the signal [C, N, P], with κ the largest of an output's λ."""
        most = self.precisions.max(1)
        shares = self.precisions / most[:, None]
        spread = np.sqrt((1 - shares) * (noise / most)[:, None])
        Y = signal + shares * (self.Y - signal) + spread * rng.standard_normal(signal.shape)
        further = np.where(shares < 1, self.precisions / np.maximum(1 - shares, 1e-300), 0.0)
        return Completed(Y, most, (further > 0).sum(1), (further * np.square(self.Y - Y)).sum(1))
