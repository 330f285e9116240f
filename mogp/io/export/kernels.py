"""Fitted kernels as functions that can be traced."""

from collections.abc import Callable
from typing import Any, NamedTuple


class GraphKernel(NamedTuple):
    matrix: Callable[..., Any]
    diagonal: Callable[..., Any]


def graph_kernel(kernel: Any) -> GraphKernel:
    return GraphKernel(lambda X, Z: kernel.matrix(X, Z)[0], lambda X: kernel.diagonal(X)[0])
