"""The default volatility model beside its rivals, and the published model."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.timing import OURS, Growth, Timing, timed
from mogp import volatility

_SEED = 90_210
_RIVALS = {
    "`DCC`": lambda: volatility.DCC(),
    "`DCC`, Gaussian": lambda: volatility.DCC("gaussian"),
    "`EWMA`": lambda: volatility.EWMA(),
    "`IteratedEWMA`": lambda: volatility.IteratedEWMA(),
    "`BEKK`": lambda: volatility.BEKK(),
    "`RollingWindow`": lambda: volatility.RollingWindow(),
    "`WishartProcess`": lambda: volatility.WishartProcess(),
}
_USES: dict[str, Callable[[Any], object]] = {
    "Update and forecast": lambda forecast: forecast,
    "The same, and minimum-variance weights": lambda forecast: forecast.minimum_variance_weights(),
    "The same, and value at risk": lambda forecast: forecast.value_at_risk(),
}
_UPDATES = 30


class Panel(NamedTuple):
    days: int  # to fit on; a backtest scores half as many again
    assets: int

    def returns(self) -> np.ndarray:
        return volatility.simulate(self.days * 3 // 2, self.assets, num_factors=4, seed=_SEED)[0].to_numpy()

    def __str__(self) -> str:
        return f"{self.days:,} days × {self.assets:,} assets"


def run(bench: Bench) -> None:
    if bench.quick:
        bench.run(forecast, Panel(60, 3), ["`DCC`", "`EWMA`"], bench.folder)
        return
    bench.run(forecast, Panel(400, 8), list(_RIVALS), bench.folder)
    bench.run(forecast, Panel(400, 400), ["`DCC`, Gaussian", "`EWMA`"], bench.folder)
    bench.run(grow, Panel(250, 20), bench.folder)


def _operations(template: Any, returns: np.ndarray, case: Panel, path: Path, **fields: Any) -> Iterator[Timing]:
    start = len(returns) * 2 // 3
    with timed("Fit", case, **fields) as timing:
        model = template.fit(returns[:start])
    yield timing
    with timed("Fit and backtest", case, **fields) as timing:
        summary = volatility.backtest(template, returns, start).summary
    yield timing.scored("Log score", summary["log_score"].iloc[0])
    with timed("Save", case, **fields) as timing:
        model.save(path)
    yield timing
    with timed("Load", case, **fields) as timing:
        mogp.load(path)
    yield timing
    for name, use in _USES.items():
        model = mogp.load(path)
        with timed(name, case, calls=_UPDATES, **fields) as timing:
            for day in returns[start : start + _UPDATES]:
                use(model.update(day).forecast())
        yield timing


def _import_all() -> None:
    for name in ("arch", "mogp.volatility.saving", "mogp.volatility.backtesting", "mogp.io.persistence"):
        import_module(name)


def forecast(panel: Panel, rivals: list[str], folder: Path) -> Iterator[Timing]:
    _import_all()
    returns = panel.returns()
    yield from _operations(volatility.GPRNVolatility(), returns, panel, folder / "model.mogp", by=OURS)
    others = [_operations(_RIVALS[by](), returns, panel, folder / f"{k}.mogp", by=by) for k, by in enumerate(rivals)]
    for timings in zip(*others, strict=True):  # each of them in the backtest, and elsewhere the fastest
        yield from timings if timings[0].metric else [min(timings, key=lambda own: own.seconds)]
    with timed("Fit", panel, "`arch`, each asset's variance alone") as timing:
        for column in returns[: panel.days].T:
            import_module("arch").arch_model(column, mean="zero", rescale=False).fit(disp="off")
    yield timing


def grow(usual: Panel, folder: Path) -> Iterator[Timing]:
    """With the number of nodes given. A third of the days, up to 250, are not scored, so the rest grow more."""
    _import_all()
    for panel, growth in (
        (usual, None),
        (usual._replace(days=10 * usual.days), Growth("T", time=20)),
        (usual._replace(assets=10 * usual.assets), Growth("P")),
    ):
        timings = _operations(volatility.GPRNVolatility(4), panel.returns(), usual, folder / "m.mogp", growth=growth)
        for timing in timings:
            if not growth or growth.axis == "P" or timing.operation.startswith("Fit"):
                yield timing
