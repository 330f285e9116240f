"""What the figures hold, against the models' public answers. Only a few are rendered, since that is slow."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import rc_context
from saved_models import table
from sklearn.metrics import r2_score
from small_problems import PUBLISHED, waves

import mogp
from mogp import metrics, plot
from mogp.data.schema import Schema
from mogp.figures import canvas
from mogp.figures.cells import LEVELS, Scored, Subtable
from mogp.figures.places import Places
from mogp.posteriors import inspection
from mogp.tables.arrays import axis_labels, cell_names

FILES = Path(__file__).parents[1] / "model_files" / "format-1"
X, Y = table()
NEW = X + 0.03


def load(name):
    return mogp.load(FILES / f"{name}.mogp")


def panel(figure, title):
    return next(axes for axes in figure.axes if axes.get_title() == title)


def image(axes):
    return axes.collections[0].get_array().filled(np.nan)


def correlation(covariance):
    deviations = np.sqrt(np.einsum("nkk->nk", covariance))
    return covariance / deviations[:, :, None] / deviations[:, None]


@pytest.mark.parametrize("name", ["auto", "sampled", "independent", "cmogp", "selection/sparse", "selection/average"])
def test_each_kind_of_model_is_drawn_as_it_predicts(name):
    model = load(name)
    axes = panel(plot.fit(model, X, Y, ["a"]), "a")
    x, mean = axes.lines[0].get_data()
    prediction = model.predict_distribution(x)
    np.testing.assert_allclose(mean, prediction.mean["a"])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(
        [band.min(), band.max()], np.quantile([end["a"] for end in prediction.interval()], [0, 1])
    )
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), Y["a"])
    matrix = panel(plot.correlation_matrix(model, X), "mean noise correlation").images[0].get_array()
    np.testing.assert_allclose(matrix, correlation(model.noise_covariance(X)).mean(0), atol=1e-12)


@pytest.mark.parametrize("name", ["slfm", "lmc", "cmogp", "published"])
def test_weights_times_nodes_give_the_predictions(name):
    model = mogp.GPRN(2, num_inducing=6, **PUBLISHED).fit(X, Y) if name == "published" else load(name)
    found = inspection.network(model._fitted.posterior, NEW.to_numpy(), np.array([0]))
    signal = (found.weights[..., 0] * found.node_means).sum(1) * Y["a"].std(ddof=0)
    np.testing.assert_allclose(np.diff(signal), np.diff(model.predict(NEW)["a"]), atol=1e-9)


def test_a_small_tables_nodes_and_weights_match_dense_algebra():
    model = load("structured")
    posterior, (kernel,), x, new = model._fitted.posterior, model.node_kernels_, X.to_numpy(), NEW.to_numpy()
    across = kernel(x, new).numpy()
    gain = np.linalg.solve(kernel(x).numpy() + posterior.nodes.noise * np.eye(len(x)), across).T
    variance = np.diag(kernel(new) - gain @ across + gain @ posterior.covariance @ gain.T)
    found = inspection.network(posterior, new, np.arange(3))
    np.testing.assert_allclose(found.node_means[:, 0], gain @ posterior.mean[0], atol=1e-5)
    np.testing.assert_allclose(found.node_variances[:, 0], variance, atol=1e-5)
    a, _, c = (found.weights[:, 0] * Y.std(ddof=0).to_numpy()).T
    np.testing.assert_allclose(a * c * np.diag(kernel(new)), model.signal_covariance(NEW)[:, 0, 2], rtol=1e-6)
    assert plot.network(load("sampled")).axes[0].get_title() == "node 1"


def test_a_costly_mixture_keeps_a_spread_of_its_draws():
    mixture = load("sampled")._fitted.posterior
    assert inspection.thinned(mixture) is mixture
    many = mixture.of_draws([0, 1] * 3334)  # of six values a row each
    thinned, first = inspection.thinned(many), next(mixture.parts())[0].signal_covariance(NEW.to_numpy()).covariance()
    assert len(thinned.draws) == 3334
    np.testing.assert_allclose(thinned.few()[-1].signal_covariance(NEW.to_numpy()).covariance(), first)


def test_curves_of_correlation_noise_and_convergence_are_the_models():
    model = load("inducing")
    _, signal, noise = plot.correlation(model, X, ["c", "a"]).axes[0].lines
    for line, covariance in ((signal, model.signal_covariance), (noise, model.noise_covariance)):
        np.testing.assert_allclose(line.get_ydata(), correlation(covariance(line.get_xdata()))[:, 0, 2])
    x, level = panel(plot.noise(model, X), "b").lines[0].get_data()
    np.testing.assert_allclose(level**2, model.noise_covariance(x)[:, 1, 1])
    assert plot.relevances(model).axes[0].patches[0].get_width() == pytest.approx(model.relevances_[0])
    history = load("auto").history_
    np.testing.assert_array_equal(
        plot.convergence(load("auto")).axes[0].lines[0].get_ydata(), history.query("~is_trial")["bound"]
    )
    assert len(panel(plot.convergence(load("sampled")), "each chain's mean signal").lines) == 2


def test_scores_match_the_metrics():
    model = load("auto")
    scored = Scored.of(model._fitted, Subtable.read(model._fitted, NEW, Y, np.arange(3)))
    prediction, seen = model.predict_distribution(NEW), Y["b"].notna()
    np.testing.assert_allclose(scored.coverage, [metrics.coverage(Y, *prediction.interval(own)) for own in LEVELS])
    tenth = sum(prediction.quantile(k / 10) <= Y for k in range(1, 10)).to_numpy()[Y.notna()]
    np.testing.assert_allclose(scored.tenths, np.bincount(tenth, minlength=10) / len(tenth))
    assert scored.by_output.loc[1, "r2"] == pytest.approx(r2_score(Y["b"][seen], prediction.mean["b"][seen]))
    given_others = model.predict_distribution(NEW, observed=Y[["a", "c"]]).mean["b"]
    assert scored.r2_given_others()[1] == pytest.approx(r2_score(Y["b"][seen], given_others[seen]))
    np.testing.assert_allclose(plot.calibration(model, NEW, Y).axes[0].lines[1].get_ydata()[1:], scored.coverage)


def test_dates_with_categories_give_a_curve_for_each_category():
    days = pd.date_range("2024-01-01", periods=12, tz="Europe/Paris")
    inputs = pd.DataFrame({"day": days.repeat(2), "site": ["_north", "south"] * 12})
    outputs = pd.Series(np.sin(np.arange(24) // 2 / 3) + np.tile([0, 2], 12) + waves(24)[1][:, 0] / 9, name="level")
    model = mogp.IndependentGP().fit(inputs, outputs)
    figure = plot.fit(model, inputs, outputs)
    x, mean = figure.axes[0].lines[2].get_data()
    np.testing.assert_allclose(mean, model.predict(pd.DataFrame({"day": pd.to_datetime(x, utc=True), "site": "south"})))
    assert [text.get_text() for text in figure.legends[0].texts][-2:] == ["site: _north", "site: south"]
    assert [own.get_text() for own in plot.response(model, over="site").axes[0].get_xticklabels()] == [
        "_north",
        "south",
    ]


def test_a_map_is_over_the_two_inputs_that_matter():
    inputs = pd.DataFrame(np.random.default_rng(0).uniform(size=(40, 3)), columns=["idle", "u", "v"])
    model = mogp.IndependentGP().fit(inputs, (np.sin(3 * inputs["u"]) + 2 * inputs["v"]).rename("y"))
    axes = panel(plot.response(model, inputs), "y")
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("u", "v")
    corners = axes.collections[0].get_coordinates()
    u, v = (corners[12, 25] + corners[13, 26]) / 2
    assert image(axes)[12, 25] == pytest.approx(model.predict([[inputs["idle"].median(), u, v]])[0])


def test_a_field_is_drawn_on_its_grid():
    time, values = waves(20, 12)
    coordinates = {"time": time[:, 0], "lon": [7.0, 8.0, 9.0], "lat": [3.0, 2.0, 1.0, 0.0]}
    field = xr.DataArray(values.reshape(20, 3, 4), coordinates, name="sst")
    field[:, 0, 1] = np.nan
    model = mogp.SLFM(2).fit(field.time, field)
    figure = plot.field(model, field.time, field, row=4)
    for title, expected in (("predicted", model.predict(field.time)), ("observed", field)):
        np.testing.assert_allclose(image(panel(figure, title)), expected[4].sortby("lat").T)
    cell = "sst[lon=9.0 lat=0.0]"
    expected = correlation(model.signal_covariance(time, ["sst[lon=8.0 lat=3.0]", cell]))[:, 0, 1].mean()
    assert image(panel(plot.correlation_field(model, time, cell), "signal"))[3, 1] == pytest.approx(expected)
    assert np.isnan(image(panel(plot.errors(model, field.time, field), "R²"))).sum() == 1
    assert image(panel(plot.network(model), "its mean weights")).shape == (4, 3)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.lists(st.floats(-1e20, 1e20), min_size=2, max_size=4, unique=True), min_size=2, max_size=2))
def test_places_are_read_back_from_the_names(sides):
    axes = [axis_labels(len(own), {name: np.array(own)}) for name, own in zip("vu", sides, strict=True)]
    names = cell_names("t", [["depth=1", "depth=2"], *axes])
    places = Places.of(Schema(None, names, [False], len(names), False), len(names) - 1)
    np.testing.assert_array_equal(places.positions, np.arange(len(names) // 2, len(names)))
    np.testing.assert_array_equal(places.coordinates, np.reshape(np.meshgrid(sides[1], sides[0]), (2, -1)))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.text(r"$\^_{}<>&=%#ab", min_size=1, max_size=12))
def test_any_name_is_drawn_as_it_is_spelt(name):
    figure, svg = canvas.canvas(1, 1), io.BytesIO()
    figure.text(0, 0, canvas.literal(name))
    figure.set_layout_engine("none")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    assert [own.text for own in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")] == [name]


def test_a_wide_table_is_drawn_from_a_few_columns_of_its_file(tmp_path, monkeypatch):
    inputs, values = waves(30, 5200)
    np.save(tmp_path / "wide.npy", values)
    model = mogp.GPRN(1).fit(inputs, values)
    monkeypatch.setattr(mogp.data.sources.Source, "whole", None)
    axes = plot.fit(model, inputs, tmp_path / "wide.npy", [5100]).axes[0]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), model.predict(axes.lines[0].get_xdata())[:, 5100])
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), values[:, 5100])
    assert sum(bar.get_height() for bar in plot.errors(model, inputs, tmp_path / "wide.npy").axes[0].patches) == 5000
    assert len(plot.network(model).axes) == 2


def test_a_classifiers_curve_and_reliability():
    model = load("selection/classifier")
    x, drawn = plot.fit(model).axes[0].lines[0].get_data()
    np.testing.assert_allclose(drawn, model.predict_proba(x)[:, 1])
    counts = [bar.get_height() for bar in plot.calibration(model).axes[1].patches]
    np.testing.assert_array_equal(counts, np.histogram(model.leave_one_out()[:, 1], 10, (0, 1))[0])


def test_volatility_paths_are_the_forecasts_made_before_each_day():
    returns, _ = mogp.volatility.simulate(70, 3)
    model = mogp.volatility.EWMA().fit(returns[:60])
    (path,) = plot.volatility(model, returns[60:], ["asset 3", "asset 1"]).axes[-1].lines
    assert model.last_date_ == returns.index[59]
    assert path.get_ydata()[-1] == pytest.approx(model.update(returns[60:-1]).forecast().correlation()[0, 0, 2])
    with pytest.raises(ValueError, match="only later rows"):
        plot.volatility(model, returns)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.fit(mogp.GPRN()), "not been fitted"),
        (lambda: plot.fit(load("slfm"), outputs="d"), "no output 'd'"),
        (lambda: plot.fit(load("slfm"), Y=Y), "without X"),
        (lambda: plot.response(load("slfm"), over="z"), "one or two of the inputs 'x'"),
        (lambda: plot.network(load("independent")), "no nodes"),
        (lambda: plot.correlation(load("slfm"), outputs="a"), "needs two outputs"),
        (lambda: plot.calibration(load("slfm")), "no value to compare"),
        (lambda: plot.field(load("slfm"), X), "no field"),
        (lambda: plot.relevances(load("selection/classifier")), "for a fitted regression"),
        (lambda: plot.volatility(load("slfm"), Y), "plot.noise"),
        (lambda: plot.value_at_risk(Y), "backtest returned"),
        (lambda: plot.comparison(Y), "mogp.compare"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_every_plot_loads_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "plots.md").read_text("utf-8")
    assert [name for name in plot.__all__ if not callable(getattr(plot, name)) or f"`{name}(" not in manual] == []
