"""The setting `output_kinds`: which outputs have a kind, the warp of each, and which others look as if they had one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri
from scipy.stats import rankdata

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import cut_tiles, fit_pilot
from mogp.kernels.stationary import Stationary
from mogp.linalg import ops
from mogp.linalg.batched import inverse
from mogp.models import settings
from mogp.posteriors.cell_sites import log_mass, log_normal
from mogp.prediction.kinds import SUPPORTS, OutputKind, check_kinds, is_outside
from mogp.prediction.scaling import Scaling
from mogp.support.wording import listed

KINDS_NOTE = "Consider output_kinds"
CONTINUOUS = "continuous"
_SMOOTHED_ROWS, _WARP_ROWS = 800, 5000
_FULLY_FITTED, _FEW_STEPS = 32, 4
_GLANCED_CELLS = 200_000
# Of log c, λ, the log of 1 / b - 1, and the log of the noise's deviation. c is relative to the typical amount.
_SHAPE_START, _SHAPE_SPREADS = np.array([-1.0, 0.3, -3.0, -0.5]), np.array([3.0, 0.5, 3.0, 3.0])
_SHAPE_LIMITS = [(-15.0, 5.0), (1e-3, 1.0), (-15.0, 3.0), (-9.0, 3.0)]
_COEFFICIENT_SPREAD = 10.0


def kind_names(setting: Any, schema: Schema) -> np.ndarray:
    """Each output's kind [P]."""
    names = np.full(schema.num_outputs, CONTINUOUS, object)
    if setting is None:
        return names
    if not isinstance(setting, str | Mapping):
        raise ValueError(
            f'output_kinds is {setting!r}. Give one kind for all, or a dict such as {{"visits": "count"}}.'
        )
    for output, name in setting.items() if isinstance(setting, Mapping) else [(None, setting)]:
        names[schema.positions(output)] = settings.one_of("A kind in output_kinds", name, *SUPPORTS, CONTINUOUS)
    return names


def _smoothed(X: np.ndarray, Y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each output, some of its values [n], and their normal scores and roots [n, 2] as other cells predict.

    One quickly fitted kernel serves: the warp needs only to know roughly where an output is high and where it is low.
    """
    rng, counts = np.random.default_rng(0), np.count_nonzero(~np.isnan(Y), 0)
    scores = ndtri(rankdata(Y, axis=0, nan_policy="omit") / (counts + 1))
    data = Observations.group(X, scores / np.maximum(np.nanstd(scores, 0), 0.1))
    pilot, found = fit_pilot(cut_tiles(data, rng), Stationary.for_inputs(X, "Matern52")), {}
    for group, pattern in enumerate(data.patterns):
        rows = rng.permutation(np.flatnonzero(pattern))[:_WARP_ROWS]
        used = rows[:_SMOOTHED_ROWS]
        K = np.asarray(pilot.kernel.matrix(X[rows], X[used])[0]) * pilot.variance
        precision = inverse(ops.add_diagonal(K[: len(used)], pilot.noise + 1e-6 * pilot.variance))[0]
        smoother = K @ precision
        smoother[: len(used)] = np.eye(len(used)) - precision / precision.diagonal()[:, None]
        for output in data.order[data.groups == group]:
            targets = np.column_stack([scores[used, output], np.sqrt(Y[used, output])])
            found[output] = Y[rows, output], smoother @ (targets - targets.mean(0)) + targets.mean(0)
    return [found[output] for output in range(Y.shape[1])]


def _fitted_warp(name: str, y: np.ndarray, smoothed: np.ndarray, optima: list[np.ndarray]) -> tuple[float, ...]:
    """c, λ and b of the likeliest censored regression on the smoothed values; and the mean and deviation of its t.

    `optima` collects those of a kind's first outputs. Any more outputs take only a few steps from their median.
    """
    typical = y[y > 0].mean()
    expected = np.minimum(np.square(smoothed[:, 1].clip(0)), y.max())

    def regression(parameters: np.ndarray) -> tuple[OutputKind, np.ndarray, float]:
        log_offset, power, log_slack, log_deviation, *coefficients = parameters
        bend = (name == "fraction") / (1 + np.exp(log_slack))
        kind = OutputKind(name, np.zeros(1, int), typical * np.exp(log_offset), power, bend)
        warped, anchor = kind.warp(y), kind.warp(expected)
        unit = warped.std() + 1e-3 * warped.mean()
        mean = warped.mean() + unit * (coefficients[0] + coefficients[1] * smoothed[:, 0])
        return kind, mean + coefficients[2] * (anchor - anchor.mean()), unit * np.exp(log_deviation)

    def loss(parameters: np.ndarray) -> float:
        kind, mean, deviation = regression(parameters)
        lower, upper = kind.bounds(y) - mean
        exact, censored = lower == upper, lower < upper
        value = log_mass(lower[censored] / deviation, upper[censored] / deviation).sum()
        value += (log_normal(lower[exact], deviation**2) + kind.log_slope(y[exact])).sum()
        distances = np.append((parameters[:4] - _SHAPE_START) / _SHAPE_SPREADS, parameters[4:] / _COEFFICIENT_SPREAD)
        return (0.5 * distances @ distances - value) / len(y)

    limits = [*_SHAPE_LIMITS, *[(None, None)] * 3]
    is_first = len(optima) < _FULLY_FITTED
    start, steps = ([*_SHAPE_START, 0.0, 0.0, 0.5], 200) if is_first else (np.median(optima, 0), _FEW_STEPS)
    best = minimize(loss, start, method="L-BFGS-B", bounds=limits, tol=1e-7, options={"maxiter": steps}).x
    optima += [best] * is_first
    kind, mean, deviation = regression(best)
    return float(kind.offset), float(kind.power), float(kind.bend), mean.mean(), np.hypot(mean.std(), deviation)


@ops.host_work()
def _warps(names: np.ndarray, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """[5, K]: as `_fitted_warp`. A binary output needs no warp, and one that is zero throughout shows none."""
    positive, seen = np.count_nonzero(Y > 0, 0), np.count_nonzero(~np.isnan(Y), 0)
    ones = np.ones(len(names))
    warps = np.array([ones, ones, 0 * ones, ndtri((positive + 0.5) / (seen + 1)), ones])
    if len(shaped := np.flatnonzero((names != "binary") & (positive > 0))):
        optima: dict[str, list[np.ndarray]] = {name: [] for name in SUPPORTS}
        for k, (y, smoothed) in zip(shaped, _smoothed(X, Y[:, shaped]), strict=True):
            warps[:, k] = _fitted_warp(names[k], y, smoothed, optima[names[k]])
    return warps


def with_kinds(scaling: Scaling, names: np.ndarray, X: np.ndarray, Y: CheckedTable) -> Scaling:
    for position in np.flatnonzero((names != CONTINUOUS) & scaling.logged):
        raise ValueError(f"{Y.column(position)} is in both log_outputs and output_kinds. Take it out of one.")
    for name in filter(SUPPORTS.get, dict.fromkeys(names)):
        check_kinds(Y, name, np.flatnonzero(names == name))
    positions, centre, scale = np.flatnonzero(names != CONTINUOUS), scaling.centre.copy(), scaling.scale.copy()
    if not len(positions):
        return scaling
    *shapes, centre[positions], scale[positions] = _warps(names[positions], X, Y.values[:, positions])
    members = {name: names[positions] == name for name in SUPPORTS if name in names}
    kinds = tuple(OutputKind(name, positions[are], *(part[are] for part in shapes)) for name, are in members.items())
    return replace(scaling, centre=centre, scale=scale, modelled=np.union1d(scaling.modelled, positions), kinds=kinds)


def _stop_at_one(Y: np.ndarray) -> np.ndarray:
    """Which columns have 1 as a bound, and not by the chance of their units, of few rows, or of min-max scaling."""
    top = np.fmax.reduce(Y, 0)
    is_rescaled = (np.count_nonzero(Y == 0, 0) == 1) & (np.count_nonzero(Y == 1, 0) == 1)
    others_cross = ((top > 1) & (top < 1.5)).any()  # as in a field, some of whose cells happen to stay below
    return (top > 0.5) & (np.count_nonzero(Y >= 0, 0) >= 20) & ~is_rescaled & ~others_cross


def likely_kinds(Y: np.ndarray, positions: np.ndarray, scaling: Scaling, schema: Schema) -> list[str]:
    """A note on the outputs at `positions` that look like a kind, and whose Gaussians would leave its range."""
    Y = Y[:: 1 + Y.size // _GLANCED_CELLS if len(Y) > 200 else 1]
    is_plain = ~(scaling.logged | scaling.has_kind)[positions] & (scaling.places(positions) >= 0)
    candidates = np.flatnonzero(is_plain & (np.fmin.reduce(Y, 0) > -1e-9))
    Y, positions = Y[:, candidates].round(9), positions[candidates]
    centre, reach = scaling.centre[positions], 2 * scaling.scale[positions]
    is_near_zero = centre < reach
    likely = {
        "binary": np.ones(len(positions), bool),
        "count": is_near_zero,
        "fraction": (is_near_zero | (centre + reach > 1)) & _stop_at_one(Y),
        "nonnegative": np.count_nonzero(Y == 0, 0) > np.maximum(0.02 * np.count_nonzero(Y >= 0, 0), 1),
    }
    found, is_open = [], np.count_nonzero(Y > 0, 0) > 1
    for name, is_likely in likely.items():
        if (looks := is_open & is_likely & ~is_outside(name, Y).any(0)).any():
            found.append(f'"{name}" for {listed(schema.labels_at(positions[looks]))}')
        is_open &= ~looks
    return [f"{KINDS_NOTE}, which keeps predictions in range: {'; '.join(found)}."] if found else []
