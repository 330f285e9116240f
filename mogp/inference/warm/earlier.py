"""What an earlier fit found, and how its outputs relate to the new table's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mogp.inference.shared.noise_scale import NoiseScale, Pool

WARM = "Warm start: the structure and any calibration are those of an earlier fit."
AFRESH = "Fitted afresh, since the earlier fit no longer suits the table."
_TYPICAL_DETERMINED = 10.0  # coefficients of one output


@dataclass(frozen=True)
class Earlier:
    """The first K columns of the new standardised table are (y[outputs] - shift) / ratio, for the posterior's y.

    K is all of them, except in the sample of a large table.
    """

    posterior: Any
    outputs: np.ndarray  # [K]
    shift: np.ndarray  # [K]
    ratio: np.ndarray  # [K]
    notes: list[str]

    def as_it_was(self, Y: np.ndarray) -> np.ndarray:
        """[N, K]"""
        return Y[:, : len(self.outputs)] * self.ratio + self.shift


def pool_of(variances: np.ndarray, counts: np.ndarray | float) -> Pool:
    """Pools are not saved, but follow from their members."""
    return Pool(1.0, 2.0).recentred(variances).reweighed(variances, np.broadcast_to(counts, variances.shape))


def noise_scale_of(noise: np.ndarray, scale: np.ndarray, counts: np.ndarray, shared: bool) -> NoiseScale:
    """For outputs with `counts` cells each. Any beyond those given are taken to be typical."""
    if shared:
        return NoiseScale.uniform(float(noise.mean()), len(counts), True)
    pools = pool_of(noise, counts[: len(noise)]), Pool(1.0, pool_of(scale, _TYPICAL_DETERMINED).strength)
    noise, scale = (np.append(known, np.full(len(counts) - len(known), np.median(known))) for known in (noise, scale))
    return NoiseScale(noise, scale, pools)
