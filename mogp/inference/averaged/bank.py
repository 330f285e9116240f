"""The kernels to try on a table: fixed ones on several views of its inputs, and some that are fitted to its outputs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from mogp.inference.averaged.metric import Columns, MetricEvidence
from mogp.kernels.viewed import InputView, ViewedKernel, rank_knots

_TREND = 0.03  # enough to carry on a trend that spans the rows, and too little to matter otherwise
_LAPLACE_SPANS, _SMOOTH_SPANS = (0.5, 2.5), (1.0, 1 / 3)  # lengthscales in the median distance between rows
_BANDS = (0, 1, 2, 4, 8, 16, 32)  # principal components between these share a kernel
_WHOLE_ROWS, _SAMPLED_ROWS = 250, 200  # kernels are fitted on all of a table within the one, or else on the other
_SHEARED_INPUTS, _SEPARATE_INPUTS = 10, 60  # with more, one column cannot tell that many parameters apart
_MOST_OUTPUTS, _MOST_FAILURES = 12, 3  # outputs are given kernels of their own until so many in a row gain nothing


def plain_kernel(
    view: InputView, X: np.ndarray, family: str, span: float, metric: Any = 1.0, **rest: Any
) -> ViewedKernel:
    return replace(ViewedKernel(view, _TREND, family, np.atleast_1d(metric)), **rest).spanning(X, span)


def _views(X: np.ndarray) -> list[InputView]:
    """The last that is not whitened is the unskewed one."""
    standard, unskewed = InputView.standard(X), InputView.unskewed(X)
    views = [standard] if np.array_equal(standard.width, unskewed.width) else [standard, unskewed]
    U = standard(X)
    are_collinear = np.isfinite(standard.spread).sum() > 2 and np.linalg.norm(U, 2) ** 2 > 2 * len(X)
    return [standard.whitened(X), *views] if are_collinear else views


def _with_shear(fit: MetricEvidence) -> Iterator[MetricEvidence]:
    yield fit
    if 1 < (D := fit.columns.U.shape[1]) <= _SHEARED_INPUTS and (sheared := fit.sheared()).value > fit.value + D:
        yield sheared


def _separate(shared: MetricEvidence, X: np.ndarray, Y: np.ndarray) -> list[MetricEvidence]:
    """Kernels of these columns' own, if the evidence prefers them to the shared one with another noise ratio."""
    columns = Columns.of(shared.columns.view, X, Y)
    shifts = np.outer([-4.0, -2.0, 0.0, 2.0, 4.0], np.eye(len(shared.parameters))[0])
    tied = max((MetricEvidence(columns, shared.parameters + shift) for shift in shifts), key=lambda fit: fit.value)
    fits = _with_shear(MetricEvidence.fitted(columns, shared.parameters))
    return [fit for fit in fits if fit.value > tied.value + 1 + 0.5 * columns.U.shape[1]]


def _sample(X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some rows, in random order. Copies of a row would pass for a sign that there is no noise."""
    rows = rng.permutation(np.flatnonzero(~np.isnan(Y).any(1)))
    rows = rows if len(rows) <= _WHOLE_ROWS else rows[:_SAMPLED_ROWS]
    return rows[np.sort(np.unique(np.hstack([X[rows], Y[rows, :8]]), axis=0, return_index=True)[1])]


def candidate_kernels(
    X: np.ndarray, Y: np.ndarray, filled: np.ndarray, scores: np.ndarray, rng: np.random.Generator
) -> list[ViewedKernel]:
    """Y has some of the outputs. `filled` has the fullest block of them, and `scores` its principal components."""
    views, rows = _views(X), _sample(X, filled, rng)
    pooled = [MetricEvidence.fitted(Columns.of(view, X[rows], filled[rows])) for view in views]
    shared = min(pooled, key=lambda fit: np.log(fit.left_out_squares().sum()) + fit.optimism)
    fits = pooled + list(_with_shear(shared))[1:]
    if Y.shape[1] > 1 and shared.columns.U.shape[1] <= _SEPARATE_INPUTS:
        for first, last in pairwise(_BANDS):
            if first < scores.shape[1] > 1:
                band = scores[rows, first:last]
                fits += _separate(shared, X[rows], band / band.std(0))
        failures = 0
        for column in Y[:, :_MOST_OUTPUTS].T:
            if failures < _MOST_FAILURES and len(seen := _sample(X, column[:, None], rng)) > 5:
                fits += (found := _separate(shared, X[seen], column[seen, None]))
                failures = 0 if found else failures + 1

    def optimism(fit: MetricEvidence) -> float:
        """Rows beyond the fit's sample have none."""
        return fit.optimism * (1.0 if len(X) <= _WHOLE_ROWS else _SAMPLED_ROWS / len(X))

    kernels = [replace(fit.pruned().kernel, optimism=optimism(fit)) for fit in fits if np.isfinite(fit.value)]
    for view in views:
        kernels.append(ViewedKernel(view, 10.0))
        kernels += [plain_kernel(view, X, "SquaredExponential", span) for span in _SMOOTH_SPANS]
        kernels += [plain_kernel(view, X, "Matern12", span) for span in _LAPLACE_SPANS]
    knots = rank_knots(views[-1](X))
    for fit, power, ranks in [(shared, 1.0, None), *((pooled[-1], power, knots) for power in (0.0, 0.5, 1.0))]:
        view, metric, rest = fit.columns.view, fit.kernel.metric**power, {"optimism": power * optimism(fit) / 2}
        kernels += [plain_kernel(view, X, "Matern12", span, metric, knots=ranks, **rest) for span in _LAPLACE_SPANS]
    return kernels
