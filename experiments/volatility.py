"""The default forecaster against rivals whose settings are tuned on the scored rows, for each score separately.

Parameters are fitted once, on the first rows. A rival gets the default's tails, a Student-t for each asset and a scale
for each day, which are fitted to the scored rows too.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.volatility_factor_ewma import FactorEWMA, best_log_density, own_shocks
from experiments.volatility_panels import PANELS, load
from mogp import volatility
from mogp.volatility.tails import student_log_densities

Scores = dict[str, float]
SIGNS = {"log_score": 1, "gaussian_log_score": 1, "volatility": -1}
_DECAYS = (0.7, 0.8, 0.88, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 0.9995)
_SHRINKAGES = (0.0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8)
_NEWS = (0.0005, 0.001, 0.002, 0.004, 0.007, 0.012, 0.02, 0.03, 0.05)
_PERSISTENCES = (0.9, 0.97, 0.99, 0.997, 0.9995)


class _SharedMarginsDCC(volatility.DCC):
    """Fits each kind of margins once for each panel."""

    fitted: dict[Any, np.ndarray] = {}  # noqa: RUF012

    def _fit_margins(self, X: np.ndarray, asymmetric: bool, errors: str) -> np.ndarray:
        if (key := (X.shape, asymmetric, errors)) not in self.fitted:
            self.fitted[key] = super()._fit_margins(X, asymmetric, errors)
        return self.fitted[key]


def _dcc(news: float, persistence: float, **settings: Any) -> volatility.Forecaster:
    return _SharedMarginsDCC(coefficients=(news, persistence - news), **settings)


def _bekk(news: float, persistence: float, shrinkage: bool) -> volatility.Forecaster:
    return volatility.BEKK(coefficients=(news, persistence - news), shrinkage=shrinkage)


def families(num_assets: int) -> dict[str, tuple[Callable[..., volatility.Forecaster], dict[str, tuple]]]:
    garch = {"news": _NEWS, "persistence": _PERSISTENCES, "shrinkage": (True,) if num_assets > 25 else (False, True)}
    found = {
        "rolling window": (
            volatility.RollingWindow,
            {"window": (20, 40, 60, 125, 250, 500, 1000), "shrinkage": _SHRINKAGES},
        ),
        "EWMA": (volatility.EWMA, {"decay": _DECAYS, "shrinkage": _SHRINKAGES}),
        "diagonal EWMA": (volatility.EWMA, {"decay": _DECAYS, "diagonal": (True,)}),
        "iterated EWMA": (
            volatility.IteratedEWMA,
            {"volatility_decay": _DECAYS, "correlation_decay": _DECAYS[-7:], "shrinkage": _SHRINKAGES},
        ),
        "factor EWMA": (
            FactorEWMA,
            {
                "num_factors": tuple(count for count in (1, 2, 3, 5, 8, 12, 18, 27, 40) if count < num_assets),
                "variance_decay": (0.9, 0.94, 0.97, 0.98, 0.99, 0.995),
                "correlation_decay": (0.97, 0.99, 0.995, 0.998),
            },
        ),
        "DCC": (_dcc, garch | {"margins": ("gaussian", "t"), "asymmetric": (False, True)}),
        "DCC, as fitted": (_SharedMarginsDCC, {}),
        "BEKK": (_bekk, garch),
    }
    return found | ({"diagonal BEKK": (volatility.BEKK, {"diagonal": (True,)})} if num_assets <= 10 else {})


def measure(model: volatility.Forecaster, returns: np.ndarray, start: int) -> Scores:
    state, rows, shocks, P = model.fit(returns[:start])._fitted, [], [], returns.shape[1]
    for y in returns[start:]:
        covariance = state.ahead(1)[0]
        shocks.append(own_shocks(covariance, y))
        rows.append((covariance.log_determinant(), covariance.minimum_variance_weights() @ y))
        state.step(y)
    (log_determinants, portfolio), squares = np.transpose(rows), np.square(shocks).sum(1)
    return {
        "log_score": float(best_log_density(np.array(shocks)) - 0.5 * log_determinants.mean()) / P,
        "gaussian_log_score": float(np.mean(student_log_densities(squares, P, None) - 0.5 * log_determinants)) / P,
        "volatility": float(portfolio.std(ddof=1) * np.sqrt(252)),
    }


def _neighbours(settings: dict[str, Any], grids: dict[str, tuple]) -> Iterator[dict[str, Any]]:
    for name, grid in grids.items():
        position = grid.index(settings[name])
        yield from (settings | {name: grid[other]} for other in (position + 1, position - 1) if 0 <= other < len(grid))


def tune(panel: str, family: str, scores: list[str], cache: Path | None) -> dict[str, Any]:
    """Each score's best, by steps to a better neighbour on the grids until there is none."""
    returns, start = load(panel)
    build, grids = families(returns.shape[1])[family]
    file = cache and cache / f"{panel} {family}.json"
    tried: dict[str, Scores] = json.loads(file.read_text()) if file and file.exists() else {}

    def value(settings: dict[str, Any], score: str) -> float:
        if (key := json.dumps(settings)) not in tried:
            tried[key] = measure(build(**settings), returns.to_numpy(), start)
            if file:
                file.write_text(json.dumps(tried))
        return SIGNS[score] * tried[key][score]

    row, best = {}, {name: grid[len(grid) // 2] for name, grid in grids.items()}
    for score in scores:
        level = value(best, score)
        while better := next((own for own in _neighbours(best, grids) if value(own, score) > level), None):
            best, level = better, value(better, score)
        row |= {score: SIGNS[score] * level, f"{score} at": " ".join(map(str, best.values()))}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", nargs="+", choices=PANELS, default=PANELS)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the rivals' scores between runs")
    parser.add_argument("--rivals", nargs="*", choices=families(2), help="by default all")
    parser.add_argument("--scores", nargs="+", choices=SIGNS, default=list(SIGNS), help="to tune the rivals for")
    options = parser.parse_args()
    for panel in options.panels:
        returns, start = load(panel)
        result = volatility.backtest(volatility.GPRNVolatility(), returns, start)
        print(f"\n{panel}: {result}\nnodes: {result.models['GPRNVolatility'].num_latents_}")
        rivals = [own for own in families(returns.shape[1]) if options.rivals is None or own in options.rivals]
        table = pd.DataFrame({own: tune(panel, own, options.scores, options.cache) for own in rivals}).T
        print(table.infer_objects().round(4).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    main()
