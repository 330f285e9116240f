"""Posterior paths of a Wishart process, and how they take in new rows between fits."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from mogp.models import GPRN
from mogp.posteriors.draws import Streams
from mogp.posteriors.mixture import Mixture
from mogp.prediction.fitted import FittedModel
from mogp.volatility.matrices import Covariance, Dense, Factored

NUM_PATHS = 1000
_LOOKAHEAD = 40  # steps for which paths are drawn at a time
_FEWEST_EFFECTIVE = 0.02  # of the paths
_ROWS_PER_INDUCING_POINT, _INDUCING_POINTS = 10, (20, 100)
NO_DATE = np.datetime64("NaT", "us")


def fit_network(settings: dict[str, Any], X: Any, returns: np.ndarray) -> GPRN:
    # Left to itself, a fit that starts smooth keeps two or three inducing points, and so never finds faster changes.
    count = int(np.clip(len(returns) // _ROWS_PER_INDUCING_POINT, *_INDUCING_POINTS))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its advice names other settings
        model = GPRN(**settings, num_inducing=count).fit(X, returns)
    if not model.converged_:
        mend = "Raise num_draws." if settings["inference"] == "ess" else "Try another kernel, or fewer latents."
        warnings.warn(f"The Wishart process has not converged. {mend}", ConvergenceWarning, stacklevel=2)
    return model


def _level_errors(counts: Any, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draws of a variance over its estimate from `counts` rows: inverse gamma, with mean 1."""
    return (counts + 2) / rng.chisquare(counts + 4, shape)


@dataclass(eq=False)
class Reweighed:
    """The posterior at the last fit. Later rows weigh its paths, until so few count that it is fitted again."""

    settings: dict[str, Any]  # of the GPRN
    window: int
    fitted: FittedModel
    rows: np.ndarray  # [window + later, P]
    dates: np.ndarray  # of those rows, in UTC; NaT where not known
    num_later: int  # of them that the fit has not seen
    num_steps: int  # the input of the next row

    def __post_init__(self) -> None:
        self._paths: Factored | None = None

    def draw(self, X: np.ndarray, seed: int) -> Factored:
        """Posterior draws [S, N] of Σ(x) = W(x) diag(σ_f²) W(x)ᵀ + diag(σ_y²), joint over the rows of X."""
        posterior, scaling = self.fitted.posterior, self.fitted.scaling
        parts: list[Any] = [part for part, _ in posterior.parts()] if isinstance(posterior, Mixture) else [posterior]
        streams, each, loadings, noises = Streams(seed), -(-NUM_PATHS // len(parts)), [], []
        for part in parts:
            deviations = np.sqrt(part.nodes.noise)
            weights = part.weights.sampler(X, streams)(each) * deviations[:, None]  # [N, S, Q, P]
            loadings.append(np.asarray(scaling.widen(weights)).swapaxes(0, 1) * scaling.scale)
            noises.append(np.tile(np.asarray(scaling.widen(part.noise, 1.0)) * scaling.scale**2, (each, 1)))
        loading, noise = np.concatenate(loadings), np.concatenate(noises)
        if not isinstance(posterior, Mixture):  # the variational fit's levels are points, so they get their errors here
            rng, counts = np.random.default_rng(seed), np.isfinite(self.rows[: len(self.rows) - self.num_later]).sum(0)
            noise *= _level_errors(counts, noise.shape, rng)
            loading *= np.sqrt(_level_errors(counts.max(), (NUM_PATHS, 1, loading.shape[2], 1), rng))
        return Factored(loading, np.broadcast_to(noise[:, None], (len(noise), len(X), noise.shape[1])))

    def _future(self, horizon: int) -> tuple[Factored, np.ndarray]:
        """The paths from the last fit on, and their weights given the later rows."""
        first, needed = self.num_steps - self.num_later, self.num_later + horizon
        length = _LOOKAHEAD * -(-needed // _LOOKAHEAD)
        if self._paths is None or self._paths.noise.shape[1] != length:
            self._paths = self.draw(np.arange(first, first + length, dtype=float)[:, None], first)
        later, known = self.rows[len(self.rows) - self.num_later :], slice(self.num_later)
        past = Factored(self._paths.loadings[:, known], self._paths.noise[:, known])
        seen = ~np.isnan(later)
        past = Factored(past.loadings * seen[:, None], np.where(seen, past.noise, 1.0))
        squares = np.square(past.whiten(np.nan_to_num(later))).sum(-1)
        return self._paths, softmax(-0.5 * (squares + past.log_determinant()).sum(1))

    def step(self, returns: np.ndarray) -> None:
        self.rows, self.dates = np.vstack([self.rows, returns]), np.append(self.dates, NO_DATE)
        self.num_later, self.num_steps = self.num_later + 1, self.num_steps + 1
        weights = self._future(1)[1]
        if self.num_later >= _LOOKAHEAD - 1 or 1 / (weights @ weights) < _FEWEST_EFFECTIVE * len(weights):
            self._refit()

    def _refit(self) -> None:
        self.rows, self.dates = self.rows[-self.window :], self.dates[-self.window :]
        self.num_later, self._paths = 0, None
        X, known = np.arange(self.num_steps - len(self.rows), self.num_steps), ~np.isnan(self.rows)
        if known.sum(0).min() > 1:  # otherwise an asset has gone, and the old posterior must serve
            self.fitted = fit_network(self.settings, X, self.rows)._fitted

    def ahead(self, horizon: int) -> Iterator[Covariance]:
        paths, weights = self._future(horizon)
        for step in range(self.num_later, self.num_later + horizon):
            yield mean_covariance(paths, step, weights)

    def feedback(self) -> None:
        return None

    def add_assets(self, count: int) -> None:
        raise NotImplementedError


def mean_covariance(paths: Factored, row: int, weights: np.ndarray) -> Covariance:
    loadings = (paths.loadings[:, row] * np.sqrt(weights)[:, None, None]).reshape(-1, paths.noise.shape[-1])
    return Covariance(Dense(loadings.T @ loadings + np.diag(weights @ paths.noise[:, row])), np.ones(loadings.shape[1]))
