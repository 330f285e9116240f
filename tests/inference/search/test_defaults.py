"""Awkward tables and options under the default, num_latents="auto"."""

import numpy as np
from small_problems import waves

import mogp
from mogp import metrics
from mogp.models import tensorboard


def test_copies_of_rows_do_not_shrink_the_intervals_between_them():
    X, Y = waves(200, noise=0.0)
    rows = np.repeat(np.arange(5, 200, 24), 4)
    predictions = (mogp.GPRN(seed=seed).fit(X[rows], Y[rows]).predict_distribution(X) for seed in range(3))
    coverages = [metrics.coverage(Y, *prediction.interval()) for prediction in predictions]
    assert np.mean(coverages) > 0.93 and min(coverages) > 0.85, coverages


def test_a_search_on_some_of_the_outputs_can_be_watched(monkeypatch, tmp_path):
    monkeypatch.setattr(tensorboard, "_SECONDS_BETWEEN_IMAGES", 0.0)
    drawn = []
    monkeypatch.setattr(tensorboard.Board, "draw", lambda _, step, fitted: drawn.append(len(fitted.posterior.noise)))
    X, Y = waves(14, 410)  # the search takes 400
    scores = mogp.GPRN().fit(X, Y, log_dir=tmp_path, validation=(X, Y)).history_["validation_smse"]
    assert np.isnan(scores.iloc[0])
    assert scores.iloc[-1] < 0.5
    assert set(drawn) == {410}


def test_validation_on_constant_outputs_alone_leaves_out_the_undefined_scores():
    X, Y = waves(5)
    Y[:, 0] = 2.0
    history = mogp.GPRN().fit(X, Y, validation=(X, Y * [1, np.nan, np.nan])).history_
    assert list(history.filter(like="validation")) == ["validation_coverage"]


def test_the_summary_counts_the_node_that_a_model_without_a_mean_process_keeps():
    noise = np.random.default_rng(0).normal(size=(24, 3))
    model = mogp.GPRN(mean_process=False, weights="constant").fit(waves(24)[0], noise)
    assert model.num_latents_ == 1
    assert "Nodes: 1," in model.summary()
