"""Tables with a row for each input, output name and value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mogp.tables import layout
from mogp.tables.pivot import table_rows
from mogp.tables.reading import as_labels

# A pivot of more cells than this must have one in _SPARSEST filled.
_ALWAYS_PIVOTED, _SPARSEST = 10_000_000, 100


@dataclass(frozen=True)
class LongForm:
    """Row n says that output `tasks[n]` had `values[n]` at the inputs `X[n]`. A value may be NaN."""

    X: pd.DataFrame
    tasks: pd.Series
    values: pd.Series

    def __post_init__(self) -> None:
        if not isinstance(self.X, pd.DataFrame) or not all(
            isinstance(part, pd.Series) and part.index.equals(self.X.index) for part in (self.tasks, self.values)
        ):
            raise ValueError(
                'Give columns of one table, as in LongForm(rows[["x", "y"]], rows["name"], rows["value"]).'
            )

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, pd.Index]:
        """The row and the column of each value in the wide table, and the names of its columns."""
        columns, names = pd.factorize(as_labels(self.tasks))
        for row in np.flatnonzero(columns < 0)[:1]:
            place = layout.row_name(self.tasks.index, row)
            raise ValueError(f"Column {self.tasks.name!r} is empty in {place}. Give every row the name of an output.")
        return table_rows(self.X, columns), columns, pd.Index(names, dtype=str)

    @cached_property
    def labels(self) -> pd.Series:
        """The name of each row's output, as `pivot` spells it."""
        _, columns, names = self._places
        return pd.Series(names[columns], self.X.index, name=self.tasks.name)

    @property
    def shape(self) -> tuple[int, int]:
        """Of the table that `pivot` makes."""
        rows, _, names = self._places
        return int(rows.max()) + 1, len(names)

    def pivot(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """X and Y with a row for each distinct input, and one more for each repeated measurement there."""
        rows, columns, names = self._places
        first = np.unique(rows, return_index=True)[1]
        size = len(first) * len(names)
        if size > min(layout.MAX_CELLS, max(_ALWAYS_PIVOTED, _SPARSEST * len(rows))):
            raise ValueError(
                f"Column {self.tasks.name!r} names {len(names):,} outputs at {len(first):,} different inputs, so "
                f"{len(rows):,} values would make a table of {size:,} cells. Check that it holds the outputs' names, "
                "round the inputs so that outputs share them, or fit a variational GPRN, which takes them as tasks."
            )
        # Laid out as a wide file is read, so that both forms give the same fit to the last digit.
        X, Y = self.X.iloc[first], np.full((len(first), len(names)), np.nan, order="F")
        Y[rows, columns] = self.values.to_numpy(np.float64, na_value=np.nan)
        return X, pd.DataFrame(Y, X.index, names, copy=False)

    def unpivot(self, wide: pd.DataFrame) -> pd.Series:
        """For each long row, its cell in a table with the rows of `pivot`; NaN for an output that `wide` lacks."""
        rows, columns, names = self._places
        return pd.Series(wide.reindex(columns=names).to_numpy()[rows, columns], self.X.index, name=self.values.name)
