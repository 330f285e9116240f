"""Timings as a table, each compared with our usual one of the same operation and case."""

from collections.abc import Iterable
from dataclasses import asdict

import pandas as pd

from experiments.paths.timing import OURS, Timing

KEY = ["operation", "case", "by"]
# Less than this is lost in the noise of the clock or the allocator, so growth is measured from here.
_LEAST_SECONDS, _LEAST_MEGABYTES = 1e-4, 10.0
_MEASURES = ["seconds", "cpu_seconds", "peak_megabytes", "added_megabytes", "score"]


def compared(timings: Iterable[Timing], clock: str = "seconds") -> pd.DataFrame:
    """The medians of repeats. `ratio` is a row's time over ours: a peer that beats us has less than 1."""
    rows = pd.DataFrame(map(asdict, timings)).astype(dict.fromkeys(_MEASURES, float))
    growths = rows.pop("growth")
    rows["by"] += [f", 10 × {own.axis}" if own else "" for own in growths]
    rows[["time_limit", "memory_limit"]] = pd.DataFrame(
        [own[1:] if own else 2 * [None] for own in growths], dtype=float
    )
    how = dict.fromkeys(rows.columns.drop(KEY), "first") | dict.fromkeys(_MEASURES, "median")
    table = rows.groupby(KEY, sort=False, as_index=False).agg(how | {"is_lower_bound": "any"})
    ours = table[KEY].assign(by=OURS).merge(table, "left", KEY)

    def factor(measure: str, least: float) -> pd.Series:
        return table[measure].clip(lower=least) / ours[measure].clip(lower=least)

    table["ratio"] = (table[clock] / ours[clock]).where(table["by"] != OURS)
    table["in_excess"] = factor(clock, _LEAST_SECONDS) > table["time_limit"]
    table["in_excess"] |= factor("added_megabytes", _LEAST_MEGABYTES) > table["memory_limit"]
    return table
