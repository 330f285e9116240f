"""Weighs the kernels for each output by their leave-one-out errors, and turns the result into a posterior.

Each kernel predicts the outputs one by one, and also their principal components, which are nodes with constant weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogp.inference.averaged.bank import candidate_kernels, plain_kernel
from mogp.inference.averaged.blocks import TableBlock, block_outputs
from mogp.inference.averaged.errors import changing_scale, error_loadings
from mogp.inference.averaged.weights import combined, stacking_weights
from mogp.inference.plan import SCREENED_BLOCKS, SCREENED_OUTPUTS, SCREENED_ROWS, Shape, stack_sizes
from mogp.kernels.viewed import InputView, ViewedKernel, outwards
from mogp.linalg import ops
from mogp.posteriors.eigenbasis import RATIOS
from mogp.posteriors.stacked import StackedBlock, StackedPosterior

_LEAST_USE = 0.015  # a kernel's mean weight, below which it is dropped
_LIKELIEST_USE = 0.3  # counted for the kernel that gives an output's variance
_BETTER_KERNEL = 0.2  # in deviance per row, by which an output's variances earn another kernel than the others'
_LEAST_NOISE = 0.2  # times the squared share of variance that is not predicted. Ties can hide noise from the evidence
_CHOICES = 6  # the degrees of freedom that choosing ratios, weights and scales takes from the errors
_MOST_COPIES = 1 / 3  # of the rows. Fewer are taken to recur in new data too


@dataclass(frozen=True)
class Weighing:
    """One block's columns are its P outputs, then its K components."""

    block: TableBlock
    kernels: list[ViewedKernel]

    @cached_property
    def _fits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each kernel, the columns with their holes filled, and their noise ratios."""
        fits = []
        for basis in map(self.block.basis, self.kernels):
            Y, ratios = basis.fitted(self.block.Y)
            scores = Y @ self.block.axes.T
            fits.append((np.hstack([Y, scores]), np.append(ratios, basis.best_ratios(scores))))
        return fits

    @cached_property
    def _stacked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernels' weights [J, P + K]; those of outputs and of components [2, P]; and the errors [N, P]."""
        (N, P), axes, seen = self.block.Y.shape, self.block.axes, ~np.isnan(self.block.Y)
        errors = np.empty((len(self.kernels), N, P + len(axes)))
        for E, kernel, fit in zip(errors, self.kernels, self._fits, strict=True):
            E[:] = np.nan_to_num(self.block.basis(kernel).left_out_errors(*fit), nan=1e6) * np.exp(kernel.optimism / 2)
        errors[..., :P] *= seen
        weights = stacking_weights(errors[..., :P])
        direct = combined(errors[..., :P], weights)
        if not len(axes):
            return weights, np.outer([1.0, 0.0], np.ones(P)), direct
        by_component, Y = stacking_weights(errors[..., P:]), self._fits[0][0]
        through = (Y[:, :P] + (combined(errors[..., P:], by_component) - Y[:, P:]) @ axes) * seen
        routes = stacking_weights(both := np.array([direct, through]))
        return np.hstack([weights, by_component]), routes, combined(both, routes)

    @property
    def errors(self) -> np.ndarray:
        return np.where(np.isnan(self.block.Y), np.nan, self._stacked[2])

    @cached_property
    def use(self) -> np.ndarray:
        """[J, P]: each kernel's share in each output. Components count by their part in its variance."""
        weights, routes, _ = self._stacked
        direct, by_component = np.split(weights, [routes.shape[1]], 1)
        parts = np.square(self.block.axes.T) * self._fits[0][0][:, routes.shape[1] :].std(0)
        return direct * routes[0] + by_component @ parts.T / (parts.sum(1) + 1e-300) * routes[1]

    def _coefficients(self) -> np.ndarray:
        """[J, M, P]"""
        (weights, routes, _), found = self._stacked, []
        for kernel, fit, shares in zip(self.kernels, self._fits, weights, strict=True):
            direct, through = np.split(self.block.basis(kernel).coefficients(*fit) * shares, [routes.shape[1]], 1)
            found.append(direct * routes[0] + through @ self.block.axes * routes[1])
        return np.array(found)

    @cached_property
    def likeliest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each output's kernel and noise ratio by the evidence, which tells signal from noise as errors cannot."""
        N, P = self.block.Y.shape
        pairs = zip(self.kernels, self._fits, strict=True)
        deviances = np.array([self.block.basis(k).deviances(Y[:, :P]) + N * k.optimism / 2 for k, (Y, _) in pairs])
        best = deviances.min(1)
        usual = best.sum(1).argmin()
        kernels = np.where(best[usual] - best.min(0) > _BETTER_KERNEL * N, best.argmin(0), usual)
        return kernels, RATIOS[deviances[kernels, :, np.arange(P)].argmin(1)]

    def _likeliest_fits(self) -> tuple[np.ndarray, np.ndarray]:
        """Their coefficients [M, P], and their signal's leave-one-out variances [N, P]."""
        (kernels, ratios), holes = self.likeliest, np.isnan(self.block.Y)
        coefficients, variances = np.empty((len(self.block.points), len(ratios))), np.empty(holes.shape)
        for j in np.unique(kernels):
            basis, outputs = self.block.basis(self.kernels[j]), np.flatnonzero(kernels == j)
            coefficients[:, outputs] = basis.coefficients(self._fits[j][0][:, outputs], ratios[outputs])
            variances[:, outputs] = basis.left_out_variances(holes[:, outputs], ratios[outputs])
        return coefficients, variances

    def _training_misses(self, coefficients: np.ndarray) -> np.ndarray:
        """[P], squared. The average misses by a little even where there is no noise, and intervals must allow it."""
        block, rows = self.block, slice(None, None, 1 + len(self.block.X) // SCREENED_ROWS)
        pairs = zip(self.kernels, coefficients, strict=True)
        misses = block.Y[rows] - sum(kernel(block.X[rows], block.points) @ columns for kernel, columns in pairs)
        return np.nan_to_num(misses**2).mean(0)

    def solved(self) -> tuple[StackedBlock, np.ndarray]:
        """And the signal's variance in each cell [N, P], had it been left out."""
        (kernels, ratios), (alone, variances) = self.likeliest, self._likeliest_fits()
        squares, coefficients = np.nanmean(self.errors**2, 0) + 1e-24, self._coefficients()
        scales = squares / np.mean(variances + ratios, 0, where=~np.isnan(self.block.Y))
        noise = np.maximum(scales * ratios, self._training_misses(coefficients) + _LEAST_NOISE * squares**2)
        used, choices = np.unique(kernels, return_inverse=True)
        spectra = tuple(self.block.basis(self.kernels[j]).spectrum for j in used)
        block = StackedBlock(self.block.outputs, coefficients, spectra, choices, alone, ratios, scales, noise)
        return block, variances * scales


def _without_copies(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Y, with the copies of a row made NaN if they are many and no row differs from another at its inputs."""
    _, first, copies = np.unique(X, axis=0, return_index=True, return_inverse=True)
    if len(first) > (1 - _MOST_COPIES) * len(X) or not np.array_equal(Y[first[copies]], Y, equal_nan=True):
        return Y
    return np.where((first[copies] == np.arange(len(X)))[:, None], Y, np.nan)


@ops.host_work()
def shortlist(X: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> list[ViewedKernel]:
    """The kernels that earn a weight on a part of the table, the most used first. Empty if it cannot be stacked."""
    order = outwards(X)
    X, Y = X[order], _without_copies(X, Y)[order]
    if (groups := block_outputs(Y)) is None:
        return []
    first, part = TableBlock.of(X, Y, groups[0], SCREENED_ROWS), rng.permutation(Y.shape[1])[:SCREENED_OUTPUTS]
    filled = np.full((len(X), len(first.outputs)), np.nan)
    filled[first.rows] = first.Y
    if np.isnan(first.Y).any():
        filled[first.rows] = first.basis(plain_kernel(InputView.unskewed(X), X, "Matern32", 2.0)).fitted(first.Y)[0]
    kernels, uses = candidate_kernels(X, Y[:, part], filled, filled @ first.axes.T, rng), []
    for outputs in groups[:SCREENED_BLOCKS]:
        rows = np.sort(rng.permutation(np.flatnonzero(~np.isnan(Y[:, outputs]).all(1)))[:SCREENED_ROWS])
        outputs = rng.permutation(outputs[~np.isnan(Y[np.ix_(rows, outputs)]).all(0)])[:SCREENED_OUTPUTS]
        weighing = Weighing(TableBlock.of(X[rows], Y[rows], outputs, SCREENED_ROWS), kernels)
        uses.append(weighing.use + _LIKELIEST_USE * np.eye(len(kernels))[:, weighing.likeliest[0]])
    use = np.hstack(uses).mean(1)
    most = stack_sizes(Shape(len(Y), Y.shape[1], X.shape[1]), len(groups))[1]
    return [kernels[j] for j in np.argsort(-use)[:most] if use[j] > _LEAST_USE]


class FittedStack(NamedTuple):
    posterior: StackedPosterior
    use: np.ndarray  # [J, P]

    @property
    def optimism(self) -> np.ndarray:
        """[P]: the factor by which errors fall short at rows that the kernels were fitted on."""
        return np.exp([kernel.optimism / 2 for kernel in self.posterior.kernels]) @ self.use


@ops.host_work()
def fit_stack(kernels: list[ViewedKernel], X: np.ndarray, Y: np.ndarray, may_vary: bool) -> FittedStack | None:
    """None if there are no kernels, or the table is too large or has too many patterns of gaps."""
    distinct = _without_copies(X, Y)
    groups = block_outputs(distinct) if kernels else None
    if groups is None or not (most_points := stack_sizes(Shape(len(Y), Y.shape[1], X.shape[1]), len(groups))[0]):
        return None
    blocks, (errors, signal), use = [], np.full((2, *Y.shape), np.nan), np.empty((len(kernels), Y.shape[1]))
    noise = np.empty(Y.shape[1])
    for outputs in groups:
        weighing = Weighing(TableBlock.of(X, distinct, outputs, most_points), kernels)
        cells = np.ix_(weighing.block.rows, outputs)
        block, signal[cells] = weighing.solved()
        errors[cells], use[:, outputs], noise[outputs] = weighing.errors, weighing.use, block.noise
        blocks.append(block)
    errors /= np.sqrt(signal + noise)
    scale, changes = changing_scale(kernels[0], X, errors, may_vary)
    errors /= np.sqrt(changes)
    counts, has_gaps = (~np.isnan(errors)).sum(0), np.isnan(Y).any(1)
    levels = np.nanmean(errors**2, 0).clip(1e-12)
    errors /= np.sqrt(levels)
    in_holes = np.where(np.isnan(Y), np.nan_to_num(signal), 0.0)[has_gaps]
    levels *= 1 + 2 * _CHOICES / (counts + _CHOICES)
    shared = scale, levels, error_loadings(errors), errors[has_gaps], in_holes
    return FittedStack(StackedPosterior(X, Y, tuple(kernels), tuple(blocks), *shared), use)
