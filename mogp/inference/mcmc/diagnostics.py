"""Whether chains have mixed: rank-normalised R-hat and effective sizes (Vehtari et al. 2021), from ArviZ."""

import warnings
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np

from mogp.inference.mcmc.target import Arrays
from mogp.inference.mcmc.watched import IDENTIFIED

MOST_R_HAT = 1.01
LEAST_SHARE_MIXED = 0.99  # among hundreds of quantities, a few exceed any limit by chance


def import_arviz() -> ModuleType:
    """On first use, because it takes a second or two."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # its daily notice of a coming version
        import arviz
    return arviz


@dataclass(frozen=True)
class Diagnostics:
    """One value for each identified quantity that is not fixed."""

    r_hat: np.ndarray
    bulk: np.ndarray
    tail: np.ndarray

    @classmethod
    def of(cls, traces: Arrays) -> Self:
        """From traces [chain, draw, quantity]."""
        arviz = import_arviz()
        values = np.concatenate([traces[name] for name in IDENTIFIED if name in traces], 2).transpose(2, 0, 1)
        moving = [trace for trace in values if np.ptp(trace) > 0]
        measures = [(arviz.rhat(x), arviz.ess(x, method="bulk"), arviz.ess(x, method="tail")) for x in moving]
        return cls(*np.array(measures or [(np.inf, 0.0, 0.0)]).T.copy())

    @property
    def share_mixed(self) -> float:
        return float(np.mean(self.r_hat < MOST_R_HAT))

    def summary(self) -> dict[str, float]:
        sizes = {"median_bulk_ess": float(np.median(self.bulk)), "median_tail_ess": float(np.median(self.tail))}
        return {"share_mixed": self.share_mixed, "largest_r_hat": float(self.r_hat.max())} | sizes

    def shortfall(self, target_ess: float) -> float:
        """How many times as long the chains must be; at most one if they have mixed. R-hat - 1 falls as 1 / length."""
        r_hat = np.quantile(np.nan_to_num(self.r_hat, nan=np.inf), LEAST_SHARE_MIXED, method="inverted_cdf")
        size = min(np.median(self.bulk), np.median(self.tail))
        return float(max((r_hat - 1) / (MOST_R_HAT - 1), target_ess / size if size > 0 else np.inf))

    def __str__(self) -> str:
        return (
            f"R-hat is below {MOST_R_HAT} for {self.share_mixed:.1%} of {len(self.r_hat)} identified quantities "
            f"(largest {self.r_hat.max():.3f}); median effective sizes are {np.median(self.bulk):,.0f} in the bulk "
            f"and {np.median(self.tail):,.0f} in the tails"
        )
