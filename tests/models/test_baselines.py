"""The baselines against dense joint Gaussians rebuilt from their public attributes, and against GPflow's models."""

from dataclasses import replace
from functools import cache

import gpflow
import numpy as np
import pytest
import scipy.linalg
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import mogp
from mogp.inference.lmc.elbo import InducingELBO
from mogp.inference.lmc.fit import LMCFit
from mogp.inference.lmc.start import Survey
from mogp.inference.lmc.tiled import TiledEvidence, cut_cells
from mogp.inference.shared.observations import Observations

kernels = gpflow.kernels
MODELS = {
    "shared": mogp.IndependentGP(),
    "separate": mogp.IndependentGP(kernels.Matern32(), shared_kernel=False),
    "slfm": mogp.SLFM(2),
    "icm": mogp.LMC(2, latent_noise=False),
    "lmc": mogp.LMC([2, 1], kernels=[kernels.Matern52(), kernels.Matern12()], tolerance=0.02),
    "cmogp": mogp.CMOGP(2),
    "cmogp-classes": mogp.CMOGP(1, kernel=kernels.SquaredExponential(3.0, active_dims=[0]), num_widths=2),
}
DEFAULTS = [mogp.IndependentGP(), mogp.IndependentGP(shared_kernel=False), mogp.SLFM(), mogp.LMC(), mogp.CMOGP()]
each_model = pytest.mark.parametrize("name", MODELS)


def table(rows=23, outputs=4):
    """Outputs of different scales. The first and third have the same gaps, so grouping reorders them."""
    rng = np.random.default_rng(3)
    X = rng.uniform([0, 100], [6, 130], (rows, 2))
    latents = np.column_stack([np.sin(X[:, 0]), np.cos(2 * X[:, 0] + X[:, 1] / 10)]) + 0.1 * rng.normal(size=(rows, 2))
    Y = latents @ rng.normal(size=(2, outputs)) + 0.2 * rng.normal(size=(rows, outputs))
    Y[:5, 0] = Y[:5, 2] = Y[3:9, 1] = np.nan
    return X, Y * rng.uniform(0.2, 5, outputs) + rng.normal(0, 10, outputs)


X, Y = table()
X_NEW = np.random.default_rng(4).uniform([-1, 100], [7, 130], (5, 2))


@cache
def fitted(name):
    return clone(MODELS[name]).fit(X, Y)


def evidence(model):
    return model.bound_ - model.history_["log_prior"].iloc[-1]


def smoothed_covariance(kernel, widths, X):
    """[N, P, N, P], by the convolution of Gaussian densities, scaled to unit variance."""
    scaled = X[:, kernel.active_dims] / kernel.lengthscales.numpy()
    distances = np.square(scaled[:, None] - scaled).sum(2)[:, None, :, None]
    variances = (1 + widths[:, None] ** 2 + widths**2)[None, :, None, :]
    peaks = (1 + 2 * widths**2) ** (-scaled.shape[1] / 4)
    return variances ** (-scaled.shape[1] / 2) * np.exp(-distances / variances / 2) / np.outer(peaks, peaks)[:, None]


def dense_prior(model, X):
    """The covariance [N, P, N, P] of the varying signal, of the constants, and of the noise."""
    N, P = len(X), model.n_outputs_
    noise = np.diag(model.noise_variance_)
    if isinstance(model, mogp.IndependentGP):
        own = [kernel(X).numpy() * v for kernel, v in zip(model.kernels_, model.signal_variance_, strict=True)]
        signal, constant = np.einsum("inm,ij->nimj", own, np.eye(P)), np.diag(model.offset_variance_)
    else:
        W, signal = model.weights_, 0.0
        for q, b in enumerate(np.repeat(np.arange(len(model.ranks_)), model.ranks_)):
            kernel = model.kernels_[b]
            if isinstance(model, mogp.CMOGP):
                K = smoothed_covariance(getattr(kernel, "kernels", [kernel])[0], model.widths_[:, q], X)
            else:
                K = kernel(X).numpy()[:, None, :, None]
            signal = signal + K * np.outer(W[:, q], W[:, q])[:, None]
        constant, noise = (W * model.latent_offset_variance_) @ W.T, noise + (W * model.latent_noise_variance_) @ W.T
    return signal, np.einsum("nm,ij->nimj", np.ones((N, N)), constant), np.einsum("nm,ij->nimj", np.eye(N), noise)


def dense_posterior(model, X, Y, X_new, noise=True):
    """The log evidence, and the mean [N, P] and covariance [N, P, N, P] at the training rows followed by the new."""
    signal, constant, white = dense_prior(model, np.vstack([X, X_new]))
    size, seen = signal.shape[0] * signal.shape[1], np.flatnonzero(~np.isnan(Y))
    K, target = (signal + constant + white).reshape(size, size), (signal + constant + noise * white).reshape(size, size)
    errors, covariance = (Y - model.offset_).ravel()[seen], K[np.ix_(seen, seen)]
    gain = np.linalg.solve(covariance, target[seen]).T
    return (
        -0.5 * (errors @ np.linalg.solve(covariance, errors) + np.linalg.slogdet(2 * np.pi * covariance)[1]),
        (gain @ errors).reshape(signal.shape[:2]) + model.offset_,
        (target - gain @ target[seen]).reshape(signal.shape),
    )


def within_rows(covariance):
    return np.einsum("ninj->nij", covariance)


def assert_close(actual, expected, name=None):
    """A smooth kernel on one input is singular to rounding, which shows in the means of "cmogp-classes"."""
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-5 if name == "cmogp-classes" else 1e-6)


@each_model
@pytest.mark.parametrize("noise", [True, False])
def test_evidence_and_predictions_equal_a_dense_gaussian(name, noise):
    model = fitted(name)
    log_evidence, mean, covariance = dense_posterior(model, X, Y, X_NEW, noise)
    prediction = model.predict_distribution(X_NEW, noise=noise)
    assert_close(evidence(model), log_evidence)
    assert_close(prediction.mean, mean[len(X) :], name)
    assert_close(prediction.covariance(), within_rows(covariance)[len(X) :])
    assert model.converged_
    assert "Inference is exact" in model.summary()


@each_model
def test_imputing_and_conditioning_equal_a_dense_gaussian(name):
    model = fitted(name)
    _, mean, covariance = dense_posterior(model, X, Y, X_NEW)
    filled = model.impute(X, Y)
    assert_close(filled.mean, mean[: len(X)])
    assert_close(filled.covariance(), within_rows(covariance)[: len(X)])

    observed = mean[[len(X)]] + [0.3, np.nan, -0.2, np.nan]
    _, mean, covariance = dense_posterior(model, np.vstack([X, X_NEW[:1]]), np.vstack([Y, observed]), X_NEW[:0])
    conditioned = model.predict_distribution(X_NEW[:1], observed=observed)
    assert_close(conditioned.mean, mean[-1:], name)
    assert_close(conditioned.covariance(), within_rows(covariance)[-1:])


@each_model
def test_signal_and_noise_covariances_are_the_prior_s(name):
    signal, _, noise = dense_prior(fitted(name), X_NEW)
    assert_close(fitted(name).signal_covariance(X_NEW), within_rows(signal))
    assert_close(fitted(name).noise_covariance(X_NEW), within_rows(noise))


@pytest.mark.parametrize(("rows", "outputs"), [(6, 110), (420, 3)], ids=["inducing values", "tiles"])
def test_other_ways_to_the_parameters_end_exact_too(rows, outputs):
    X, Y = table(rows, outputs)
    model = mogp.SLFM(2).fit(X, Y)
    log_evidence, mean, _ = dense_posterior(model, X, Y, X_NEW)
    assert_close(evidence(model), log_evidence)
    assert_close(model.predict(X_NEW), mean[len(X) :])


def test_a_sample_of_tiles_finds_the_kernel_where_inducing_points_run_short(monkeypatch):
    monkeypatch.setattr("mogp.inference.plan.LMC_TILE_CELLS", 150)
    monkeypatch.setattr("mogp.inference.lmc.fit._SEPARATE_COST", 1.0)
    rng = np.random.default_rng(0)
    X, lengthscales = rng.normal(size=(600, 3)), np.array([0.7, 1.4, 2.8])
    latent = np.linalg.cholesky(kernels.Matern32(lengthscales=lengthscales)(X)) @ rng.normal(size=600)
    Y = np.outer(latent, [1.0, -0.5]) + 0.1 * rng.normal(size=(600, 2))
    model = mogp.SLFM(1, kernel="matern32").fit(X, Y)
    np.testing.assert_allclose(model.kernels_[0].kernels[0].lengthscales, lengthscales, rtol=0.3)
    estimate, exact = model.history_["bound"].iloc[-2:]
    assert abs(estimate - exact) < 0.25 * Y.size


def test_a_sample_of_tiles_holds_all_of_a_seldom_seen_output_and_no_cell_twice():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(2000, 2)), rng.normal(size=(2000, 2))
    Y[12:, 1] = np.nan
    values = np.concatenate([tile.values for tile in cut_cells(Observations.group(X, Y), X, 40, 5)])
    assert np.isin(Y[:12, 1], values).all() and len(np.unique(values)) == len(values) < 300


@pytest.mark.parametrize("name", ["shared", "separate"])
def test_independent_equals_gpflow(name):
    model, total = fitted(name), 0.0
    prediction = model.predict_distribution(X_NEW)
    for i, seen in enumerate(~np.isnan(Y.T)):
        kernel = model.kernels_[i] * kernels.Constant(model.signal_variance_[i])
        peer = gpflow.models.GPR(
            (X[seen], Y[seen, i : i + 1]),
            kernel + kernels.Constant(model.offset_variance_[i]),
            gpflow.functions.Constant(model.offset_[i]),
            model.noise_variance_[i],
        )
        total += peer.log_marginal_likelihood()
        assert_close([prediction.mean[:, i], prediction.variance[:, i]], np.squeeze(peer.predict_y(X_NEW)))
    assert_close(evidence(model), total)


class ByOutput(gpflow.functions.Function):
    def __init__(self, values):
        super().__init__()
        self.values = values

    def __call__(self, X):
        return self.values[np.asarray(X)[..., -1:].astype(int)]


@pytest.mark.parametrize("name", ["slfm", "icm", "lmc"])
def test_coregionalised_models_equal_gpflow(name):
    model, (N, P), W = fitted(name), Y.shape, fitted(name).weights_

    def coregion(weights, column=3):
        kernel = kernels.Coregion(*weights.shape, active_dims=[column])
        kernel.W.assign(weights)
        kernel.kappa.assign(np.full(len(weights), 1e-30))
        return kernel

    class OnInputs(kernels.Kernel):
        def __init__(self, inner):
            super().__init__(active_dims=[0, 1])
            self.K, self.K_diag = inner, lambda X: inner(X, full_cov=False)

        K = K_diag = None

    same_row = coregion(np.eye(N + len(X_NEW)), column=2)
    parts = zip(model.kernels_, np.split(W, np.cumsum(model.ranks_)[:-1], 1), strict=True)
    kernel = kernels.Sum([OnInputs(own) * coregion(weights) for own, weights in parts])
    kernel += coregion(W * np.sqrt(model.latent_offset_variance_))
    kernel += coregion(W * np.sqrt(model.latent_noise_variance_)) * same_row
    points = np.vstack([X, X_NEW])
    cells = np.array([[*x, n, i] for n, x in enumerate(points) for i in range(P)])
    seen = np.flatnonzero(~np.isnan(Y))
    likelihood = gpflow.likelihoods.Gaussian(ByOutput(model.noise_variance_))
    data = cells[seen], Y.reshape(-1, 1)[seen]
    peer = gpflow.models.GPR(data, kernel, ByOutput(model.offset_), likelihood=likelihood)
    prediction = model.predict_distribution(X_NEW)
    assert_close(evidence(model), peer.log_marginal_likelihood())
    assert_close([prediction.mean, prediction.variance], np.reshape(peer.predict_y(cells[N * P :]), (2, -1, P)))


def starting_evidence(name, num_inducing=None):
    """At a start made generic, so that no gradient is zero by symmetry."""
    rng, standardised = np.random.default_rng(0), (Y - np.nanmean(Y, 0)) / np.nanstd(Y, 0)
    plan = MODELS[name]._setup(Survey(Observations.group(X, standardised), rng), standardised)
    start = plan.start.at(plan.start.parameters + 0.1 * rng.normal(size=len(plan.start.parameters)))
    start = replace(start, loadings=start.weights, rotation=np.eye(len(start.rotation)))
    return LMCFit(plan.data, start, num_inducing, 1e-3, rng).inducing_elbo(start)


@pytest.mark.parametrize("name", ["slfm", "lmc", "cmogp"])
@pytest.mark.parametrize("way", ["dense", "tiled", "joint", "separate"])
def test_gradients_match_finite_differences(name, way, monkeypatch):
    monkeypatch.setattr("mogp.inference.sparse.nodes._MEAN_TOLERANCE", 1e-20)
    point = starting_evidence(name, 7)
    if way in ("dense", "tiled"):
        point = TiledEvidence(point.data, point.model, cut_cells(point.data, point.data.X, 1 if way == "dense" else 3))
        gradient, (by_free, information) = np.zeros(len(point.parameters)), point.derivatives
        gradient[point.model.is_free], curvature = by_free, np.linalg.eigvalsh(information) + 1e-8
    else:
        point = InducingELBO(point.data, point.model, way == "joint")
        gradient, curvature = point.slope
    free = gradient != 0  # the constants' variances, and node noise that is switched off, are not learned
    assert (curvature > 0).all()
    assert (~free & point.model.is_free).sum() <= len(point.model.rotation) * (name == "cmogp")
    for direction in np.random.default_rng(1).normal(size=(3, len(gradient))) * free:
        ahead, behind = (point.moved(point.parameters + step * direction).value for step in (1e-5, -1e-5))
        np.testing.assert_allclose(gradient @ direction, (ahead - behind) / 2e-5, rtol=1e-5, atol=1e-5)


def test_the_average_information_is_that_of_the_dense_covariance():
    data, model = (start := starting_evidence("lmc")).data, start.model
    point = TiledEvidence(data, model, cut_cells(data, data.X, 1))
    rows, outputs = np.nonzero(data.mask)

    def covariance(step):
        model = point.stepped(step).model
        (owners, (constant, signal, noise)), W = model.node_table, model.weights[outputs]
        units = np.array([model.prior.bases[b].kernel.matrix(data.X)[0] for b in owners]).T
        nodes = constant + signal * units + noise * np.eye(len(data.X))[..., None]
        return np.einsum("cq,cdq,dq->cd", W, nodes[rows][:, rows], W) + np.diag(model.noise[outputs])

    steps, P = 1e-6 * np.eye(model.is_free.sum()), len(model.noise)
    C = covariance(0 * steps[0])
    alpha = np.linalg.solve(C, data.Y[rows, outputs] - model.offsets[outputs])
    changes = np.array([(covariance(step) - C) @ alpha for step in steps[P:]]) / 1e-6
    found, expected = point.derivatives[1][P:, P:], 0.5 * changes @ np.linalg.solve(C, changes.T)
    off_diagonal = 1 - np.eye(len(found))  # the priors are on the diagonal
    np.testing.assert_allclose(found * off_diagonal, expected * off_diagonal, 1e-3, 1e-3)


@pytest.mark.parametrize("model", [mogp.IndependentGP(), mogp.SLFM(), mogp.LMC(), mogp.CMOGP()], ids=repr)
def test_intervals_hold_on_twelve_rows(model):
    covered = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.random((112, 2))
        Y = np.sin(X @ rng.normal(0, 3, (2, 3)) + rng.uniform(0, 6, 3)) @ rng.normal(size=(3, 4))
        Y += 0.1 * (seed % 2) * rng.normal(size=Y.shape)
        lower, upper = clone(model).fit(X[:12], Y[:12]).predict_distribution(X[12:]).interval(0.95)
        covered.append(np.mean((lower < Y[12:]) & (Y[12:] < upper)))
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize("name", ["slfm", "lmc", "cmogp"])
def test_the_sparse_bound_rises_to_the_evidence(name):
    sparse = starting_evidence(name)
    exact = TiledEvidence(sparse.data, sparse.model, cut_cells(sparse.data, sparse.data.X, 1))
    bounds, prior = [], exact.model.prior
    for count in (3, 8, 16, None):
        bases = tuple(replace(basis, points=exact.data.X[:count]) for basis in prior.bases)
        mixing = replace(exact.model, prior=replace(prior, bases=bases))
        bounds.append(InducingELBO(exact.data, mixing).value)
        assert InducingELBO(exact.data, mixing, joint=False).value < bounds[-1]
    assert (np.diff(bounds) > 0).all()
    assert_close(bounds[-1], exact.value)


@pytest.mark.parametrize("model", DEFAULTS, ids=repr)
def test_a_sparse_fit_is_close_to_the_exact_model_with_its_parameters(model):
    X, Y = table(rows=90, outputs=3)
    model = clone(model).set_params(num_inducing=60, tolerance=5e-3).fit(X, Y)
    log_evidence, mean, _ = dense_posterior(model, X, Y, X[:20])
    assert log_evidence - 10 < evidence(model) < log_evidence + 1e-6
    assert np.abs((model.predict(X[:20]) - mean[90:]) / np.nanstd(Y, 0)).max() < 0.1
    assert "inducing points." in model.summary()


def test_convolved_predictions_without_covariance_between_latents():
    posterior = fitted("cmogp")._fitted.posterior
    (joint,), size = posterior.nodes.covariances, posterior.nodes.mean.size // 2
    separate = joint[:size, :size], joint[size:, size:]
    first, second = (
        replace(posterior, nodes=replace(posterior.nodes, covariances=own)).rows(X_NEW, np.full(5, -1), True)
        for own in (separate, (scipy.linalg.block_diag(*separate),))
    )
    assert_close(first.covariance(), second.covariance())


@each_model
def test_samples_are_joint_over_rows_and_outputs(name):
    X_new = np.vstack([X_NEW[:2], X_NEW[0] + 0.2])
    _, mean, covariance = dense_posterior(fitted(name), X, Y, X_new)
    covariance = covariance[-3:, :, -3:].reshape(12, 12)
    errors = (fitted(name).predict_distribution(X_new).sample(4000) - mean[-3:]).reshape(4000, 12)
    white = np.linalg.solve(np.linalg.cholesky(covariance), errors.T)
    np.testing.assert_allclose(white.mean(1), 0, atol=0.07)
    np.testing.assert_allclose(np.cov(white), np.eye(12), atol=0.1)


@each_model
def test_a_saved_model_predicts_the_same(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    assert (type(loaded), loaded.summary()) == (type(model), model.summary())
    np.testing.assert_array_equal(loaded.impute(X, Y).variance, model.impute(X, Y).variance)
    np.testing.assert_array_equal(dense_prior(loaded, X_NEW), dense_prior(model, X_NEW))


@pytest.mark.parametrize("name", ["shared", "cmogp"])
def test_watching_a_clone_changes_nothing(name, tmp_path):
    model = clone(fitted(name)).fit(X, Y, log_dir=tmp_path, validation=(X, Y))
    np.testing.assert_allclose(model.predict(X_NEW), fitted(name).predict(X_NEW))
    assert model.history_.notna().all(axis=None)
    assert list(tmp_path.glob("events.*"))


@pytest.mark.parametrize("model", DEFAULTS, ids=repr)
def test_constant_columns_single_outputs_and_tiny_tables(model):
    model = clone(model).set_params(tolerance=0.01)
    assert_close(model.fit(X, np.column_stack([np.full(len(X), 7.0), Y[:, :2]])).predict(X_NEW)[:, 0], 7.0)
    assert dense_prior(model, X_NEW)[0][:, 0].max() == 0
    assert model.fit(X, Y[:, 3]).predict(X_NEW).shape == (5,)
    for inputs, outputs in ((X[10:11], Y[10:11]), (X[[10, 10, 10]], Y[10:13]), (X, np.ones((len(X), 2)))):
        assert np.isfinite(model.fit(inputs, outputs).predict_distribution(X_NEW).variance).all()


@pytest.mark.parametrize("model", [mogp.SLFM(3), mogp.LMC(3), mogp.CMOGP(3)], ids=repr)
def test_more_latents_than_outputs(model):
    model.fit(X, Y[:, 2:])
    assert model.weights_.shape == (2, 3)
    assert_close(evidence(model), dense_posterior(model, X, Y[:, 2:], X_NEW)[0])


def test_scattered_gaps_do_not_pass_for_components():
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50)) + 0.3 * rng.normal(size=(60, 50))
    Y[rng.random(Y.shape) < 0.3] = np.nan
    data = Observations.group(rng.normal(size=(60, 1)), (Y - np.nanmean(Y, 0)) / np.nanstd(Y, 0))
    assert Survey(data, rng).count_components(noise=1.0) in (2, 3)


def test_a_short_fit_warns_and_is_still_exact():
    with pytest.warns(ConvergenceWarning):
        model = mogp.SLFM(2, max_sweeps=1, tolerance=1e-9).fit(X, Y)
    assert_close(evidence(model), dense_posterior(model, X, Y, X_NEW)[0])


def test_a_large_table_shares_kernels_within_groups(monkeypatch):
    monkeypatch.setattr("mogp.inference.sparse.independent._MOST_KERNELS", 2)
    X, Y = table(outputs=7)
    model = mogp.IndependentGP(shared_kernel=False).fit(X, Y)
    log_evidence, mean, _ = dense_posterior(model, X, Y, X_NEW)
    assert_close(evidence(model), log_evidence)
    assert_close(model.predict(X_NEW), mean[len(X) :])
    assert "share 2 kernels" in model.summary()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mogp.CMOGP(kernel=kernels.Matern32()), "kernel is a Matern32"),
        (mogp.CMOGP(num_widths=0), "num_widths is 0"),
        (mogp.SLFM(0), "num_latents is 0"),
        (mogp.SLFM(3, kernel=[kernels.Matern32()] * 2), "lists 2 kernels"),
        (mogp.SLFM(kernel=[]), "lists 0 kernels"),
        (mogp.LMC([1, 2], kernels=kernels.Matern32()), "2 ranks for 1 kernels"),
        (mogp.LMC([]), "0 ranks"),
        (mogp.LMC(["auto"]), "ranks is 'auto'"),
        (mogp.IndependentGP(noise="none"), "noise is 'none'"),
    ],
)
def test_wrong_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@each_model
@pytest.mark.parametrize("leave", ["row", "cell"])
def test_leave_one_out_equals_dense_refits(name, leave):
    model, seen = fitted(name), np.flatnonzero(~np.isnan(Y))
    covariance, errors = sum(dense_prior(model, X)).reshape(Y.size, Y.size), (Y - model.offset_).ravel()
    found = model.leave_one_out(X, Y, leave)
    for cell in seen[::5]:
        kept = seen[seen // Y.shape[1] != cell // Y.shape[1] if leave == "row" else seen != cell]
        gain = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[kept, cell])
        mean = model.offset_[cell % Y.shape[1]] + gain @ errors[kept]
        variance = covariance[cell, cell] - gain @ covariance[kept, cell]
        expected = mean, variance, -0.5 * (np.log(2 * np.pi * variance) + (Y.flat[cell] - mean) ** 2 / variance)
        np.testing.assert_allclose([part.flat[cell] for part in found], expected, 1e-5, 1e-6)
    assert np.array_equal(np.isnan(found.mean), np.isnan(Y))


def test_leave_one_out_needs_an_exact_fit_and_its_own_table():
    with pytest.raises(ValueError, match="inducing points"):
        mogp.IndependentGP(num_inducing=5).fit(X, Y).leave_one_out(X, Y)
    with pytest.raises(ValueError, match="not the table"):
        fitted("slfm").leave_one_out(X[1:], Y[1:])
