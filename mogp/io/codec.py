"""Nested records as JSON and plain arrays. Decoding builds only the classes of the records that the codec was given."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mogp.io.records import Record, home_of

Upgrade = Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]]  # from an older record's tag and fields


class Codec:
    """Each value becomes itself if JSON can hold it, a list, or {tag: content}."""

    def __init__(self, records: Mapping[str, Record], upgrade: Upgrade | None = None, for_pickle: bool = False) -> None:
        """`for_pickle` leaves among the arrays whatever is not a record, such as a kernel of the user's own."""
        self._records, self._upgrade, self._keeps_objects = records, upgrade, for_pickle
        self._tags = {record.home: tag for tag, record in records.items()}

    def encode(self, value: Any, arrays: dict[str, np.ndarray]) -> Any:
        """Arrays are moved to `arrays`."""
        if value is None or isinstance(value, str | int | float | np.number | np.bool_):
            return value
        if tag := "dict" if type(value) is dict else self._tags.get(home_of(type(value))):
            fields = value if tag == "dict" else self._records[tag].values(value)
            return {tag: {name: self.encode(item, arrays) for name, item in fields.items()}}
        if type(value) is list:
            return [self.encode(item, arrays) for item in value]
        if type(value) is tuple:
            return {"tuple": self.encode(list(value), arrays)}
        if self._keeps_objects or (isinstance(value, np.ndarray) and value.dtype != object):
            arrays[str(len(arrays))] = value
            return {"array": str(len(arrays) - 1)}
        return self._encode_other(value, arrays)

    def _encode_other(self, value: Any, arrays: dict[str, np.ndarray]) -> Any:
        if isinstance(value, list | range | pd.Index | np.ndarray):
            return self.encode(list(value), arrays)
        if isinstance(value, tuple | dict):
            return self.encode(tuple(value) if isinstance(value, tuple) else dict(value), arrays)
        if isinstance(value, pd.Timestamp):
            return {"time": value.isoformat()}
        import gpflow

        from mogp.io.kernels import describe_kernel

        if isinstance(value, gpflow.kernels.Kernel):
            return {"gpflow": describe_kernel(value)}
        raise ValueError(
            f"Cannot save {value!r}, a {type(value).__name__}. Use text or numbers for names and settings."
        )

    def decode(self, value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
        if isinstance(value, list):
            return [self.decode(item, arrays) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "tuple":
                return tuple(self.decode(content, arrays))
            case "array":
                return arrays[content]
            case "time":
                return pd.Timestamp(content)
            case "gpflow":
                from mogp.io.kernels import build_kernel

                return build_kernel(content)
        fields = {name: self.decode(item, arrays) for name, item in content.items()}
        if tag == "dict":
            return fields
        tag, fields = self._upgrade(tag, fields) if self._upgrade else (tag, fields)
        return self._records[tag].build(fields)
