"""The estimators."""

from mogp.files import FilePath
from mogp.models.estimator import Estimator
from mogp.models.gprn import GPRN
from mogp.models.persistence import read_model

MODELS = {"gprn": GPRN}


def load(path: FilePath) -> Estimator:
    """Read a model written by `save`. No code in the file is run. Raises `ModelFileError` if it is not sound."""
    return read_model(path, {model.__name__: model for model in MODELS.values()})


__all__ = ["GPRN", "MODELS", "Estimator", "load"]
