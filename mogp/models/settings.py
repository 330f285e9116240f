"""Checks on constructor settings. They run in `fit`, as scikit-learn expects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mogp.inference.plan import WITH_SITES, Request
from mogp.kernels.protocol import Kernel
from mogp.support.checks import one_of as one_of
from mogp.support.checks import positive_number as positive_number
from mogp.support.checks import whole_number as whole_number

MOST_LATENTS = 200
MOST_INDUCING = 8000


def with_solver(request: Request, solver: Any) -> Request:
    """With the choices in the setting `solver`: a name, or a dict of that, a backend and sizes."""
    choices = dict(solver) if isinstance(solver, Mapping) else {"name": solver}
    name = one_of("solver", choices.pop("name", "auto"), "auto", *request.solvers)
    backend = one_of("backend", choices.pop("backend", "auto"), "auto", "numpy", "tensorflow")
    for key, value in choices.items():
        choices[key] = whole_number(one_of("A key of solver", key, "sample_size", "batch_size"), value, 1)
    return replace(request, name=None if name == "auto" else name, backend=backend, **choices)


def with_sites(request: Request, cause: str, strategy: Any) -> Request:
    """With only the solvers that take a site for each cell. `cause` names the argument that calls for them."""
    if request.name not in (None, *WITH_SITES) or strategy is not None:
        refused = "strategy=" if strategy is not None else f'solver="{request.name}"'
        raise ValueError(f"{cause} is not available with {refused}. Omit that, and the table is fitted whole.")
    return replace(request, solvers=tuple(name for name in request.solvers if name in WITH_SITES), stacks=False)


def kernel(name: str, value: Any, X: np.ndarray) -> Kernel | None:
    """From a GPflow kernel or an expression."""
    if value is None:
        return None
    from mogp.kernels.builder import as_gpflow
    from mogp.kernels.gpflow_kernel import GPflowKernel  # a fit with the default kernels need not import GPflow

    return GPflowKernel.for_inputs(X, as_gpflow(value, X), name)


def kernels(name: str, value: Any, X: np.ndarray) -> tuple[Kernel | None, ...]:
    """From one kernel, or a list of them."""
    return tuple(kernel(name, given, X) for given in (value if isinstance(value, list | tuple) else [value]))


def stopping(model: Any) -> tuple[float, int]:
    """The model's `tolerance` and `max_sweeps`."""
    return positive_number("tolerance", model.tolerance), whole_number("max_sweeps", model.max_sweeps, 1)


def effort(model: Any) -> tuple[int | None, float, int]:
    """The model's `num_inducing`, `tolerance` and `max_sweeps`."""
    return whole_number("num_inducing", model.num_inducing, 1, MOST_INDUCING, auto=True), *stopping(model)


def num_latents(value: Any, kernels: tuple[Kernel | None, ...]) -> int | None:
    """The number asked for, or implied by a list of kernels; None if it is left to the data."""
    count = whole_number("num_latents", value, 1, MOST_LATENTS, auto=True)
    if len(kernels) == 1:
        return count
    if not kernels or count not in (None, len(kernels)):
        raise ValueError(f"kernel lists {len(kernels)} kernels. Give one, or set num_latents to match.")
    return len(kernels)
