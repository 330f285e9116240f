"""On tables with no noise, or hardly any, every model must agree with its own training data."""

from itertools import product

import numpy as np
import pytest

import mogp

OUTPUTS = {
    "constant": lambda X, a: np.ones(len(X)),
    "linear": lambda X, a: X @ a,
    "polynomial": lambda X, a: (X @ a) ** 3 - X[:, 0] ** 2,
    "wave": lambda X, a: np.sin(12 * X[:, -1] + a[0]),
    "rough": lambda X, a: np.abs(np.sin(7 * X @ a)) + (X[:, 0] > 0.5),
}
MODELS = {
    "GPRN": mogp.GPRN,
    "two nodes": lambda: mogp.GPRN(2),
    "inducing points": lambda: mogp.GPRN(2, num_inducing=200),
    "sampled": lambda: mogp.GPRN(1, inference="ess", num_chains=2, num_draws=20, max_draws=20, stored_draws=4),
    "IndependentGP": mogp.IndependentGP,
    "SLFM": mogp.SLFM,
    "LMC": mogp.LMC,
    "CMOGP": mogp.CMOGP,
    "GP": mogp.GP,
    "ModelAverage": lambda: mogp.ModelAverage(["se", "matern32"], stored_draws=4),
}


def random_table(seed, shares_units):
    """Three to six outputs of random kinds and sizes, one of them linear. Every third table has gaps."""
    rng = np.random.default_rng(seed)
    X = rng.random((rng.integers(20, 70), rng.integers(1, 5)))
    kinds = ["linear", *rng.choice(list(OUTPUTS), rng.integers(2, 6))]
    Y = np.column_stack([OUTPUTS[kind](X, rng.standard_normal(X.shape[1])) for kind in kinds])
    Y += rng.choice([0.0, 0.0, 1e-7, 1e-4]) * rng.standard_normal(Y.shape) * Y.std(0)
    Y *= 10 ** rng.uniform(-4, 4, 1 if shares_units else len(kinds))
    return X, np.where((rng.random(Y.shape) < 0.1) & (seed % 3 == 2), np.nan, Y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("name", "seed"), [*product(MODELS, [20, 24]), *product(["GPRN", "two nodes"], [4, 7, 30])])
def test_training_rows_lie_within_their_intervals(name, seed):
    shares_noise = name in ("GP", "ModelAverage")
    X, Y = random_table(seed, shares_units=shares_noise)
    model = MODELS[name]().fit(X, Y)
    rows = np.vstack([X, np.random.default_rng(seed).uniform(-0.2, 1.2, (30, X.shape[1]))])
    for noise in (False, True):
        prediction = model.predict_distribution(rows, noise=noise)
        assert np.isfinite(prediction.mean).all()
        assert (np.isfinite(prediction.variance) & (prediction.variance >= 0)).all()
    errors = np.maximum(np.abs(prediction.mean[: len(X)] - Y) - 1e-12 * np.abs(Y), 0.0)
    squares = np.nanmean(errors**2 / (prediction.variance[: len(X)] + 1e-300), 0)
    # Where the outputs share one noise variance, it is right only on average over them.
    assert (squares.mean() if shares_noise else squares.max()) < 2.5
