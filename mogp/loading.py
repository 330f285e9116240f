"""Opening a saved model of any kind."""

from typing import Any

from mogp.archive import read_header
from mogp.files import FilePath


def load(path: FilePath) -> Any:
    """Read a model written by `save`. No code in the file is run. Raises `ModelFileError` if it is not sound."""
    if read_header(path).get("kind") == "volatility":
        from mogp.volatility.saving import read_forecaster

        return read_forecaster(path)
    from mogp.models import read_estimator

    return read_estimator(path)
