"""Tables and settings that must be refused, with the row, column or setting named."""

import gpflow
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError
from small_problems import waves

import mogp

x, values = waves(12)
X = pd.DataFrame({"east": x[:, 0], "north": np.cos(x[:, 0])}, range(100, 112))
Y = pd.DataFrame(values, X.index, ["Cd", "Ni", "Zn"])
DAYS = pd.date_range("2024-01-01", periods=12)


def spoiled(table, column, value):
    table = table.astype(object) if isinstance(value, str) else table.copy()
    table.loc[103, column] = value
    return table


FITS = {
    "X column 'north' is NaN in row 103": (spoiled(X, "north", np.nan), Y),
    "X column 1 is NaN in row 3": (spoiled(X, "north", np.nan).to_numpy(), Y),
    "X column 'east' is infinite in row 103": (spoiled(X, "east", -np.inf), Y),
    "X column 'day' is NaN in row 103": (spoiled(X.assign(day=DAYS), "day", pd.NaT), Y),
    "Y column 'Ni' is infinite in row 103": (X, spoiled(Y, "Ni", np.inf)),
    "Y column 'Ni' is beyond .* in row 103": (X, spoiled(Y, "Ni", 1e200)),
    "Y column 'Ni' is at most .*e-170 in size": (X, Y.assign(Ni=Y["Ni"] * 1e-170)),
    "X column 'east' is at most .*e-170 in size": (X.assign(east=X["east"] * 1e-170), Y),
    "Y column 'Cd' holds 'low' in row 100": (X, Y.assign(Cd="low")),
    "Y column 'Zn' is NaN in every row": (X, Y.assign(Zn=np.nan)),
    "Y column 'Cd' holds '<0.1' in row 103": (X, spoiled(Y, "Cd", "<0.1")),
    "X column 0 holds 'west' in row 3": (spoiled(X, "east", "west").to_numpy().tolist(), Y),
    "Y column 'Cd' holds .* not a real number": (X, Y.assign(Cd=1j)),
    "Y column 'Cd' holds dates": (X, Y.assign(Cd=DAYS)),
    "X has 12 rows and Y has 11": (X, Y.iloc[1:]),
    "same row labels in different orders": (X, Y.iloc[::-1]),
    "more than one column named 'Cd'": (X, Y.set_axis(["Cd", "Cd", "Zn"], axis=1)),
    r"X has shape \(0, 2\)": (X.iloc[:0], Y.iloc[:0]),
    r"Y has shape \(12, 3, 1\)": (X, values[..., None]),
    "rows of Y differ in length": ([0, 1], [[1, 2], [3]]),
    "Y is missing": (X, None),
    "Give a dense array": (X, scipy.sparse.csr_array(values)),
}
PREDICTIONS = {
    "X lacks column 'north'": (X[["east"]], None),
    "X has 3 features, but mogp is expecting 2": (values, None),
    r"give a single point as \[\[x1, x2": ([1.0, 2.0], None),
    "X column 'east' is NaN in row 103": (spoiled(X, "east", np.nan), None),
    "X column 'east' held numbers": (X.assign(east=DAYS), None),
    "observed has 2 columns, but the model has 3 outputs": (X, values[:, :2]),
    "observed has column 'Pb', which the model was not fitted on": (X, Y.assign(Pb=1.0)),
    "observed has column 0, 1, which the model was not fitted on": (X, pd.DataFrame(values[:, 1:], X.index)),
    "observed column 'Zn' is infinite in row 103": (X, spoiled(Y, "Zn", np.inf)),
    "noise is 'no'": (X, None, "no"),
    "X has 12 rows and observed has 2": (X, values[:2]),
}


@pytest.fixture(scope="module")
def model():
    return mogp.GPRN(1).fit(X, Y)


@pytest.mark.parametrize("message", FITS)
def test_fit_names_the_fault(message):
    with pytest.raises(ValueError, match=message):
        mogp.GPRN(1).fit(*FITS[message])


@pytest.mark.parametrize("message", PREDICTIONS)
def test_predict_names_the_fault(model, message):
    with pytest.raises(ValueError, match=message):
        model.predict_distribution(*PREDICTIONS[message])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_latents", -1),
        ("num_latents", 1.5),
        ("num_inducing", 0),
        ("num_inducing", "many"),
        ("inference", "magic"),
        ("noise", None),
        ("mean_process", "no"),
        ("tolerance", 0),
        ("max_sweeps", True),
        ("seed", None),
    ],
)
def test_a_bad_setting_is_named_at_fit(name, value):
    unchecked = mogp.GPRN(1).set_params(**{name: value})
    with pytest.raises(ValueError, match=f"{name} is {value!r}. Give"):
        unchecked.fit(X, Y)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("predict", [X]),
        ("impute", [X, Y]),
        ("score", [X, Y]),
        ("signal_covariance", [X]),
        ("summary", []),
        ("save", ["unused.mogp"]),
    ],
)
def test_nothing_works_before_fitting(method, arguments):
    with pytest.raises(NotFittedError, match=r"Call fit\(X, Y\) first"):
        getattr(mogp.GPRN(1), method)(*arguments)


@pytest.mark.parametrize("setting", ["mean_kernel", "weight_kernel", "node_kernel"])
@pytest.mark.parametrize("factor", [np.nan, -1.0], ids=["NaN", "negative"])
def test_a_fit_never_returns_nan_silently(setting, factor):
    class Broken(gpflow.kernels.SquaredExponential):
        def K_r2(self, r2):
            return factor * super().K_r2(r2)

    with pytest.raises(ValueError, match="positive definite"):
        mogp.GPRN(1, **{setting: Broken()}).fit(X, Y)


def test_tables_past_the_limits_are_refused():
    rng, model = np.random.default_rng(0), mogp.GPRN(1, num_inducing=2, solver="sparse")
    Y = rng.normal(size=(18, 20_001))
    Y[:15][np.arange(20_001) >> np.arange(15)[:, None] & 1 == 1] = np.nan  # each output's number, in binary
    with pytest.raises(ValueError, match="20,001 different patterns of gaps, and the limit is 20,000"):
        model.fit(rng.random(18), Y)
    with pytest.raises(ValueError, match="2,000,001 rows, and the limit is 2,000,000"):
        model.fit(*rng.random((2, 2_000_001)))
