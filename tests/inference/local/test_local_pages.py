"""Plots, reports and the other conveniences, on a long series."""

import re
from functools import cache

import numpy as np
import pytest
from local_tables import hours, rough_series, with_gaps
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import mogp
from mogp.inference.shared.references import plain_predictions


@cache
def fitted():
    """With one spike, which a coarse grid would step over."""
    X, Y = hours(6000), with_gaps(rough_series(6000, 2))[0]
    Y[3001:3004] = 9.0
    return mogp.GPRN().fit(X, Y), X, Y


@pytest.mark.parametrize("with_table", [True, False])
def test_a_long_series_is_drawn_from_every_row_beside_a_close_up(with_table):
    model, X, Y = fitted()
    whole, close = mogp.plot.fit(model, *(X, Y) * with_table, outputs=0).axes
    means = model.predict(X).to_numpy()[:, 0]
    assert whole.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(means.max())
    times, drawn = close.lines[0].get_data()
    assert (np.diff(times) == np.timedelta64(1, "h")).all()
    np.testing.assert_allclose(drawn, means[X.time.isin(times)], atol=1e-6)


def test_the_report_sets_it_beside_interpolation():
    model, X, Y = fitted()
    page = mogp.report.of_fit(model, X[:2000], Y[:2000], "random").html
    ours, plain = re.search(r"outputs is ([\d.]+)\. Of .* linear interpolation, with (0\.\d+)", page).groups()
    assert float(ours) > float(plain) > 0.7


def test_the_plain_predictors_are_scikit_learns():
    rng = np.random.default_rng(0)
    X, Y, new = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), rng.normal(size=(6, 3))
    X, Y[:9, 1] = (X - X.mean(0)) / X.std(0), np.nan
    for found, peer in zip(plain_predictions(X, Y, new).values(), (KNeighborsRegressor(), Ridge()), strict=True):
        np.testing.assert_allclose(
            found.T, [peer.fit(X[k:], y[k:]).predict(new) for k, y in zip((0, 9), Y.T, strict=True)]
        )


def test_a_search_sets_its_choice_beside_the_best_plain_predictor():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    Y = X @ rng.normal(size=(3, 40)) + 0.1 * rng.normal(size=(80, 40))
    ours, plain = re.search(
        r"variance: ([\d.]+); a linear model has (0\.\d+)", mogp.GPRN().fit(X, Y).summary()
    ).groups()
    np.testing.assert_allclose([float(ours), float(plain)], np.mean(0.01 / Y.var(0)), rtol=0.6)


def test_it_says_that_it_keeps_no_checkpoints(tmp_path):
    _, X, Y = fitted()
    with pytest.warns(UserWarning, match="no checkpoints"):
        mogp.GPRN().fit(X[:400], Y[:400], checkpoint_dir=tmp_path)


def test_the_memory_estimate_covers_whichever_solver_the_data_call_for():
    sizes = {name: mogp.GPRN(solver=name).estimate_memory(5_000_000, 20) for name in ("auto", "long", "local")}
    assert sizes["auto"] == sizes["local"] > sizes["long"]
