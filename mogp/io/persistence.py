"""Saving, loading and pickling a fitted model of any kind, all through the same records."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np

from mogp.io import migration
from mogp.io.archive import FORMAT_VERSION, ModelFileError, read_archive, write_archive
from mogp.io.codec import Codec
from mogp.io.records import RECORDS, Record
from mogp.support.files import FilePath

_REGRESSIONS = ("GPRN", "IndependentGP", "SLFM", "LMC", "CMOGP", "GP", "ModelAverage")
_FORECASTERS = ("GPRNVolatility", "WishartProcess", "RollingWindow", "EWMA", "IteratedEWMA", "DCC", "BEKK")
# The only classes that a file may name, by their public names.
_MODELS = dict.fromkeys((*_REGRESSIONS, "GPClassifier"), "mogp") | dict.fromkeys(_FORECASTERS, "mogp.volatility")


class Persistent:
    """A model that can be saved or pickled, and opened by later releases."""

    _records: ClassVar[Mapping[str, Record]] = RECORDS
    _upgrade_record = staticmethod(migration.upgrade_record)

    def _content(self) -> dict[str, Any]:
        """What a file holds: the constructor's "settings", and the arguments of `_restore`."""
        raise NotImplementedError

    def _restore(self, *parts: Any, **named: Any) -> None:
        """Takes in what was fitted, and uses it once to show that the parts fit together."""
        raise NotImplementedError

    def save(self, path: FilePath) -> None:
        """Write the model to one file, atomically, for `mogp.load`. The file holds no pickle.

        That of a fit by the local solver, an exact `GP`, a `ModelAverage` or a `GPClassifier` holds the training data.
        """
        arrays: dict[str, np.ndarray] = {}
        content = Codec(self._records).encode(self._content(), arrays)
        write_archive(path, {"class": type(self).__name__, "content": content}, arrays)

    def __reduce__(self) -> tuple:
        kind, objects = type(self), dict[str, Any]()
        is_public = kind.__name__ in _MODELS and _model_class(kind.__name__) is kind
        state = Codec(self._records, for_pickle=True).encode(vars(self), objects)
        return unpickle, (kind.__name__ if is_public else kind, FORMAT_VERSION, state, objects)


def _model_class(name: str) -> Any:
    return resolve_name(f"{_MODELS[name]}:{name}")


def unpickle(kind: Any, format_version: int, state: Any, objects: dict[str, Any]) -> Any:
    """Pickles name this function, so it stays here. `kind` is a public name, or the user's own subclass."""
    if format_version > FORMAT_VERSION:
        raise ModelFileError(f"The pickle has model format {format_version}. Upgrade mogp to load it.")
    model = object.__new__(_model_class(kind) if isinstance(kind, str) else kind)
    vars(model).update(Codec(model._records).decode(state, objects))
    return model


def codec_for(header: dict[str, Any], kind: type[Persistent] = Persistent) -> Codec:
    """To decode the content of a file with this header."""
    return Codec(kind._records, kind._upgrade_record if "older_format" in header else None)


def load(path: FilePath) -> Any:
    """Read a model written by `save`. No code in the file is run. Raises `ModelFileError` if it is not sound."""
    header, arrays = read_archive(path)  # all of it, so that damage is found before the wait for TensorFlow
    if not {"class", "content"} <= header.keys():
        raise ModelFileError(f"{path} does not hold a model that this mogp can use. Give a file written by `save`.")
    try:
        kind = _model_class(header["class"])
        content = codec_for(header, kind).decode(header["content"], arrays)
        content |= {name: header[name] for name in ("converged", "notes") if name in header}  # as in format 1
        model = kind(**content.pop("settings"))
        model._restore(**content)
    except Exception as error:  # damage can surface anywhere, as any type
        raise ModelFileError(
            f"{path} does not hold a model that this mogp can use ({type(error).__name__}: {error}). "
            "Upgrade mogp, or save the model again."
        ) from error
    return model
