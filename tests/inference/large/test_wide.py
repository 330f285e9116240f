"""Wide tables, fitted in chunks of outputs. The references are the whole-table updates, which dense algebra checks."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from large_tables import WIDE
from small_problems import first_sweep, standard_table

import mogp
from mogp import datasets, metrics
from mogp.data.checked_table import CheckedTable
from mogp.inducing.prior import FixedFeatures
from mogp.inference import plan
from mogp.inference.large.cluster import Cluster
from mogp.inference.large.complete import Chunk, node_half, weight_half
from mogp.linalg.batched import tensor
from mogp.models import memory
from mogp.posteriors.wide import WidePosterior
from mogp.prediction.scaling import ColumnMoments

X, Y, X_TEST, Y_TEST = datasets.simulate(150, 40, 120, num_latents=2)
WideGPRN = partial(mogp.GPRN, solver=WIDE)


@pytest.fixture(scope="module", autouse=True)
def several_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mogp.posteriors.wide._PART_OUTPUTS", 45)
        yield


@pytest.fixture(scope="module")
def model():
    return WideGPRN(2).fit(X, Y)


def msll(model, outputs=Y, truth=Y_TEST):
    prediction = model.predict_distribution(X_TEST)
    return metrics.msll(truth, prediction.mean, prediction.variance, outputs)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.sets(st.integers(1, 4)), st.booleans(), st.booleans())
def test_a_sweep_over_any_chunks_equals_the_sweep_over_the_whole_table(cuts, published, joint):
    inputs, outputs = standard_table(gaps=False)
    state = first_sweep(inputs, outputs, published, joint)
    weights, nodes, cuts = state.weights, state.nodes, sorted(cuts)
    parts = zip(
        *(np.split(own, cuts, -1) for own in (outputs, weights.noise_scale.noise, weights.noise_scale.scale)),
        strict=True,
    )
    chunks = [(Chunk.of(own, tf.float64), tensor(noise), tensor(scale)) for own, noise, scale in parts]
    features = FixedFeatures.of(weights.features)
    sites, value, _ = weight_half(features, weights.nodes, chunks, weights.noise_scale.pools, tf.float64, 0)
    moments, gain = node_half(FixedFeatures.of(nodes.features), np.exp(nodes.log_noise), sites, weights.nodes, joint)
    log_priors = weights.features.prior.log_prior()[0] + nodes.log_prior
    assert float(value + gain) + log_priors == pytest.approx(state.bound, rel=1e-9)
    for actual, expected in zip(moments, nodes.moments, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_it_scores_as_the_whole_table_does(model):
    assert isinstance(model._fitted.posterior, WidePosterior)
    assert "40 of the outputs" in model.summary()
    whole = mogp.GPRN(2).fit(X, Y)
    assert msll(model) == pytest.approx(msll(whole), abs=0.02)
    assert model.bound_ == pytest.approx(whole.bound_, abs=0.02 * Y.size)


def test_single_precision_changes_little_and_is_not_chosen_for_noise_free_data(model):
    assert model._fitted.posterior.parts_of_factors[0].dtype == np.float32
    assert msll(WideGPRN(2, precision="float64").fit(X, Y)) == pytest.approx(msll(model), abs=1e-4)
    smooth = np.sin(X[:, :1] + np.linspace(0, 1, 60))
    exact = WideGPRN(0).fit(X, smooth)
    assert exact._fitted.posterior.parts_of_factors[0].dtype == np.float64
    np.testing.assert_allclose(exact.predict(X), smooth, atol=1e-3)


def test_the_parts_join_into_one_gaussian(model):
    prediction, some = model.predict_distribution(X_TEST[:3]), [100, 3, 50]
    dense = prediction.covariance()
    np.testing.assert_allclose(np.diagonal(dense, axis1=1, axis2=2), prediction.variance)
    np.testing.assert_allclose(prediction.covariance(some), dense[:, some][:, :, some])
    np.testing.assert_allclose(
        model.noise_covariance(X_TEST, some), model.noise_covariance(X_TEST)[:, some][:, :, some]
    )
    errors = (Y_TEST[:3] - prediction.mean)[..., None]
    expected = -0.5 * ((errors * np.linalg.solve(dense, errors)).sum((1, 2)) + np.linalg.slogdet(2 * np.pi * dense)[1])
    np.testing.assert_allclose(prediction.log_density(Y_TEST[:3]), expected)
    assert np.mean(prediction.sample(200).var(0) / prediction.variance) == pytest.approx(1, abs=0.05)


def test_it_survives_saving_and_pickling(model, tmp_path):
    model.save(tmp_path / "wide.mogp")
    for copy in (mogp.load(tmp_path / "wide.mogp"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X_TEST), model.predict(X_TEST))


@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
def test_a_file_gives_the_fit_of_its_array(model, suffix, tmp_path, monkeypatch):
    path = tmp_path / f"outputs{suffix}"
    np.save(path, Y) if suffix == ".npy" else pd.DataFrame(Y).rename(columns=str).to_parquet(path)
    monkeypatch.setattr(Cluster, "room", lambda *_: 0.0)  # so that no chunk is kept
    np.testing.assert_allclose(WideGPRN(2).fit(X, path).predict(X_TEST), model.predict(X_TEST), atol=1e-4)


def test_gaps_constants_logs_the_search_and_tensorboard(tmp_path):
    outputs = Y.copy()
    outputs[:, 30:70], outputs[:, 5] = 7.0, np.exp(Y[:, 5])  # one chunk is constant throughout
    outputs[20:50, 100:110] = np.nan
    model = WideGPRN(log_outputs=[5]).fit(X, outputs, log_dir=tmp_path, validation=(X[:9], outputs[:9]))
    assert model.history_["validation_coverage"].iloc[-1] > 0.9
    np.testing.assert_allclose(model.predict(X_TEST)[:, 30:70], 7.0)
    assert np.corrcoef(np.log(model.predict(X_TEST)[:, 5]), Y_TEST[:, 5])[0, 1] > 0.7
    assert (model._fitted._recognise(X, outputs) >= 0).tolist() == np.isnan(outputs).any(1).tolist()
    hidden = np.where(np.isnan(outputs), Y, np.nan)
    assert metrics.coverage(hidden, *model.impute(X, outputs).interval()) > 0.9
    assert metrics.smse(hidden, model.impute(X, outputs).mean, outputs) < 0.5


def test_the_nested_means_are_blended_in_for_every_output(monkeypatch):
    monkeypatch.setattr(
        "mogp.inference.search.averaging._pruned_weights", lambda E: np.outer([0, 1], np.ones(E.shape[2]))
    )
    blended, nested = WideGPRN().fit(X, Y), WideGPRN(0).fit(X, Y)
    assert blended.num_latents_ > 0
    np.testing.assert_allclose(blended.predict(X_TEST), nested.predict(X_TEST), atol=0.05)


def test_a_bad_cell_is_named():
    outputs = Y.copy()
    outputs[7, 90] = np.inf
    with pytest.raises(ValueError, match="Y column 90 is infinite in row 7"):
        WideGPRN(2).fit(X, outputs)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 12), st.floats(0, 0.9), st.integers(0, 99))
def test_moments_of_batches_merge_into_those_of_the_table(cut, missing, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((14, 3)) < missing, np.nan, 1e6 + rng.normal(size=(14, 3)))
    values[-1] = 1e6
    tables = (CheckedTable.read(own, "Y") for own in np.split(values, [cut + 1]))
    merged = ColumnMoments.merged(*(ColumnMoments.of(table, np.zeros(3, bool)) for table in tables))
    np.testing.assert_allclose(merged.centre, np.nanmean(values, 0))
    np.testing.assert_allclose(merged.squares / merged.counts, np.nanvar(values, 0), atol=1e-8)


def test_a_job_too_large_is_refused_at_once_with_settings_that_fit(monkeypatch):
    huge = np.broadcast_to(np.float32(0), (2000, 5_000_000))
    monkeypatch.setattr(memory, "free_memory", lambda: 2e10)
    with pytest.raises(MemoryError, match=r"20\.0 GB is free\. Set num_inducing=\d+") as refusal:
        mogp.GPRN(4, num_inducing=1000).fit(np.arange(2000.0), huge)
    fitting = int(str(refusal.value).split("num_inducing=")[1].split()[0].rstrip("."))
    estimates = [mogp.GPRN(4, num_inducing=count).estimate_memory(*huge.shape) for count in (fitting, fitting + 1)]
    assert estimates[0] <= 2e10 < estimates[1]


def test_the_bases_of_a_sparse_table_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(plan, "FACTOR_VALUES", 80 * 20**2)
    rng = np.random.default_rng(0)
    x = rng.random(300)
    table = np.sin(60 * x[:, None] + rng.normal(size=80)) + rng.normal(0, 0.1, (300, 80))
    model = WideGPRN(0).fit(x, np.where(rng.random(table.shape) < 0.8, np.nan, table))
    assert model._fitted.posterior._factors.eigenvectors.size <= 80 * 21**2
