"""The GPRN paper's volatility experiments: 200 days are fitted, and each later one is forecast from those before."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import multivariate_normal

from experiments import tasks, volatility_panels
from experiments.reproduce.page import Page
from experiments.reproduce.runs import Effort, repeat
from mogp import volatility
from mogp.volatility import figures

VB, DEFAULT = "Published GPRN", "Default GPRN"
_MODELS = {
    VB: volatility.WishartProcess(),
    "Published GPRN, sampled kernel": volatility.WishartProcess(inference="ess", num_draws=100),
    DEFAULT: volatility.GPRNVolatility(),
    "Diagonal BEKK": volatility.BEKK(diagonal=True),
    "DCC": volatility.DCC(),
    "Iterated EWMA": volatility.IteratedEWMA(),
    "EWMA": volatility.EWMA(),
}
_PROTOCOL = (
    "The published GPRN is `WishartProcess()`, whose noise levels move, and the default is `GPRNVolatility()`. The "
    "rivals choose their settings on the fitted days. Log densities are summed over the forecast days, for returns as "
    "fractions: that of a Gaussian with the forecast's covariance, and the forecast's own. Errors are in squared "
    "percent."
)
_OUR_UPDATES = (
    "The authors' program keeps its hyperparameters and updates the posterior each day. Here a particle filter "
    "takes in later days, and the posterior is drawn again at least every 30."
)


def _draw_history(model: Any, returns: pd.DataFrame, truth: np.ndarray | None) -> Figure:
    figure, path = Figure((11, 5.5), layout="constrained"), model.covariance_path()
    values, days = returns.to_numpy(), np.arange(len(returns))
    entries = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]
    for axes, (i, j) in zip(figure.subplots(2, 3, sharex=True).flat, entries, strict=True):
        axes.plot(days, path.mean[:, i, j], label=f"{VB}, with its 95% band")
        axes.fill_between(days, path.lower[:, i, j], path.upper[:, i, j], alpha=0.25, lw=0)
        if truth is None:
            proxy = pd.Series(values[:, i] * values[:, j]).rolling(21, center=True).mean()
            axes.plot(days, proxy, "k", lw=1, label="mean product of the returns over 21 days")
        else:
            axes.plot(days, truth[: len(days), i, j], "k", lw=1, label="truth")
        axes.set_title(" with ".join(dict.fromkeys(returns.columns[[i, j]])))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("fitted day")
    figure.supylabel("covariance (squared percent)")
    return figure


def _in_fractions(log_densities: Any, num_assets: int) -> float:
    """The sum of days' log densities, from returns in percent."""
    return float(np.sum(log_densities + num_assets * np.log(100)))


def backtests(
    returns: pd.DataFrame, start: int, truth: np.ndarray | None, effort: Effort, models: dict[str, Any] = _MODELS
) -> dict[str, Any]:
    """A page's runs, columns and figures. With no `truth`, each day's y yᵀ stands in for it."""
    fitted, P, dailies = returns.iloc[:start], returns.shape[1], {}
    known = np.einsum("ti,tj->tij", fitted, fitted) if truth is None else truth[:start]

    def measure(model: Any) -> dict[str, float]:
        result = volatility.backtest({"own": model}, returns, start, truth=truth)
        dailies[model] = days = result.daily["own"]
        scores = {key: _in_fractions(days[key], P) for key in ("gaussian_log_density", "log_density")}
        scores["forecast_rmse"] = result.summary.loc["own", "covariance_rmse"]
        scores["converged"] = float(result.models["own"].converged_)
        if isinstance(model, volatility.WishartProcess):
            path = model.fit(fitted).covariance_path()
            scores["historical_rmse"] = np.sqrt(np.square(path.mean - known).mean())
            if truth is not None:
                scores["band_coverage"] = ((path.lower < known) & (known < path.upper)).mean()
        return scores

    table, first = repeat(models, measure, effort)
    daily = pd.concat({name: dailies[first[name]] for name in [DEFAULT, *first]}, axis=1, names=["model", "quantity"])
    scores = ["gaussian_log_density", "log_density", "forecast_rmse", "historical_rmse", "band_coverage", "cpu"]
    return {
        "runs": table,
        "columns": [key for key in scores if key in table],
        "charted": ["gaussian_log_density", "forecast_rmse", "cpu"],
        "figures": {"history": _draw_history(first[VB], fitted, truth), "lead": figures.log_score_lead(daily)},
    }


def equity(effort: Effort) -> Page:
    (returns, start), truth = volatility_panels.load("equity"), volatility_panels.equity_truth()
    days = zip(returns.to_numpy()[start:], truth[start:], strict=True)
    best = _in_fractions(np.array([multivariate_normal.logpdf(y, cov=known) for y, known in days]), returns.shape[1])
    return Page(
        "EQUITY: five series with known covariances",
        f"Days 1 to 200 are fitted, and 201 to 400 forecast one step ahead. {_PROTOCOL} They are against the truth.",
        [
            "The returns and the true covariances are the authors' files. The returns appear to be Gaussian draws from "
            "those covariances, and not market data.",
            "The authors' program does not score its forecasts, and the talk's text has no figure, so none is shown.",
            _OUR_UPDATES,
        ],
        details=f"The true covariances have a log density of {best:.1f}. `python -m experiments.volatility --panels "
        "equity` tunes the rivals on the forecast days instead.",
        **backtests(returns, start, truth, effort),
    )


def exchange(effort: Effort) -> Page:
    returns = 100 * tasks.read_table("exchange/returns_2008_2010.csv", "date")
    returns.index = pd.to_datetime(returns.index)
    return Page(
        "EXCHANGE: three currencies, July 2008 to February 2010",
        f"Days 1 to 200 are fitted, and 201 to 398 forecast one step ahead. {_PROTOCOL} There is no truth, so they are "
        "against each day's products of returns.",
        [
            "The authors' file is not in the sources. This one is rebuilt from another provider's rates, and its "
            "currencies and dates have not been checked against the paper, so scores do not compare with its.",
            "The talk's text has no figure, so none is shown.",
            _OUR_UPDATES,
        ],
        **backtests(returns, 200, None, effort),
    )
