"""Plots. Each function returns a Matplotlib `Figure`; keep it with `savefig`.

Names load on first use, because the plots of comparisons and of volatility need no TensorFlow.
"""

from importlib import import_module
from typing import Any

_CONTENTS = {
    "mogp.plot.predictions": "overview fit response field calibration errors",
    "mogp.plot.structure": "correlation_matrix correlation correlation_field noise network relevances",
    "mogp.plot.histories": "convergence comparison",
    "mogp.plot.risk": "volatility portfolio_volatility value_at_risk log_score minimum_variance forecast",
}
_OF_KERNELS = ["prior", "components", "surface"]
__all__ = [*" ".join(_CONTENTS.values()).split(), *_OF_KERNELS]


def __getattr__(name: str) -> Any:
    if name in _OF_KERNELS:
        return getattr(import_module("mogp.selection.plot"), f"plot_{name}")
    for module, names in _CONTENTS.items():
        if name in names.split():
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
