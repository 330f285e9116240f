"""The estimators."""

from typing import Any

from mogp.io.persistence import read_model
from mogp.models.average import ModelAverage
from mogp.models.classifier import GPClassifier
from mogp.models.cmogp import CMOGP
from mogp.models.estimator import Estimator
from mogp.models.gp import GP
from mogp.models.gprn import GPRN
from mogp.models.independent import IndependentGP
from mogp.models.lmc import LMC
from mogp.models.slfm import SLFM
from mogp.support.files import FilePath

MODELS = {"gprn": GPRN, "independent": IndependentGP, "slfm": SLFM, "lmc": LMC, "cmogp": CMOGP, "gp": GP}


def read_estimator(path: FilePath, header: dict[str, Any], arrays: dict[str, Any]) -> Estimator | GPClassifier:
    return read_model(
        path, header, arrays, {model.__name__: model for model in (*MODELS.values(), ModelAverage, GPClassifier)}
    )


__all__ = [
    "CMOGP",
    "GP",
    "GPRN",
    "LMC",
    "MODELS",
    "SLFM",
    "Estimator",
    "GPClassifier",
    "IndependentGP",
    "ModelAverage",
    "read_estimator",
]
