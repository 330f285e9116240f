"""Fits the hyperparameters of a regression with one kernel, and integrates over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inference.exact.blocks import OutputBlock, split_blocks
from mogp.inference.exact.objectives import ExactObjective, noise_variance
from mogp.inference.exact.sparse import SparseObjective, collapsed_elbo
from mogp.inference.shared.progress import Report, SweepRecord
from mogp.inference.tuning.integral import Integral, integrate
from mogp.inference.tuning.optima import MultiStart, Watcher, by_value, tabulate
from mogp.inference.tuning.problem import Hyperparameters, Problem
from mogp.inference.tuning.space import Space
from mogp.linalg import dense
from mogp.posteriors.base import Posterior
from mogp.posteriors.exact import ExactPosterior, Regression, SparsePosterior

if TYPE_CHECKING:
    from mogp.kernels.gpflow_kernel import GPflowKernel

TYPICAL_NOISE = 0.1  # as a share of the outputs' variance
_MOST_PLACEMENTS = 3  # of the inducing points
_CANDIDATES_PER_POINT = 3  # from which they are chosen
_WORTH_MOVING = 1.0  # nats
_INTEGRAL_RESTARTS = 4


def optimiser_step(bound: float, objective: float, posterior: Callable[[], Posterior]) -> SweepRecord:
    return SweepRecord(bound, 0, posterior, lambda: {"objective": objective})


@dataclass(frozen=True)
class RegressionFit:
    X: np.ndarray
    Y: np.ndarray  # [N, P], in the user's units less the prior mean,
    scale: float  # and of about this size
    white: "GPflowKernel"
    objective: str | None

    def problem(self, signal: "GPflowKernel", prior: str | None = None) -> Problem:
        space = Space((signal.unmoved(), self.white.unmoved()), (self.scale**2, TYPICAL_NOISE * self.scale**2))
        kind = "evidence" if self.objective in (None, "map") else str(self.objective)
        return Problem(space, ExactObjective(self._blocks, kind), "values" if self.objective == "map" else prior)

    @cached_property
    def _blocks(self) -> list[OutputBlock]:
        return split_blocks(self.X, self.Y)

    def check_memory(self, num_matrices: int, mend: str) -> None:
        dense.check_memory([len(block.X) for block in self._blocks], num_matrices, mend)

    def run(
        self,
        signals: Sequence["GPflowKernel"],
        num_inducing: int | None,
        search: MultiStart,
        report: Report,
        warm: bool,
    ) -> tuple[Regression, bool]:
        """The posterior at the best optimum of the best of these kernels, and whether the optimiser converged.

        A warm fit has one kernel, and starts from where it and the noise stand.
        """

        def watch(point: Hyperparameters) -> None:
            in_standard_units = point.log_evidence + np.count_nonzero(~np.isnan(self.Y)) * np.log(self.scale)
            report(optimiser_step(in_standard_units, point.value, lambda: self.posterior([point])))

        problem, *others = map(self.problem, signals)
        if self.objective is None:
            given = problem.space.given
            optima = [self._with_points(problem, given, num_inducing, search.rng).at(given, with_gradient=False)]
            if not np.isfinite(optima[0].value):
                raise ValueError("The covariance is not positive definite with these values. Give more noise.")
        elif warm:
            optima = self._optima(problem, [problem.start_from((signals[0], self.white))], num_inducing, search, watch)
        else:
            optima = self._optima(*search.choose([problem, *others]), num_inducing, search, watch)
        watch(optima[0])
        return self.posterior(optima), optima[0].converged

    def _optima(
        self, problem: Problem, rough: list[Hyperparameters], count: int | None, search: MultiStart, watch: Watcher
    ) -> list[Hyperparameters]:
        """The `count` inducing points, if any, are placed anew for as long as that raises the ELBO."""
        problem = self._with_points(problem, max(rough, key=by_value).position, count, search.rng)
        optima = search.optima(problem, rough, watch)
        for _ in range(_MOST_PLACEMENTS - 1 if count else 0):
            problem = self._with_points(problem, optima[0].position, count, search.rng)
            if problem.value(optima[0].position) < optima[0].value + _WORTH_MOVING:
                break
            optima[0] = search.refined(problem, optima[0], watch)
        return list(map(self._rescaled, optima)) if self.objective == "loo_squared" else optima

    def _with_points(
        self, problem: Problem, position: np.ndarray, count: int | None, rng: np.random.Generator
    ) -> Problem:
        """With the rows that explain most of the kernel's variance as inducing points; fewer if they explain all."""
        if count is None:
            return problem
        signal, count = problem.space.at(position)[0], min(count, len(self.X))
        sizes = [min(_CANDIDATES_PER_POINT * count, len(self.X)), *[count] * len(self._blocks)]
        dense.check_memory(sizes, signal.num_matrices, "Lower num_inducing.")
        points = Basis.select(signal, rng.permutation(self.X), 0.0, count, count).points
        return replace(problem, objective=SparseObjective(self._blocks, points=points))

    def _rescaled(self, optimum: Hyperparameters) -> Hyperparameters:
        """The squared error is blind to the covariance's size, so that is set to match the leave-one-out errors."""
        space = optimum.problem.space
        signal, white = space.at(optimum.position)
        mean, variance = ExactPosterior(signal, white, 1.0, {}, self.X, self.Y).leave_one_out()
        factor = max(np.nanmean(np.square(self.Y - mean) / variance), 1e-30)
        position = optimum.position + space.amplitudes * np.log(factor)
        value, _, log_evidence = optimum.problem.objective(space.at(position), False)
        return replace(optimum, position=position, value=value, log_evidence=log_evidence)

    def posterior(self, optima: list[Hyperparameters]) -> Regression:
        problem = optima[0].problem
        signal, white = problem.space.at(optima[0].position)
        common = signal, white, self.scale, tabulate(optima)
        if not isinstance(problem.objective, SparseObjective):
            return ExactPosterior(*common, self.X, self.Y)
        basis, outputs = Basis(signal, problem.objective.points), [block.outputs for block in self._blocks]
        solved = [collapsed_elbo(basis, block, noise_variance(white)[0]) for block in self._blocks]
        return SparsePosterior(*common, basis.points, outputs, [q.mean for q in solved], [q.factor for q in solved])


def marginalise(posterior: ExactPosterior, search: MultiStart) -> tuple[Problem, Integral]:
    """The evidence times the prior, and its integral around the modes reached from the fit and from restarts."""
    fit = RegressionFit(posterior.X, posterior.Y, posterior.scale, posterior.white, "evidence")
    problem = fit.problem(posterior.signal, "coordinates")
    search = replace(search, num_restarts=max(search.num_restarts, _INTEGRAL_RESTARTS), tolerance=0.01)
    optima = search.optima(problem, [problem.start_from((posterior.signal, posterior.white))])
    return problem, integrate(problem, optima, search.rng)
