"""Nested records as JSON and plain arrays. Decoding builds only the classes that the codec was given."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


class Codec:
    """`records` maps the tags written in a file to dataclasses. Tags and field names are part of the file format."""

    def __init__(self, records: Mapping[str, type]) -> None:
        self._records, self._tags = records, {record: tag for tag, record in records.items()}

    def encode(self, value: Any, arrays: dict[str, np.ndarray]) -> Any:
        """JSON for `value`, in which every dict is {tag: content}. Arrays are moved to `arrays`."""
        if value is None or isinstance(value, str | int | float | np.number | np.bool_):
            return value
        if isinstance(value, list | range | pd.Index) or (isinstance(value, np.ndarray) and value.dtype == object):
            return [self.encode(item, arrays) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value), arrays)}
        if isinstance(value, dict):
            return {"dict": {key: self.encode(item, arrays) for key, item in value.items()}}
        if isinstance(value, np.ndarray):
            arrays[str(len(arrays))] = value
            return {"array": str(len(arrays) - 1)}
        if isinstance(value, pd.Timestamp):
            return {"time": value.isoformat()}
        if dataclasses.is_dataclass(value):
            fields = {
                field.name: self.encode(getattr(value, field.name), arrays) for field in dataclasses.fields(value)
            }
            if type(value) in self._tags or type(value).__name__ == "GPflowKernel":
                return {self._tags.get(type(value), "wrapped"): fields}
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
        if tag == "wrapped":
            from mogp.kernels.gpflow_kernel import GPflowKernel

            return GPflowKernel(**fields)
        return fields if tag == "dict" else self._records[tag](**fields)
