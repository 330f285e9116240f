"""The rivals against plain loops, pandas and `arch`."""

import numpy as np
import pandas as pd
import pytest
from arch import arch_model

from mogp.volatility import BEKK, DCC, EWMA, IteratedEWMA, RollingWindow, simulate

Y = simulate(500, 3, seed=5)[0].to_numpy()
PRODUCTS = Y[:, :, None] * Y[:, None]


def smoothed(values, decay):
    frame = pd.DataFrame(values.reshape(len(values), -1))
    return frame.ewm(alpha=1 - decay, adjust=False).mean().to_numpy().reshape(values.shape)


def normalised(matrix):
    return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))


def next_covariance(model):
    return model.fit(Y[:300]).update(Y[300:]).forecast().covariance()[0]


def test_the_rolling_window_is_the_mean_of_its_products():
    np.testing.assert_allclose(next_covariance(RollingWindow(50, shrinkage=0)), PRODUCTS[-50:].mean(0), rtol=1e-6)


def test_ewma_matches_pandas():
    expected = smoothed(PRODUCTS, 0.94)[-1]
    np.testing.assert_allclose(next_covariance(EWMA(0.94, shrinkage=0.25)), expected * (0.75 + 0.25 * np.eye(3)))
    np.testing.assert_allclose(next_covariance(EWMA(0.94, diagonal=True)), expected * np.eye(3))


def test_iterated_ewma_matches_pandas():
    deviations = np.sqrt(smoothed(Y**2, 0.9))
    z = np.clip(Y[1:] / deviations[:-1], -4.2, 4.2)
    expected = normalised(smoothed(z[:, :, None] * z[:, None], 0.96)[-1]) * np.outer(deviations[-1], deviations[-1])
    np.testing.assert_allclose(next_covariance(IteratedEWMA(0.9, 0.96, shrinkage=0)), expected, rtol=1e-6)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dcc_has_archs_margins_and_engles_correlations(asymmetric):
    forecast = DCC("gaussian", asymmetric=asymmetric, coefficients=(0.04, 0.9)).fit(Y).forecast(5)
    fits = [arch_model(y, mean="Zero", o=int(asymmetric)).fit(disp="off") for y in Y.T]
    variances = np.transpose([fit.forecast(horizon=5).variance.iloc[-1] for fit in fits])
    np.testing.assert_allclose(forecast.variance, variances, rtol=2e-3)
    z = np.transpose([fit.std_resid for fit in fits])
    Q = target = z.T @ z / len(z)
    for row in z:
        Q = 0.06 * target + 0.04 * np.outer(row, row) + 0.9 * Q
    expected = [normalised(target + 0.94**k * (Q - target)) for k in range(5)]
    np.testing.assert_allclose(forecast.correlation(), expected, atol=5e-3)


def draw_bekk(a, b, num_rows, standardised=False):
    rng, target = np.random.default_rng(0), 0.4 + 0.6 * np.eye(len(a))
    H, rows = target, []
    for _ in range(num_rows):
        rows.append(y := np.linalg.cholesky(normalised(H) if standardised else H) @ rng.normal(size=len(a)))
        H = (1 - np.outer(a, a) - np.outer(b, b)) * target + np.outer(a * y, a * y) + np.outer(b, b) * H
    return np.array(rows), H


def test_dcc_recovers_its_coefficients():
    returns, _ = draw_bekk(np.full(4, 0.05**0.5), np.full(4, 0.9**0.5), 2000, standardised=True)
    assert DCC("gaussian").fit(returns).parameters_ == pytest.approx({"news": 0.05, "memory": 0.9}, abs=0.02)


@pytest.mark.parametrize(
    ("news", "memory"), [([0.06] * 3, [0.9] * 3), ([0.03, 0.15], [0.94, 0.78])], ids=["scalar", "diagonal"]
)
def test_bekk_recovers_the_next_covariance(news, memory):
    returns, expected = draw_bekk(np.sqrt(news), np.sqrt(memory), 3000)
    model = BEKK(diagonal=len(news) == 2, distribution="gaussian").fit(returns)
    assert model.parameters_["news"] == pytest.approx(np.mean(news), abs=0.02)
    np.testing.assert_allclose(model.forecast().covariance()[0], expected, atol=0.1)


@pytest.mark.parametrize("model", [DCC(), BEKK()], ids=["DCC", "BEKK"])
@pytest.mark.parametrize("num_rows", [40, 49])
def test_a_row_of_zeros_leaves_a_wide_panels_shrinkage_sound(model, num_rows):
    rng = np.random.default_rng(0)
    returns = rng.normal(size=(70, 1)) + rng.normal(size=(70, 50))
    clean, holiday = (
        model.fit(rows).forecast(10).log_density(returns[60:]).mean() / 50
        for rows in (returns[:num_rows], np.insert(returns[:num_rows], 20, 0.0, axis=0))
    )
    assert holiday == pytest.approx(clean, abs=0.05)
