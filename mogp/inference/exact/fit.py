"""Fits the hyperparameters of a regression with one kernel, and integrates over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inference.exact.objectives import ExactObjective, noise_variance
from mogp.inference.exact.sparse import SparseObjective, solve_block
from mogp.inference.exact.tasks import split_blocks
from mogp.inference.shared.progress import Report
from mogp.inference.tuning.integral import Integral, integrate
from mogp.inference.tuning.optima import Optimum, Search, climb, tabulate
from mogp.inference.tuning.problem import Problem, Score
from mogp.inference.tuning.space import Space
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.linalg import dense
from mogp.posteriors.base import Posterior
from mogp.posteriors.exact import ExactPosterior, Regression, SparsePosterior

TYPICAL_NOISE = 0.1  # as a share of the outputs' variance
_MOST_PLACEMENTS = 3  # of the inducing points
_CANDIDATES_PER_POINT = 3  # from which they are chosen
_WORTH_MOVING = 1.0  # nats
_INTEGRAL_RESTARTS = 4


@dataclass(frozen=True)
class Step:
    """The fit after one step of the climb."""

    bound: float
    objective: float
    posterior: Callable[[], Posterior]
    num_latents = 0

    def terms(self) -> dict[str, float]:
        return {"objective": self.objective}

    def training_scores(self) -> dict[str, float]:
        return {}


def standing(problem: Problem, *kernels: GPflowKernel) -> Optimum:
    """Where fitted kernels stand, as a start. It is scored on a sample of the rows, as rough optima are."""
    position = np.concatenate([kernel.parameters for kernel in kernels]).clip(problem.space.lower, problem.space.upper)
    return Optimum(position, problem.smaller().score(position, False))


class RegressionFit:
    def __init__(self, X: np.ndarray, Y: np.ndarray, scale: float, white: GPflowKernel, objective: str | None) -> None:
        """Y [N, P] is in the user's units less the prior mean, and of about the size `scale`."""
        self._X, self._Y, self._scale, self._white, self._objective = X, Y, scale, white, objective
        self._exact = ExactObjective(split_blocks(X, Y), "evidence" if objective in (None, "map") else str(objective))

    def check_memory(self, num_matrices: int, mend: str) -> None:
        dense.check_memory([len(block.X) for block in self._exact.blocks], num_matrices, mend)

    def problem(self, signal: GPflowKernel, prior: str | None = None) -> Problem:
        space = Space((signal, self._white.unmoved()), (self._scale**2, TYPICAL_NOISE * self._scale**2))
        return Problem(space, self._exact, "values" if self._objective == "map" else prior)

    def run(
        self, signals: Sequence[GPflowKernel], num_inducing: int | None, search: Search, report: Report, is_warm: bool
    ) -> tuple[Regression, bool]:
        """The posterior at the best optimum of the best of these kernels, and whether the climb to it ended.

        A warm fit has one kernel, and climbs from where it and the noise stand.
        """

        def watch(problem: Problem, position: np.ndarray, score: Score) -> None:
            in_standard_units = score.log_evidence + np.count_nonzero(~np.isnan(self._Y)) * np.log(self._scale)
            report(Step(in_standard_units, score.value, lambda: self.posterior(problem, [Optimum(position, score)])))

        problems = [self.problem(signal.unmoved()) for signal in signals]
        if self._objective is None:
            problem = self._placed(problems[0], problems[0].space.given, num_inducing, search.rng)
            optima = [Optimum(problem.space.given, problem.score(problem.space.given, False))]
            if not np.isfinite(optima[0].score.value):
                raise ValueError("The covariance is not positive definite with these values. Give more noise.")
        else:
            problem, rough = (
                (problems[0], [standing(problems[0], signals[0], self._white)]) if is_warm else search.choose(problems)
            )
            problem = self._placed(
                problem, max(rough, key=lambda own: own.score.value).position, num_inducing, search.rng
            )
            optima = search.optima(problem, rough, watch)
            for _ in range(_MOST_PLACEMENTS - 1 if num_inducing else 0):
                moved = self._placed(problem, optima[0].position, num_inducing, search.rng)
                if moved.score(optima[0].position, False).value < optima[0].score.value + _WORTH_MOVING:
                    break
                problem, best = moved, climb(moved, optima[0].position, search.tolerance, search.max_steps, watch)
                optima[0] = best._replace(starts=optima[0].starts)
        if self._objective == "loo_squared":
            optima = [self._rescaled(problem, optimum) for optimum in optima]
        watch(problem, optima[0].position, optima[0].score)
        return self.posterior(problem, optima), optima[0].converged

    def _placed(self, problem: Problem, position: np.ndarray, count: int | None, rng: np.random.Generator) -> Problem:
        if count is None:
            return problem
        signal, count = problem.space.at(position)[0], min(count, len(self._X))
        sizes = [min(_CANDIDATES_PER_POINT * count, len(self._X)), *[count] * len(self._exact.blocks)]
        dense.check_memory(sizes, signal.num_matrices, "Lower num_inducing.")
        return replace(problem, objective=SparseObjective.placed(self._exact, signal, rng.permutation(self._X), count))

    def _rescaled(self, problem: Problem, optimum: Optimum) -> Optimum:
        """The squared error is blind to the covariance's size, so that is set by the leave-one-out log probability."""
        factor = max(self._exact.error_scale(problem.space.at(optimum.position)), 1e-30)
        position = optimum.position + problem.space.amplitudes * np.log(factor)
        score = self._exact(problem.space.at(position), False)
        return optimum._replace(position=position, score=score)

    def posterior(self, problem: Problem, optima: list[Optimum]) -> Regression:
        signal, white = problem.space.at(optima[0].position)
        common = signal, white, self._scale, tabulate(problem, optima)
        if not isinstance(problem.objective, SparseObjective):
            return ExactPosterior(*common, self._X, self._Y)
        basis, blocks = Basis(signal, problem.objective.points), self._exact.blocks
        means, factors, _, _ = zip(*(solve_block(basis, own, noise_variance(white)[0]) for own in blocks), strict=True)
        return SparsePosterior(*common, basis.points, [block.outputs for block in blocks], list(means), list(factors))


def posterior_density(posterior: ExactPosterior) -> Problem:
    """The evidence times the prior, as a density of the coordinates."""
    fit = RegressionFit(posterior.X, posterior.Y, posterior.scale, posterior.white, "evidence")
    return fit.problem(posterior.signal.unmoved(), "coordinates")


def marginalise(posterior: ExactPosterior, search: Search) -> tuple[Problem, Integral]:
    """The integral over the hyperparameters, around the modes that climbs from the fit and from restarts reach."""
    problem = posterior_density(posterior)
    search = replace(search, num_restarts=max(search.num_restarts, _INTEGRAL_RESTARTS), tolerance=0.01)
    optima = search.optima(problem, [standing(problem, posterior.signal, posterior.white)])
    return problem, integrate(problem, optima, search.rng)
