"""The closed forms of single kernels.

Each takes inputs A [N, D] and B [M, D], and gives K [N, M] with a function that adds the pullback of a gradient by K to
a total. B is None for A itself, and DIAGONAL for k(a, a) [N]. Nobody may write to K, or to the gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gpflow import kernels
from scipy.linalg.blas import dgemm

from mogp.kernels import matern
from mogp.kernels.formulas.coordinates import Values
from mogp.kernels.formulas.features import FeatureMap
from mogp.linalg import ops
from mogp.linalg.ops import Array

Result = tuple[Array, Callable[[np.ndarray, np.ndarray], None]]
Formula = Callable[[Values, Array, Any], Result]
DIAGONAL = object()

_SUBTRACTED_UP_TO = 6  # features; with more, a matrix product is faster than exact differences
_ANOVA_CHUNK = 200_000  # values
MATERNS = (kernels.Exponential, kernels.Matern12, kernels.Matern32, kernels.Matern52)


def _times(A: Array, B: np.ndarray, transposed: bool = False) -> Array:
    """A B, or Aᵀ B. NumPy's BLAS has threads of its own, which would fight with those of SciPy's LAPACK."""
    return dgemm(1.0, B.T, A.T, trans_b=transposed).T if ops.on_host(A) else ops.matmul(A, B, transposed)


def _inner(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i->", first.ravel(), second.ravel()))


def _squared_distances(a: Array, b: np.ndarray) -> Array:
    is_few = b.shape[1] <= _SUBTRACTED_UP_TO
    squares = matern.squared_distances(a, b, np.full(b.shape[1], is_few), 1.0, a, _times)
    if is_few:
        return squares
    if a is b:
        np.fill_diagonal(squares, 0.0)
    return np.maximum(squares, 0.0, out=squares) if ops.on_host(a) else ops.maximum(squares, 0.0)


def _profile(shape: Any, values: Values, squares: Array) -> tuple[Array, Callable]:
    """k at squared distances, which are overwritten; and a map from G to -2 G dk/dr², as a matrix and a factor."""
    kind, variance = type(shape), values[shape.variance]
    if kind is kernels.RationalQuadratic:
        alpha = values[shape.alpha]
        squares *= 0.5 / alpha
        logs = ops.log1p(squares)
        K = ops.exp(logs * -alpha, overwrite=True) * variance

        def rational(G: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, float]:
            weighted = G * K
            by_logs = _inner(weighted, logs)
            weighted /= 1 + squares
            values.add(total, shape.alpha, _inner(weighted, squares) - by_logs)
            return weighted, 1.0

        return K, rational
    # GPflow's Exponential is a Matérn-1/2 of twice the lengthscale. FactorAnalysis is a squared exponential.
    family, stretch = ("Matern12", 0.25) if kind is kernels.Exponential else (kind.__name__, 1.0)
    family = family if kind in MATERNS else "SquaredExponential"
    squares *= stretch * matern.DISTANCE_FACTORS[family]
    K, slope, factor = matern.profile(family, squares, variance)
    return K, lambda G, _: (G * slope(), stretch * factor)


def radial(shape: Any, embed: FeatureMap, values: Values, A: Array, B: Any) -> Result:
    """The profile and variance of the kernel `shape`, at the distances between features."""
    if B is DIAGONAL:
        return constant(shape, values, A, B)
    a, by_a = embed(values, A)
    b, by_b = (a, by_a) if B is None else embed(values, B)
    K, slope = _profile(shape, values, _squared_distances(a, b))

    def back(G: np.ndarray, total: np.ndarray) -> None:
        values.add(total, shape.variance, _inner(G, K) / values[shape.variance])
        S, factor = slope(G, total)
        for side, other, by_side, transposed in ((a, b, by_a, False), (b, a, by_b, True)):
            sums = _times(S, np.column_stack([other, np.ones(len(other))]), transposed)
            by_side(factor * (sums[:, :-1] - side * sums[:, -1:]), total)

    return K, back


def linear(embed: FeatureMap, values: Values, A: Array, B: Any) -> Result:
    a, by_a = embed(values, A)
    if B is DIAGONAL:
        return ops.dot(a, a, 1), lambda G, total: by_a(2 * G[:, None] * a, total)
    b, by_b = (a, by_a) if B is None else embed(values, B)

    def back(G: np.ndarray, total: np.ndarray) -> None:
        by_a(_times(G, b), total)
        by_b(_times(G, a, transposed=True), total)

    return _times(a, b.T), back


def arcsine(kernel: Any, embed: FeatureMap, values: Values, A: Array, B: Any) -> Result:
    (sines, by_sines), variance = linear(embed, values, A, B), values[kernel.variance]
    sines = ops.clip(sines, 1e-15 - 1, 1 - 1e-15)
    K = ops.arcsin(sines) * variance

    def back(G: np.ndarray, total: np.ndarray) -> None:
        values.add(total, kernel.variance, _inner(G, K) / variance)
        by_sines(G * variance / np.sqrt(1 - sines * sines), total)

    return K, back


def _filled(A: Array, B: Any, value: Any) -> Array:
    column = ops.filled(A[:, 0], value)
    return column if B is DIAGONAL else column[:, None] * np.ones(len(A if B is None else B))


def constant(kernel: Any, values: Values, A: Array, B: Any) -> Result:
    return _filled(A, B, values[kernel.variance]), lambda G, total: values.add(total, kernel.variance, G.sum())


def white(kernel: Any, values: Values, A: Array, B: Any) -> Result:
    if B is DIAGONAL:
        return constant(kernel, values, A, B)
    if B is not None:
        return _filled(A, B, 0.0), lambda G, total: None
    K = np.diag(np.full(len(A), values[kernel.variance]))
    return K, lambda G, total: values.add(total, kernel.variance, G.trace())


def anova(kernel: Any, values: Values, A: Array, B: Any) -> Result:
    """In chunks of rows, so that memory does not grow with the number of inputs."""
    singles, lengthscales, D = values[kernel.variances], values[kernel.lengthscales], kernel.num_inputs
    if A.shape[1] != D:
        raise ValueError(f"FunctionalANOVA was built for {D} inputs, and is given {A.shape[1]}.")
    pairs = np.zeros((D, D))
    pairs[kernel.pairs] = pairs[kernel.pairs[::-1]] = values[kernel.pair_variances]
    B = A if B is None else B
    size = max(_ANOVA_CHUNK // (D * (1 if B is DIAGONAL else len(B))), 1)
    chunks = [slice(start, start + size) for start in range(0, len(A), size)] if ops.on_host(A) else [slice(None)]

    def parts(rows: slice) -> tuple[Array, Array, Any]:
        """Each input's squared distances, its kernel, and the pairs' factor on that kernel [D, cells]."""
        a = ops.transpose(A[rows])
        differences = 0 * a if B is DIAGONAL else a[:, :, None] - B.T[:, None]
        squares = (ops.reshape(differences, [D, -1]) / lengthscales[:, None]) ** 2
        single = ops.exp(-0.5 * squares)
        return squares, single, pairs @ single if kernel.order == 2 else 0.0

    def back(G: np.ndarray, total: np.ndarray) -> None:
        for rows in chunks:
            squares, single, paired = parts(rows)
            weighted = single * G[rows].ravel()
            values.add(total, kernel.variances, weighted.sum(1))
            by_lengthscales = np.einsum("dc,dc->d", weighted * (singles[:, None] + paired), squares) / lengthscales
            values.add(total, kernel.lengthscales, by_lengthscales)
            if kernel.order == 2:
                values.add(total, kernel.pair_variances, (weighted @ single.T)[kernel.pairs])

    K = ops.concat(
        [ops.total(single * (0.5 * paired + singles[:, None]), 0) for _, single, paired in map(parts, chunks)], 0
    )
    return K if B is DIAGONAL else ops.reshape(K, [-1, len(B)]), back
