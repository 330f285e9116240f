"""How a fit went, from its history."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mogp.figures import canvas

_VALIDATION = {"validation_smse": "SMSE", "validation_msll": "MSLL", "validation_coverage": "coverage at 95%"}
_SAMPLING = {
    "signal_chain": "each chain's mean signal",
    "noise_variance_chain": "each chain's mean noise variance",
    "largest_r_hat": "largest R-hat",
}


def _charts(history: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if "bound" not in history:  # a forecaster's
        return {"log score of each pass over the returns": history[["log_score"]]}
    final = history[~history["is_trial"]]  # a candidate's bound is that of other rows
    final = history if final.empty else final
    final = final.set_axis(pd.RangeIndex(1, len(final) + 1, name="sweep"))
    is_sampled = final.reindex(columns=["sampling_draws"]).notna().any(axis=1)
    charts = {"bound on the log evidence": final.loc[~is_sampled, ["bound"]]}
    if is_sampled.any():
        draws = final[is_sampled].set_axis(pd.RangeIndex(1, is_sampled.sum() + 1, name="batch of draws"))
        charts |= {name: draws.filter(like=f"sampling_{key}") for key, name in _SAMPLING.items()}
    else:
        change = final[["bound"]].diff().abs()
        charts["its change in a sweep"] = change.where(change > 0, np.nan)
    return charts | {f"validation {name}": final.filter(items=[key]) for key, name in _VALIDATION.items()}


def convergence(model: Any) -> Figure:
    """The bound at each sweep of the final fit, with the chains' traces and the validation scores if there are any."""
    if not hasattr(model, "history_"):
        raise ValueError(f"This {type(model).__name__} has no history_. Give a fitted regression or forecaster.")
    charts = {name: lines for name, lines in _charts(model.history_).items() if lines.notna().any(axis=None)}
    if not charts:
        raise ValueError("This model was fitted in one step, so it has no history to draw.")
    per_row = 2 if len(charts) == 4 else 3
    figure, panels = canvas.grid(0.2 + 2.7 * canvas.num_rows(len(charts), per_row), len(charts), per_row)
    for axes, (name, lines) in zip(panels, charts.items(), strict=True):
        lines = lines.dropna(how="all")
        axes.plot(lines.index, lines.to_numpy(), ".-" if len(lines) < 60 else "-", lw=1.2)
        axes.set_xlabel(str(lines.index.name))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 8))
        canvas.title(axes, name)
        if name.startswith("its change"):
            axes.set_yscale("log")
    return figure
