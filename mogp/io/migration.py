"""Format 1, which release 0.3.0 wrote, in terms of today's records. No other module knows it."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from mogp.io.records import RECORDS

_WISHART_PATHS = 2000
_TAGS = {"columns": "schema", "assets": "schema"}
_FIELDS: dict[str, dict[str, str]] = {}  # by today's tag: the fields that have another name now


def upgrade_content(header: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
    """A regression kept these in the header."""
    return content | {name: header[name] for name in ("converged", "notes") if name in header}


def upgrade_record(tag: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The records within `fields` have been upgraded and built already."""
    tag = _TAGS.get(tag, tag)
    fields = {_FIELDS.get(tag, {}).get(name, name): value for name, value in fields.items()}
    match tag:
        case "basis":
            fields["pinned_whitener"] = _whitener(RECORDS[tag].build(fields))
        case "sparse":
            fields["pinned_whitener"] = _whitener(RECORDS[tag].build(fields).basis)
        case "average":
            del fields["run"]
        case "mixture":
            fields["pinned_whiteners"] = RECORDS[tag].build(fields).whiteners(_whitener)
        case "reweighed":
            return "wishart particles", _wishart_particles(**fields)
    return tag, fields


def _whitener(basis: Any) -> np.ndarray:
    """Format 1 does not hold L⁻¹. Where that depends on rounding, its coefficients go with the one TensorFlow gives."""
    from mogp.linalg.batched import add_diagonal, inverse_root, tensor

    basis = replace(basis, kernel=_with_expanded_distances(basis.kernel))
    if basis.is_well_conditioned:
        return basis.whitener
    K = basis.kernel.matrix(tensor(basis.points))[0]
    return np.asarray(inverse_root(add_diagonal(K, basis.added_variance))[0])


def _with_expanded_distances(kernel: Any) -> Any:
    """That release took every distance from |a|² - 2 a·b + |b|², however many lengthscales the points spanned."""
    from mogp.kernels.stationary import Stationary

    class Expanded(Stationary):
        def is_wide(self, points: np.ndarray, reach: float = 0.0) -> np.ndarray:
            return np.zeros(points.shape[1], bool)

    if isinstance(kernel, Stationary):
        return Expanded(kernel.family, kernel.centre, kernel.spread, kernel.parameters)
    parts = [name for name in ("long", "short", "latent") if hasattr(kernel, name)]
    return (
        replace(kernel, **{name: _with_expanded_distances(getattr(kernel, name)) for name in parts})
        if parts
        else kernel
    )


def _wishart_particles(
    settings: dict[str, Any], fitted: Any, rows: np.ndarray, num_later: int, num_steps: int, **same: Any
) -> dict[str, Any]:
    """A Wishart process held a GPRN's posterior with constant levels, whose paths the later rows weighed."""
    from mogp.volatility.matrices import Factored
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
