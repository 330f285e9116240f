"""From a tree of GPflow kernels to one formula. Parts without a closed form here are left to GPflow."""

from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np
from gpflow import kernels

from mogp.kernels import library
from mogp.kernels.formulas import features, leaves
from mogp.kernels.formulas.coordinates import Layout, Slot, Values
from mogp.kernels.formulas.leaves import DIAGONAL, Formula, Result
from mogp.linalg import ops
from mogp.linalg.batched import tensor
from mogp.linalg.ops import Array

_SMOOTH = (kernels.SquaredExponential, kernels.RationalQuadratic)
SHIFT_INVARIANT = (kernels.Stationary, kernels.Periodic, library.FactorAnalysis)
_SIMPLE: dict[type, Any] = {
    kernels.Constant: leaves.constant,
    kernels.White: leaves.white,
    library.FunctionalANOVA: leaves.anova,
}
_TAPED_MATRICES = 12


def compile_kernel(kernel: Any, centre: np.ndarray, layout: Layout) -> Formula:
    """Distances lose all precision far from the origin, so they are taken about `centre` [D]."""
    kind = type(kernel)
    if kind in _COMBINATIONS:
        parts = [compile_kernel(part, centre, layout) for part in kernel.kernels]
        return partial(_COMBINATIONS[kind], kernel, parts)
    formula = _leaf(kernel, centre[kernel.active_dims])
    if formula is not None:
        return partial(_sliced, formula, kernel.active_dims)
    slots = [layout.slots[id(parameter)] for parameter in kernel.trainable_parameters]
    return partial(_taped, kernel, slots, centre if isinstance(kernel, SHIFT_INVARIANT) else 0.0)


def count_matrices(kernel: Any, centre: np.ndarray) -> int:
    """The most arrays of K's size that the formula keeps for its gradient."""
    if type(kernel) in _COMBINATIONS:
        return 2 + sum(count_matrices(part, centre) for part in kernel.kernels)
    if _leaf(kernel, centre[kernel.active_dims]) is None:
        return _TAPED_MATRICES + 2 * len(centre) * isinstance(kernel, kernels.Periodic | kernels.Cosine)
    return 1 if type(kernel) in (kernels.SquaredExponential, library.FactorAnalysis, *_SIMPLE) else 4


def _radial(kernel: Any, centre: np.ndarray) -> tuple[Any, features.FeatureMap] | None:
    """The kernel that holds the profile and the variance, and the features whose distances it takes."""
    kind = type(kernel)
    if kind in (*_SMOOTH, *leaves.MATERNS):
        return kernel, partial(features.scaled, kernel, centre)
    if kind is library.FactorAnalysis:
        return kernel, partial(features.projected, kernel, centre)
    if kind is kernels.Periodic:
        base = type(kernel.base_kernel)
        if base in _SMOOTH or (base in leaves.MATERNS and len(centre) == 1):  # GPflow sums a Matérn's distances
            return kernel.base_kernel, partial(features.circular, kernel, centre)
    return None


def _leaf(kernel: Any, centre: np.ndarray) -> Formula | None:
    kind = type(kernel)
    if kind in _SIMPLE:
        return partial(_SIMPLE[kind], kernel)
    if kind in (kernels.Linear, library.Trend):
        return partial(leaves.linear, partial(features.weighted, kernel.variance, getattr(kernel, "origin", None)))
    if kind is library.NeuralNetwork:
        return partial(leaves.arcsine, kernel, partial(features.spherical, kernel))
    if kind is library.Warped:
        base = _radial(kernel.base_kernel, centre[kernel.base_kernel.active_dims])
        return base and partial(leaves.radial, base[0], partial(features.warped, kernel, base[1]))
    found = _radial(kernel, centre)
    return found and partial(leaves.radial, *found)


def _sliced(formula: Formula, columns: Any, values: Values, A: Array, B: Any) -> Result:
    return formula(values, ops.take_columns(A, columns), B[:, columns] if isinstance(B, np.ndarray) else B)


def _taped(kernel: Any, slots: list[Slot], shift: Any, values: Values, A: Array, B: Any) -> Result:
    others = tensor(B - shift) if isinstance(B, np.ndarray) else None
    callable_kernel = kernel if ops.on_host(A) else values.frozen(kernel)
    evaluate = partial(callable_kernel, tensor(A - shift), others, full_cov=B is not DIAGONAL)
    return values.taped(slots, evaluate) if ops.on_host(A) else (evaluate(), lambda G, total: None)


def _combined(kernel: Any, parts: list[Formula], values: Values, A: Array, B: Any) -> Result:
    """A sum or a product."""
    (matrices, backs), is_sum = zip(*(part(values, A, B) for part in parts), strict=True), type(kernel) is kernels.Sum

    def back(G: np.ndarray, total: np.ndarray) -> None:
        for number, part_back in enumerate(backs):
            part_back(G if is_sum else reduce(mul, matrices[:number] + matrices[number + 1 :], G), total)

    return reduce(add if is_sum else mul, matrices), back


def _change_points(kernel: Any, parts: list[Formula], values: Values, A: Array, B: Any) -> Result:
    """Σ_k s_k(x) k_k(x, x') s_k(x'), where the window s_k is the product of a rising and a falling sigmoid."""
    if A.shape[1] != 1:
        raise ValueError("ChangePoints takes a single input.")
    matrices, backs = zip(*(part(values, A, B) for part in parts), strict=True)
    order, steepness = np.argsort(values[kernel.locations]), values[kernel.steepness]
    offsets = [X - values[kernel.locations][order] for X in (A, B if isinstance(B, np.ndarray) else A)]
    steps = [ops.sigmoid(offset * steepness) for offset in offsets]
    left, right = (ops.pad(step, [1], 1.0) * ops.concat([1 - step, ops.filled(step[:, :1], 1.0)], 1) for step in steps)

    def pair(first: Array, second: Array) -> Array:
        return first * second if B is DIAGONAL else first[:, None] * second

    def back(G: np.ndarray, total: np.ndarray) -> None:
        by_logs = np.empty_like(left), np.empty_like(right)  # of the windows
        for k, (K, part_back) in enumerate(zip(matrices, backs, strict=True)):
            part_back(windowed := G * pair(left[:, k], right[:, k]), total)
            cells = windowed * K
            by_logs[0][:, k], by_logs[1][:, k] = (cells, cells) if B is DIAGONAL else (cells.sum(1), cells.sum(0))
        for by_log, step, offset in zip(by_logs, steps, offsets, strict=True):
            by_argument = by_log[:, 1:] * (1 - step) - by_log[:, :-1] * step
            values.add(total, kernel.steepness, (by_argument * offset).sum(0))
            values.add(total, kernel.locations, (-steepness * by_argument.sum(0))[np.argsort(order)])

    return reduce(add, (K * pair(left[:, k], right[:, k]) for k, K in enumerate(matrices))), back


_COMBINATIONS: dict = {kernels.Sum: _combined, kernels.Product: _combined, kernels.ChangePoints: _change_points}
