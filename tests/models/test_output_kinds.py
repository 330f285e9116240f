"""`output_kinds=`: counts, binary outputs, fractions and exact zeros."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from scipy.stats import nbinom, poisson
from site_tables import KINDS, of_every_kind

import mogp
from mogp.figures.cells import LEVELS, Scored, Subtable

X, Y = of_every_kind(300)
X_NEW, Y_NEW = of_every_kind(400, seed=1)
GAPPY = Y.mask(np.random.default_rng(0).random(Y.shape) < 0.15)


@pytest.fixture(scope="module", params=["dense", "sparse"])
def model(request):
    rows = slice(150 if request.param == "dense" else None)
    return mogp.GPRN(1, weights="constant", output_kinds=KINDS, solver=request.param).fit(X[rows], GAPPY[rows])


def assert_in_range(values, is_drawn):
    visits, ill, share, rain = np.moveaxis(np.asarray(values), -1, 0)[:4]
    assert min(visits.min(), ill.min(), share.min(), rain.min()) >= 0
    assert max(ill.max(), share.max()) <= 1
    assert not is_drawn or not ((visits % 1).any() or (ill % 1).any())


@pytest.mark.parametrize("noise", [True, False])
def test_nothing_leaves_its_range(model, noise):
    far = pd.DataFrame({"x": np.linspace(-5, 6, 40)})
    for observed in None, Y_NEW[["weight", "ill"]][:40].assign(weight=np.linspace(-500, 500, 40)):
        prediction = model.predict_distribution(far, observed, noise)
        assert_in_range(prediction.mean, False)
        assert np.isfinite(prediction.variance).all(axis=None)
        for values in *prediction.interval(0.9999), prediction.sample(20):
            assert_in_range(values, noise)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("known", [[], ["ill", "rain"]])
def test_moments_and_quantiles_are_those_of_the_samples(model, noise, known):
    prediction = model.predict_distribution(X_NEW[:4], Y_NEW[known][:4] if known else None, noise)
    samples, deviation = prediction.sample(20_000 if noise else 5000), np.sqrt(prediction.variance.to_numpy())
    assert (np.abs(samples.mean(0) - prediction.mean) <= 0.05 * deviation + 1e-9).all(axis=None)
    for n, covariance in enumerate(prediction.covariance()):
        assert (np.abs(np.cov(samples[:, n].T) - covariance) <= 0.15 * np.outer(*[deviation[n]] * 2) + 1e-9).all()
    quantile = prediction.quantile(0.8).to_numpy()
    assert ((samples < quantile).mean(0) < 0.82).all()
    assert ((samples <= quantile).mean(0) > 0.78).all()


def test_the_signal_is_the_expected_value(model):
    noisy, signal = (model.predict_distribution(X_NEW[:9], noise=noise) for noise in (True, False))
    np.testing.assert_allclose(signal.mean, noisy.mean, rtol=1e-9)
    assert 0 < signal.interval()[0]["ill"].min() < signal.interval()[1]["ill"].max() < 1
    with pytest.raises(ValueError, match="no density"):
        signal.log_density(Y_NEW[:9])


@pytest.mark.parametrize(
    ("name", "atoms", "edges"),
    [("visits", range(3000), []), ("ill", [0, 1], []), ("share", [0, 1], (0, 1)), ("rain", [0], (0, 30))],
)
def test_densities_sum_to_one_and_give_the_moments(model, name, atoms, edges):
    roots = np.linspace(*edges, 4001) if edges else np.zeros(1)
    values = np.append(atoms, ((roots[1:] + roots[:-1]) / 2) ** 2)
    prediction = model.predict_distribution(pd.DataFrame({"x": np.full(len(values), 0.1)}))
    masses = np.exp(prediction.log_density(pd.DataFrame({name: values}))) * np.append(
        [1] * len(atoms), np.diff(roots**2)
    )
    mean = masses @ values
    expected = 1, prediction.mean[name][0], prediction.variance[name][0]
    np.testing.assert_allclose([masses.sum(), mean, masses @ (values - mean) ** 2], expected, rtol=2e-3)


def test_a_value_that_its_kind_cannot_take_is_impossible(model):
    cells = Y_NEW[:4].copy()
    cells.iloc[0, 0], cells.iloc[1, 1], cells.iloc[2, 3] = 1.5, 2.0, -1.0
    np.testing.assert_array_equal(np.isinf(model.predict_distribution(X_NEW[:4]).log_density(cells)), [1, 1, 1, 0])
    with pytest.raises(ValueError, match="observed column 'visits' is not a whole number"):
        model.predict_distribution(X_NEW[:4], cells)


def test_the_rest_of_a_row_improves_each_output(model):
    alone = model.predict_distribution(X_NEW).log_density(Y_NEW, joint=False).mean()
    for name in Y:
        given = model.predict_distribution(X_NEW, Y_NEW.drop(columns=name))
        assert given.log_density(Y_NEW, joint=False)[name].mean() > alone[name] + 0.05


def test_gaps_are_filled_from_their_rows_and_the_rest_is_kept(model):
    filled, gaps = model.impute(X[:150], GAPPY[:150]), GAPPY[:150].isna()
    pd.testing.assert_frame_equal(filled.mean.mask(gaps), GAPPY[:150])
    assert_in_range(filled.median, True)
    errors = [((mean - Y[:150])[gaps] ** 2).mean() / Y.var() for mean in (filled.mean, model.predict(X[:150]))]
    assert errors[0].mean() < 0.8 * errors[1].mean()


def test_it_is_saved_and_exported(model, tmp_path):
    model.save(tmp_path / "model.mogp")
    loaded, noise = mogp.load(tmp_path / "model.mogp"), model.solver == "dense"
    loaded.export(tmp_path / "served", noise)
    module = tf.saved_model.load(str(tmp_path / "served"))
    served = module.predict(X_NEW[:7].to_numpy())
    expected = model.predict_distribution(X_NEW[:7], noise=noise)
    np.testing.assert_allclose(served["mean"], expected.mean, rtol=1e-6)
    np.testing.assert_allclose(served["variance"], expected.variance, rtol=1e-5)


def test_the_traced_mean_is_differentiable(model):
    module, x = model.to_tensorflow(), tf.constant([[0.3]], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(module.predict(x)["mean"])
    difference = np.diff(model.predict(np.array([[0.3 - 1e-4], [0.3 + 1e-4]])).sum(axis=1)) / 2e-4
    np.testing.assert_allclose(tape.gradient(total, x)[0], difference, rtol=1e-3)


@pytest.mark.parametrize(
    "truth",
    [
        lambda f: poisson(np.exp(1 + 2 * f)),
        lambda f: nbinom(0.7, 0.7 / (0.7 + np.exp(f))),
        lambda f: poisson(1e6 + 1e4 * f),
    ],
    ids=["poisson", "overdispersed", "millions"],
)
def test_counts_lose_little_to_their_true_distribution(truth):
    x = np.random.default_rng(0).uniform(0, 6, (3000, 1))
    counts = truth(np.sin(x)).rvs(random_state=1)
    model = mogp.GPRN(0, output_kinds="count").fit(x[:1000], counts[:1000])
    ours = model.predict_distribution(x[1000:]).log_density(counts[1000:]).mean()
    assert ours > truth(np.sin(x[1000:])).logpmf(counts[1000:]).mean() - 0.025


def test_a_wide_binary_table_beats_each_output_alone():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (400, 1))
    chances = expit(np.hstack([np.sin(x), np.cos(2 * x)]) @ rng.normal(size=(2, 220)) - 1)
    present = rng.random(chances.shape) < chances
    models = (mogp.GPRN(count, weights="constant", output_kinds="binary") for count in (2, 0))
    errors = [np.square(model.fit(x[:200], present[:200]).predict(x[200:]) - chances[200:]).mean() for model in models]
    assert errors[0] < 0.7 * errors[1]


def test_outputs_with_one_value_stay_possible_at_others():
    table = Y[:60].assign(visits=0.0, ill=1.0, rain=0.0, share=0.5)
    prediction = mogp.GPRN(output_kinds=KINDS).fit(X[:60], table).predict_distribution(X_NEW[:5])
    np.testing.assert_allclose(prediction.median[list(KINDS)], table[list(KINDS)][:5], atol=1e-3)
    assert np.isfinite(prediction.log_density(pd.DataFrame({"visits": [1] * 5, "ill": 0}))).all()


def test_errors_go_with_the_continuous_outputs():
    errors = pd.DataFrame({"weight": np.where(np.arange(len(Y)) % 2, 300.0, 0.0)})
    blurred = Y.assign(weight=Y["weight"] + errors["weight"] * np.random.default_rng(0).normal(size=len(Y)))
    model = mogp.GPRN(1, solver="sparse", output_kinds=KINDS).fit(X, blurred, errors=errors)
    assert np.abs(model.predict(X_NEW)["weight"] - 70 - 5 * np.sin(6 * X_NEW["x"])).mean() < 1
    with pytest.raises(ValueError, match="errors column 'rain' is not 0"):
        model.fit(X, Y, errors=errors.assign(rain=1.0))


def test_the_summary_points_out_likely_kinds(model):
    note = mogp.GPRN(0).fit(X, Y.assign(year=Y["visits"] + 2000)).summary().split("Consider output_kinds")[1]
    assert note.splitlines()[0].endswith(
        """"binary" for 'ill'; "count" for 'visits'; "fraction" for 'share'; "nonnegative" for 'rain'."""
    )
    assert "Consider" not in model.summary()


@pytest.mark.parametrize("cause", ["small units", "min-max scaling", "a field"])
def test_outputs_that_only_happen_to_stay_below_one_are_not_called_fractions(cause):
    skewed = np.random.default_rng(0).lognormal(size=(60, 3))
    outputs = {
        "small units": skewed / 1000,
        "min-max scaling": (skewed - skewed.min(0)) / np.ptp(skewed, axis=0),
        "a field": skewed / skewed.max(0) * [0.8, 0.95, 1.1],
    }
    assert "fraction" not in mogp.GPRN(0).fit(np.arange(60), outputs[cause]).summary()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"output_kinds": {"rain": "count"}}, "Y column 'rain' is not a whole number"),
        ({"output_kinds": {"visits": "binary"}}, "Y column 'visits' is not 0 or 1"),
        ({"output_kinds": {"snow": "count"}}, "no output 'snow'"),
        ({"output_kinds": "counts"}, "output_kinds .*'counts'"),
        ({"output_kinds": ["count"]}, "Give one kind for all, or a dict"),
        ({"output_kinds": {"weight": "nonnegative"}, "log_outputs": ["weight"]}, "both log_outputs and output_kinds"),
        ({"output_kinds": KINDS, "solver": "local"}, 'output_kinds is not available with solver="local"'),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(**settings).fit(X, Y)


def test_what_kinds_cannot_do_is_refused_by_name(model):
    for attempt in (
        lambda: model.update(X_NEW, Y_NEW),
        lambda: model.predict(X_NEW[:1], tasks=["ill"]),
        model.predict_distribution(X_NEW).to_tfp,
    ):
        with pytest.raises(ValueError, match="output_kinds"):
            attempt()


def test_reports_count_ties_with_an_intervals_end_fairly(model):
    scored = Scored.of(model._fitted, Subtable.read(model._fitted, X_NEW, Y_NEW, np.arange(5)))
    np.testing.assert_allclose(scored.by_output["coverage"], 0.95, atol=0.05)
    np.testing.assert_allclose(scored.coverage, LEVELS, atol=0.06)
