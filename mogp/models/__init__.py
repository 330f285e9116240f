"""The estimators."""

from mogp.models.average import ModelAverage
from mogp.models.classifier import GPClassifier
from mogp.models.cmogp import CMOGP
from mogp.models.estimator import Estimator
from mogp.models.gp import GP
from mogp.models.gprn import GPRN
from mogp.models.independent import IndependentGP
from mogp.models.lmc import LMC
from mogp.models.slfm import SLFM

MODELS = {"gprn": GPRN, "independent": IndependentGP, "slfm": SLFM, "lmc": LMC, "cmogp": CMOGP, "gp": GP}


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
]
