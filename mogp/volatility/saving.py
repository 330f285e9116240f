"""The records of a forecaster's file, as in `mogp.io.records`, and the forecasters' part of format 1."""

from typing import Any

import numpy as np
from scipy.special import softmax

from mogp.io import migration
from mogp.io.records import RECORDS, Record
from mogp.volatility.matrices import Factored

FORECASTER_RECORDS = RECORDS | {
    "forecaster": Record(
        "mogp.volatility.state:ForecasterState",
        "engine tails parameters converged notes schema calendar num_rows last_seen history convention pending lags "
        "prices left_out",
        units="sizes",
    ),
    "convention": Record("mogp.volatility.panel:Convention", "scale differenced noted_scale"),
    "lagged moments": Record(
        "mogp.volatility.lags:LaggedMoments",
        "basis variances previous products was_seen num_rows num_returns num_pairs",
    ),
    "last prices": Record("mogp.volatility.prices:LastPrices", "stale_after levels dates moves run repeats changes"),
    "calendar": Record("mogp.volatility.dates:Calendar", "last step shift longest_closure"),
    "recalibrated": Record(
        "mogp.volatility.corrections:Recalibrated",
        "filter limits floors latest usual tails realised expected num_days histogram num_waiting",
    ),
    "floored": Record("mogp.volatility.corrections:Floored", "filter limits floors latest usual"),
    "filter": Record(
        "mogp.volatility.filtering:Filter",
        "dynamics weights information size fast_noise slow_noise common nodes alarm counts",
    ),
    "dynamics": Record(
        "mogp.volatility.dynamics:Dynamics",
        "size_gain size_decay noise_gain noise_decay noise_drift common_gain common_decay common_from_market node_gain "
        "market_gain node_decay node_from_common leverage weight_drift slow_mixing weight_gain weight_mixing "
        "weight_decay noise_bound node_bound noise_offset excess_freedom day_spread",
    ),
    "jumps": Record("mogp.volatility.tails:Jumps", "freedom day_spread market_spread market_skew"),
    "student": Record("mogp.volatility.tails:Student", "freedom"),
    "recursion": Record(
        "mogp.volatility.recursions:Recursion", "margins products constant news memory limit shrinkage"
    ),
    "margins": Record("mogp.volatility.recursions:Margins", "variances constant news bad_news memory"),
    "window": Record("mogp.volatility.recursions:Window", "rows shrinkage"),
    "wishart particles": Record(
        "mogp.volatility.wishart_paths:WishartParticles",
        "draws schema window seed rows dates num_steps num_later origins processes",
    ),
    "wishart draws": Record(
        "mogp.volatility.wishart_draws:WishartDraws",
        "features coefficients amplitudes means processes first_row variances memories day_variance",
    ),
    "knot features": Record("mogp.volatility.wishart_draws:KnotFeatures", "kernel knots"),
}
_WISHART_PATHS = 2000


def upgrade_record(tag: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if tag == "reweighed":
        return "wishart particles", _wishart_particles(**fields)
    return migration.upgrade_record(tag, fields)


def _wishart_particles(
    settings: dict[str, Any], fitted: Any, rows: np.ndarray, num_later: int, num_steps: int, **same: Any
) -> dict[str, Any]:
    """A Wishart process held a GPRN's posterior with constant levels, whose paths the later rows weighed."""
    from mogp.volatility.wishart_draws import KnotFeatures, WishartDraws
    from mogp.volatility.wishart_paths import on_knots

    rng, knots, steps = np.random.default_rng(0), np.unique(fitted.typical_inputs, axis=0), np.arange(num_steps)
    if knots.shape[1] == 1 and np.isin(knots, steps).all():  # over time
        knots = np.linspace(num_steps - len(rows), num_steps + 250, 300)[:, None]
    earlier, later = np.split(rows, [len(rows) - num_later])
    X = np.vstack([knots, np.broadcast_to(steps[len(steps) - num_later :, None], (num_later, knots.shape[1]))])
    weights, noise = _wishart_paths(fitted, X, np.isfinite(earlier).sum(0), rng)
    if num_later:
        past = Factored(weights[len(knots) :], noise).ignoring(np.isfinite(later)[:, None])
        squares = np.square(past.whiten(np.nan_to_num(later)[:, None])).sum(-1)
        chosen = rng.choice(len(noise), len(noise), p=softmax(-0.5 * (squares + past.log_determinant()).sum(0)))
        weights, noise = weights[:, chosen], noise[chosen]
    means = np.hstack([np.zeros(weights.shape[1:3]), np.log(noise)])
    features, still = KnotFeatures(settings["weight_kernel"], knots), np.zeros(1 + means.shape[1])
    amplitudes, processes = weights.var(0).mean((0, 2)) + 1e-6, np.tile(still, (len(means), 1, 1))
    constant = WishartDraws(features, np.zeros(0), amplitudes, means, processes, 0, still, still, 0.0)
    draws = on_knots(constant, features, weights[: len(knots)])
    kept = {"rows": rows, "num_later": num_later, "num_steps": num_steps, **same}
    return kept | {"draws": draws, "schema": fitted.schema, "seed": settings["seed"]}


def _wishart_paths(fitted: Any, X: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Draws of W σ_f [N, S, Q, P] and σ_y² [S, P]. A variational fit's levels got inverse gamma errors."""
    from mogp.posteriors.draws import Streams
    from mogp.posteriors.mixture import Mixture

    posterior, scaling, streams = fitted.posterior, fitted.scaling, Streams(0)
    parts: list[Any] = [part for part, _ in posterior.parts()] if isinstance(posterior, Mixture) else [posterior]
    each = -(-_WISHART_PATHS // len(parts))
    weights = [part.weights.sampler(X, streams)(each) * np.sqrt(part.nodes.noise)[:, None] for part in parts]
    W = np.asarray(scaling.widen(np.concatenate(weights, 1))) * scaling.scale
    noise = np.repeat([np.asarray(scaling.widen(part.noise, 1.0)) for part in parts], each, 0) * scaling.scale**2
    if not isinstance(posterior, Mixture):
        noise *= (counts + 2) / rng.chisquare(counts + 4, noise.shape)
        W *= np.sqrt((counts.max() + 2) / rng.chisquare(counts.max() + 4, (*W.shape[1:3], 1)))
    return W, noise
