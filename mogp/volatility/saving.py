"""A fitted forecaster as JSON and plain arrays. Loading builds only the classes named here.

The keys of `_RECORDS` and the fields of those classes are the file format.
"""

from typing import Any

import numpy as np

from mogp import volatility
from mogp.data.schema import Schema
from mogp.io.archive import ModelFileError, write_archive
from mogp.io.codec import Codec
from mogp.support.files import FilePath
from mogp.volatility.dates import Calendar
from mogp.volatility.dynamics import Dynamics
from mogp.volatility.filtering import Filter
from mogp.volatility.forecaster import Forecaster, State
from mogp.volatility.rare import Floored
from mogp.volatility.recursions import Margins, Recursion, Window
from mogp.volatility.tails import Jumps, Student

_CLASSES = ("GPRNVolatility", "WishartProcess", "RollingWindow", "EWMA", "IteratedEWMA", "DCC", "BEKK")
_RECORDS: dict[str, type] = {
    "forecaster": State,
    "assets": Schema,
    "calendar": Calendar,
    "floored": Floored,
    "filter": Filter,
    "dynamics": Dynamics,
    "jumps": Jumps,
    "student": Student,
    "recursion": Recursion,
    "margins": Margins,
    "window": Window,
}


def _codec(name: str) -> Codec:
    if name != "WishartProcess":
        return Codec(_RECORDS)
    from mogp.io.persistence import RECORDS  # with TensorFlow
    from mogp.volatility.wishart_paths import Reweighed

    return Codec(RECORDS | _RECORDS | {"reweighed": Reweighed})


def write_forecaster(path: FilePath, model: Forecaster) -> None:
    name, names = type(model).__name__, model.output_names_
    arrays: dict[str, np.ndarray] = {}
    content = _codec(name).encode({"settings": model.get_params(deep=False), "state": model._fitted}, arrays)
    header = {"kind": "volatility", "class": name, "output_names": names and list(map(str, names)), "content": content}
    write_archive(path, header, arrays)


def read_forecaster(path: FilePath, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    try:
        if header["class"] not in _CLASSES:
            raise ValueError(f"there is no forecaster named {header['class']!r}")
        content = _codec(header["class"]).decode(header["content"], arrays)
        model = getattr(volatility, header["class"])(**content["settings"])
        model._state = content["state"]
        # One forecast shows that the parts fit together.
        if not np.isfinite(np.asarray(model._first_forecast().value_at_risk())).all():
            raise ValueError("its forecast is not a number")
    except Exception as error:  # damage can surface anywhere, as any type
        raise ModelFileError(
            f"{path} does not hold a forecaster that this mogp can use ({type(error).__name__}: {error}). "
            "Upgrade mogp, or save the model again."
        ) from error
    return model
