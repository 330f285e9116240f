"""A latent's sum of kernels, in the inputs' units, for summaries and as a GPflow kernel."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_LEAST_SHARE = 1e-3  # of the latent's variance, for a cycle to be listed


class Summand(NamedTuple):
    family: str
    lengthscales: np.ndarray  # [D]
    period: float = 0.0  # of a cycle that multiplies it, or zero
    harmonic: float = 1.0  # about which the cycle's variance lies
    time: int = 0  # the input that the cycle is in


@dataclass(frozen=True)
class KernelSum:
    """It describes the fitted kernel closely: a cycle stands as its central harmonic, and a metric as its diagonal."""

    summands: list[Summand]
    shares: np.ndarray  # of the variance

    @property
    def name(self) -> str:
        return f"a sum of {len(self.summands)} kernels"

    def hyperparameters(self) -> dict[str, np.ndarray]:
        """Those of the largest summand without a cycle, and each cycle's period and share."""
        periods = np.array([summand.period for summand in self.summands])
        found = {"main lengthscales": self.summands[np.argmax(self.shares * (periods == 0))].lengthscales}
        for period in np.unique(periods[periods > 0]):
            if (share := self.shares[periods == period].sum()) > _LEAST_SHARE:
                found[f"share of period {period:g}"] = np.array([share])
        return found

    def to_gpflow(self, variance: float) -> Any:
        import gpflow

        kernels = []
        for summand, share in zip(self.summands, self.shares, strict=True):
            kernel = getattr(gpflow.kernels, summand.family)(max(variance * share, 1e-300), summand.lengthscales)
            if summand.period:
                kernel *= gpflow.kernels.Cosine(1.0, summand.period / summand.harmonic, active_dims=[summand.time])
            kernels.append(kernel)
        return gpflow.kernels.Sum(kernels)
