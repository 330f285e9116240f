"""From a table in a file to a panel of prices or returns."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from mogp.cli import columns
from mogp.cli.console import say
from mogp.cli.options import ColumnChoice, split_names
from mogp.cli.risk_options import Pricing
from mogp.support.wording import listed
from mogp.tables import Table

_ONE_ASSETS_FIELDS = {"open", "high", "low", "close", "volume"}


def read_panel(
    table: Table, pricing: Pricing, exclude: str | None, long: str | None, quiet: bool, unwanted: Collection[str] = ()
) -> pd.DataFrame:
    """A column for each asset, indexed by date if the table has dates. Only `assets` can bring back the `unwanted`."""
    kinds, date, assets = table.kinds, pricing.date, pricing.assets
    date = table.find([date])[0] if date else next((name for name, kind in kinds.items() if kind == "date"), None)
    if date is None:
        if long:
            raise ValueError(f"{table.path} has no column of dates, which a long table needs. Add one.")
        warnings.warn(f"{table.path} has no column of dates, so its rows are taken as oldest first.", stacklevel=1)
        excluded = table.expand(split_names(exclude))
        names = table.expand(split_names(assets)) or [name for name in kinds if kinds[name] == "number"]
        panel = columns.select_outputs(table, [name for name in names if name not in excluded])
    else:
        if kinds[date] != "date":
            raise ValueError(f"Column {date!r} of {table.path} does not hold dates. Write them like 2024-01-31.")
        for row in np.flatnonzero(table.select([date])[date].isna())[:1]:
            raise ValueError(f"{table.place(row, date)} is empty. Give the row a date, or delete it.")
        clocks = [name for name, kind in kinds.items() if kind == "time"][:1]
        inputs = ",".join('"' + name.replace('"', '""') + '"' for name in (date, *clocks))
        given = columns.training_data(table, ColumnChoice(inputs, assets, long, exclude))
        stamps = given.X[date] + given.X[clocks[0]] if clocks else given.X[date]
        panel = given.Y.set_axis(pd.DatetimeIndex(stamps, name="date"))
    panel = panel.drop(columns=[] if assets else list(unwanted), errors="ignore")
    if panel.empty:
        raise ValueError(f"{table.path} has no number column to model. Name the assets with --assets.")
    shares = [name for name in panel if not long and table.columns[name].is_share]
    if 0 < len(shares) < panel.shape[1]:
        raise ValueError(
            f"The cells of {listed(shares)} have percent signs, and the other assets' do not, so their units may "
            "differ. Write all alike, or leave some out with --exclude."
        )
    if not assets and len(_ONE_ASSETS_FIELDS & {name.lower() for name in panel}) > 2:
        raise ValueError(
            f"The columns {listed(panel)} look like one asset's fields. Choose one, as with --assets Close, "
            "or for several assets in turn give --long Ticker,Close."
        )
    if not quiet:
        say(f"Assets ({panel.shape[1]:,}): {listed(panel)}")
        if skipped := [] if long or assets else [name for name in kinds if name not in {*panel, date}]:
            say(f"Skipped: {listed(skipped)}")
    return panel


def left_out(table: Table, panel: pd.DataFrame, long: str | None) -> tuple[str, ...]:
    """The table's assets that were not chosen, so that a later table does not bring them in as new listings."""
    names = table.categories(table.find(split_names(long)[:1])[0]).categories if long else table.kinds
    return tuple(str(name) for name in names if name not in panel)
