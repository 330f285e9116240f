"""Where the outputs lie, from `output_inputs=`, and which of them have too few values to be fitted themselves."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mogp.data.categories import indicator_names
from mogp.data.checked_table import CheckedTable
from mogp.data.fields import Field, inputs_as_pandas
from mogp.data.globe import Globe
from mogp.data.schema import Schema
from mogp.support.arrays import as_pandas, is_xarray
from mogp.support.groups import members_of
from mogp.support.wording import listed

_ROLE = "output_inputs"
FEW_VALUES, MANY_VALUES = 50, 1000
FEWEST_LENDERS = 3


def _by_output(Z: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """A row for each output: by name, if the index or a column of text holds the names, or else by position."""
    names = pd.Index(map(str, schema.output_names or ()))
    for key in [None, *Z.select_dtypes(exclude="number")]:
        labels = pd.Index(map(str, Z.index if key is None else Z[key]))
        if names.isin(labels).any():
            for name in [*names.difference(labels), *names.intersection(labels[labels.duplicated()])][:1]:
                count = np.count_nonzero(labels == name)
                raise ValueError(f"{_ROLE} has {count} rows for output {name!r}. Give each output exactly one.")
            return Z.drop(columns=[] if key is None else key).set_axis(labels).loc[names]
    if len(names) and not Z.index.equals(pd.RangeIndex(len(Z))):
        raise ValueError(
            f"The rows of {_ROLE} are labelled {listed(Z.index)}, but the outputs are {listed(names)}. "
            "Label them alike, or give an array in the outputs' order."
        )
    return Z


def _given(Z: Any, schema: Schema) -> tuple[CheckedTable, np.ndarray]:
    """The coordinates [P, K], and what else tells the outputs apart [P, G]."""
    if is_xarray(Z):
        Z = pd.DataFrame(inputs_as_pandas(Z))
        Z = Z.reset_index(drop=True) if schema.grid else Z
    Z = Z.to_frame(Z.name or 0) if isinstance(Z, pd.Series) else as_pandas(Z)
    table = CheckedTable.read(_by_output(Z, schema) if isinstance(Z, pd.DataFrame) else Z, _ROLE, None)
    if len(table.values) != schema.num_outputs:
        raise ValueError(
            f"{_ROLE} has {len(table.values):,} rows and Y has {schema.num_outputs:,} outputs. Give a row for each."
        )
    indicators = {key for name, labels in table.categories for key in indicator_names(name, labels)}
    is_label = np.array([name in indicators for name in table.labels])
    names, is_time = table.names and list(compress(table.names, ~is_label)), list(compress(table.is_time, ~is_label))
    return replace(table, values=table.values[:, ~is_label], names=names, is_time=is_time), table.values[:, is_label]


def _of_field(chosen: Any, schema: Schema) -> tuple[CheckedTable, np.ndarray]:
    """Likewise, from the coordinates with these names, or if True from all that suit."""
    if not schema.grid:
        raise ValueError(f"{_ROLE} is {chosen!r}, but Y is no xarray field. Give each output's coordinates [P, K].")
    frame, dimensions = Field(**schema.grid).places(None if chosen is True else np.ravel(chosen).tolist())
    return CheckedTable.read(frame.set_axis(schema.output_names or frame.index), _ROLE), dimensions


class Loan(NamedTuple):
    """Positions of outputs of one kind."""

    borrowers: np.ndarray
    lenders: np.ndarray
    is_short: bool  # whether the lenders have too few values to show, by themselves, how they go together

    @property
    def members(self) -> np.ndarray:
        return np.append(self.lenders, self.borrowers)


@dataclass(frozen=True)
class OutputPlaces:
    coordinates: np.ndarray  # [P, K]
    kinds: np.ndarray  # [P]: outputs borrow only from those of their own kind, such as a Dataset's variable
    on_globe: list[int]  # the coordinates that make up a point on it

    @classmethod
    def read(cls, Z: Any, schema: Schema, globe: Any) -> Self:
        if isinstance(Z, cls):
            return Z
        are_names = isinstance(Z, str) or (isinstance(Z, tuple | list) and all(isinstance(key, str) for key in Z))
        table, labels = _of_field(Z, schema) if Z is True or are_names else _given(Z, schema)
        mend = "Give every output a place."
        table.reject(np.isnan(table.values), "NaN", mend)
        table.check_range(mend)
        if not np.ptp(table.values, axis=0).any():
            raise ValueError(f"{_ROLE} puts all the outputs in one place. Give numbers that differ between them.")
        sphere = Globe.of(globe, table) if globe and isinstance(globe[0], str) else None  # positions are of X
        on_globe = [sphere.longitude, sphere.latitude, -1] if sphere else []
        kinds = np.unique(np.c_[labels, np.zeros(len(labels))], axis=0, return_inverse=True)[1]
        return cls((sphere.table(table) if sphere else table).values, kinds.ravel(), on_globe)

    def standardised(self) -> np.ndarray:
        """With a spread of one in each coordinate; on the globe, in all three of a place's together."""
        spreads = self.coordinates.std(0)
        spreads[self.on_globe] = np.linalg.norm(spreads[self.on_globe]) / np.sqrt(2)
        return (self.coordinates - self.coordinates.mean(0)) / np.where(np.ptp(self.coordinates, 0) > 0, spreads, 1.0)

    def loans(self, batches: Iterable[np.ndarray], schema: Schema, logged: np.ndarray) -> list[Loan]:
        """One for each kind of outputs that have something to gain, from all the rows of Y.

        Few is under FEW_VALUES, and under half as many as the output of a typical cell has.
        """
        counts, least, most = np.zeros(len(self.kinds), int), np.nan, np.nan
        for values in batches:
            counts += np.count_nonzero(~np.isnan(values), 0)
            least, most = np.fmin(least, np.fmin.reduce(values)), np.fmax(most, np.fmax.reduce(values))
        found = []
        for members in filter(len, members_of(2 * self.kinds + logged)):
            ordered = np.sort(counts[members])
            typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
            is_thin = counts[members] < np.clip(typical / 2, 1, FEW_VALUES)
            borrowers, lenders = members[is_thin], members[~is_thin & np.greater(most, least)[members]]
            if len(lenders) >= FEWEST_LENDERS:
                found.append(Loan(borrowers, lenders, bool(typical < MANY_VALUES)))
            elif len(empty := members[counts[members] == 0]):
                raise ValueError(
                    f"Output {schema.output_label(empty[0])!r} has no value, and only {len(lenders)} of its kind "
                    f"have enough to lend it; it takes {FEWEST_LENDERS}. Outputs are of one kind if they agree in "
                    f"log_outputs, in any text in {_ROLE}, and in a field's other dimensions."
                )
        return [loan for loan in found if loan.is_short or len(loan.borrowers)]
