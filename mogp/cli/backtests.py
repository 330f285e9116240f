"""From the options of `volatility` and `report --backtest` to returns, forecasters and their backtest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from typer import BadParameter

import mogp
from mogp.cli.console import import_tensorflow_quietly
from mogp.cli.names import FORECASTERS
from mogp.support.wording import listed

if TYPE_CHECKING:
    from mogp.volatility import Backtest


@dataclass(frozen=True)
class Backtesting:
    names: list[str]
    weights: dict[str, float] | None
    holds_returns: bool
    stale_after: int | None
    start: str | None
    refit_every: int | None
    window: int | None
    level: float

    def __post_init__(self) -> None:
        if self.holds_returns and self.stale_after:
            raise BadParameter("It is for prices, so it cannot go with --returns.", param_hint="--stale-after")

    def returns(self, panel: pd.DataFrame) -> pd.DataFrame:
        for name in sorted(set(self.weights or ()) - set(panel)):
            raise ValueError(f"--weights names {name!r}, which is not among the assets: {listed(panel)}.")
        if self.holds_returns:
            return panel
        return mogp.volatility.returns_from_prices(panel, percent=True, stale_after=self.stale_after)

    @cached_property
    def forecasters(self) -> dict[str, Any]:
        if "wishart" in self.names:
            import_tensorflow_quietly()
        return {name: getattr(mogp.volatility, FORECASTERS[name][0])(**FORECASTERS[name][1]) for name in self.names}

    def run(self, returns: pd.DataFrame, progress: Callable[[str, int, int], None] | None = None) -> "Backtest":
        return mogp.volatility.backtest(
            self.forecasters,
            returns,
            int(self.start) if self.start and self.start.isdecimal() else self.start,
            refit_every=self.refit_every,
            window=self.window,
            weights=self.weights,
            level=self.level,
            progress=progress,
        )
