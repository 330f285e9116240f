"""A greedy search over sums and products of kernels, after Duvenaud et al. (2013)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gpflow
import numpy as np
import pandas as pd

from mogp.inference.exact.fit import RegressionFit
from mogp.inference.tuning.integral import laplace
from mogp.inference.tuning.optima import MultiStart
from mogp.kernels.builder import as_gpflow
from mogp.kernels.expression import parse
from mogp.kernels.gpflow_kernel import GPflowKernel
from mogp.models import GP, settings
from mogp.models.given import GivenTable
from mogp.models.gp_training import white_kernel
from mogp.models.one_kernel import SharedUnits
from mogp.posteriors.exact import ExactPosterior

_SINGLE_INPUTS_UP_TO = 4
_MOST_STEPS = 10
_WORTH_A_STEP = 1.0  # nats
_TOLERANCE, _MAX_SWEEPS = 0.01, 200


class KernelSearch(NamedTuple):
    """The best kernel's expression, a `GP` fitted with it, and a table of every kernel tried, best first."""

    expression: str
    model: GP
    table: pd.DataFrame  # each one's step, and its log evidence by Laplace's approximation


class _Factor(NamedTuple):
    expression: str
    fitted: Any = None  # the GPflow kernel to start from


_Structure = tuple[tuple[_Factor, ...], ...]  # a sum of products


class _Trial(NamedTuple):
    log_evidence: float
    structure: _Structure
    posterior: ExactPosterior


def _written(structure: _Structure) -> str:
    return " + ".join(" * ".join(factor.expression for factor in term) for term in structure)


def _neighbours(structure: _Structure, bases: Sequence[str]) -> Iterator[_Structure]:
    """With a base added as a term, as a factor of a term, or in place of a factor; or simplified."""
    for new in map(_Factor, bases):
        yield (*structure, (new,))
        for t, term in enumerate(structure):
            for changed in [(*term, new), *((*term[:f], new, *term[f + 1 :]) for f in range(len(term)))]:
                yield (*structure[:t], changed, *structure[t + 1 :])
    for t, term in enumerate(structure):
        for f in range(len(term)):  # a factor is dropped, or becomes a term of its own
            rest = tuple(filter(None, (*structure[:t], term[:f] + term[f + 1 :], *structure[t + 1 :])))
            yield from filter(None, (rest, (*rest, (term[f],))))


def _leaves(kernel: Any) -> list[Any]:
    is_combined = isinstance(kernel, gpflow.kernels.Sum | gpflow.kernels.Product)
    return [leaf for part in kernel.kernels for leaf in _leaves(part)] if is_combined else [kernel]


def _default_bases(num_inputs: int) -> list[str]:
    if num_inputs == 1:
        return ["se", "matern12", "matern32", "periodic", "linear"]
    singles = range(num_inputs if num_inputs <= _SINGLE_INPUTS_UP_TO else 0)
    of_one_input = [f"{name}(inputs={d})" for name in ("se", "periodic") for d in singles]
    return ["se", "matern12", "matern32", "linear", *of_one_input]


@dataclass(frozen=True)
class _Judge:
    training: SharedUnits
    fit: RegressionFit
    search: MultiStart

    def _start(self, structure: _Structure, Y: np.ndarray) -> GPflowKernel:
        X, names = self.training.modelled[0], self.training.schema.input_names
        kernel = as_gpflow(_written(structure), X, Y, names, self.training.scale**2)
        for leaf, factor in zip(_leaves(kernel), sum(structure, ()), strict=True):
            if factor.fitted is not None:
                for new, old in zip(leaf.parameters, factor.fitted.parameters, strict=True):
                    new.unconstrained_variable.assign(old.unconstrained_variable)
        return GPflowKernel.for_inputs(X, kernel, "kernel")

    def __call__(self, structure: _Structure, residuals: np.ndarray | None) -> _Trial:
        """A new period starts both from the outputs' periodogram, and from that of what the last kernel missed."""
        sources = [self.training.modelled[1]]
        if residuals is not None and any("periodic" in new and not old for new, old in sum(structure, ())):
            sources.append(residuals)
        starts = [self._start(structure, source) for source in sources]
        self.fit.check_memory(starts[0].num_matrices, "Search on a sample of the rows.")
        problem, rough = self.search.choose([self.fit.problem(start, "coordinates") for start in starts])
        best = self.search.optima(problem, rough)[0]
        posterior = self.fit.posterior([best])
        assert isinstance(posterior, ExactPosterior)
        leaves = iter(_leaves(posterior.signal.fitted()))
        fitted = tuple(tuple(_Factor(factor.expression, next(leaves)) for factor in term) for term in structure)
        return _Trial(laplace(problem, best).log_mass, fitted, posterior)


def search_kernels(
    X: Any, Y: Any, bases: Sequence[str] | None = None, max_steps: int = 4, log_outputs: Any = False, seed: int = 0
) -> KernelSearch:
    """Grow a kernel for a `GP`, each step by the change that most raises the evidence, until none gains a nat.

    Args:
        bases: expressions of single kernels. By default se, matern12, matern32, periodic and linear.
        max_steps: the most changes. Each tries every base as a term, as a factor, and in place of each factor; and
            dropping each factor, or making it a term.
    """
    steps = settings.whole_number("max_steps", max_steps, 1, _MOST_STEPS)
    training = SharedUnits(GivenTable(X, Y), log_outputs, "constant")
    (points, values), scale = training.modelled, training.scale
    bases = _default_bases(points.shape[1]) if bases is None else bases
    if isinstance(bases, str) or not bases or any(not isinstance(k, str) or parse(k).name in "+*" for k in bases):
        raise ValueError(f"bases is {bases!r}. Give a list of single kernels, such as ['se', 'periodic(period=1)'].")
    fit = RegressionFit(points, values * scale, scale, white_kernel(None, points, scale), "evidence")
    rng = np.random.default_rng(settings.whole_number("seed", seed, 0))
    judge = _Judge(training, fit, MultiStart(0, _TOLERANCE, _MAX_SWEEPS, rng))
    jacobian = training.scaling.total_log_jacobian(training.Y) + np.count_nonzero(~np.isnan(values)) * np.log(scale)

    rows: dict[tuple, tuple[str, int, float]] = {}
    best, residuals = None, None
    for step in range(1, steps + 1):
        leader = None
        for structure in _neighbours(best.structure if best else (), bases):
            key = tuple(sorted(tuple(sorted(factor.expression for factor in term)) for term in structure))
            if key not in rows:
                trial = judge(structure, residuals)
                rows[key] = _written(structure), step, trial.log_evidence + jacobian
                leader = trial if leader is None or trial.log_evidence > leader.log_evidence else leader
        if leader is None or (best and leader.log_evidence < best.log_evidence + _WORTH_A_STEP):
            break
        best, residuals = leader, values - leader.posterior.leave_one_out()[0]
    assert best is not None
    model = GP(best.posterior.signal.fitted(), log_outputs=log_outputs, seed=seed).fit(X, Y)
    table = pd.DataFrame(list(rows.values()), columns=["kernel", "step", "log_evidence"]).set_index("kernel")
    return KernelSearch(_written(best.structure), model, table.sort_values("log_evidence", ascending=False))
