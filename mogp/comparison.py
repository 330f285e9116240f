"""Several models on the same folds, and by their evidence."""

import time
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import ClassifierMixin, clone

from mogp import metrics
from mogp.data.checked_table import read_inputs, read_outputs
from mogp.data.folds import Fold, make_folds
from mogp.data.schema import Schema
from mogp.models import GP, ModelAverage
from mogp.support import checks
from mogp.support.wording import listed

SCORES = ("smse", "msll", "mae", "crps", "coverage", "joint_log_score", "energy_score")
TIMES = ("fit_seconds", "predict_seconds")
_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 128
_VALUES_SAMPLED_IN_ALL = 4_000_000  # a large table averages out the sampling error by itself
_MOST_TRUSTED_ERROR = 0.5  # nats; beyond it the importance weights are too uneven to trust even their error


def compare(
    models: Any,
    X: Any,
    Y: Any,
    folds: Any = "random",
    num_folds: int = 5,
    groups: Any = None,
    seed: int = 0,
    evidence: bool = False,
    average: bool = False,
) -> pd.DataFrame:
    """A row for each model: its mean held-out scores, their standard errors over folds (`*_se`), and seconds per fold.

    Whole rows are held out. An output without two different training values in a fold is left out of that fold.

    Args:
        models: a list of estimators, or a dict from names to estimators. They are cloned, and stay unfitted.
        folds: "random" rows; "blocked", compact regions of the inputs; "grouped", whole `groups`; "time", each
            period predicted from those before it; a scikit-learn splitter; or None, for the evidence alone.
        num_folds: the number of folds, unless `folds` is a splitter.
        groups: a label for each row.
        seed: fixes the folds, and the samples behind the CRPS and the energy score.
        evidence: whether to fit each model to the whole table too, and add its `log_evidence` with the hyperparameters
            integrated out, its posterior `probability`, and each input's relevance. Only an exact `GP` has an
            evidence. The others give their `bound`, which is not one.
        average: whether to add a row "average" for the `ModelAverage` of the exact `GP`s.
    """
    named = _named(models)
    if folds is None and not evidence:
        raise ValueError("With folds=None there is nothing to report. Give folds, or evidence=True.")
    if average:
        named = _with_average(named, seed)
    seed = checks.whole_number("seed", seed, 0)
    inputs = read_inputs(X)
    outputs = read_outputs(Y, "Y", inputs)
    schema = Schema.of(inputs, outputs)
    # Labels survive the selection of rows and columns, so an error in a fold points into the whole table.
    Y = pd.DataFrame(outputs.values, outputs.index, schema.output_names, copy=False)
    X = pd.DataFrame(schema.as_given(inputs.values)).set_axis(Y.index)
    usable = [] if folds is None else _usable(make_folds(folds, inputs, outputs, num_folds, groups, seed), Y)
    if schema.given_names is not None:
        X = X.set_axis(schema.given_names, axis=1)  # kernels may ask for inputs by name

    rows = []
    for model in named.values() if usable else ():
        logged, results = schema.mask(model.log_outputs), []
        for (train, test), kept in usable:
            split = X.iloc[train], Y.iloc[train, kept], X.iloc[test], Y.iloc[test, kept]
            fresh = clone(model).set_params(log_outputs=list(Y.columns[logged & kept]))
            results.append(_evaluate(fresh, *split, seed))
        rows.append(_summarise(pd.DataFrame(results)))
    parts = [pd.DataFrame(rows), *([_evidence_table(named, X, Y)] if evidence else [])]
    return pd.concat(parts, axis=1).set_axis(pd.Index(list(named), name="model", tupleize_cols=False))


def _with_average(named: dict[Any, Any], seed: int) -> dict[Any, Any]:
    members = {name: model for name, model in named.items() if _has_evidence(model)}
    if len(members) < 2 or "average" in named:
        raise ValueError("An average needs two or more exact GPs among the models, and none named 'average'.")
    first = next(iter(members.values()))
    for setting in ("log_outputs", "mean"):
        if any(not np.array_equal(getattr(model, setting), getattr(first, setting)) for model in members.values()):
            raise ValueError(f"The GPs differ in {setting}, so they cannot be averaged. Give them all the same.")
    return named | {"average": ModelAverage(members, log_outputs=first.log_outputs, progress=first.progress, seed=seed)}


def _named(models: Any) -> dict[Any, Any]:
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ValueError(f"models is {models!r}. Give a list or a dict of estimators, such as [mogp.GPRN()].")
    for model in models.values() if isinstance(models, Mapping) else models:
        if isinstance(model, ClassifierMixin):
            raise ValueError(f"models holds the classifier {model!r}. Score it with scikit-learn's cross_validate.")
        if isinstance(model, type) or not hasattr(model, "predict_distribution"):
            raise ValueError(f"models holds {model!r}, which is not a mogp estimator such as mogp.GPRN().")
    if isinstance(models, Mapping):
        return dict(models)
    classes, named = Counter(map(type, models)), {}
    for number, model in enumerate(models, 1):
        name = type(model).__name__ if classes[type(model)] == 1 else " ".join(repr(model).split())
        named[f"{name} #{number}" if name in named else name] = model
    return named


def _usable(folds: list[Fold], Y: pd.DataFrame) -> list[tuple[Fold, np.ndarray]]:
    """The folds that have something to score, without empty test rows, and the outputs [P] that each can model."""
    values, usable, dropped = Y.to_numpy(), [], np.zeros(Y.shape[1], bool)
    for train, test in folds:
        kept = np.fmax.reduce(values[train], initial=-np.inf) > np.fmin.reduce(values[train], initial=np.inf)
        dropped |= ~kept
        test = test[~np.isnan(values[test][:, kept]).all(1)]
        if len(test):
            usable.append((Fold(train, test), kept))
    if not usable:
        raise ValueError(
            "No fold can be scored: no held-out cell belongs to an output that varies in that fold's training rows. "
            "Use other folds, or more data."
        )
    if dropped.any():
        message = f"Y column {listed(Y.columns[dropped])} is left out of folds where it is empty or constant."
        warnings.warn(message, stacklevel=3)
    if len(usable) < len(folds):
        warnings.warn(f"Only {len(usable)} of {len(folds)} folds have held-out values to score.", stacklevel=3)
    return usable


def _evaluate(model: Any, X: pd.DataFrame, Y: pd.DataFrame, X_test: pd.DataFrame, Y_test: Any, seed: int) -> dict:
    start = time.perf_counter()
    model.fit(X, Y)
    fitted = time.perf_counter()
    prediction = model.predict_distribution(X_test)
    mean, variance = prediction.mean, prediction.variance
    predicted = time.perf_counter()
    return {
        "smse": metrics.smse(Y_test, mean, Y),
        "msll": metrics.msll(Y_test, mean, variance, Y),
        "mae": metrics.mae(Y_test, prediction.median),
        "coverage": metrics.coverage(Y_test, *prediction.interval(0.95)),
        "joint_log_score": metrics.joint_log_score(Y_test, prediction),
        **sampled_scores(model, X_test, Y_test.to_numpy(), seed),
        "fit_seconds": fitted - start,
        "predict_seconds": predicted - fitted,
    }


def sampled_scores(
    model: Any, X: pd.DataFrame, Y: np.ndarray, seed: int, most_rows: int = 500, most_values: int = 8_000_000
) -> dict[str, float]:
    """Any batch of two or more samples gives unbiased scores, so averaging over batches bounds the memory."""
    rng, crps, energy = np.random.default_rng(seed), 0.0, 0.0
    count = int(np.clip(_VALUES_SAMPLED_IN_ALL // Y.size, _FEWEST_SAMPLES, _MOST_SAMPLES))
    for start in range(0, len(Y), most_rows):
        rows = slice(start, start + most_rows)
        prediction, truth = model.predict_distribution(X.iloc[rows]), Y[rows]
        size = int(np.clip(most_values // truth.size, 2, count))
        seeds = rng.integers(2**32, size=count // size)
        for batch_seed in seeds:
            samples = prediction.sample(size, seed=int(batch_seed))
            crps += metrics.crps(truth, samples) * np.sum(~np.isnan(truth)) / len(seeds)
            energy += metrics.energy_score(truth, samples) * len(truth) / len(seeds)
    return {"crps": float(crps / np.sum(~np.isnan(Y))), "energy_score": energy / len(Y)}


def _summarise(by_fold: pd.DataFrame) -> dict[str, float]:
    means, errors = by_fold.mean(skipna=False), by_fold.sem(skipna=False)
    row: dict[str, float] = {}
    for name in SCORES:
        row |= {name: means[name], f"{name}_se": errors[name]}
    return row | {name: means[name] for name in TIMES}


def _has_evidence(model: Any) -> bool:
    """Whether its latent functions integrate out exactly, which leaves only a few hyperparameters."""
    return isinstance(model, GP) and model._is_exact


def _evidence_table(named: dict[Any, Any], X: pd.DataFrame, Y: pd.DataFrame) -> pd.DataFrame:
    """A variational bound goes in a column of its own, and has no say in the probabilities."""
    rows = []
    for name, model in named.items():
        fitted = clone(model).set_params(**{"solver": "exact"} if _has_evidence(model) else {}).fit(X, Y)
        log_evidence, error = fitted.integrated_evidence() if _has_evidence(model) else (np.nan, np.nan)
        if error > _MOST_TRUSTED_ERROR:
            message = f"The evidence of {name!r} is rough, and probably too low. Fix some parameters."
            warnings.warn(message, stacklevel=3)
        has_no_bound = _has_evidence(model) or getattr(model, "inference", None) == "ess" or hasattr(model, "models")
        row = {"log_evidence": log_evidence, "log_evidence_se": error, "probability": np.nan}
        relevances = pd.Series(fitted.relevances_, fitted.input_names_).add_prefix("relevance_").to_dict()
        rows.append(row | {"bound": np.nan if has_no_bound else fitted.bound_} | relevances)
    table = pd.DataFrame(rows)
    if (known := table["log_evidence"].notna()).any():
        table.loc[known, "probability"] = softmax(table.loc[known, "log_evidence"].to_numpy())
    return table
