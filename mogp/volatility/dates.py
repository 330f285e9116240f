"""Rows in time order, and the dates that follow them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from mogp.support.arrays import as_pandas
from mogp.support.wording import counted

_LOOKS_LIKE_A_DATE = (
    r"\s*(\d{1,4}[-/.]\d{1,2}([-/.]\d{1,4}|$)|.*(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d)"
)
_COMPACT_DATE = r"(19|20)\d{6}"
_RECENT = 60
_DAY = pd.Timedelta(days=1)
_CLOSURES = (7.0, 14.0)  # days between two rows: any market may close for the first, and none for more than the second


def _as_dates(labels: pd.Index, role: str) -> pd.DatetimeIndex | None:
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp(how="end").normalize()
    kind = types.infer_dtype(labels)
    if kind in ("datetime64", "datetime", "date"):
        return pd.DatetimeIndex(labels)
    if kind in ("integer", "string") and labels[:1].astype(str).str.fullmatch(_COMPACT_DATE).all():
        dates = pd.to_datetime(labels.astype(str), format="%Y%m%d", errors="coerce")
        return None if (dates.isna() & labels.notna()).any() else dates
    if kind != "string" or not labels.dropna()[:1].str.match(_LOOKS_LIKE_A_DATE).all():
        return None
    dates = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=bool(labels.str.contains(r":.*[-+Z]").any()))
    for label in labels[dates.isna() & labels.notna()][:1]:
        raise ValueError(
            f"{role} has the date {label!r}, which is not written as year-month-day, so its order is uncertain. "
            "Convert the dates with pandas.to_datetime(..., format=...)."
        )
    return dates


def in_time_order(data: Any, role: str) -> Any:
    """A table with dates, in its index or its first column, gets them as a sorted index. Others stay as they are."""
    if not isinstance(data := as_pandas(data), pd.DataFrame | pd.Series) or 0 in data.shape:
        return data
    dates = _as_dates(data.index, role)
    if dates is None and data.ndim == 2 and data.shape[1] > 1 and not types.is_float_dtype(data.iloc[:, 0]):
        first = pd.Index(data.iloc[:, 0])
        is_text_number = first[:1].astype(str).str.fullmatch(r"\s*\d*\.\d*\s*").all()  # 12.5 is not a month
        dates = None if is_text_number else _as_dates(first, role)
        data = data if dates is None else data.iloc[:, 1:]
    if dates is None:
        return data
    if dates.hasnans:
        raise ValueError(f"{role} has no date in row {np.argmax(dates.isna())}. Give it one, or drop the row.")
    if dates.has_duplicates:
        raise ValueError(
            f"{role} has more than one row dated {shown(dates[dates.duplicated()][0])} ({dates.duplicated().sum():,} "
            "repeated in all). Keep one row for each date, with one column for each asset."
        )
    return data.set_axis(dates).sort_index()


def shown(label: Any) -> str:
    return str(label.date() if isinstance(label, pd.Timestamp) and label == label.normalize() else label)


def _weekday_shift(recent: pd.DatetimeIndex) -> float | None:
    """Hours that bring daily stamps to about noon on Monday to Friday, or None if the week has more than five days.

    Tokyo's midnights fall on Sunday to Thursday in UTC, and London's do so in summer.
    """
    to_noon = 12 - recent[-1].hour
    shifts = (to_noon, to_noon + 24, to_noon - 24)
    return next((float(hours) for hours in shifts if (recent + pd.Timedelta(hours=hours)).dayofweek.max() < 5), None)


@dataclass(frozen=True)
class Calendar:
    last: pd.Timestamp
    step: str  # a pandas frequency
    shift: float = 0.0  # hours to add to a stamp before taking a step
    longest_closure: float = _CLOSURES[0]  # days between rows; a longer gap that is over a step means lost rows

    @classmethod
    def of(cls, index: pd.Index | None) -> Self | None:
        """Regular recent dates give the step. Trading days with holidays go on as business days."""
        if not isinstance(index, pd.DatetimeIndex):
            return None
        gaps, recent = index[1:] - index[:-1], index[-_RECENT:]
        gap = gaps[-_RECENT:].median()
        days, closes = round(gap / _DAY), gaps.max() > 1.5 * gap
        longest = float(np.clip(gaps.max() / _DAY + 1, *_CLOSURES)) if closes and days <= 1 else 0.0
        if days == 1:
            shift = _weekday_shift(recent)
            return cls(index[-1], "D" if shift is None else "B", shift or 0.0, longest)
        if 28 <= days <= 31 and recent.day.min() > 24:
            guess = "BME"
        else:
            guess = f"{days}D" if days else pd.tseries.frequencies.to_offset(gap).freqstr
        return cls(index[-1], pd.infer_freq(recent) or guess, 0.0, longest)

    def following(self, count: int) -> pd.DatetimeIndex:
        step, shift = pd.tseries.frequencies.to_offset(self.step), pd.Timedelta(hours=self.shift)
        first = self.last + shift + step
        if self.step.endswith("ME") and first.month == self.last.month:  # the month's last day was a holiday
            first += step
        return pd.date_range(first, periods=count, freq=step, name="date") - shift

    def check_zone(self, index: pd.DatetimeIndex) -> None:
        if (index.tz is None) != (self.last.tz is None):
            raise ValueError("Only one of the new and the fitted dates has a time zone. Give both one, or neither.")

    def after(self, index: pd.Index | None, count: int, may_skip: bool = True) -> "Calendar":
        """Once `count` more rows have come, with these labels or none. To skip is to leave out more than a closure."""
        if not isinstance(index, pd.DatetimeIndex):
            return replace(self, last=self.following(count)[-1])
        self.check_zone(index)
        if index[0] <= self.last:
            raise ValueError(
                f"The new returns start on {shown(index[0])}, but the model has seen returns up to {shown(self.last)}. "
                "Give only later rows: returns[returns.index > model.last_date_]."
            )
        step = pd.tseries.frequencies.to_offset(self.step)
        longest = max(1.6 * (self.last + 13 * step - (self.last + step)) / 12, self.longest_closure * _DAY)
        for before, date in pairwise([self.last, *index]):
            if date - before > longest and not may_skip:
                raise ValueError(
                    f"There is no row between {shown(before)} and {shown(date)}, so the model would miss those days' "
                    "moves. Give every row since its last date. If the market was closed, set accept=True "
                    "(--accept all)."
                )
        return replace(self, last=index[-1])


def is_weekend(index: pd.Index | None, count: int, before: pd.Timestamp | None = None) -> np.ndarray:
    """Which of `count` rows are the Saturdays and Sundays of a table that has every day. `before` precedes them."""
    if not isinstance(index, pd.DatetimeIndex):
        return np.zeros(count, bool)
    first = before is not None and index[0] - before < 1.5 * _DAY
    return np.append(first, index[1:] - index[:-1] < 1.5 * _DAY) & (index.dayofweek > 4)


def span(num_steps: int, calendar: Calendar | None) -> str:
    """Such as "10 days". Rows with no dates are taken as days."""
    return counted(num_steps, "day" if calendar is None or calendar.step in ("B", "D") else "step")
