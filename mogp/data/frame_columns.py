"""One column of a DataFrame as numbers, whether it holds them, dates, durations or text that spells them."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from mogp.tables.cells import Conventions, detect_decimal, read_text, without_gaps
from mogp.tables.dates import is_cftime, ordinary_dates
from mogp.tables.formats import plain_column
from mogp.tables.layout import row_name
from mogp.tables.numbers import is_amount

_EPOCH = pd.Timestamp(0).as_unit("s")  # nanoseconds reach back only to 1677


def typed_column(column: pd.Series, role: str, may_be_categorical: bool) -> pd.Series | None:
    """The column with dates and times as such, however they were given; None if it holds categories."""
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas().set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        if may_be_categorical:
            return None
        column = column.astype(object)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if not (types.is_object_dtype(column) or isinstance(column.dtype, pd.StringDtype)):
        return column
    if is_cftime(column.iloc[0]):
        return pd.Series(ordinary_dates(column), column.index, name=column.name)
    held = types.infer_dtype(column)
    if held in ("date", "datetime"):
        return pd.to_datetime(column, utc=any(getattr(cell, "tzinfo", None) for cell in column))
    if held not in ("string", "time"):
        return column
    cells = without_gaps(plain_column(pa.array(column.astype(str).to_numpy(object), pa.string(), from_pandas=True)))
    text = read_text(str(column.name), cells, Conventions(detect_decimal(cells, ",")))
    if text.unit:
        return pd.Series(text.values, column.index, name=column.name)
    if text.fault and text.kind == "number" and any(map(is_amount, cells.drop_null().to_pylist())):
        row, reason = text.fault
        raise ValueError(
            f"{role} column {column.name!r}, {row_name(column.index, row)}: {column.iloc[row]!r} {reason}."
        )
    if text.kind in ("date", "time"):
        if text.fault:
            row = text.fault[0]
            raise ValueError(
                f"{role} column {column.name!r} holds {column.iloc[row]!r} in {row_name(column.index, row)}, which "
                "is not clearly a date. Correct it, or convert the column with pd.to_datetime and a format."
            )
        return pd.Series(text.values, column.index, name=column.name)
    return None if text.kind == "text" and may_be_categorical else column.mask(np.asarray(cells.is_null()))


def as_numbers(column: pd.Series, role: str) -> np.ndarray:
    if types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True).dt.tz_localize(None) - _EPOCH
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    numbers = pd.to_numeric(column, errors="coerce")
    unreadable = (numbers.isna() & column.notna()).to_numpy() | types.is_complex_dtype(numbers)
    for row in np.flatnonzero(unreadable)[:1]:
        hint = ' For categories, fit on a DataFrame column of dtype "category".' * (role == "X")
        hint = " Complex data not supported." if types.is_complex_dtype(numbers) else hint
        raise ValueError(
            f"{role} column {column.name!r} holds {column.iloc[row]!r} in {row_name(column.index, row)}, which is not "
            f"a real number. Correct the cell, or leave the column out.{hint}"
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)
