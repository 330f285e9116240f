"""Finds the optima of a problem: many starts on a sample of the rows, then the promising ones on all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from mogp.inference.shared.lbfgs import LBFGS
from mogp.inference.shared.lengthscales import starting_lengthscales
from mogp.inference.tuning.problem import Hyperparameters, Problem

_LONGEST_START = 3.0  # standard deviations of the inputs
_NOISE_DIVISORS = (0.25, 4.0, 100.0)  # of the typical noise variance, in the starts
_OPTIMISED_STARTS = 2  # of those that suit the data
_ROUGH_TOLERANCE = 0.03  # nats, where optimisation only chooses among starts
_PATIENCE = 5  # steps
_STEPS_PER_RUN = 60  # after which the step sizes are measured again
_REACH = 5.0  # of each parameter in one run
_VALLEY = 0.05  # nats that the objective must dip between two optima for them to be distinct
_SAME_VALUE = 2e-3

Watcher = Callable[[Hyperparameters], None]
by_value = attrgetter("value")


def maximise(
    problem: Problem, start: np.ndarray, tolerance: float, max_steps: int, watch: Watcher | None = None
) -> Hyperparameters:
    """Runs of L-BFGS-B, until a few steps together gain less than `tolerance`. The value never falls."""
    search = LBFGS(problem.at(start), attrgetter("gradient"), tolerance, _PATIENCE, watch)
    while len(start) and np.isfinite((origin := search.best).value):
        # Far from an optimum the gradient outgrows the curvature, and a full step would silence parts of a kernel.
        scale = (problem.step_sizes(origin.position) ** -2 + np.abs(origin.gradient)) ** -0.5
        lower = np.maximum(problem.space.lower - origin.position, -_REACH)
        upper = np.minimum(problem.space.upper - origin.position, _REACH)
        steps = min(_STEPS_PER_RUN, max_steps + 1 - len(search.values))
        options = {"maxiter": steps, "maxcor": 40, "maxls": 10, "ftol": 0.0, "gtol": 0.01 * tolerance}
        is_at_edge = np.abs(search.run(origin.moved, scale, lower, upper, **options)).max() > 0.999 * _REACH
        if (search.has_stalled and not is_at_edge) or search.best.value - origin.value < tolerance:
            break
        if len(search.values) > max_steps:
            return replace(search.best, converged=False)
    return search.best


def tabulate(optima: list[Hyperparameters]) -> dict[str, np.ndarray]:
    space = optima[0].problem.space
    rows = [{"objective": point.value, "starts": point.starts} | space.values(point.position) for point in optima]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _distinct(problem: Problem, found: list[Hyperparameters]) -> list[Hyperparameters]:
    """Best first, without failures. Points on one plateau or ridge count once, as do relabellings of equal parts."""

    def is_same(better: Hyperparameters, worse: Hyperparameters) -> bool:
        between = (better.position + share * (worse.position - better.position) for share in (0.5, 0.85))
        return better.value - worse.value < _SAME_VALUE or all(
            problem.value(position) > worse.value - _VALLEY for position in between
        )

    kept: list[Hyperparameters] = []
    for optimum in sorted((point for point in found if np.isfinite(point.value)), key=by_value, reverse=True):
        number = next((number for number, better in enumerate(kept) if is_same(better, optimum)), None)
        if number is None:
            kept.append(optimum)
        else:
            kept[number] = replace(kept[number], starts=kept[number].starts + optimum.starts)
    return kept


def _suitable_starts(problem: Problem) -> list[np.ndarray]:
    """The given values, and the best few of those that suit the data. Each has its best noise variance."""
    space, divisors = problem.space, _NOISE_DIVISORS if problem.space.is_noise.any() else (1.0,)

    def best_of(positions: list[np.ndarray]) -> Hyperparameters:
        return max((problem.at(position, with_gradient=False) for position in positions), key=by_value)

    with_other_noise = [np.where(space.is_noise, space.start(1.0, divisor), space.given) for divisor in divisors]
    given = best_of([*with_other_noise, space.given])
    lengthscales = _LONGEST_START, *starting_lengthscales(*problem.objective.sampled_inputs())[::-1]
    starts = [given, *(best_of([space.start(length, divisor) for divisor in divisors]) for length in lengthscales)]
    # Equal values are equal starts.
    distinct = {round(start.value, 6): start.position for start in sorted(starts, key=by_value, reverse=True)}
    return list((dict(list(distinct.items())[:_OPTIMISED_STARTS]) | {round(given.value, 6): given.position}).values())


@dataclass(frozen=True)
class MultiStart:
    num_restarts: int
    tolerance: float
    max_steps: int
    rng: np.random.Generator

    def _rough(self, problem: Problem, start: np.ndarray) -> Hyperparameters:
        """Under the weak prior, which keeps each part of a kernel alive until the others have found their places."""
        guided = replace(problem, prior=problem.prior or "defaults")
        optimum = maximise(guided, start, max(_ROUGH_TOLERANCE, self.tolerance), self.max_steps)
        return problem.at(optimum.position, with_gradient=False)

    def choose(self, problems: Sequence[Problem]) -> tuple[Problem, list[Hyperparameters]]:
        """The problem whose rough optima on a sample of the rows are best, and those."""
        samples = [problem.subsampled() for problem in problems]
        found = [[self._rough(sample, start) for start in _suitable_starts(sample)] for sample in samples]
        number = int(np.argmax([max(map(by_value, optima)) for optima in found]))
        return problems[number], found[number]

    def optima(
        self, problem: Problem, rough: list[Hyperparameters], watch: Watcher | None = None
    ) -> list[Hyperparameters]:
        """The distinct optima, best first; without restarts, the best alone. `watch` sees the steps to the best."""
        sample = problem.subsampled()
        if self.num_restarts:
            starts = [optimum.position for optimum in rough]
            starts += [problem.space.random_start(self.rng) for _ in range(self.num_restarts)]
            rough = [maximise(sample, start, self.tolerance, self.max_steps) for start in starts]
        found = _distinct(sample, rough)[: None if self.num_restarts else 1]
        if len(found) > 1 and sample.objective is not problem.objective:
            found = _distinct(problem, [self.refined(problem, optimum) for optimum in found])
        best = self.refined(problem, found[0], watch) if found else None
        if best is None or not np.isfinite(best.value):
            raise ValueError(
                "The covariance is not positive definite at any start. Check that the kernel's fixed values suit the "
                "units of X and Y, and allow more noise."
            )
        return [best, *found[1:]]

    def refined(self, problem: Problem, rough: Hyperparameters, watch: Watcher | None = None) -> Hyperparameters:
        optimum = maximise(problem, rough.position, self.tolerance, self.max_steps, watch)
        if not np.isfinite(optimum.value):  # more rows can need more noise to be factorised
            noisier = np.where(problem.space.is_noise, problem.space.typical, rough.position)
            optimum = maximise(problem, noisier, self.tolerance, self.max_steps, watch)
        return replace(optimum, starts=rough.starts)
