"""Multi-output Gaussian processes. Names load on first use, because importing TensorFlow takes seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mogp.support.cuda import load_cusolver
from mogp.support.lazy import lazy_names

if TYPE_CHECKING:
    from mogp import datasets, kernels, metrics, plot, report, selection, volatility
    from mogp.comparison import compare
    from mogp.data.missing_codes import real_values
    from mogp.data.sources import on_disk
    from mogp.io.archive import ModelFileError
    from mogp.io.persistence import load
    from mogp.models import CMOGP, GP, GPRN, LMC, SLFM, GPClassifier, IndependentGP, ModelAverage
    from mogp.prediction.prediction import Prediction

_load, __dir__, __all__ = lazy_names(__name__)
load_cusolver()  # before anything asks TensorFlow for its devices


def __getattr__(name: str) -> Any:
    return import_module("importlib.metadata").version("mogp-tf") if name == "__version__" else _load(name)
