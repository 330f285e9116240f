"""Reads `errors=`: a known standard error for each cell of a table of outputs."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import Schema
from mogp.data.sources import loaded
from mogp.support.arrays import as_pandas


def labelled_like(errors: Any, Y: Any) -> Any:
    """Errors that name none of Y's columns, as an array or as "mass_error" beside "mass", go with them in order."""
    if errors is None or isinstance(errors, Real) or not isinstance(Y := as_pandas(Y), pd.DataFrame | pd.Series):
        return errors
    table, columns = CheckedTable.read(loaded(errors), "errors"), pd.DataFrame(Y).columns
    if table.values.shape[1] != len(columns) or columns.isin(table.names or []).any():
        return errors
    frame = pd.DataFrame(table.values, Y.index if table.index is None and len(table.values) == len(Y) else table.index)
    return frame[0].rename(Y.name) if Y.ndim == 1 else frame.set_axis(columns, axis=1)


def read_errors(errors: Any, Y: np.ndarray, schema: Schema, inputs: CheckedTable, has_kind: np.ndarray) -> np.ndarray:
    """[N, P], and zero wherever Y has no value. A column that is absent or empty has no known error."""
    if isinstance(errors, Real) and not isinstance(errors, bool):
        values = np.broadcast_to(np.where(has_kind, 0.0, float(errors)), Y.shape)
    else:
        values = schema.outputs(errors, "errors", inputs)
        values = np.where(np.isnan(values).all(0), 0.0, values)
    table = CheckedTable.of_outputs(np.where(np.isnan(Y), 0.0, values), schema.output_names, inputs.index)
    table = replace(table, role="errors")
    mend = "Give 0 where a value has no known error, or drop the value."
    table.reject(~np.isfinite(table.values), "not a number", mend)
    table.reject(table.values < 0, "negative", "Give standard errors, in the outputs' units.")
    table.reject((table.values > 0) & has_kind, "not 0", "An output in output_kinds takes no errors. Make them 0.")
    return table.values
