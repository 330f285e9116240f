"""Opening a saved model of any kind."""

from typing import Any

from mogp.io.archive import ModelFileError, read_archive
from mogp.support.files import FilePath


def load(path: FilePath) -> Any:
    """Read a model written by `save`. No code in the file is run. Raises `ModelFileError` if it is not sound."""
    header, arrays = read_archive(path)  # all of it, so that damage is found before the wait for TensorFlow
    if not {"class", "content"} <= header.keys():
        raise ModelFileError(f"{path} does not hold a model that this mogp can use. Give a file written by `save`.")
    if header.get("kind") == "volatility":
        from mogp.volatility.saving import read_forecaster

        return read_forecaster(path, header, arrays)
    from mogp.models import read_estimator

    return read_estimator(path, header, arrays)
