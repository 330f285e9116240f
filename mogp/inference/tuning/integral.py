"""The evidence with the hyperparameters integrated out: Laplace's approximation, corrected by importance sampling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

from mogp.inference.tuning.problem import Hyperparameters, Problem

_DIFFERENCE = 1e-3  # of a step size
_NEGLIGIBLE = 8.0  # nats below the best mode
_FREEDOM = 5.0  # of the proposals' tails
_ROUNDS = 4
_ENOUGH_ERROR = 0.04  # nats


class Mode(NamedTuple):
    position: np.ndarray
    covariance: np.ndarray
    log_mass: float


def laplace(problem: Problem, optimum: Hyperparameters) -> Mode:
    """The Gaussian at an optimum, from differences of the gradient. It is nowhere wider than the widest prior."""
    scale, size = problem.step_sizes(optimum.position), len(optimum.position)
    if not size:
        return Mode(optimum.position, np.zeros((0, 0)), optimum.value)
    moved = [problem.at(optimum.position + step).gradient for step in np.diag(_DIFFERENCE * scale)]
    curvature = (optimum.gradient - np.array(moved)) / (_DIFFERENCE * scale[:, None])
    # The stiffer parameter's row has the smaller error.
    curvature = np.where(scale[:, None] < scale, curvature, curvature.T)
    precisions, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    precisions = np.maximum(precisions, problem.space.width.max() ** -2.0)
    log_mass = optimum.value + 0.5 * float(np.log(2 * np.pi / precisions).sum())
    return Mode(optimum.position, (axes / precisions) @ axes.T, log_mass)


class Integral(NamedTuple):
    log_evidence: float
    standard_error: float
    positions: np.ndarray  # [S, K]
    weights: np.ndarray  # [S], normalised
    root: np.ndarray  # of the posterior's covariance [K, K]

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """[count, K], equally weighted."""
        return self.positions[resampled(self.weights, count, rng)]


def resampled(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: each index appears within one of `count` times its weight."""
    return np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)


def integrate(problem: Problem, optima: Sequence[Hyperparameters], rng: np.random.Generator) -> Integral:
    """Adaptive multiple importance sampling (Cornuet et al. 2012), started from a Student-t at each optimum.

    Each later round adds a proposal with the weighted samples' moments. All samples are weighed against all proposals.
    """
    modes = sorted((laplace(problem, optimum) for optimum in optima), key=lambda mode: -mode.log_mass)
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    origin, size = modes[0].position, len(modes[0].position)
    if not size:
        return Integral(modes[0].log_mass, 0.0, np.zeros((1, 0)), np.ones(1), np.zeros((0, 0)))
    # Work where the best mode is standard normal: a period can be known a million times better than the rest.
    root, batch = np.linalg.cholesky(modes[0].covariance), 150 + 15 * size
    whiten = np.linalg.inv(root)
    shares = 0.5 * softmax([mode.log_mass for mode in modes]) + 0.5 / len(modes)
    new = [
        (multivariate_t(whiten @ (mode.position - origin), whiten @ mode.covariance @ whiten.T, _FREEDOM, True), count)
        for mode, count in zip(modes, np.ceil(batch * shares).astype(int), strict=True)
    ]
    proposals, points, values = list[tuple](), np.zeros((0, size)), np.zeros(0)
    for _ in range(_ROUNDS):
        drawn = np.vstack([proposal.rvs(count, rng).reshape(count, size) for proposal, count in new])
        values = np.append(values, [problem.value(origin + root @ point) for point in drawn])
        proposals, points = proposals + new, np.vstack([points, drawn])
        log_weights = values - logsumexp([q.logpdf(points) + np.log(count) for q, count in proposals], 0)
        weights = softmax(log_weights)
        effective, mean = 1 / (weights @ weights), weights @ points
        trust = effective / (effective + size)
        covariance = trust * ((points - mean).T * weights) @ (points - mean) + (1 - trust) * np.eye(size)
        error = float(np.sqrt(max(1 / effective - 1 / len(points), 0.0)))
        if error < _ENOUGH_ERROR:
            break
        new = [(multivariate_t(mean, covariance, _FREEDOM), batch)]
    log_evidence = float(logsumexp(log_weights) + np.log(root.diagonal()).sum())
    return Integral(log_evidence, error, origin + points @ root.T, weights, root @ np.linalg.cholesky(covariance))
