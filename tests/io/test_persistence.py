import inspect
import subprocess
import sys

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow_probability as tfp
from small_problems import INDUCING, PUBLISHED, waves

import mogp
from mogp.io.archive import read_archive

x, values = waves()
X = pd.DataFrame({"x": x[:, 0], "day": pd.date_range("2024-01-01", periods=len(x))})
Y = pd.DataFrame(np.exp(values), columns=["a", "b", "c"]).assign(constant=2.0)
Y.loc[5:9, "b"] = np.nan

LOADER = """
import sys, numpy as np, pandas as pd, mogp
{answers}
X, Y = pd.read_pickle("tables.pickle")
for name in sys.argv[1:]:
    np.save(name, answers(mogp.load(name + ".mogp"), X, Y))
"""


def answers(model, X, Y):
    later = X.assign(x=X.x + 0.3)
    prediction = model.predict_distribution(later, observed=Y[["a"]])
    parts = prediction.mean, prediction.covariance(), prediction.sample(2), prediction.log_density(Y)
    parts += model.impute(X, Y).mean, model.signal_covariance(later), model.noise_covariance(later)
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.fixture(scope="module")
def models():
    kernel = gpflow.kernels.Matern32(active_dims=[0]) + gpflow.kernels.Linear(0.1, active_dims=[0])
    kernel.kernels[0].lengthscales.prior = tfp.distributions.Gamma(np.float64(2), np.float64(1))
    unfitted = {str(count): mogp.GPRN(2, num_inducing=count, log_outputs=["c"]) for count in INDUCING}
    unfitted["published"] = mogp.GPRN(2, **PUBLISHED)
    unfitted["no_nodes"] = mogp.GPRN(0)
    unfitted["kernels"] = mogp.GPRN(1, node_kernel=[kernel], weight_kernel=gpflow.kernels.RBF(active_dims=[0]))
    return {name: model.fit(X, Y) for name, model in unfitted.items()}


def test_a_saved_model_predicts_the_same_in_a_new_process(models, tmp_path):
    pd.to_pickle((X, Y), tmp_path / "tables.pickle")
    for name, model in models.items():
        model.save(tmp_path / f"{name}.mogp")
    command = [sys.executable, "-c", LOADER.format(answers=inspect.getsource(answers)), *models]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for name, model in models.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), answers(model, X, Y), 1e-9, 1e-12)


@pytest.mark.parametrize("name", [str(count) for count in INDUCING])
def test_settings_history_and_summary_survive(models, name, tmp_path):
    models[name].save(tmp_path / "fit.mogp")
    loaded = mogp.load(tmp_path / "fit.mogp")
    assert loaded.get_params() == models[name].get_params()
    assert (loaded.summary(), loaded.converged_) == (models[name].summary(), models[name].converged_)
    pd.testing.assert_frame_equal(loaded.history_, models[name].history_)
    assert list(loaded.predict(X)) == list(Y)


def test_the_file_does_not_hold_the_training_outputs(models, tmp_path):
    secrets = np.concatenate([Y["a"], (Y["a"] - Y["a"].mean()) / Y["a"].std(ddof=0)])
    for model in models.values():
        model.save(tmp_path / "fit.mogp")
        stored = np.concatenate([np.ravel(array) for array in read_archive(tmp_path / "fit.mogp")[1].values()])
        assert not np.isclose(stored[:, None], secrets, rtol=1e-12, atol=0).any()


def test_a_kernel_that_cannot_be_saved_is_refused_by_name(tmp_path):
    class Homemade(gpflow.kernels.Matern32):
        pass

    model = mogp.GPRN(0, mean_kernel=Homemade()).fit(x, values)
    with pytest.raises(ValueError, match=r"Cannot save the kernel .*Homemade"):
        model.save(tmp_path / "fit.mogp")
    assert not list(tmp_path.iterdir())
