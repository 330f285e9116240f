"""Multi-output Gaussian processes. Names load on first use, because importing TensorFlow takes seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mogp import datasets, kernels, metrics, plot, report, selection, volatility
    from mogp.archive import ModelFileError
    from mogp.comparison import compare
    from mogp.loading import load
    from mogp.models import CMOGP, GP, GPRN, LMC, SLFM, GPClassifier, IndependentGP, ModelAverage
    from mogp.prediction import Prediction
    from mogp.sources import on_disk

__all__ = [
    "CMOGP",
    "GP",
    "GPRN",
    "LMC",
    "SLFM",
    "GPClassifier",
    "IndependentGP",
    "ModelAverage",
    "ModelFileError",
    "Prediction",
    "compare",
    "datasets",
    "kernels",
    "load",
    "metrics",
    "on_disk",
    "plot",
    "report",
    "selection",
    "volatility",
]
_SUBMODULES = ("datasets", "kernels", "metrics", "plot", "report", "selection", "volatility")
_HOMES = {
    "ModelFileError": "archive",
    "Prediction": "prediction",
    "compare": "comparison",
    "load": "loading",
    "on_disk": "sources",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("mogp-tf")
    if name not in __all__:
        raise AttributeError(f"module 'mogp' has no attribute {name!r}")
    if name in _SUBMODULES:
        return import_module(f"mogp.{name}")
    return getattr(import_module(f"mogp.{_HOMES.get(name, 'models')}"), name)


def __dir__() -> list[str]:
    return __all__
