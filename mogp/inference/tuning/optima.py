"""Finds the optima of a problem: many starts on a sample of the rows, then the promising ones on all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.optimize

from mogp.inference.shared.lengthscales import starting_lengthscales
from mogp.inference.tuning.problem import Problem, Score

_LONGEST_START = 3.0  # standard deviations of the inputs
_QUIETNESSES = (0.25, 4.0, 100.0)
_CLIMBED_STARTS = 2  # of those that suit the data
_ROUGH_TOLERANCE = 0.03  # nats, for climbs that only choose among starts
_QUIET_STEPS = 5
_MEMORY = 40
_STEPS_PER_RUN = 60  # after which the step sizes are measured again
_REACH = 5.0  # of each parameter in one run
_VALLEY = 0.05  # nats that the objective must dip between two optima for them to be distinct
_SAME_VALUE = 2e-3


class Optimum(NamedTuple):
    position: np.ndarray
    score: Score
    converged: bool = True
    starts: int = 1  # that led to it


Watcher = Callable[[Problem, np.ndarray, Score], None]


def climb(
    problem: Problem, start: np.ndarray, tolerance: float, max_steps: int, watch: Watcher | None = None
) -> Optimum:
    """L-BFGS-B, until a few steps together gain less than `tolerance`. The value never falls."""
    best = Optimum(start, problem.score(start))
    values = [best.score.value]

    def loss(offset: np.ndarray, origin: Optimum, scale: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        position = origin.position + scale * offset
        score = problem.score(position) if offset.any() else origin.score
        if not np.isfinite(score.value):
            return 1.0, np.zeros_like(offset)  # worse than the origin but finite, so that the search can back away
        best = Optimum(position, score) if score.value > best.score.value else best
        return origin.score.value - score.value, -scale * score.gradient

    def is_quiet() -> bool:
        return len(values) > _QUIET_STEPS and values[-1] - values[-1 - _QUIET_STEPS] < tolerance

    def after_step(_: np.ndarray) -> None:
        values.append(best.score.value)
        if watch:
            watch(problem, best.position, best.score)
        if is_quiet():
            raise StopIteration

    while len(start) and np.isfinite(best.score.value):
        # Far from an optimum the gradient outgrows the curvature, and a full step would silence parts of a kernel.
        origin, scale = best, (problem.step_sizes(best.position) ** -2 + np.abs(best.score.gradient)) ** -0.5
        lower = np.maximum(problem.space.lower - origin.position, -_REACH)
        upper = np.minimum(problem.space.upper - origin.position, _REACH)
        steps = min(_STEPS_PER_RUN, max_steps + 1 - len(values))
        offset = scipy.optimize.minimize(
            loss,
            np.zeros_like(start),
            (origin, scale),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(lower / scale, upper / scale),
            callback=after_step,
            options={"maxiter": steps, "maxcor": _MEMORY, "maxls": 10, "ftol": 0.0, "gtol": 0.01 * tolerance},
        ).x
        is_held = np.abs(scale * offset).max() > 0.999 * _REACH
        if (is_quiet() and not is_held) or best.score.value - origin.score.value < tolerance:
            break
        if len(values) > max_steps:
            return best._replace(converged=False)
    return best


def tabulate(problem: Problem, optima: list[Optimum]) -> dict[str, np.ndarray]:
    rows = [{"objective": own.score.value, "starts": own.starts} | problem.space.values(own.position) for own in optima]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _distinct(problem: Problem, found: list[Optimum]) -> list[Optimum]:
    """Best first. Ends of climbs on one plateau or ridge count once, as do relabellings of equal parts."""

    def is_same(better: Optimum, worse: Optimum) -> bool:
        between = (better.position + share * (worse.position - better.position) for share in (0.5, 0.85))
        return better.score.value - worse.score.value < _SAME_VALUE or all(
            problem.score(position, False).value > worse.score.value - _VALLEY for position in between
        )

    kept: list[Optimum] = []
    for optimum in sorted(found, key=lambda own: -own.score.value):
        number = next((number for number, better in enumerate(kept) if is_same(better, optimum)), None)
        if number is None:
            kept.append(optimum)
        else:
            kept[number] = kept[number]._replace(starts=kept[number].starts + optimum.starts)
    return kept


def _suitable_starts(problem: Problem) -> list[np.ndarray]:
    """The given values, and the best few of those that suit the data. Each has its best noise level."""
    space, quietnesses = problem.space, _QUIETNESSES if problem.space.is_noise.any() else (1.0,)
    stretches = _LONGEST_START, *starting_lengthscales(*problem.objective.samples())[::-1]
    grid = [space.start(*factors) for factors in product(stretches, quietnesses)]
    grid += [np.where(space.is_noise, space.start(1.0, quietness), space.given) for quietness in quietnesses]
    starts = [*np.reshape(grid, (len(stretches) + 1, len(quietnesses), len(space.given))), [space.given]]
    scored = [max(((problem.score(own, False).value, own) for own in row), key=lambda own: own[0]) for row in starts]
    given = max(scored[-2:], key=lambda own: own[0])
    best = sorted([given, *scored[:-2]], key=lambda own: -own[0])
    # Equal values are equal starts.
    distinct = list({round(value, 6): start for value, start in best}.items())[:_CLIMBED_STARTS]
    return list((dict(distinct) | {round(given[0], 6): given[1]}).values())


@dataclass(frozen=True)
class Search:
    num_restarts: int
    tolerance: float
    max_steps: int
    rng: np.random.Generator

    def _rough(self, problem: Problem, start: np.ndarray) -> Optimum:
        """Under the weak prior, which keeps each part of a kernel alive until the others have found their places."""
        guided = replace(problem, prior=problem.prior or "defaults")
        optimum = climb(guided, start, max(_ROUGH_TOLERANCE, self.tolerance), self.max_steps)
        return optimum._replace(score=problem.score(optimum.position, False))

    def choose(self, problems: Sequence[Problem]) -> tuple[Problem, list[Optimum]]:
        """The problem whose rough optima on a sample of the rows are best, and those."""
        smaller = [problem.smaller() for problem in problems]
        found = [[self._rough(own, start) for start in _suitable_starts(own)] for own in smaller]
        number = int(np.argmax([max(optimum.score.value for optimum in own) for own in found]))
        return problems[number], found[number]

    def optima(self, problem: Problem, rough: list[Optimum], watch: Watcher | None = None) -> list[Optimum]:
        """The distinct optima, best first; without restarts, the best alone. `watch` sees the last climb."""
        smaller = problem.smaller()
        if self.num_restarts:
            starts = [own.position for own in rough]
            starts += [problem.space.random_start(self.rng) for _ in range(self.num_restarts)]
            rough = [climb(smaller, start, self.tolerance, self.max_steps) for start in starts]
        rough = [optimum for optimum in rough if np.isfinite(optimum.score.value)]
        found = _distinct(smaller, rough)[: None if self.num_restarts else 1]
        if len(found) > 1 and smaller.objective is not problem.objective:
            moved = [self._finished(problem, optimum) for optimum in found]
            found = _distinct(problem, [optimum for optimum in moved if np.isfinite(optimum.score.value)])
        best = self._finished(problem, found[0], watch) if found else None
        if best is None or not np.isfinite(best.score.value):
            raise ValueError(
                "The covariance is not positive definite at any start. Check that the kernel's fixed values suit the "
                "units of X and Y, and allow more noise."
            )
        return [best, *found[1:]]

    def _finished(self, problem: Problem, rough: Optimum, watch: Watcher | None = None) -> Optimum:
        optimum = climb(problem, rough.position, self.tolerance, self.max_steps, watch)
        if not np.isfinite(optimum.score.value):  # more rows can need more noise to be factorised
            noisier = np.where(problem.space.is_noise, problem.space.typical, rough.position)
            optimum = climb(problem, noisier, self.tolerance, self.max_steps, watch)
        return optimum._replace(starts=rough.starts)
