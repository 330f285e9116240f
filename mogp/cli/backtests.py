"""From the options of `volatility` and `report --backtest` to returns, forecasters and their backtest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from typer import BadParameter

import mogp
from mogp.cli.console import import_tensorflow_quietly
from mogp.cli.holdings import Holdings
from mogp.cli.names import FORECASTERS, split_names
from mogp.support.wording import listed

if TYPE_CHECKING:
    from mogp.volatility import Backtest


@dataclass(frozen=True)
class Pricing:
    """How a panel becomes returns."""

    holds_returns: bool
    stale_after: int | None
    differences: str | None
    accept: str | None

    def __post_init__(self) -> None:
        for name, value in (("--stale-after", self.stale_after), ("--differences", self.differences)):
            if self.holds_returns and value is not None:
                raise BadParameter("It is for prices, so it cannot go with --returns.", param_hint=name)

    def _chosen(self, panel: pd.DataFrame) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for name, text in (("differences", self.differences), ("accept", self.accept)):
            if text in ("all", "none"):
                chosen[name] = text == "all"
            elif text:
                chosen[name] = split_names(text)
                for asset in sorted(set(chosen[name]) - set(panel)):
                    raise ValueError(f"--{name} names {asset!r}, which is not among the assets: {listed(panel)}.")
        return chosen

    def returns(self, panel: pd.DataFrame) -> pd.DataFrame:
        if self.holds_returns:
            return panel
        return mogp.volatility.returns_from_prices(panel, True, self.stale_after, **self._chosen(panel))

    def fit(self, model: Any, panel: pd.DataFrame, window: int | None, log_dir: Any) -> Any:
        rows = panel.sort_index().tail((window or len(panel)) + (not self.holds_returns))
        if self.holds_returns:
            return model.fit(rows, log_dir=log_dir)
        return model.fit_prices(rows, True, self.stale_after, log_dir=log_dir, **self._chosen(panel))

    def update(self, model: Any, panel: pd.DataFrame) -> None:
        if model.last_date_ is None or not isinstance(panel.index, pd.DatetimeIndex):
            raise ValueError("--update tells new rows by their dates, so the model and the table both need dates.")
        if self.holds_returns:
            new = panel.index.to_numpy("datetime64[us]") > model.last_date_.to_datetime64()
            model.update(panel[new], accept=self.accept == "all")
        else:
            model.update_prices(panel, **self._chosen(panel))


@dataclass(frozen=True)
class Backtesting:
    names: list[str]
    holdings: Holdings
    start: str | None
    refit_every: int | None
    window: int | None
    horizon: int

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
            horizon=self.horizon,
            refit_every=self.refit_every,
            window=self.window,
            progress=progress,
            **self.holdings.arguments(list(returns)),
        )
