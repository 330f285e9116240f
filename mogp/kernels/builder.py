"""From an expression to a GPflow kernel. What the expression leaves open is set to suit the data."""

from collections.abc import Sequence
from typing import Any

import gpflow
import numpy as np
from gpflow import kernels

from mogp.kernels import library
from mogp.kernels.expression import Node, parse
from mogp.kernels.formulas.roles import roles
from mogp.kernels.periods import likely_period
from mogp.kernels.stationary import centre_and_spread

_CLASSES = {"se": "SquaredExponential", "rq": "RationalQuadratic"}  # the other names only lack their capital
_ATTRIBUTES = {"lengthscale": "lengthscales", "weight_variance": "weight_variances"}
_STRUCTURE = ("inputs", "isotropic", "rank", "order", "knots")
_MOST_PAIRED_INPUTS = 40


def as_gpflow(
    kernel: Any, X: np.ndarray, Y: np.ndarray | None = None, names: Sequence[Any] | None = None, level: float = 1.0
) -> Any:
    """An expression as a kernel of variance about `level` on X; anything else as it is. Y [N, P] suggests periods."""
    if not isinstance(kernel, str):
        return kernel
    node, builder = parse(kernel).located(X.shape[1], names), _Builder(X, Y)
    with gpflow.config.as_context(gpflow.config.Config(float=np.float64)):
        built = builder.build(node, has_variance=True)
        for role in roles(built, *centre_and_spread(X), level):
            if id(role.parameter) not in builder.chosen:
                role.parameter.assign(np.broadcast_to(role.typical, role.parameter.shape))
    return built


class _Builder:
    def __init__(self, X: np.ndarray, Y: np.ndarray | None) -> None:
        self._X, self._Y = X, Y
        self.chosen: set[int] = set()  # the parameters whose values are settled

    def build(self, node: Node, has_variance: bool) -> kernels.Kernel:
        """Only a product's first factor needs a variance of its own."""
        if node.name == "+":
            return kernels.Sum([self.build(part, has_variance or number > 0) for number, part in enumerate(node.parts)])
        if node.name == "*":
            return kernels.Product([self.build(part, has_variance and not n) for n, part in enumerate(node.parts)])
        if node.name == "warp":
            base = self.build(node.parts[0], has_variance)
            return library.Warped.spanning(base, self._X, *node.settings.get("knots", ()))
        kernel = self._leaf(node)
        variance = _parameter(kernel, "variance")
        if not has_variance and "variance" not in node.settings and np.prod(variance.shape) == 1:
            gpflow.set_trainable(variance, False)
        for key, values in node.settings.items():
            if key not in _STRUCTURE:
                self._choose(parameter := _parameter(kernel, key), values)
                gpflow.set_trainable(parameter, key not in node.fixed)
        return kernel

    def _choose(self, parameter: gpflow.Parameter, values: Sequence[float]) -> None:
        if len(values) > np.prod(parameter.shape):
            raise ValueError("An isotropic kernel has one lengthscale. Give one, or omit isotropic.")
        parameter.assign(np.broadcast_to(np.squeeze(values), parameter.shape))
        self.chosen.add(id(parameter))

    def _leaf(self, node: Node) -> kernels.Kernel:
        columns = list(node.settings["inputs"]) if "inputs" in node.settings else None
        X = self._X[:, columns or slice(None)]
        D = X.shape[1]
        ones = np.ones(D) if D > 1 and node.settings.get("isotropic") != (True,) else 1.0
        match node.name:
            case "constant" | "white":
                return getattr(kernels, node.name.title())()
            case "linear":
                return library.Trend(ones, X.mean(0), columns)
            case "nn":
                return library.NeuralNetwork(weight_variances=ones, origin=X.mean(0), active_dims=columns)
            case "fa":
                return library.FactorAnalysis.of_rank(node.settings.get("rank", (1,))[0], D, active_dims=columns)
            case "anova":
                (order,) = node.settings.get("order", (2,))
                if order == 2 and D > _MOST_PAIRED_INPUTS:
                    raise ValueError(f"anova pairs at most {_MOST_PAIRED_INPUTS} inputs, not {D}. Set order=1.")
                return library.FunctionalANOVA(D, order, active_dims=columns)
            case "periodic":
                kernel = kernels.Periodic(kernels.SquaredExponential(lengthscales=ones, active_dims=columns), ones)
                if self._Y is not None and "period" not in node.settings:
                    self._choose(kernel.period, [likely_period(x, self._Y) for x in X.T])
                return kernel
        return getattr(kernels, _CLASSES.get(node.name, node.name.title()))(lengthscales=ones, active_dims=columns)


def _parameter(kernel: kernels.Kernel, key: str) -> gpflow.Parameter:
    if isinstance(kernel, library.FunctionalANOVA) and key == "variance":
        return kernel.variances
    owner = kernel.base_kernel if isinstance(kernel, kernels.Periodic) and key != "period" else kernel
    return getattr(owner, _ATTRIBUTES.get(key, key))
