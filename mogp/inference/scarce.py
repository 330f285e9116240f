"""How far off a fit may be for an output with a handful of values, beside outputs with many.

Solvers take such an output's scale, weights and noise as known, though its values hardly tell them. A plain model
integrates them out: a regression on the other outputs, with residuals of any lengthscale and variance. The errors that
it expects of the fit's means, less the fit's own variances, are added to those.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.linalg import helmert, solve_triangular
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import ndtri, softmax, stdtrit
from sklearn.utils.extmath import randomized_svd

from mogp.inference.plan import MOST_SCARCE_OUTPUTS, SCARCE_VALUES, is_scarce
from mogp.inference.shared.scale_mixture import ScaleMixture
from mogp.kernels import matern
from mogp.kernels.stationary import centre_and_spread
from mogp.posteriors.base import Posterior
from mogp.posteriors.predictive import Predictive
from mogp.posteriors.widened import Widening

_MOST_REGRESSORS, _PROBES, _KNOTS = 8, 240, 6
_ANCHORS, _RANKS, _VARIOGRAM_OUTPUTS = 48, 24, 64
_RESIDUALS = ("Matern12", 1e-6), ("Matern52", 1e-6), ("Matern52", 0.1)  # kernels, and their nuggets
_LENGTHSCALES = 12
_PRIOR_SQUARE = 0.01
# Noise that an output may have beyond the others', as a share of its variance; and the odds, mostly on none.
_NOISE_SHARES, _NOISE_ODDS = np.array([1e-4, 1e-3, 0.01, 0.1]), np.array([50, 1, 1, 1])


def _variogram(U: np.ndarray, Y: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rising distances between rows, and half the mean squared difference of the standardised outputs there."""
    ranks, anchors = np.unique(np.geomspace(1, len(U) - 1, _RANKS).astype(int)), rng.permutation(len(U))[:_ANCHORS]
    partners = np.array([np.argsort(cdist(U[[anchor]], U)[0])[ranks] for anchor in anchors])
    distances = np.linalg.norm(U[partners] - U[anchors, None], axis=2).mean(0)
    halves = 0.5 * np.nanmean(np.square(Y[partners] - Y[anchors, None]), (0, 2))
    return distances[distances > 0], np.maximum.accumulate(halves)[distances > 0].clip(max=1.0)


def _prior_deviation(points: np.ndarray, values: np.ndarray, variogram: tuple[np.ndarray, np.ndarray]) -> float:
    """Of the whole output, widened as by Student's t.

    Close values span as little of its range as the other outputs do over such distances, and count as fewer. They may
    be noisier than those, though, so shares of extra noise are weighed by their likelihood.
    """
    if len(values) < 2:
        return 1.0
    contrasts = helmert(len(values))
    spanned, axes = np.linalg.eigh(-contrasts @ squareform(np.interp(pdist(points), *variogram)) @ contrasts.T)
    variances = np.outer(1 - _NOISE_SHARES, spanned.clip(0)) + _NOISE_SHARES[:, None]
    squares = np.square(axes.T @ contrasts @ values) + 1e-12
    deviances = len(squares) * np.log((squares / variances).sum(1)) + np.log(variances).sum(1)
    weights = softmax(np.log(_NOISE_ODDS) - 0.5 * deviances)
    freedom = variances.sum(1) ** 2 / np.square(variances).sum(1)  # Satterthwaite's
    deviations = np.sqrt(squares.sum() / variances.sum(1)) * stdtrit(freedom, 0.975) / ndtri(0.975)
    return max(weights @ deviations, 1.0)


def _expected_squares(distances: np.ndarray, table: np.ndarray, lengthscales: np.ndarray) -> np.ndarray:
    """[M]. Of N rows with a value and M with a guess: the distances [N + M, N], and the regressors and that column."""
    N, log_evidences, squares = distances.shape[1], [], []
    for (family, nugget), lengthscale in product(_RESIDUALS, lengthscales):
        K = matern.profile(family, np.square(distances / lengthscale) * matern.DISTANCE_FACTORS[family])[0]
        L = np.linalg.cholesky(K[:N] + nugget * np.eye(N))
        whitened, cross = (solve_triangular(L, right, lower=True) for right in (table[:N], K[N:].T))
        fit = ScaleMixture.of(whitened, 2 * np.log(L.diagonal()).sum(), _PRIOR_SQUARE)
        log_evidences.append(fit.log_evidence)
        squares.append(fit.squared_errors(table[N:] - cross.T @ whitened, 1 + nugget - np.square(cross).sum(0)))
    return softmax(log_evidences) @ squares


def _imputed(posterior: Posterior, X: np.ndarray, Y: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These training rows with their gaps filled, and the gaps' variances."""
    has_gaps = np.isnan(Y).any(1)
    known = np.where(has_gaps, has_gaps.cumsum() - 1, -1)[rows]
    parts = (tile.marginals(True) for tile in Predictive(posterior, X[rows], known, Y[rows], True).tiles())
    means, variances = map(np.vstack, zip(*parts, strict=True))
    return np.where(np.isnan(Y[rows]), means, Y[rows]), variances


def widenings(
    posterior: Posterior, X: np.ndarray, Y: np.ndarray, relevances: Callable[[], np.ndarray], may_widen: np.ndarray
) -> tuple[Widening, ...]:
    """For the scarce outputs of the table that the posterior was fitted to, among those that it `may_widen` [P].

    Distances weigh the inputs by their `relevances`, of which a globe's added axis has none, and counts in full.
    """
    is_seen, rng = ~np.isnan(Y), np.random.default_rng(0)
    are_scarce, (centre, spread) = is_scarce(is_seen.sum(0)), centre_and_spread(X)
    if not (are_scarce & may_widen).any() or are_scarce.sum() > MOST_SCARCE_OUTPUTS:
        return ()
    weights = relevances() + 1e-9
    weights = np.pad(weights / weights.max(), (0, len(spread) - len(weights)), constant_values=1.0)
    spread = np.where(spread > 0, spread / np.sqrt(weights), np.inf)
    U, others = (X - centre) / spread, np.argsort(-is_seen.sum(0), kind="stable")[: np.count_nonzero(~are_scarce)]
    full = is_seen[:, others[0]]
    if not len((variogram := _variogram(U[full], Y[np.ix_(full, others[:_VARIOGRAM_OUTPUTS])], rng))[0]):
        return ()
    lengthscales = np.geomspace(variogram[0][0] / 4, 10 * variogram[0][-1], _LENGTHSCALES)
    rows = np.union1d(rng.permutation(len(X))[:_PROBES], np.flatnonzero(is_seen[:, are_scarce].any(1)))
    (filled, variances), X, U, is_seen = _imputed(posterior, X, Y, rows), X[rows], U[rows], is_seen[rows]
    axes, sizes, _ = randomized_svd(filled[:, others], _MOST_REGRESSORS, random_state=0)
    regressors = np.column_stack([np.ones(len(rows)), axes * sizes * np.sqrt(len(rows) / (sizes @ sizes + 1e-12))])

    found = []
    for output in np.flatnonzero(are_scarce & may_widen):
        seen, y = np.flatnonzero(is_seen[:, output]), filled[:, output]
        distances, deviation = cdist(U, U[seen]), _prior_deviation(U[seen], y[seen], variogram)
        nearest = distances.min(1)
        if not len(probes := np.argsort(nearest)[np.count_nonzero(nearest == 0) :]):
            continue
        order, table = np.r_[seen, probes], np.column_stack([regressors, y / deviation])
        lacking = deviation**2 * _expected_squares(distances[order], table[order], lengthscales)
        lacking -= variances[probes, output]
        pairs = np.array_split(np.column_stack([nearest[probes], lacking]), min(_KNOTS, len(probes)))
        knots, added = np.transpose([part.mean(0) for part in pairs])
        share = min(2 - 2 * len(seen) / SCARCE_VALUES, 1.0)  # with more values, the fit is the better judge
        if (added > 0).any():
            found.append(
                Widening(int(output), np.unique(X[seen], axis=0), centre, spread, knots, share * added.clip(0))
            )
    return tuple(found)
