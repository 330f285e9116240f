"""The portfolios that `--weights` and `--positions` give, in the option's text or in a table."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from typer import BadParameter

from mogp.cli.names import asset_weights
from mogp.support.wording import listed
from mogp.tables import Table


@dataclass(frozen=True)
class Holdings:
    weights: str | None
    positions: str | None
    level: float

    def __post_init__(self) -> None:
        if self.weights and self.positions:
            raise BadParameter(
                "Give shares with --weights or money with --positions, not both.", param_hint="--positions"
            )
        self._portfolios  # noqa: B018  (a mistake in them should not wait for a fit)

    @property
    def _option(self) -> str:
        return "--positions" if self.positions else "--weights"

    @property
    def file(self) -> Path | None:
        text = self.weights or self.positions
        return Path(text) if text and "=" not in Path(text).name and Path(text).suffix else None

    @cached_property
    def _portfolios(self) -> dict[str, Any] | None:
        """A table has the assets in its first column, and a portfolio in each number column. Repeated assets add up."""
        if not self.file:
            text = self.weights or self.positions
            return {text: asset_weights(text, self._option)} if text else None
        table = Table(self.file)
        first, *others = table.kinds
        if not (names := [name for name in others if table.kinds[name] != "text"]):
            raise ValueError(f"{self.file} has no portfolio. List the assets first, then a number column for each.")
        amounts, assets = table.select(names, numeric=set(names)), table.categories(first)
        for row in (assets.isna() & amounts.notna().any(axis=1).to_numpy()).nonzero()[0][:1]:
            raise ValueError(f"{table.place(row, first)} is empty. Name the asset, or delete the row.")
        totals = amounts.groupby(assets, observed=True).sum()
        return {name: totals[name][totals[name] != 0].to_dict() for name in names}

    def arguments(self, assets: list[Any]) -> dict[str, Any]:
        """For `Forecast.risk` and `backtest`."""
        for name in sorted({name for own in (self._portfolios or {}).values() for name in own} - set(assets)):
            raise ValueError(f"{self._option} names {name!r}, which is not among the assets: {listed(assets)}.")
        return {"weights": self._portfolios, "level": self.level, "money": bool(self.positions)}
