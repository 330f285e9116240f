"""The estimators."""

from mogp.files import FilePath
from mogp.models.cmogp import CMOGP
from mogp.models.estimator import Estimator
from mogp.models.gprn import GPRN
from mogp.models.independent import IndependentGP
from mogp.models.lmc import LMC
from mogp.models.persistence import read_model
from mogp.models.slfm import SLFM

MODELS = {"gprn": GPRN, "independent": IndependentGP, "slfm": SLFM, "lmc": LMC, "cmogp": CMOGP}


def read_estimator(path: FilePath) -> Estimator:
    return read_model(path, {model.__name__: model for model in MODELS.values()})


__all__ = ["CMOGP", "GPRN", "LMC", "MODELS", "SLFM", "Estimator", "IndependentGP", "read_estimator"]
