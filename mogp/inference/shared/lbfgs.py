"""SciPy's L-BFGS-B, for an objective that stays fixed.

`Ascent` trusts its guess at the curvature and searches little, which suits a few steps between the updates of a sweep.
Optimising to the end, or over thousands of weights, needs a line search.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.optimize


@dataclass
class LBFGS:
    """Keeps the best point of its runs, each of which ends once `patience` steps together gain under `tolerance`."""

    best: Any  # it has a `value`
    gradient_at: Callable[[Any], np.ndarray]
    tolerance: float
    patience: int
    watch: Callable[[Any], None] | None = None
    values: list[float] = field(init=False)  # at the start, and after each step

    def __post_init__(self) -> None:
        self.values = [self.best.value]

    @property
    def has_stalled(self) -> bool:
        recent = self.values[-1 - self.patience :]
        return len(recent) > self.patience and recent[-1] - recent[0] < self.tolerance

    def _after_step(self, _: np.ndarray) -> None:
        self.values.append(self.best.value)
        if self.watch:
            self.watch(self.best)
        if self.has_stalled:
            raise StopIteration

    def run(
        self, moved: Callable, scale: np.ndarray, lower: np.ndarray, upper: np.ndarray, **options: float
    ) -> np.ndarray:
        """The last step from the best point so far, which `moved` evaluates. `scale` is a typical step."""
        origin = self.best

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            trial = moved(scale * scaled) if scaled.any() else origin
            if not np.isfinite(trial.value):
                return 1.0, np.zeros_like(scaled)  # worse than the origin but finite, so that the search can back away
            self.best = trial if trial.value > self.best.value else self.best
            return origin.value - trial.value, -scale * self.gradient_at(trial)

        box = scipy.optimize.Bounds(lower / scale, upper / scale)
        settings = {"jac": True, "method": "L-BFGS-B", "bounds": box, "callback": self._after_step, "options": options}
        return scale * scipy.optimize.minimize(loss, np.zeros_like(scale), **settings).x


def maximise_nearby(start: Any, steps: int, tolerance: float) -> tuple[Any, bool]:
    """The best point within a unit of `start` in each parameter, and whether it has converged."""
    search, unit = LBFGS(start, lambda point: point.slope[0], tolerance, patience=3), np.ones(len(start.parameters))
    options = {"maxiter": steps, "maxcor": steps, "maxfun": 2 * steps, "maxls": 8}
    search.run(lambda step: start.moved(start.parameters + step), start.slope[1] ** -0.5, -unit, unit, **options)
    return search.best, search.has_stalled or search.best.value - start.value < tolerance
