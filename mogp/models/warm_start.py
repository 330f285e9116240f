"""Whether a fitted model can be the start of another fit, and how its columns relate to the new table's."""

from typing import Any

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.inference.warm import AFRESH, WARM, Earlier
from mogp.models import settings
from mogp.models.borrowing import BORROWING_NOTE
from mogp.models.output_kinds import KINDS_NOTE
from mogp.models.summary import OUTLIERS_NOTE, SOLVER_NOTE, UNRESOLVED_NOTE, UPDATED_NOTE
from mogp.models.training_set import TrainingSet
from mogp.prediction.fitted import FittedModel
from mogp.support.arrays import as_pandas
from mogp.support.wording import listed

_MEND = "or set warm_start=False to fit afresh."
_MAY_CHANGE = {"warm_start", "tolerance", "max_sweeps", "progress", "seed", "precision", "solver", "device"}
_OF_ONE_FIT = (
    SOLVER_NOTE,
    UNRESOLVED_NOTE,
    UPDATED_NOTE,
    OUTLIERS_NOTE,
    KINDS_NOTE,
    BORROWING_NOTE,
    WARM,
    AFRESH,
    "The kernels were fitted on",
)  # how such notes begin


def is_warm(model: Any) -> bool:
    """Whether the model asks for a warm start and has a fit to start from. Its settings must be those of that fit."""
    is_wanted = settings.one_of("warm_start", getattr(model, "warm_start", False), True, False)
    if not is_wanted or "_model" not in vars(model):
        return False
    for name, value in model.get_params(deep=False).items():
        before = model._fitted_settings.get(name, value)  # an older release's pickle lacks the newer settings
        if name not in _MAY_CHANGE and value is not before and not np.array_equal(value, before):
            raise ValueError(f"{name} has changed since the fit that a warm start goes on from. Set it back, {_MEND}")
    return True


def in_fitted_order(table: Any, names: list[Any] | None) -> Any:
    frame = as_pandas(table)
    has_names = names and isinstance(frame, pd.DataFrame) and set(frame.columns) == set(names)
    return frame[names] if has_names and frame.columns.is_unique and list(frame.columns) != names else table


def check_same_columns(old: Schema, new: Schema) -> None:
    for role, before, now in (
        ("inputs and categories", old.input_labels, new.input_labels),
        ("outputs", old.output_labels, new.output_labels),
    ):
        if list(before) != list(now):
            raise ValueError(
                f"A warm start needs the earlier fit's {role}, in their order: {listed(before)}. The table has "
                f"{listed(now)}. Give the same ones, {_MEND}"
            )
    if old.time_inputs != new.time_inputs:
        raise ValueError(f"X has dates where the earlier fit had numbers, or the reverse. Give the same, {_MEND}")


def earlier_fit(fitted: FittedModel, notes: list[str], training: TrainingSet) -> Earlier | None:
    """None if outputs that were constant vary now, or the reverse; and with kinds, whose warps are fitted anew."""
    old, new = fitted.scaling, training.scaling
    check_same_columns(fitted.schema, training.schema)
    if new.kinds or not np.array_equal(old.modelled, new.modelled):
        return None
    outputs = new.modelled if training.shown is None else training.shown
    shift, ratio = (new.centre - old.centre)[outputs] / old.scale[outputs], new.scale[outputs] / old.scale[outputs]
    lasting = [note for note in notes if not note.startswith(_OF_ONE_FIT)]
    return Earlier(fitted.posterior, old.places(outputs), shift, ratio, lasting)
