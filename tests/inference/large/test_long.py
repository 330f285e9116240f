"""Long tables, fitted from a stream of rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from large_tables import LONG

import mogp
from mogp import datasets, metrics
from mogp.inducing.prior import Features
from mogp.inference.large.long import streamed_factor
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.weights import WeightUpdate
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.moments import Moments

X, Y, X_TEST, Y_TEST = datasets.simulate(1500, 300, 12, num_latents=2)
LongGPRN = partial(mogp.GPRN, solver=LONG)


def msll(model):
    prediction = model.predict_distribution(X_TEST)
    return metrics.msll(Y_TEST, prediction.mean, prediction.variance, Y)


def with_gaps(outputs):
    outputs = outputs.copy()
    outputs[200:700, [1, 7]], outputs[::3, 4], outputs[:1497, 9] = np.nan, np.nan, np.nan
    return outputs


@pytest.mark.parametrize("outputs", [Y, with_gaps(Y)], ids=["complete", "gaps"])
def test_without_nodes_a_pass_gives_each_outputs_dense_regression(outputs):
    model = LongGPRN(0, noise="shared").fit(X, outputs)
    weights, noise = model._fitted.posterior.weights, model._fitted.posterior.noise
    features = np.asarray(Features(weights.prior, X).blocks[0])
    for i, y in enumerate(model._fitted.scaling.encode(outputs).T):
        seen = features[~np.isnan(y)]
        expected = np.linalg.solve(seen.T @ seen + noise[i] * np.eye(seen.shape[1]), seen.T @ y[~np.isnan(y)])
        np.testing.assert_allclose(weights.means[i], expected, atol=1e-7)


@pytest.mark.parametrize("order", [slice(None), np.argsort(X[:, 0])], ids=["shuffled", "sorted"])
def test_the_stream_reaches_the_full_batch_optimum_in_any_order(order, monkeypatch):
    restarts = []
    fit = mogp.models.large_sets.LongSet.fit
    monkeypatch.setattr(mogp.models.large_sets.LongSet, "fit", lambda *own: restarts.append(own[1]) or fit(*own))
    model = LongGPRN(2).fit(X[order], Y[order])
    assert "of the rows" in model.summary()

    snapshot, scaling = restarts[0].snapshot, model._fitted.scaling
    data = Observations.group(X, scaling.encode(Y))
    weights, nodes = Features(snapshot.weights, X), Features(snapshot.nodes, X)
    moments, levels = model._fitted.posterior.nodes.moments(X), snapshot.noise_scale
    for _ in range(15):
        update = WeightUpdate(data, weights, Moments(*moments), levels, 1e-3)
        state = SparseState(update, NodeUpdate(nodes, snapshot.log_node_noise, update.sites))
        moments, levels = state.moments, update.noise_scale
    assert model.bound_ == pytest.approx(state.bound + scaling.total_log_jacobian(Y), abs=0.004 * Y.size)


def test_files_give_the_same_fit_and_beat_a_fit_on_a_sample(tmp_path):
    table = pd.DataFrame(np.hstack([X, Y]), columns=["u", "v", *(f"y{k}" for k in range(12))]).assign(site="a")
    table.to_parquet(tmp_path / "table.parquet", row_group_size=500)
    np.save(tmp_path / "table.npy", table.iloc[:, :-1].to_numpy())
    named, plain = (
        LongGPRN(2).fit(mogp.on_disk(tmp_path / name, columns[:2]), mogp.on_disk(tmp_path / name, columns[2:]))
        for name, columns in (("table.parquet", list(table)[:-1]), ("table.npy", range(14)))
    )
    assert list(named.predict(table.iloc[:2])) == list(table)[2:-1]
    np.testing.assert_allclose(named.predict(X_TEST), plain.predict(X_TEST), atol=1e-6)
    assert msll(plain) < msll(mogp.GPRN(2, num_inducing=60).fit(X[:300], Y[:300])) - 0.02
    with pytest.raises(ValueError, match=r"Column 'site' .* not numbers"):
        LongGPRN(2).fit(X, tmp_path / "table.parquet")


def test_gaps_are_filled_from_their_rows():
    outputs = with_gaps(Y)
    filled = LongGPRN(2).fit(X, outputs).impute(X, outputs)
    hidden = np.where(np.isnan(outputs) & (np.arange(12) != 9), Y, np.nan)
    assert metrics.coverage(hidden, *filled.interval()) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("table.csv", None, "Save it as .npy or .parquet"),
        ("table.npy", ["x"], "numbered 0 to 2"),
        ("table.npy", [], "at least one row and one column"),
        ("cube.npy", None, "one table of real numbers"),
        ("table.parquet", ["x"], "has no column 'x'"),
        ("broken.parquet", None, "Cannot use"),
        ("broken.npy", None, "Cannot use"),
    ],
)
def test_a_file_that_cannot_be_streamed_is_refused(name, columns, message, tmp_path):
    np.save(tmp_path / "table.npy", np.ones((4, 3)))
    np.save(tmp_path / "cube.npy", np.ones((4, 3, 2)))
    pd.DataFrame({"a": [1.0]}).to_parquet(tmp_path / "table.parquet")
    for broken in ("broken.parquet", "broken.npy"):
        (tmp_path / broken).write_text("not a table")
    with pytest.raises(ValueError, match=message):
        mogp.on_disk(tmp_path / name, columns)


def test_the_default_calibrates_its_variances_on_the_stream():
    model = LongGPRN(num_inducing=20).fit(X, Y)
    prediction, fitted = model.predict_distribution(X_TEST), model._fitted
    assert "Variances are multiplied by" in model.summary()
    assert np.mean((Y_TEST - prediction.mean) ** 2 / prediction.variance) == pytest.approx(1, abs=0.1)
    too_narrow = Calibrated(fitted.posterior, 0.25, 0.25)
    assert streamed_factor(too_narrow, X, fitted.scaling.encode(Y)) == pytest.approx(4, rel=0.1)
