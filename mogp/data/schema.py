"""The columns that a model was fitted on: checks tables against them, and puts their labels back on results."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from mogp.data.categories import Categories, indicator_names
from mogp.data.checked_table import GAP_MEND, CheckedTable, as_dates, paired_outputs, read_inputs
from mogp.data.fields import Field, inputs_as_pandas
from mogp.data.globe import Globe
from mogp.data.sources import loaded
from mogp.support.arrays import as_pandas, is_xarray
from mogp.support.wording import listed

TYPICAL_ROWS, _SORTED_ROWS = 200, 4000


@dataclass(frozen=True)
class Schema:
    """Inputs are listed with a column for each category. `given_names` are the user's. A globe adds one, unlisted."""

    input_names: list[Any] | None
    output_names: list[Any] | None
    time_inputs: list[bool]
    num_outputs: int
    is_vector: bool  # Y had one dimension, so results do
    zoned_inputs: list[bool] | None = None  # None in older files
    categories: Categories = ()
    grid: dict[str, Any] | None = None  # the parts of a Field, if Y was one
    # [2, D] and [2, P]: roughly where the training values lay, which tells a code such as -999 in later rows from data
    input_spans: np.ndarray | None = field(default=None, compare=False)
    output_spans: np.ndarray | None = field(default=None, compare=False)
    globe: Globe | None = None
    input_quantiles: np.ndarray | None = field(default=None, compare=False)  # [TYPICAL_ROWS, D], of a longer table
    unseen: Sequence[int] = ()  # the indicators of categories that no row with a value has had

    def __post_init__(self) -> None:
        """A damaged model file must not get as far as a prediction."""
        count = len(self.time_inputs)
        lengths = (self.input_names, count), (self.zoned_inputs, count), (self.output_names, self.num_outputs)
        if any(values is not None and len(values) != length for values, length in lengths):
            raise ValueError("its lists of columns differ in length")

    @classmethod
    def of(cls, X: CheckedTable, Y: CheckedTable, globe: Globe | None = None) -> Self:
        """X is in degrees, not yet on the `globe`."""
        X.check_not_vanishing()
        Y.check_not_vanishing()
        grid = asdict(Y.grid) if Y.grid else None
        spans = _rounded_outwards(X.spans), _rounded_outwards(Y.spans) if len(Y.values) == len(X.values) else None
        columns = X.names, Y.names, X.is_time, Y.values.shape[1], Y.is_vector, X.is_zoned, X.categories
        schema = cls(*columns, grid, *spans, globe, _quantiles(X.values))
        if not X.categories:
            return schema
        indicators = [column for name, _ in X.categories for column in schema.columns[name]]
        has_value = ~np.isnan(Y.values).all(1) if len(Y.values) == len(X.values) else slice(None)
        return replace(schema, unseen=indicators).having_seen(X.values[has_value])

    def having_seen(self, X: np.ndarray) -> Self:
        return replace(self, unseen=[column for column in self.unseen if not X[:, column].any()])

    @property
    def input_labels(self) -> Sequence[Any]:
        """Their names, or else their positions. Likewise `output_labels`."""
        return self.input_names or range(len(self.time_inputs))

    @property
    def output_labels(self) -> Sequence[Any]:
        return self.output_names or range(self.num_outputs)

    def labels_at(self, positions: Iterable[Any]) -> list[Any]:
        return [self.output_labels[position] for position in positions]

    @property
    def columns(self) -> dict[Any, list[int]]:
        """Where each of the user's inputs is among those listed, by its name or else its position."""
        sources: dict = {key: name for name, labels in self.categories for key in indicator_names(name, labels)}
        found: dict[Any, list[int]] = {}
        for position, name in enumerate(self.input_labels):
            found.setdefault(sources.get(name, name), []).append(position)
        return found

    @property
    def given_names(self) -> list[Any] | None:
        """The names of the columns that X had."""
        return self.input_names and list(self.columns)

    @property
    def num_given(self) -> int:
        """The number of columns that X had."""
        return len(self.columns)

    def feature_names(self) -> np.ndarray:
        """As scikit-learn's `feature_names_in_`, which exists only if they are all text."""
        if not (names := self.given_names) or not all(isinstance(name, str) for name in names):
            raise AttributeError("There are no feature_names_in_, since the columns of X were not named with text.")
        return np.array(names, object)

    @property
    def _field(self) -> Field | None:
        return Field(**self.grid) if self.grid else None

    def inputs(self, X: Any) -> CheckedTable:
        """X with its columns in the fitted order. Other columns of a DataFrame are ignored."""
        X = loaded(X)
        if (converted := as_pandas(X)) is not X:
            return replace(self.inputs(converted), index=None)  # its rows had no labels
        names, wants_field = self.given_names, is_xarray(X) and self.grid is not None
        X = inputs_as_pandas(X) if is_xarray(X) else X
        if names is not None and isinstance(X, pd.DataFrame):
            if missing := listed(name for name in names if name not in X.columns):
                raise ValueError(f"X lacks column {missing}, which the model was fitted on. It has {listed(X)}.")
            X = X[names]
        elif names is not None and self.categories:
            X = pd.DataFrame(X)
            _check_width(X.shape[1], len(names), X.shape[1] == 1)
            X = X.set_axis(names, axis=1)
        table = read_inputs(X, self.categories, self.input_spans)
        _check_width(table.values.shape[1], len(self.time_inputs), table.is_vector)
        for position in np.flatnonzero(np.not_equal(table.is_time, self.time_inputs)):
            kind = "dates" if self.time_inputs[position] else "numbers"
            raise ValueError(f"{table.column(position)} held {kind} when the model was fitted. Give {kind} again.")
        for position in np.flatnonzero(np.not_equal(table.is_zoned, self.zoned_inputs or table.is_zoned)):
            now, then = ("a", "none") if table.is_zoned[position] else ("no", "one")
            message = f"{table.column(position)} has {now} time zone, but had {then} when the model was fitted."
            warnings.warn(f"{message} Times without a zone are taken as UTC.", stacklevel=2)
        table = self.globe.table(table) if self.globe else table
        if wants_field and self.grid and table.index is not None:
            return replace(table, index=table.index.rename(self.grid["rows"]))
        return table

    def embedded(self, X: np.ndarray) -> np.ndarray:
        """As the kernels see them, from the listed inputs."""
        return self.globe.embedded(X) if self.globe else X

    def listed_inputs(self, X: np.ndarray) -> np.ndarray:
        """The inverse of `embedded`."""
        return self.globe.degrees(X) if self.globe else X

    def as_given(self, X: np.ndarray) -> Any:
        """Checked inputs, in a form that `inputs` accepts again."""
        X = self.listed_inputs(X)
        if not any(self.time_inputs) and not self.categories:
            return X
        labels, given = dict(self.categories), dict[Any, Any]()
        for name, (first, *others) in self.columns.items():
            if name in labels:
                given[name] = pd.Categorical.from_codes(X[:, [first, *others]].argmax(1), labels[name])
            elif self.time_inputs[first]:
                zone = "UTC" if self.zoned_inputs and self.zoned_inputs[first] else None
                given[name] = pd.DatetimeIndex(as_dates(X[:, first]), tz=zone)
            else:
                given[name] = X[:, first]
        return pd.DataFrame(given)

    def outputs(self, Y: Any, role: str, inputs: CheckedTable) -> np.ndarray:
        """Y [N, P] with its columns in the fitted order. Labelled columns may be any subset; the rest are NaN."""
        table = paired_outputs(Y, role, inputs, self._field)
        positions, spans = self._output_positions(table), self.output_spans
        table.check_range(GAP_MEND, spans if spans is None or positions is None else spans[:, positions])
        if positions is None:
            return table.values
        values = np.full((len(table.values), self.num_outputs), np.nan)
        values[:, positions] = table.values
        return values

    def _output_positions(self, table: CheckedTable) -> list[int] | None:
        """Of the table's columns among the outputs; None if they are all there, in order."""
        if self.output_names is None or table.names is None:
            if table.values.shape[1] != self.num_outputs:
                raise ValueError(
                    f"{table.role} has {table.values.shape[1]} columns, but the model has {self.num_outputs} outputs. "
                    "Give them all, with NaN where a value is not known."
                )
            return None
        if table.names == self.output_names:
            return None
        by_name = self._positions_by_name()
        if unknown := [name for name in table.names if name not in by_name]:
            raise ValueError(
                f"{table.role} has column {listed(unknown)}, which the model was not fitted on. "
                f"Give only its outputs: {listed(self.output_names)}."
            )
        return [by_name[name] for name in table.names]

    def _positions_by_name(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.output_names or ())}

    def positions(self, outputs: Any) -> np.ndarray:
        """Where the given outputs are: by name if they have that name, or else by position. None means all."""
        if outputs is None:
            return np.arange(self.num_outputs)
        by_name, count = self._positions_by_name(), self.num_outputs
        names_are_numbers = any(isinstance(name, Integral) for name in by_name)

        def position(output: Any) -> int:
            # True equals 1, so a mask would otherwise pass for a list of positions.
            if isinstance(output, Hashable) and not isinstance(output, bool | np.bool_):
                if output in by_name:
                    return by_name[output]
                if isinstance(output, Integral) and not names_are_numbers and -count <= int(output) < count:
                    return int(output) % count
            known = listed(self.output_names) if self.output_names else f"0 to {count - 1}"
            raise ValueError(f"The model has no output {output!r}. Its outputs are {known}.")

        is_single = not pd.api.types.is_list_like(outputs) or (isinstance(outputs, tuple) and outputs in by_name)
        return np.array([position(output) for output in ([outputs] if is_single else outputs)], int)

    def mask(self, outputs: Any) -> np.ndarray:
        """[P]: true for the outputs given by name or position. True means all, and False or None none."""
        if outputs is None or isinstance(outputs, bool | np.bool_):
            return np.full(self.num_outputs, bool(outputs))
        return np.isin(np.arange(self.num_outputs), self.positions(outputs))

    def output_label(self, position: Any) -> Any:
        return int(position) if self.output_names is None else self.output_names[position]

    def label(self, values: np.ndarray, index: pd.Index | None) -> Any:
        """Values [N, P] in the form that Y had, labelled if either the new X or the training Y was."""
        if (grid := self._field) and index is not None and index.name == grid.rows:
            return grid.wrap(values, index)
        if self.output_names is None and index is None:
            return values[:, 0] if self.is_vector else values
        if self.is_vector:
            return pd.Series(values[:, 0], index, name=self.output_names[0] if self.output_names else None)
        return pd.DataFrame(values, index, pd.Index(self.output_labels), copy=False)


def _rounded_outwards(spans: np.ndarray) -> np.ndarray:
    """To two digits, since a model's file must hold no copy of a training value."""
    step = 10.0 ** (np.floor(np.log10(np.fmax(np.abs(spans), 1.0))) - 1)
    return np.array([np.floor(spans[0] / step[0]), np.ceil(spans[1] / step[1])]) * step


def _quantiles(X: np.ndarray) -> np.ndarray | None:
    """They give each input's distribution far more closely than the TYPICAL_ROWS rows that a model keeps."""
    if len(X) <= TYPICAL_ROWS:
        return None
    rows = np.random.default_rng(0).choice(len(X), min(len(X), _SORTED_ROWS), replace=False)
    return np.sort(X[rows], 0)[((np.arange(TYPICAL_ROWS) + 0.5) * len(rows) / TYPICAL_ROWS).astype(int)]


def _check_width(given: int, fitted: int, is_vector: bool) -> None:
    if given != fitted:
        hint = "Reshape your data: give a single point as [[x1, x2, ...]]." if is_vector else "Give the same columns."
        raise ValueError(f"X has {given} features, but mogp is expecting {fitted} features as input. {hint}")
