"""The time that a peer takes to reach a held-out score.

It is scored after each step with the clock stopped, and may stop by the test rows. Both favour it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

MARGIN = 0.001  # nats for each cell
_PATIENCE = 10  # scores in a row that gain less than a tenth of the margin


class Step(NamedTuple):
    number: int
    seconds: float
    cpu_seconds: float
    score: float  # lower is better


class _Stop(Exception):
    pass


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def follow(
    peer: Any,
    X: Any,
    Y: Any,
    score: Callable[[], float],
    most_seconds: float = np.inf,
    patience: float = _PATIENCE,
    goal: float = -np.inf,
) -> list[Step]:
    """Fits the peer until it ends, passes the goal, stops improving or runs out of time."""
    steps: list[Step] = []
    spent, resumed, record = np.zeros(2), _clocks(), Step(0, 0, 0, np.inf)

    def after_step() -> None:
        nonlocal spent, resumed, record
        paused = _clocks()
        spent += paused - resumed
        peer.finish()  # which a fit that stopped here would do once
        seconds, cpu_seconds = (spent + _clocks() - paused).tolist()
        steps.append(Step(len(steps), seconds, cpu_seconds, float(np.nan_to_num(score(), nan=np.inf))))
        record = steps[-1] if steps[-1].score < record.score - MARGIN / 10 else record
        is_stuck = steps[-1].number >= record.number + patience
        if is_stuck or steps[-1].score < goal or min(seconds, cpu_seconds) > most_seconds:
            raise _Stop
        resumed = _clocks()

    with suppress(_Stop):
        peer.fit(X, Y, after_step)
    return steps


def arrival(steps: list[Step], target: float) -> tuple[Step, bool]:
    """The first step within the margin of the target, and True; or else the first within that of the peer's best."""
    best = min(step.score for step in steps)
    arrived = best <= target + MARGIN
    return next(step for step in steps if step.score <= (target if arrived else best) + MARGIN), arrived
