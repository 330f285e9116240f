"""Checks on constructor settings. They run in `fit`, as scikit-learn expects."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from mogp.algebra.kernel import Kernel

MOST_LATENTS = 200
MOST_INDUCING = 8000


def whole_number(name: str, value: Any, least: int, most: float = np.inf, auto: bool = False) -> int | None:
    """The value, or None for "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        allowed = f"from {least} to {most:,}" if most < np.inf else f"of at least {least}"
        raise ValueError(f"{name} is {value!r}. Give a whole number {allowed}" + (", or 'auto'." if auto else "."))
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} is {value!r}. Give a positive number.")
    return float(value)


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if np.ndim(value) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Give one of {', '.join(map(repr, choices))}.")
    return value


def kernel(name: str, value: Any, X: np.ndarray) -> Kernel | None:
    if value is None:
        return None
    from mogp.algebra.gpflow_kernel import GPflowKernel  # whoever passes a kernel has imported GPflow already

    return GPflowKernel.for_inputs(X, value, name)


def kernels(name: str, value: Any, X: np.ndarray) -> tuple[Kernel | None, ...]:
    """From one kernel, or a list of them."""
    return tuple(kernel(name, own, X) for own in (value if isinstance(value, list | tuple) else [value]))
