"""Opening a saved model of any kind."""

from typing import Any

from mogp.files import FilePath


def load(path: FilePath) -> Any:
    """Read a model written by `save`. No code in the file is run. Raises `ModelFileError` if it is not sound."""
    from mogp.models import read_estimator

    return read_estimator(path)
