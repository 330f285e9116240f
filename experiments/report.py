"""Markdown tables of measurements."""

from collections.abc import Mapping, Sequence
from typing import Any

# Key: (heading, format), in the order of printing.
_COLUMNS = {
    "task": ("Task", ""),
    "method": ("Method", ""),
    "splits": ("Splits", ""),
    "outputs": ("Outputs", ","),
    "smse": ("SMSE", "#.4g"),
    "msll": ("MSLL", ".3f"),
    "log_loss": ("Log loss", ".4f"),
    "joint_log_score": ("Joint log score", ".3f"),
    "coverage": ("95% coverage", ".3f"),
    "cadmium_mae": ("Cd MAE", ".4f"),
    "nrmse": ("NRMSE", "#.3g"),
    "smse_over_test_variance": ("SMSE over test variance", ".3f"),
    "best_error": ("Best error of any iteration", "#.4g"),
    "near_best_seconds": ("Within 3% of it (s)", ".2f"),
    "sweeps": ("Sweeps", ""),
    "product_seconds": ("Two products (s)", ".3f"),
    "sweep_seconds": ("Sweep (s)", ".4f"),
    "fit_seconds": ("Fit (s)", ".2f"),
    "predict_seconds": ("Predict (s)", ".2f"),
    "table_megabytes": ("Y (MB)", ",.0f"),
    "peak_megabytes": ("Peak memory (MB)", ",.0f"),
}


def heading(key: str) -> str:
    return _COLUMNS[key][0]


def _cell(value: Any, style: str) -> str:
    """A pair is a mean and its standard error."""
    return f"{value[0]:{style}} ± {value[1]:.2g}" if isinstance(value, tuple) else format(value, style)


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """One line for each row, with only the columns that some row fills."""
    keys = [key for key in _COLUMNS if any(key in row for row in rows)]
    header = [heading(key) for key in keys]
    body = [[_cell(row[key], _COLUMNS[key][1]) if key in row else "" for key in keys] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
