"""Limited-memory BFGS ascent that keeps its curvature while the objective drifts between calls.

Each side of a sweep takes a step or two with the other side fixed. Library optimisers start afresh
each call, and would spend those steps finding the scale again.
"""

from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

_MEMORY = 30
_LONGEST_STEP = 1.5
_RETRIES = 3


class Evaluation(Protocol):
    @property
    def parameters(self) -> np.ndarray: ...

    @property
    def value(self) -> float: ...

    @property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and a positive guess at the curvature in each parameter."""


E = TypeVar("E", bound=Evaluation)


class Ascent:
    def __init__(self) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        self.settled = False  # whether the last run ended for want of anything to gain

    def maximise(self, evaluate: Callable[[E, np.ndarray], E], best: E, steps: int, tolerance: float) -> E:
        """Take up to `steps` steps from `best` while they promise more than `tolerance`. The value never falls."""
        self.settled, reach, failures = False, _LONGEST_STEP, 0
        while steps > 0:
            gradient, curvature = best.slope
            step = self._step(gradient, curvature, reach)
            promised = 0.5 * gradient @ step
            if not promised > tolerance or failures > _RETRIES:
                self.settled = True
                break
            trial = evaluate(best, best.parameters + step)
            if np.isfinite(trial.value):
                change = gradient - trial.slope[0]
                if step @ change > 0.02 * (step @ gradient):
                    self._pairs.append((step, change))
            if trial.value > best.value:
                best, steps = trial, steps - 1
                reach = min(2 * reach, _LONGEST_STEP)
            else:
                reach, failures = 0.4 * np.abs(step).max(), failures + 1
            del trial  # before the next is made, as each can take gigabytes
        return best

    def _step(self, gradient: np.ndarray, curvature: np.ndarray, reach: float) -> np.ndarray:
        step, coefficients = gradient.copy(), []
        for s, y in reversed(self._pairs):
            coefficients.append(s @ step / (s @ y))
            step -= coefficients[-1] * y
        step /= curvature
        for (s, y), coefficient in zip(self._pairs, reversed(coefficients), strict=True):
            step += (coefficient - y @ step / (s @ y)) * s
        # Clipping lets the others move while one parameter runs off; it can turn the step downhill, though.
        clipped = np.clip(step, -reach, reach)
        shrunk = step * min(1.0, reach / max(np.abs(step).max(initial=0.0), 1e-300))
        return clipped if gradient @ clipped > gradient @ shrunk else shrunk
