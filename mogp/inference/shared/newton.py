"""Newton's ascent on an estimate of the information, for parameters too entangled for L-BFGS to be quick."""

from collections import deque
from collections.abc import Iterator
from typing import Protocol, Self, TypeVar

import numpy as np

_RIDGE = 0.5  # for the directions that the data leave open
_FIRST_DAMPING, _LEAST_DAMPING_AFTER_FAILURE = 0.05, 0.002
_LONGEST_STEP = 1.5
_SECANTS = 4
_MOST_FAILURES = 6  # in a row


class Curved(Protocol):
    @property
    def value(self) -> float: ...

    @property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the information matrix."""

    def stepped(self, step: np.ndarray) -> Self: ...


C = TypeVar("C", bound=Curved)


def newton_steps(best: C, enough: float) -> Iterator[C]:
    """The start and each better point, until a step promises less than `enough`. Damping is Levenberg-Marquardt's."""
    damping, failures = _FIRST_DAMPING, 0
    secants: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)
    yield best
    while failures < _MOST_FAILURES:
        gradient, information = best.derivatives
        # Far from its optimum, a log variance has a curvature as large as its gradient.
        curvature = information + np.diag(0.5 * np.abs(gradient) + _RIDGE)
        added = np.diag(damping * curvature.diagonal())
        for step, fall in secants:  # BFGS updates, where the slope fell faster than the information says
            if step @ fall > step @ (expected := curvature @ step):
                curvature += np.outer(fall, fall) / (step @ fall) - np.outer(expected, expected) / (step @ expected)
        step = np.linalg.solve(curvature + added, gradient)
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1.0)
        if not (promised := step @ (gradient - 0.5 * curvature @ step)) > enough:
            return
        trial = best.stepped(step)
        kept = (trial.value - best.value) / promised
        damping = damping / 4 if kept > 0.6 else damping if kept > 0.25 else 4 * damping + _LEAST_DAMPING_AFTER_FAILURE
        failures = 0 if kept > 0 else failures + 1
        if kept > 0:
            secants.append((step, gradient - trial.derivatives[0]))
            yield (best := trial)
