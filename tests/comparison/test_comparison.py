import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, sem
from sklearn.model_selection import KFold
from small_problems import waves

import mogp
from mogp import comparison, metrics
from mogp.cli import main

X, Y = waves(36)
Y[[2, 9, 10, 30], 1] = Y[20] = np.nan
SPLITTER = KFold(3, shuffle=True, random_state=0)


def quick(num_latents=0, **settings):
    return mogp.GPRN(num_latents, num_inducing=10, tolerance=0.02, **settings)


@pytest.fixture(scope="module")
def by_hand():
    """Each fold's scores. With no nodes the predictive is Gaussian, and its CRPS has a closed form."""
    rows = []
    for train, test in SPLITTER.split(X):
        prediction, truth = quick().fit(X[train], Y[train]).predict_distribution(X[test]), Y[test]
        mean, deviation = prediction.mean, np.sqrt(prediction.variance)
        z = (truth - mean) / deviation
        rows.append(
            {
                "smse": metrics.smse(truth, mean, Y[train]),
                "msll": metrics.msll(truth, mean, deviation**2, Y[train]),
                "mae": np.nanmean(np.abs(truth - mean)),
                "coverage": np.mean(np.abs(z[~np.isnan(z)]) < norm.ppf(0.975)),
                "joint_log_score": np.nanmean(norm.logpdf(truth, mean, deviation)),
                "crps": np.nanmean(deviation * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)),
                "energy_score": metrics.energy_score(truth, prediction.sample(1500)),
            }
        )
    return pd.DataFrame(rows)


def test_scores_equal_a_loop_over_the_folds(by_hand):
    model = quick()
    row = mogp.compare([model], X, Y, folds=SPLITTER).loc["GPRN"]
    for name, values in by_hand.items():
        if name in ("crps", "energy_score"):
            assert row[name] == pytest.approx(values.mean(), rel=0.03)
        else:
            assert (row[name], row[f"{name}_se"]) == pytest.approx((values.mean(), sem(values)))
    assert row["fit_seconds"] > 0 < row["predict_seconds"]
    assert not hasattr(model, "history_")


def test_models_meet_the_same_folds_and_get_distinct_names():
    table = mogp.compare([quick(), quick(), quick(1)], X, Y, num_folds=2, seed=3)
    scores = table.drop(columns=list(comparison.TIMES))
    assert table.index.is_unique
    assert "num_latents=1" in table.index[2]
    assert list(scores.iloc[0]) == list(scores.iloc[1]) != list(scores.iloc[2])


def test_an_output_that_a_fold_leaves_unobserved_is_left_out_of_it():
    days = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 0], unit="D")})
    outputs = pd.DataFrame(np.exp(Y), columns=["late", "b", "c"])
    outputs.loc[:26, "late"] = np.nan
    models = {"logs": quick(log_outputs=[0, 2])}
    with pytest.warns(UserWarning, match="column 'late' is left out"):
        table = mogp.compare(models, days, outputs, folds="time", num_folds=2)
    without = mogp.compare({"logs": quick(log_outputs=["c"])}, days, outputs[["b", "c"]], folds="time", num_folds=2)
    pd.testing.assert_frame_equal(*(scores.drop(columns=list(comparison.TIMES)) for scores in (table, without)))


def test_a_fold_with_nothing_to_score_is_skipped():
    with pytest.warns(UserWarning, match="Only 2 of 3 folds"):
        table = mogp.compare([quick()], X, np.where(np.arange(36) < 24, Y[:, 0], np.nan), "blocked", 3)
    assert np.isfinite(table.to_numpy()).all()


def test_scores_from_small_batches_of_samples_are_unbiased(by_hand):
    rows = []
    for train, test in SPLITTER.split(X):
        model, inputs = quick().fit(X[train], Y[train]), pd.DataFrame(X[test])
        rows.append(comparison.sampled_scores(model, inputs, Y[test], 0, most_rows=7, most_values=150))
    for name, values in pd.DataFrame(rows).items():
        assert values.mean() == pytest.approx(by_hand[name].mean(), rel=0.03)


def test_samples_of_many_outputs_are_never_all_held():
    inputs, outputs = waves(20, 1000)
    model, samples_of_all = quick().fit(inputs, outputs), 8 * 128 * outputs.size
    tracemalloc.start()
    try:
        scores = comparison.sampled_scores(model, pd.DataFrame(inputs), outputs, 0, most_values=100_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < samples_of_all / 2
    assert scores["crps"] < 0.3 * outputs.std()


@pytest.mark.parametrize(
    ("models", "outputs", "message"),
    [
        ([], Y, "Give a list or a dict"),
        ([mogp.GPRN], Y, "not a mogp estimator"),
        ([quick()], np.ones_like(Y), "No fold can be scored"),
        ([quick(log_outputs=[2])], Y[:, ::-1], "Y column 2 is not positive"),
    ],
)
def test_what_cannot_be_compared_is_refused(models, outputs, message):
    with pytest.raises(ValueError, match=message):
        mogp.compare(models, X, outputs)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    table = pd.DataFrame({"x": X[:, 0], "plot": np.arange(36) % 4, "a": Y[:, 0], "b": Y[:, 1]})
    table.to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.chdir(tmp_path)

    def run(options, code=0):
        with pytest.raises(SystemExit) as stop:
            main(["compare", "data.csv", "--inputs", "x", *options.split()])
        captured = capsys.readouterr()
        assert stop.value.code == code, captured.err
        return captured

    return run


def test_the_command_prints_and_writes_the_librarys_scores(run):
    printed = run("--models independent,slfm --groups plot --num-folds 2 --out scores.csv")
    models = {"independent": mogp.IndependentGP(), "slfm": mogp.SLFM()}
    expected = mogp.compare(models, X, Y[:, :2], "grouped", 2, np.arange(36) % 4)
    written = pd.read_csv("scores.csv", index_col="model").astype(float)  # a coverage of 1.0 is written as 1
    pd.testing.assert_frame_equal(*(scores.drop(columns=list(comparison.TIMES)) for scores in (written, expected)))
    assert f"{written.smse['slfm']:.4g} ± {written.smse_se['slfm']:.2g}" in printed.out
    assert "Outputs (2)" in printed.err


def test_the_command_can_print_csv_alone(run):
    printed = run("--models independent --exclude plot --folds time --num-folds 2 --out - --quiet")
    assert list(pd.read_csv(io.StringIO(printed.out))["model"]) == ["independent"]
    assert printed.err == ""


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--models gprn,kriging", 2, "Choose among"),
        ("--folds spatial", 2, "Give one of random"),
        ("--folds grouped", 2, "Grouped folds need"),
        ("--groups site", 1, "no column 'site'"),
        ("--groups b", 1, "Column 'b' of data.csv is empty in line 4"),
        ("--out data.csv", 1, "it is also an input"),
    ],
)
def test_the_command_refuses_plainly(run, options, code, message):
    assert message in run(options, code).err


def test_models_that_cannot_be_compared_are_refused_before_any_fit(monkeypatch):
    monkeypatch.setattr(mogp.GP, "fit", None)
    with pytest.raises(ValueError, match="differ in mean"):
        mogp.compare([mogp.GP(), mogp.GP(mean="zero")], X, Y, average=True)
    with pytest.raises(ValueError, match="cross_validate"):
        mogp.compare([mogp.GPClassifier()], X, Y)
