"""Measurements as Markdown tables, and as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

# Key: (heading, format), in the order of printing.
COLUMNS = {
    "task": ("Task", ""),
    "method": ("Method", ""),
    "seeds": ("Seeds", ""),
    "outputs": ("Outputs", ","),
    "smse": ("SMSE", "#.4g"),
    "msll": ("MSLL", ".3f"),
    "log_loss": ("Log loss", ".4f"),
    "joint_log_score": ("Joint log score", ".3f"),
    "coverage": ("95% coverage", ".3f"),
    "cadmium_mae": ("Cd MAE", ".4f"),
    "nrmse": ("NRMSE", "#.3g"),
    "smse_over_test_variance": ("SMSE over test variance", ".3f"),
    "smse_given_a_tenth": ("SMSE given a tenth", "#.4g"),
    "mae": ("MAE", "#.4g"),
    "rmse": ("RMSE", "#.4g"),
    "cpu": ("CPU (s)", ".1f"),
    "fit_seconds": ("Fit (s)", ".2f"),
}


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """One line for each row, with only the columns that some row fills."""
    cells = [{key: format(row[key], COLUMNS[key][1]) for key in row if key in COLUMNS} for row in rows]
    table = pd.DataFrame(cells, columns=list(COLUMNS)).dropna(axis=1, how="all").fillna("")
    return table.rename(columns=lambda key: COLUMNS[key][0]).to_markdown(index=False, disable_numparse=True)


def saved_rows(path: Path, key: list[str]) -> dict[tuple[str, ...], dict[str, Any]]:
    rows = pd.read_csv(path, dtype=dict.fromkeys(key, str)).to_dict("records") if path.exists() else []
    return {tuple(row[name] for name in key): row for row in rows}


def replace_rows(path: Path, rows: Sequence[Mapping[str, Any]], key: list[str]) -> None:
    """Updates a CSV file of results. Its other rows stay, and so does their order."""
    merged = saved_rows(path, key) | {tuple(row[name] for name in key): row for row in rows}
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(merged.values()).to_csv(path, index=False, float_format="%.4g")
