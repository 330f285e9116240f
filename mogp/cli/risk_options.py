"""The options that `volatility` and `report --backtest` share, and the returns, portfolios and backtest they give."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter

import mogp
from mogp.cli.console import import_tensorflow_quietly
from mogp.cli.options import Reading, chosen_models, option, split_names, switch
from mogp.support.wording import listed

if TYPE_CHECKING:
    import pandas as pd

PRICES, BACKTEST, RISK = "Prices", "Backtest", "Risk"
USUAL_FORECASTERS = "gprn,dcc,iterated-ewma,ewma"
FORECASTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gprn": ("GPRNVolatility", {}),
    "dcc": ("DCC", {}),
    "bekk": ("BEKK", {}),
    "iterated-ewma": ("IteratedEWMA", {}),
    "ewma": ("EWMA", {}),
    "diagonal-ewma": ("EWMA", {"diagonal": True}),
    "riskmetrics": ("EWMA", {"decay": 0.94, "shrinkage": 0.0, "distribution": "gaussian"}),
    "rolling": ("RollingWindow", {}),
    "wishart": ("WishartProcess", {}),
}
_STALE_AFTER = "Take a price as missing from its Nth repeat on; 0 never does."
_DIFFERENCES = "Yields and spreads: model their changes."
_ACCEPT = "Their huge moves are real, not splits or bad ticks."
_WEIGHTS = "The portfolio, or a table with a column for each. Default: equal."
_POSITIONS = "As --weights, but in money; so is the risk."
_START = "Rows to fit on, or the first day to score. Default: half."


def forecasters(names: str) -> dict[str, Any]:
    """Unfitted, by name."""
    chosen = {name.lower(): FORECASTERS[name.lower()] for name in chosen_models(names, FORECASTERS)}
    if "wishart" in chosen:
        import_tensorflow_quietly()
    return {name: getattr(mogp.volatility, kind)(**settings) for name, (kind, settings) in chosen.items()}


def _check_assets(flag: str, names: Any, assets: Any) -> None:
    for name in sorted(set(names) - set(assets)):
        raise ValueError(f"{flag} names {name!r}, which is not among the assets: {listed(assets)}.")


@dataclass(frozen=True)
class Pricing:
    """Which columns make the panel, and how it becomes returns."""

    returns: Annotated[bool, switch("--returns", "The table holds returns, not prices.", PRICES)] = False
    date: Annotated[str | None, option("COLUMN", "Default: the first that holds dates.", PRICES)] = None
    assets: Annotated[str | None, option("NAMES", "Default: all number columns.", PRICES)] = None
    stale_after: Annotated[int | None, option("N", _STALE_AFTER, PRICES, min=0)] = None
    differences: Annotated[str | None, option("NAMES|all|none", _DIFFERENCES, PRICES)] = None
    accept: Annotated[str | None, option("NAMES|all", _ACCEPT, PRICES)] = None

    def __post_init__(self) -> None:
        for name, value in (("--stale-after", self.stale_after), ("--differences", self.differences)):
            if self.returns and value is not None:
                raise BadParameter("It is for prices, so it cannot go with --returns.", param_hint=name)

    def _chosen(self, panel: "pd.DataFrame") -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for name, text in (("differences", self.differences), ("accept", self.accept)):
            if text in ("all", "none"):
                chosen[name] = text == "all"
            elif text:
                chosen[name] = split_names(text)
                _check_assets(f"--{name}", chosen[name], panel)
        return chosen

    def as_returns(self, panel: "pd.DataFrame") -> "pd.DataFrame":
        if self.returns:
            return panel
        return mogp.volatility.returns_from_prices(panel, True, self.stale_after, **self._chosen(panel))

    def fit(self, model: Any, panel: "pd.DataFrame", window: int | None, log_dir: Any) -> Any:
        rows = panel.sort_index().tail((window or len(panel)) + (not self.returns))
        if self.returns:
            return model.fit(rows, log_dir=log_dir)
        return model.fit_prices(rows, True, self.stale_after, log_dir=log_dir, **self._chosen(panel))

    def update(self, model: Any, panel: "pd.DataFrame") -> None:
        if model.last_date_ is None or panel.index.dtype.kind != "M":
            raise ValueError("--update tells new rows by their dates, so the model and the table both need dates.")
        if self.returns:
            new = panel.index.to_numpy("datetime64[us]") > model.last_date_.to_datetime64()
            model.update(panel[new], accept=self.accept == "all")
        else:
            model.update_prices(panel, **self._chosen(panel))


@dataclass(frozen=True)
class Holdings:
    """The portfolios, in an option's text or in a table."""

    weights: Annotated[str | None, option("A=0.6,B=0.4|FILE", _WEIGHTS, RISK)] = None
    positions: Annotated[str | None, option("A=5e6,B=-2e6|FILE", _POSITIONS, RISK)] = None
    level: Annotated[float, option(None, "Of the value at risk.", RISK)] = 0.99

    def __post_init__(self) -> None:
        if not 0.5 < self.level < 1:
            raise BadParameter(f"{self.level:g} is not between 0.5 and 1. For 99%, give 0.99.", param_hint="--level")
        if self.weights and self.positions:
            raise BadParameter("Give shares with --weights or money with --positions, not both.", param_hint=self._flag)
        self._portfolios  # noqa: B018  (a mistake in them should not wait for a fit)

    @property
    def _flag(self) -> str:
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
            return {text: self._typed(text)} if text else None
        from mogp.cli.columns import by_output

        totals = by_output(self.file, Reading()).groupby(level=0).sum()
        return {name: amounts[amounts != 0].to_dict() for name, amounts in totals.items()}

    def _typed(self, text: str) -> dict[str, float]:
        pairs = [item.rpartition("=") for item in split_names(text)]
        with suppress(ValueError):
            weights = {name.strip(): float(value) for name, _, value in pairs}
            if len(weights) == len(pairs) and "" not in weights:
                return weights
        raise BadParameter("Name each asset once, as in AAA=0.6,BBB=0.4.", param_hint=self._flag)

    def arguments(self, assets: list[Any]) -> dict[str, Any]:
        """For `Forecast.risk` and `backtest`."""
        _check_assets(self._flag, set().union(*(self._portfolios or {}).values()), assets)
        return {"weights": self._portfolios, "level": self.level, "money": bool(self.positions)}


@dataclass(frozen=True)
class Backtesting:
    holdings: Holdings
    start: Annotated[str | None, option("N|DATE", _START, BACKTEST)] = None
    refit_every: Annotated[int | None, option("N", "Fit afresh after this many days.", BACKTEST, min=1)] = None
    window: Annotated[int | None, option("N", "Fit on only the latest rows.", BACKTEST, min=30)] = None
    backtest_horizon: Annotated[int, option("N", "Days over which each scored return is summed.", BACKTEST, min=1)] = 1

    def run(self, models: dict[str, Any], returns: "pd.DataFrame", quiet: bool) -> "mogp.volatility.Backtest":
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, disable=quiet or not console.is_terminal, transient=True) as bar:
            task = bar.add_task("Fitting", total=None)
            return mogp.volatility.backtest(
                models,
                returns,
                int(self.start) if self.start and self.start.isdecimal() else self.start,
                horizon=self.backtest_horizon,
                refit_every=self.refit_every,
                window=self.window,
                progress=lambda name, done, total: bar.update(task, description=name, completed=done, total=total),
                **self.holdings.arguments(list(returns)),
            )
