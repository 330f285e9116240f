"""The estimators among scikit-learn's checks and tools."""

import pickle

import gpflow
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from small_problems import waves

import mogp
from mogp.inference.shared.pilot import Pilot

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
EXCEPTIONS = {
    "check_fit1d": "A one-dimensional X is taken as one input, as for a time series.",
    "check_dtype_object": "A cell that is no number raises a ValueError that names it, not a TypeError.",
}
ROUGH = {"tolerance": 1.0, "max_sweeps": 1}
MODELS = [
    mogp.GPRN(1, num_inducing=20, **ROUGH),
    mogp.IndependentGP(num_inducing=20, **ROUGH),
    mogp.SLFM(2, num_inducing=20, **ROUGH),
    mogp.LMC(2, num_inducing=20, **ROUGH),
    mogp.CMOGP(2, num_inducing=20, **ROUGH),
    mogp.GP("se", tolerance=10.0),
    mogp.GPClassifier(inference="laplace", tolerance=10.0),
    mogp.ModelAverage([mogp.GP(gpflow.kernels.RBF(lengthscales=3.0), tolerance=10.0)], stored_draws=2),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
x, Y = waves(30)
X, FOLDS = pd.DataFrame({"x": 100 * x[:, 0]}), KFold(2, shuffle=True, random_state=0)


def target(model):
    return Y[:, 0] > 0 if is_classifier(model) else Y


@every_model
def test_the_checks_pass_but_for_the_listed_exceptions(model, monkeypatch):
    monkeypatch.setattr(Pilot, "optimised", lambda self, *_: self)  # most of the time of these hundred small fits
    everything = not isinstance(model, mogp.LMC | mogp.CMOGP | mogp.ModelAverage)  # slow, and built on SLFM's or GP's
    results = check_estimator(model, expected_failed_checks=EXCEPTIONS, legacy=everything, on_skip=None, on_fail=None)
    assert [(own["check_name"], own["exception"]) for own in results if own["status"] == "failed"] == []
    assert {own["check_name"] for own in results if own["status"] == "xfail"} == (
        EXCEPTIONS.keys() if everything else set()
    )


@every_model
def test_a_pipeline_is_cross_validated_and_pickled(model):
    pipeline, y = make_pipeline(StandardScaler().set_output(transform="pandas"), model), target(model)
    found = cross_validate(pipeline, X, y, cv=FOLDS, return_estimator=True, return_indices=True, error_score="raise")
    fitted, rows = found["estimator"][0], found["indices"]["test"][0]
    assert found["test_score"][0] == pickle.loads(pickle.dumps(fitted)).score(X.iloc[rows], y[rows]) > 0.5
    assert fitted[-1].feature_names_in_.tolist() == ["x"]
    assert not hasattr(clone(fitted)[-1], "feature_names_in_")


def test_a_search_runs_in_two_processes():
    grids = [{"gprn__num_latents": [0, 1]}, {"gprn": [model for model in MODELS[1:] if not is_classifier(model)]}]
    (train, test), _ = FOLDS.split(X)
    search = GridSearchCV(make_pipeline(MODELS[0]), grids, cv=[(train, test)], n_jobs=2, error_score="raise").fit(X, Y)
    best = clone(search.best_estimator_).fit(X.iloc[train], Y[train])
    assert search.best_score_ == pytest.approx(best.score(X.iloc[test], Y[test]), rel=1e-4)
    assert search.cv_results_["mean_test_score"].min() > 0.5


@pytest.mark.parametrize("model", MODELS[5:7], ids=["regressor", "classifier"])
def test_features_are_counted_in_the_users_terms(model, tmp_path):
    clone(model).fit(X.assign(rock=list("abc") * 10), target(model)).save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    assert (loaded.n_features_in_, loaded.feature_names_in_.tolist()) == (2, ["x", "rock"])
    assert not hasattr(clone(model).fit(pd.DataFrame(x), target(model)), "feature_names_in_")
