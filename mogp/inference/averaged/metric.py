"""A kernel's lengthscales, roughness and trend, fitted by the evidence of a few columns that share it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mogp.inference.shared.lbfgs import LBFGS
from mogp.inference.shared.lengthscales import row_spacing
from mogp.kernels import matern
from mogp.kernels.viewed import InputView, ViewedKernel, squared_distances
from mogp.linalg import dense, ops
from mogp.linalg.batched import inverse

# The logs of the noise ratio, the trend's variance, the roughness and its shortening come before the metric.
_START, _LOWER, _UPPER = np.log([[1e-2, 0.3, 0.03, 2.0], [1e-11, 1e-6, 1e-10, 0.2], [100.0, 1e3, 100.0, 100.0]])
_NOISY_START = np.append(np.log(0.3), _START[1:])
_TRENDING_START = _START + np.log([1, 10, 1, 1])
_SIMPLER = 2.0  # nats that an input must bring beyond its linear trend
_MOST_LOG_METRIC = 12.0
_SINGLE_STARTS = 30  # inputs, up to which each is tried alone
_STEPS, _TOLERANCE, _FOLDS = 40, 5e-4, 3
_ROWS_PER_PARAMETER, _COLD_ROWS = 3, 50
_SPACINGS = 12.0  # between neighbouring rows, in a short lengthscale
_PULL = 3.0  # the prior's precision for a log lengthscale, times the cells that there are for each


class Columns(NamedTuple):
    view: InputView
    U: np.ndarray  # the viewed inputs [N, D]
    root: np.ndarray  # of Y Yᵀ [N, C]
    worth: float  # the independent columns that they are worth

    @classmethod
    def of(cls, view: InputView, X: np.ndarray, Y: np.ndarray) -> Self:
        products = Y @ Y.T
        count = min(1.5 * np.trace(products) ** 2 / (np.vdot(products, products) + 1e-300), Y.shape[1])
        return cls(view, view(X), Y if Y.shape[1] < len(Y) else dense.semidefinite_root(products), max(count, 1.0))


@dataclass(frozen=True)
class MetricEvidence:
    """With the columns' common scale at its best. The metric is diag(exp θ), after (I + shear) if there is one."""

    columns: Columns
    parameters: np.ndarray

    @classmethod
    def fitted(cls, columns: Columns, *others: np.ndarray) -> "MetricEvidence":
        """From the best of many starts: there is an optimum for each scale in the data, and for each input alone."""
        N, D = columns.U.shape
        finest = max(N ** (1 / D) / 6, 1 / (_SPACINGS * row_spacing(columns.U, np.ones(D))), 1.0)  # rows may cluster
        sizes = np.geomspace(0.3, 1.5 * finest, 3 + int(np.log(finest) / np.log(4)))
        logs = [np.full(D, np.log(size / np.sqrt(D))) for size in sizes]
        starts = [np.append(levels, start) for levels in (_START, _NOISY_START) for start in logs]
        if 1 < D <= _SINGLE_STARTS:
            starts += [np.append(_TRENDING_START, np.where(alone, 0.0, -3.0)) for alone in np.eye(D, dtype=bool)]
        return max((cls(columns, start) for start in [*starts, *others]), key=lambda start: start.value).optimised()

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        levels, logs, shear = np.split(self.parameters, [4, 4 + self.columns.U.shape[1]])
        return np.exp(levels), logs, shear.reshape(-1, len(logs))

    @cached_property
    def kernel(self) -> ViewedKernel:
        levels, logs, shear = self._parts
        metric = (np.eye(len(logs)) + shear) * np.exp(logs) if shear.size else np.exp(logs)
        return ViewedKernel(self.columns.view, float(levels[1]), "SquaredExponential", metric, *levels[2:].tolist())

    @cached_property
    def _solved(self) -> tuple:
        (_, U, root, _), (ratio, trend, roughness, shortening) = self.columns, self._parts[0]
        a = self.kernel.scaled(U)
        squares = squared_distances(a, a)
        rough, slope, _ = matern.profile("Matern32", squares * (3 * shortening**2), roughness)
        smooth, linear = ops.exp(-0.5 * squares, overwrite=True), U @ (U.T * (trend / U.shape[1]))
        precision, log_determinant = inverse(ops.add_diagonal(smooth + rough + linear + 1.0, ratio))
        return a, squares, smooth, rough, slope(), linear, precision, precision @ root, log_determinant

    @cached_property
    def _prior_slope(self) -> np.ndarray:
        """Log lengthscales lie around their mean, the closer the more of them there are for each cell."""
        _, logs, shear = self._parts
        precision = 0.1 + _PULL * len(logs) / (len(self.columns.U) * self.columns.worth)
        return -np.concatenate([np.zeros(4), precision * (logs - logs.mean()), shear.ravel()])

    @cached_property
    def _log_likelihood(self) -> float:
        (_, U, root, count), (*_, solved, log_determinant) = self.columns, self._solved
        deviance = count * (len(U) * np.log(np.vdot(solved, root)) + log_determinant)
        return -0.5 * float(deviance) if np.isfinite(deviance) else -np.inf

    @property
    def value(self) -> float:
        return self._log_likelihood + 0.5 * float(self._prior_slope @ self.parameters)

    def gradient(self) -> np.ndarray:
        (_, U, root, count), ((ratio, _, _, shortening), logs, shear) = self.columns, self._parts
        a, squares, smooth, rough, slope, linear, precision, solved, _ = self._solved
        by_K = (solved * (len(U) / np.vdot(solved, root))) @ solved.T - precision
        by_rough = by_K * slope * (3 * shortening**2)  # by -r² / 2, as is the next
        by_squares = by_rough + by_K * smooth
        levels = ratio * np.trace(by_K), np.vdot(by_K, linear), np.vdot(by_K, rough), -np.vdot(by_rough, squares)
        by_a = 2 * (by_squares @ a - by_squares.sum(1)[:, None] * a)
        by_shear = U[:, : len(shear)].T @ by_a * np.exp(logs)
        return 0.5 * count * np.concatenate([levels, (by_a * a).sum(0), by_shear.ravel()]) + self._prior_slope

    def optimised(self) -> "MetricEvidence":
        origin, (_, U, _, count) = self.parameters, self.columns
        if not np.isfinite(self.value):
            return self
        reach = np.full(len(origin) - 4, _MOST_LOG_METRIC)
        scale = np.concatenate([[3.0, 3.0, 3.0, 1.0], np.ones(U.shape[1]), np.full(len(reach) - U.shape[1], 0.3)])
        bounds = np.append(_LOWER, -reach) - origin, np.append(_UPPER, reach) - origin
        search = LBFGS(self, MetricEvidence.gradient, _TOLERANCE * len(U) * count, patience=3)
        search.run(lambda step: replace(self, parameters=origin + step), scale, *bounds, maxiter=_STEPS, maxls=6)
        return search.best

    def sheared(self) -> "MetricEvidence":
        """Free to turn its axes, as for a front that moves with a sum of inputs."""
        return replace(self, parameters=np.append(self.parameters, np.zeros(self.columns.U.shape[1] ** 2))).optimised()

    def pruned(self) -> "MetricEvidence":
        """With the inputs that matter linearly, or not at all, left to the trend, which goes on beyond the rows."""
        best, (_, logs, shear) = self, self._parts
        for d in np.argsort(logs)[: -1 if len(logs) <= _SINGLE_STARTS and not shear.size else 0]:
            trials = np.tile(best.parameters, (2, 1))
            trials[:, 4 + d], trials[1, 1] = -_MOST_LOG_METRIC, max(trials[1, 1], _TRENDING_START[1])
            trial = max((replace(self, parameters=row) for row in trials), key=lambda fit: fit._log_likelihood)
            if trial._log_likelihood < self._log_likelihood - _SIMPLER:
                break
            best = trial
        return best

    def left_out_squares(self) -> np.ndarray:
        """[N]"""
        *_, precision, solved, _ = self._solved
        return np.square(solved).sum(1) / precision.diagonal() ** 2

    @cached_property
    def optimism(self) -> float:
        """The log of the factor by which leave-one-out squared errors rise at rows that the fit has not seen either."""
        (view, U, root, count), honest = self.columns, self.left_out_squares()
        for fold in range(_FOLDS if len(U) > 1 else 0):
            is_held = np.arange(len(U)) % _FOLDS == fold
            refit = replace(self, columns=Columns(view, U[~is_held], root[~is_held], count))
            if len(U) > _ROWS_PER_PARAMETER * len(self.parameters) or len(U) > _COLD_ROWS:
                refit = refit.optimised()
            else:  # a fit that explains so few rows would explain a part of them too, and stay where it is
                refit = self.fitted(refit.columns).sheared() if self._parts[2].size else self.fitted(refit.columns)
            honest[is_held] = replace(refit, columns=self.columns).left_out_squares()[is_held]
        return float(np.log(np.nan_to_num(honest.sum() / self.left_out_squares().sum(), nan=1.0).clip(1, 1e6)))
