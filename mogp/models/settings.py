"""Checks on constructor settings. They run in `fit`, as scikit-learn expects."""

from numbers import Integral, Real
from typing import Any, overload

import numpy as np

from mogp.algebra.kernel import Kernel

MOST_LATENTS = 200
MOST_INDUCING = 8000


@overload
def whole_number(name: str, value: Any, least: int, most: float = ...) -> int: ...
@overload
def whole_number(name: str, value: Any, least: int, most: float = ..., *, auto: bool) -> int | None: ...
def whole_number(name: str, value: Any, least: int, most: float = np.inf, *, auto: bool = False) -> int | None:
    """The value, or None for "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        allowed = f"from {least} to {most:,}" if most < np.inf else f"of at least {least}"
        raise ValueError(f"{name} is {value!r}. Give a whole number {allowed}" + (", or 'auto'." if auto else "."))
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} is {value!r}. Give a positive number.")
    return float(value)


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if np.ndim(value) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Give one of {', '.join(map(repr, choices))}.")
    return value


def kernel(name: str, value: Any, X: np.ndarray) -> Kernel | None:
    """From a GPflow kernel or an expression."""
    if value is None:
        return None
    from mogp.algebra.gpflow_kernel import GPflowKernel  # a fit with the default kernels need not import GPflow
    from mogp.kernels.builder import as_gpflow

    return GPflowKernel.for_inputs(X, as_gpflow(value, X), name)


def kernels(name: str, value: Any, X: np.ndarray) -> tuple[Kernel | None, ...]:
    """From one kernel, or a list of them."""
    return tuple(kernel(name, own, X) for own in (value if isinstance(value, list | tuple) else [value]))


def effort(model: Any) -> tuple[int | None, float, int]:
    """The model's `num_inducing`, `tolerance` and `max_sweeps`."""
    return (
        whole_number("num_inducing", model.num_inducing, 1, MOST_INDUCING, auto=True),
        positive_number("tolerance", model.tolerance),
        whole_number("max_sweeps", model.max_sweeps, 1),
    )


def num_latents(value: Any, kernels: tuple[Kernel | None, ...]) -> int | None:
    """The number asked for, or implied by a list of kernels; None if it is left to the data."""
    count = whole_number("num_latents", value, 1, MOST_LATENTS, auto=True)
    if len(kernels) == 1:
        return count
    if not kernels or count not in (None, len(kernels)):
        raise ValueError(f"kernel lists {len(kernels)} kernels. Give one, or set num_latents to match.")
    return len(kernels)
