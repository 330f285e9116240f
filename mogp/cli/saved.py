"""A saved model's columns, read from its file so that a table is checked before TensorFlow is imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mogp
from mogp.cli.columns import matching_data
from mogp.cli.console import import_tensorflow_quietly
from mogp.cli.data import Data
from mogp.cli.options import ColumnNames, split_names
from mogp.data.schema import Schema
from mogp.io.archive import ModelFileError, read_archive
from mogp.io.persistence import codec_for
from mogp.support.wording import listed
from mogp.tables import Table


class SavedModel:
    def __init__(self, path: Path) -> None:
        header, arrays = read_archive(path)
        try:
            tagged = header["content"]["dict"]["fitted"]
            fitted = tagged.get("placed model") or tagged["model"]
            self.schema: Schema = codec_for(header).decode(fitted["schema"], arrays)
            self.path, self._input_names = path, self.schema.given_names
        except Exception as error:  # damage can surface as any type
            raise ModelFileError(
                f"{path} does not hold a model that predicts from a table's inputs. Give a file from `mogp fit`, "
                "or upgrade mogp."
            ) from error

    def load(self) -> Any:
        import_tensorflow_quietly()
        return mogp.load(self.path)

    def inputs(self, table: Table, option: str | None) -> pd.DataFrame:
        """The model's inputs from `table`, by their own names, or by those in `option` if it was fitted on arrays."""
        schema, count = self.schema, len(self.schema.time_inputs)
        names = _names(self._input_names, count, table.expand(split_names(option)), "--inputs")
        encoded = map(str, schema.input_names or names)
        numeric = {name for name, is_time in zip(encoded, schema.time_inputs, strict=True) if not is_time}
        X = table.select(names, {str(name) for name, _ in schema.categories}, numeric)
        schema.inputs(self.as_inputs(X))
        return X

    def read(self, table: Table, chosen: ColumnNames, names: list[str], with_values: bool = True) -> tuple[Data, list]:
        """The table's rows for the outputs `names`, and its columns that hold some of them."""
        X, present = self.inputs(table, chosen.inputs), table.match(split_names(chosen.long)[1:] or names)
        data = matching_data(table, X, names, chosen.long, read=present if with_values else (), pivots=with_values)
        return data, list(present.values())

    def output_names(self, option: str | None) -> list[str]:
        return _names(self.schema.output_names, self.schema.num_outputs, split_names(option), "--outputs")

    def as_inputs(self, X: pd.DataFrame) -> pd.DataFrame:
        """X labelled as in training, by names that need not be text."""
        X = X.rename_axis(None) if self.schema.grid else X  # so that results never come as a field
        return X if self._input_names is None else X.set_axis(self._input_names, axis=1)

    def as_outputs(self, Y: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        return Y.to_numpy() if self.schema.output_names is None else Y.set_axis(self.schema.output_names, axis=1)


def _names(fitted: Sequence[Any] | None, count: int, given: list[str], option: str) -> list[str]:
    if fitted is not None:
        if given:
            raise ValueError(f"The model names its own columns ({listed(map(str, fitted))}). Omit {option}.")
        return list(map(str, fitted))
    if len(given) != count:
        raise ValueError(f"The model was fitted without column names. Name its {count}, in order, with {option}.")
    return given
