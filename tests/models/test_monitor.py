import io
from contextlib import contextmanager

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from small_problems import INDUCING, waves
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import mogp
from mogp import metrics
from mogp.volatility import EWMA

X, Y = waves()
Y[3:8, 1] = np.nan
HELD_OUT = waves(15, seed=1)


@pytest.fixture(scope="module", params=INDUCING)
def logged(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    model = mogp.GPRN(1, num_inducing=request.param).fit(X, Y, log_dir=folder, validation=HELD_OUT)
    events = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0})
    events.Reload()
    return model, events


def series(events, tag):
    return pd.Series({event.step: make_ndarray(event.tensor_proto).item() for event in events.Tensors(tag)})


def test_tensorboards_reader_finds_the_series(logged):
    model, events = logged
    for tag, column in {
        "bound/total": "bound",
        "bound/expected_log_likelihood": "expected_log_likelihood",
        "bound/weight_divergence": "weight_divergence",
        "bound/node_divergence": "node_divergence",
        "time/seconds_per_sweep": "seconds",
        "validation/smse": "validation_smse",
        "validation/msll": "validation_msll",
        "validation/coverage": "validation_coverage",
    }.items():
        assert list(series(events, tag).index) == list(model.history_.index)
        np.testing.assert_allclose(series(events, tag), model.history_[column], rtol=1e-6)
    assert (series(events, "hyperparameters/node_1/lengthscales/0") > 0).all()
    shares = model.noise_variance_ / np.nanvar(Y, 0)
    assert series(events, "noise/share_median").iloc[-1] == pytest.approx(np.median(shares), rel=1e-5)
    assert "noise/log10_share" in events.PluginTagToContent("histograms")


def test_tensorboards_reader_finds_the_images(logged):
    _, events = logged
    assert set(events.PluginTagToContent("images")) == {"images/fit", "images/correlations"}
    for tag in events.PluginTagToContent("images"):
        _, _, *pictures = events.Tensors(tag)[-1].tensor_proto.string_val
        assert [matplotlib.image.imread(io.BytesIO(png))[..., :3].std() > 0.05 for png in pictures] == [True] * 3


def test_the_last_validation_score_is_the_fitted_models(logged):
    model, _ = logged
    expected = metrics.smse(HELD_OUT[1], model.predict(HELD_OUT[0]), Y)
    assert model.history_["validation_smse"].iloc[-1] == pytest.approx(expected)


def test_watching_does_not_change_the_fit(logged, capsys):
    model, _ = logged
    plain = mogp.GPRN(1, num_inducing=model.num_inducing).fit(X, Y)
    assert "Fitting" not in capsys.readouterr().err
    with_bar = mogp.GPRN(1, num_inducing=model.num_inducing, progress=True).fit(X, Y)
    assert "Fitting" in capsys.readouterr().err
    for other in (model, with_bar):
        np.testing.assert_array_equal(other.history_["bound"], plain.history_["bound"])
        np.testing.assert_array_equal(other.predict(X), plain.predict(X))


@contextmanager
def disk_full_after(num_bytes):
    """Of each file. The kernel then fails writes as it does on a full disk."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (num_bytes, usual[1]))
    try:
        with pytest.warns(RuntimeWarning, match="could not be written"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(("folder", "num_bytes"), [("log_dir", 0), ("log_dir", 3000), ("checkpoint_dir", 3000)])
def test_a_full_disk_does_not_lose_the_fit(folder, num_bytes, tmp_path):
    model = mogp.GPRN(1, num_inducing=12)
    expected = model.fit(X, Y).predict(X)
    with disk_full_after(num_bytes):
        model.fit(X, Y, **{folder: tmp_path})
    np.testing.assert_array_equal(model.predict(X), expected)


def test_nor_a_forecasters(tmp_path):
    returns = 0.01 * np.random.default_rng(0).normal(size=(200, 3))
    with disk_full_after(100):
        model = EWMA().fit(returns, log_dir=tmp_path)
    pd.testing.assert_series_equal(model.history_["log_score"], EWMA().fit(returns).history_["log_score"])


def test_a_second_run_gets_its_own_folder(tmp_path):
    for _ in range(2):
        mogp.GPRN(0).fit(X[:, 0], Y[:, 0], log_dir=tmp_path)
    assert {file.parent for file in tmp_path.rglob("events.*")} == {tmp_path, tmp_path / "run-2"}


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        (HELD_OUT[0], "validation must be a pair"),
        ((HELD_OUT[0], HELD_OUT[1][:, :2]), "validation Y has 2 columns"),
        ((HELD_OUT[0], np.nan * HELD_OUT[1]), "validation Y is NaN throughout"),
    ],
)
def test_unusable_validation_data_are_refused(validation, message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(1).fit(X, Y, validation=validation)


@pytest.mark.parametrize("with_place", [False, True], ids=["dates", "dates and a place"])
def test_the_overview_draws_the_models_means_under_its_names(with_place):
    inputs = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=len(X))} | ({"x": X[:, 0]} if with_place else {}))
    outputs = pd.DataFrame(Y, columns=["$a$", "b", "c"])
    model = mogp.GPRN(1).fit(inputs, outputs)
    figure = mogp.plot.overview(model, inputs, outputs)
    figure.savefig(io.BytesIO(), format="png")
    (panel,) = (axes for axes in figure.axes if axes.get_title() == "c")
    x, drawn = panel.lines[0].get_data()
    drawn = drawn if with_place else drawn[np.isin(x, inputs["day"])]  # a curve also has points between the rows
    np.testing.assert_allclose(np.sort(drawn), np.sort(model.predict(inputs)["c"]))
