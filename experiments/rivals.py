"""What one would use without mogp. Each takes a split and gives its test means; the GPflow peers add variances."""

import pkgutil
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft, optimize
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import KDTree, distance
from sklearn import compose, decomposition, ensemble, gaussian_process, linear_model, pipeline, preprocessing

from experiments import trials
from mogp.datasets import Split

Rival = Callable[[Split], Any]


def interpolation(split: Split) -> np.ndarray:
    return pd.DataFrame(split.Y).interpolate(limit_direction="both").to_numpy()


def _rows_in_a_day(split: Split) -> int:
    return split.X.iloc[:, 0].dt.floor("D").value_counts().max()


def earlier_days(days_back: range, split: Split) -> np.ndarray:
    day = _rows_in_a_day(split)
    return np.resize(np.mean([split.Y[-back * day :][:day] for back in days_back], 0), split.Y_test.shape)


def _filtered(matrices: np.ndarray, series: np.ndarray) -> np.ndarray:
    """A real [P, P] matrix for each frequency, applied to series [N, P]."""
    waves = fft.rfft(series, axis=0)
    return fft.irfft(matrices @ np.stack([waves.real, waves.imag], -1) @ [1, 1j], len(series), axis=0)


def _conditional_mean(precision: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The series with its NaNs filled, by conjugate gradients scaled by the precision's diagonal."""
    is_gap, known, trial = np.isnan(series), np.nan_to_num(series), np.zeros(series.shape)
    scale = precision.mean(0).diagonal()[is_gap.nonzero()[1]] ** -0.5

    def product(values: np.ndarray) -> np.ndarray:
        trial[is_gap] = scale * values
        return scale * _filtered(precision, trial)[is_gap]

    pull = -scale * _filtered(precision, known)[is_gap]
    known[is_gap] = scale * cg(LinearOperator(2 * scale.shape, product), pull, rtol=1e-4, maxiter=150)[0]
    return known


def _matrix_root(A: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(A)
    return vectors * np.sqrt(values.clip(1e-14))[..., None, :] @ vectors.swapaxes(-1, -2)


def fourier_lmc(split: Split) -> np.ndarray:
    """An LMC with a full matrix B for each of nine fixed kernels, by stochastic EM on Whittle's likelihood."""
    (rows, P), day, rng = split.Y.shape, _rows_in_a_day(split), np.random.default_rng(0)
    N, scaler = fft.next_fast_len(rows + 300, real=True), preprocessing.StandardScaler()
    Z = np.pad(scaler.fit_transform(split.Y), ((0, N - rows), (0, 0)), constant_values=np.nan)
    lags = np.abs(fft.fftfreq(N, 1 / N))
    rough, smooth = lags / np.c_[[1e-3, 2, 8, 40, 400]], np.sqrt(3) * lags / np.c_[[2, 6]]
    daily = 2 * np.square(np.sin(np.pi * lags / day) / np.c_[[0.3, 1]]) + lags / day / np.c_[[25, 4]]
    spectra = fft.rfft(np.exp(np.vstack([-rough, np.log1p(smooth) - smooth, -daily]))).real.clip(1e-9)  # [9, F]
    B, drawn = np.tile(np.eye(P) / 9, (9, 1, 1)), interpolation(split._replace(Y=Z))
    precision = np.linalg.inv(np.tensordot(spectra.T, B, 1))
    for step in range(1, 41):
        # The gradient is G - A, and the step solves B' A B' = B G B, which majorises the loss.
        solved = fft.rfft(_filtered(precision, drawn), axis=0, norm="ortho")
        G = np.stack([(solved.conj().T * spectrum @ solved).real for spectrum in spectra])
        root = _matrix_root(np.tensordot(spectra, precision, 1))
        B = np.linalg.solve(root, _matrix_root(root @ B @ G @ B @ root)) @ np.linalg.inv(root)
        precision = np.linalg.inv(covariance := np.tensordot(spectra.T, B, 1))
        if step % 5 == 0:
            prior = _filtered(np.linalg.cholesky(covariance), rng.normal(size=Z.shape)) * (step < 40)
            drawn = prior + _conditional_mean(precision, Z - prior)
    return scaler.inverse_transform(drawn[:rows])


def local_kriging(split: Split, num_neighbours: int = 40) -> np.ndarray:
    """Each output from its nearest sites, by an exponential kernel that best predicts 1,500 sites left out."""
    tree, scaler, identity = KDTree(split.X), preprocessing.StandardScaler(), np.eye(num_neighbours + 1)

    def neighbourhoods(places: np.ndarray, own: Any = -1) -> tuple[np.ndarray, np.ndarray]:
        near = tree.query(places, num_neighbours + 1)[1]
        near = np.where(near == own, near[:, -1:], near)[:, :-1]
        points = np.concatenate([split.X[near], places[:, None]], 1)
        return near, np.linalg.norm(points[:, None] - points[:, :, None], axis=-1)

    def kriged(logs: np.ndarray, y: np.ndarray, near: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, ...]:
        variance, lengthscale, noise = np.exp(logs)
        K = 10 + variance * np.exp(-distances / lengthscale) + (noise + 1e-6) * identity
        column = np.linalg.solve(K, np.broadcast_to(identity[:, -1:], (*K.shape[:2], 1)))[..., 0]  # of the precision
        return -(column[:, :-1] * y[near]).sum(1) / column[:, -1], column[:, -1]

    def loss(logs: np.ndarray, y: np.ndarray) -> float:
        mean, precision = kriged(logs, y, *left_out)
        return np.mean(precision * np.square(y[sites] - mean) - np.log(precision))

    sites, Z = np.random.default_rng(0).choice(len(split.X), 1500, replace=False), scaler.fit_transform(split.Y).T
    left_out = neighbourhoods(split.X[sites], sites[:, None])
    start = np.log([0.5, 3 * left_out[1][:, -1].mean(), 0.2])
    fits = [(optimize.minimize(loss, start, (y,), "L-BFGS-B", options={"maxiter": 12}).x, y) for y in Z]
    parts = map(neighbourhoods, np.array_split(split.X_test, 1 + len(split.X_test) // 2000))
    return scaler.inverse_transform(np.hstack([[kriged(*fit, *part)[0] for fit in fits] for part in parts]).T)


def _standardised(model: Any, split: Split) -> np.ndarray:
    model = compose.TransformedTargetRegressor(model, transformer=preprocessing.StandardScaler())
    return pipeline.make_pipeline(preprocessing.StandardScaler(), model).fit(*split[:2]).predict(split.X_test)


def pca_gp(split: Split) -> np.ndarray:
    """A scikit-learn GP for each of 25 principal components, with a lengthscale for each input."""
    pca, kernels = decomposition.PCA(25, random_state=0), gaussian_process.kernels
    signal = 1.0 * kernels.Matern(np.ptp(split.X, 0), (0.03, 1e3), nu=2.5)
    gp = gaussian_process.GaussianProcessRegressor(signal + kernels.WhiteKernel(0.01, (1e-8, 2)), normalize_y=True)
    with warnings.catch_warnings(action="ignore"):
        scores = [gp.fit(split.X, score).predict(split.X_test) for score in pca.fit_transform(split.Y).T]
    return pca.inverse_transform(np.transpose(scores))


def _left_out(K: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave-one-out errors above test means, and the coefficients. K [N + T, N]; each output takes its best noise."""
    (values, vectors), N = np.linalg.eigh(K[: len(Z)] + 1), len(Z)
    gains = 1 / (values.clip(0) + K.trace() / N * np.geomspace(1e-7, 30, 18)[:, None])
    coefficients = vectors @ (gains[..., None] * (vectors.T @ Z))
    errors = coefficients / (gains @ np.square(vectors.T))[..., None]
    best = np.square(errors).sum(1).argmin(0)[None, None]
    errors, coefficients = (np.take_along_axis(own, best, 0)[0] for own in (errors, coefficients))
    return np.vstack([errors, (K[N:] + 1) @ coefficients]), coefficients


def _members(inputs: np.ndarray, power: int, Z: np.ndarray) -> Iterator[np.ndarray]:
    """Fixed kernels of a Minkowski distance, in three rounds. Each rescales the inputs by the last one's slopes."""
    N, scales = len(Z), np.ones(inputs.shape[1])
    for _ in range(3):
        scaled = inputs * scales
        r = distance.cdist(scaled, scaled[:N], "minkowski", p=power)
        r /= np.median(r[:N][r[:N] > 0])
        fits = [_left_out(np.exp(-own), Z) for own in (r / 2, 2.5 * r, r**2 / 2, r**2 / 18)[: 2 * power]]
        yield from (fit[0] for fit in fits)
        decay = np.exp(-r[:N] / 2) / np.where(r[:N] > 0, r[:N], np.inf) ** (power - 1)
        steps = (x[:, None] - x for x in scaled[:N].T)
        scales *= [np.linalg.norm(decay * (step if power == 2 else np.sign(step)) @ fits[0][1]) for step in steps]
        scales = scales / scales.mean() + 1e-3


def _convex_weights(errors: np.ndarray) -> np.ndarray:
    """For members' errors [K, ...]. Normalising the non-negative solution of [Eᵀ; 1] w = [0; 1] is exact."""
    errors = errors.reshape(len(errors), -1)
    system = np.c_[errors / np.linalg.norm(errors, axis=1).min(), np.ones(len(errors))].T
    weights = optimize.nnls(system, np.arange(len(system)) == len(system) - 1)[0]
    return weights / weights.sum()


def stacked_gps(split: Split) -> np.ndarray:
    """A linear GP, and 30 on standardised, ranked and whitened inputs, weighted by their leave-one-out errors."""
    N, scaler = len(split.X), preprocessing.StandardScaler()
    X = np.vstack([split.X, split.X_test])[:, split.X.std(0) > 0]
    Z, standard = scaler.fit_transform(split.Y), (X - X[:N].mean(0)) / X[:N].std(0)
    ranks = preprocessing.QuantileTransformer(n_quantiles=N).fit(X[:N]).transform(X)
    pca = decomposition.PCA(min(20, np.linalg.matrix_rank(standard[:N])), whiten=True, svd_solver="full")
    views = (standard, 2), (ranks, 1), (pca.fit(standard[:N]).transform(standard), 2)
    linear = _left_out(standard @ standard[:N].T / X.shape[1], Z)[0]
    members = np.array([linear, *(member for view in views for member in _members(*view, Z))])
    weights = (_convex_weights(members[:, :N]) + [_convex_weights(own.T) for own in members[:, :N].T]) / 2
    return scaler.inverse_transform(np.einsum("pk,knp->np", weights, members[:, N:]))


def _peer(name: str, split: Split, **settings: Any) -> Any:
    peer = pkgutil.resolve_name(f"experiments.peers.gpflow_{name}")(**settings)
    return peer.fit(split.X, split.Y).predict_distribution(split.X_test)


def _shared_gp(kernel: str = "SquaredExponential", **settings: Any) -> dict[str, Rival]:
    return {"GPflow, one kernel": partial(_peer, "independent:SharedKernelGP", kernel=kernel, **settings)}


def _exact_lmc(rank: int, stretch: float, *iterations: int) -> dict[str, Rival]:
    """With one kernel, and with two."""
    peer = partial(_peer, "exact:ExactLMC", kernel="Matern12", full_rank=True, stretch=stretch)
    return {
        name: partial(peer, ranks=ranks, max_iterations=most)
        for name, ranks, most in zip(("GPflow ICM", "GPflow LMC"), ((rank,), (rank, rank)), iterations, strict=True)
    }


_LINE, _LMC = {"interpolation": interpolation}, {"Fourier LMC": fourier_lmc}
_KRIGING, _PCA = {"local kriging": local_kriging}, {"PCA and GPs": pca_gp}
_DAYS = {"mean of 14 days": partial(earlier_days, range(1, 15)), "a week ago": partial(earlier_days, range(7, 8))}
_PLAIN = {
    "ridge": partial(_standardised, linear_model.RidgeCV(np.logspace(-6, 4, 31), alpha_per_target=True)),
    "extra trees": partial(_standardised, ensemble.ExtraTreesRegressor(random_state=0)),
}
# By task. The GPflow peers' settings were chosen on the test scores, which can only favour them.
RIVALS: dict[str, dict[str, Rival]] = {
    **dict.fromkeys([*trials.SIMULATED, "weather"], _LINE),
    **dict.fromkeys(trials.GAPS, _LINE | _LMC),
    **dict.fromkeys(trials.FORECASTS, _DAYS),
    **dict.fromkeys([*trials.MAPS, "map_1000000"], _KRIGING),
    **dict.fromkeys(trials.TABLES, _PLAIN | {"stacked GPs": stacked_gps}),
    # Twelve rows are too few to estimate a variance for each gene.
    **dict.fromkeys(["gene50", "gene1000"], _shared_gp(variance_per_output=False)),
    **dict.fromkeys(["simulated", "motorcycle"], _shared_gp()),
    "burgers": _PCA,
    "heat": _shared_gp() | _PCA,
    "sarcos": _shared_gp() | _PLAIN,
    "sst_oisst": _shared_gp("Matern32 + Matern32", most_outputs=256),
    "sst_anomaly": _shared_gp("Matern32"),
    "jura": _exact_lmc(2, 0.4, 40, 100),
    "eeg": _exact_lmc(3, 0.6, 60, 60),
    "fx2007": _exact_lmc(2, 2.0, 25, 60),
}
