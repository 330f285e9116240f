"""One experiment's results, written as a Markdown page, its figures, and a table of every run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import report

# Key: (heading, format).
_COLUMNS = report.COLUMNS | {
    "log_evidence": ("Log evidence", ".2f"),
    "bound": ("Bound", ".1f"),
    "rmse": ("RMSE (ppm)", ".2f"),
    "gaussian_log_density": ("Gaussian log density", ".1f"),
    "log_density": ("Own log density", ".1f"),
    "forecast_rmse": ("Forecast RMSE", ".3f"),
    "historical_rmse": ("Historical RMSE", ".3f"),
    "band_coverage": ("Truth within the 95% bands", ".2f"),
}


def _cell(values: pd.Series, style: str) -> str:
    """The mean, and the standard deviation of more than one. A run with no value makes the mean NaN."""
    if values.isna().all():
        return ""
    mean = format(values.mean(skipna=False), style)
    return mean if len(values) == 1 else f"{mean} ± {values.std():{'.2g' if style.endswith('g') else style}}"


@dataclass
class Page:
    title: str
    protocol: str
    differences: list[str]  # from the published experiment
    runs: pd.DataFrame  # a row for each model and seed
    columns: list[str]  # of `runs`, for the table
    charted: list[str]  # likewise, for the chart
    published_key: str | None = None  # the column with which the published figures compare
    published: Mapping[str, float | str] = field(default_factory=dict)  # by model
    published_heading: str = "Published"
    figures: Mapping[str, Figure] = field(default_factory=dict)
    details: str = ""

    def table(self) -> pd.DataFrame:
        rows: dict[str, dict[str, str]] = {}
        for model, runs in self.runs.groupby("model", sort=False):
            rows[model] = {_COLUMNS[key][0]: _cell(runs[key], _COLUMNS[key][1]) for key in self.columns}
            judged = runs["converged"].dropna() if "converged" in runs else ()
            rows[model]["Converged"] = f"{sum(judged):.0f} of {len(judged)}" if len(judged) else ""
        table = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows | dict(self.published)))
        if self.published:
            style = _COLUMNS[self.published_key][1] if self.published_key else ""
            shown = {name: own if isinstance(own, str) else format(own, style) for name, own in self.published.items()}
            table.insert(0, self.published_heading, pd.Series(shown))
            table.loc[~table.index.isin(list(rows)), table.columns[1]] = "not run"
        return table.fillna("").rename_axis("Model")

    def chart(self) -> Figure:
        """A dot for each run, and a cross for each published figure."""
        models = list(self.table().index)
        figure = Figure((3.5 + 2.6 * len(self.charted), 1.3 + 0.3 * len(models)), layout="constrained")
        panels = figure.subplots(1, len(self.charted), sharey=True, squeeze=False)[0]
        for axes, key in zip(panels, self.charted, strict=True):
            axes.plot(self.runs[key], self.runs["model"].map(models.index), "o", alpha=0.7, label="a run")
            marks = {name: own for name, own in self.published.items() if not isinstance(own, str)}
            if key == self.published_key and marks:
                axes.plot(list(marks.values()), list(map(models.index, marks)), "x", color="C3", label="published")
                figure.legend(*axes.get_legend_handles_labels(), loc="outside lower right", ncols=2)
            axes.set_xlabel(_COLUMNS[key][0])
            if key == "cpu":
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                low, high = np.log10(axes.dataLim.intervalx)
                axes.set_xlim(10 ** np.floor(low - 0.1), 10 ** np.ceil(high + 0.1))
                axes.minorticks_off()
            axes.grid(alpha=0.3)
        panels[0].set_yticks(range(len(models)), models)
        panels[0].set_ylim(len(models) - 0.5, -0.5)
        figure.suptitle(self.title)
        return figure

    def write(self, folder: Path, name: str, footer: str) -> str:
        """Writes `name`.md, `name`.csv and `name`-*.png, and returns the page's text."""
        self.runs.to_csv(folder / f"{name}.csv", index=False)
        pictures = []
        for label, figure in {"scores": self.chart(), **self.figures}.items():
            figure.savefig(folder / f"{name}-{label}.png")
            pictures.append(f"![{label}]({name}-{label}.png)")
        parts = [
            f"# {self.title}",
            self.protocol,
            self.table().to_markdown(tablefmt="github", disable_numparse=True),
            "Cells give the mean and standard deviation over seeds." if self.runs["model"].duplicated().any() else "",
            self.details,
            "## Differences from the published experiment",
            "\n".join(f"- {difference}" for difference in self.differences),
            "## Figures",
            *pictures,
            footer,
        ]
        text = "\n\n".join(filter(None, parts)) + "\n"
        (folder / f"{name}.md").write_text(text, "utf-8")
        return text
