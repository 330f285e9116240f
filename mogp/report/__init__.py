"""One self-contained HTML page for a fit, a comparison or a backtest. Each function returns a `Report` to `save`.

Names load on first use, because only the report of a fit needs TensorFlow.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mogp.files import FilePath

if TYPE_CHECKING:
    from mogp.report.backtests import of_backtest
    from mogp.report.comparisons import of_comparison
    from mogp.report.fits import of_fit
    from mogp.report.page import Report

__all__ = ["Report", "of_backtest", "of_comparison", "of_fit"]
_HOMES = {"Report": "page", "of_backtest": "backtests", "of_comparison": "comparisons", "of_fit": "fits"}


def is_page(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".html", ".htm")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
