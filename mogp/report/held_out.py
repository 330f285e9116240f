"""The rows on which a report judges a fit, and how far they can be trusted for that."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mogp.data.checked_table import read_outputs
from mogp.data.folds import make_folds
from mogp.data.sources import loaded
from mogp.figures.canvas import spaced
from mogp.figures.cells import MOST_OUTPUTS, Scored, Subtable, typical_outputs
from mogp.models import Estimator
from mogp.prediction.placed import PlacedModel

_NUM_FOLDS = 5
_REFERENCE_OUTPUTS = 50
_HELD_OUT = {"random": "a random fifth", "blocked": "one compact fifth", "time": "the last sixth"}
_FAMILIAR = 0.1  # of the rows, or of the training inputs that the model kept
_FLATTERING = (
    "The scores are of rows whose inputs the model was fitted on. Unless their values are new measurements, that "
    "flatters it. For honest scores, give held-out rows or have some held out."
)


class Validation(NamedTuple):
    scored: Scored
    rows: str  # what to call them
    method: str
    cautions: list[str]
    training: Subtable | None = None  # some of the outputs, in the rows that the model was fitted on, if they are known


def _few(scored: Scored) -> np.ndarray:
    """The outputs that plain predictors are tried on."""
    return scored.by_output.index.to_numpy()[spaced(len(scored.by_output), _REFERENCE_OUTPUTS)]


def _refitted(model: Estimator, X: Any, Y: Any, scheme: str) -> Validation:
    schema = model._fitted.schema
    inputs = schema.inputs(loaded(X))
    values = schema.outputs(loaded(Y, inputs.index), "Y", inputs)
    train, test = make_folds(scheme, inputs, read_outputs(values, "Y", inputs), _NUM_FOLDS, None, model.seed)[-1]
    # An output with no value left could not be fitted, so its rows stay in.
    needed = ~np.isnan(values[test][:, np.isnan(values[train]).all(0)]).all(1)
    train, test = np.sort(np.append(train, test[needed])), test[~needed]
    if np.isnan(values[test]).all():
        raise ValueError(f"No value can be held out in {scheme} folds. Use other folds, or none.")
    X = pd.DataFrame(schema.as_given(inputs.values[train]))
    X = X.set_axis(schema.given_names, axis=1) if schema.given_names else X
    with warnings.catch_warnings(action="ignore"):  # the user's own fit has said the same
        Y = pd.DataFrame(values[train], columns=schema.output_names, copy=False)
        more = {"output_inputs": model._fitted.places} if isinstance(model._fitted, PlacedModel) else {}
        fitted = clone(model).fit(X, Y, **more)._fitted
    positions = typical_outputs(fitted, MOST_OUTPUTS)
    method = (
        f"{_HELD_OUT[scheme].capitalize()} of the rows was held out from a second fit with the same settings, which "
        "then predicted them from their inputs alone."
    )
    scored = Scored.of(fitted, Subtable(inputs.values[test], values[test][:, positions], positions))
    few = _few(scored)
    return Validation(scored, "held-out", method, [], Subtable(inputs.values[train], values[np.ix_(train, few)], few))


def _as_given(model: Estimator, X: Any, Y: Any) -> Validation:
    fitted = model._fitted
    cells = Subtable.read(fitted, X, Y, typical_outputs(fitted, MOST_OUTPUTS))
    rows, kept = (
        pd.util.hash_pandas_object(pd.DataFrame(points), index=False) for points in (cells.X, fitted.typical_inputs)
    )
    is_familiar = max(rows.isin(kept).mean(), kept.isin(rows).mean()) > _FAMILIAR
    method = "Each row was predicted from its inputs alone."
    return Validation(
        Scored.of(fitted, cells), "training" if is_familiar else "held-out", method, [_FLATTERING] * int(is_familiar)
    )


def trial_of(model: Estimator, X: Any, Y: Any, validation: Any) -> Validation | None:
    """None if there is nothing to score."""
    if isinstance(validation, tuple | list) and len(validation) == 2:
        trial = _as_given(model, *validation)
        is_comparable = Y is not None and trial.rows == "held-out"
        return (
            trial._replace(training=Subtable.read(model._fitted, X, Y, _few(trial.scored))) if is_comparable else trial
        )
    if validation is None:
        return None if Y is None else _as_given(model, X, Y)
    if not isinstance(validation, str) or validation not in _HELD_OUT:
        raise ValueError(f"validation must be a pair (X_held_out, Y_held_out), or one of {', '.join(_HELD_OUT)}.")
    if X is None or Y is None:
        raise ValueError(f"validation={validation!r} holds out rows of the training table. Give X and Y too.")
    return _refitted(model, X, Y, validation)
