"""Outliers in what is never held whole: the blocks of a large table, and the rows of an update."""

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.inference.averaged.outliers import outlying_cells
from mogp.models.summary import OUTLIERS_NOTE
from mogp.prediction.fitted import FittedModel
from mogp.prediction.scaling import ColumnMoments, logs
from mogp.support.wording import counted

_MOST_NAMED = 50
_COLUMNS_AT_ONCE = 1024
_SUSPECT = 5.0  # standard deviations from its column's mean, from which a value is worth a regression
_FURTHER = 2.5  # times the furthest training value, or the range of like outputs
_FEWEST_SHARING, _SHARING = 5, 0.1  # outputs, and their share, whose peaks in one row vouch for each other
_MISSED = 8.0  # predicted standard deviations
_NOISE_FREE = 0.01  # of an output's variance


def outliers_note(schema: Schema, cells: np.ndarray, values: np.ndarray, when: str = "") -> str:
    """`cells` [K, 2] holds the row and the output of each value."""
    named = [
        f"{schema.output_label(p)} in row {n} ({y:g})" for (n, p), y in zip(cells[:_MOST_NAMED], values, strict=False)
    ]
    more = ", ..." * (len(cells) > len(named))
    return f"{OUTLIERS_NOTE} {counted(len(cells), 'outlying cell')}{when}: {', '.join(named)}{more}."


def bounds_of(Y: np.ndarray) -> np.ndarray:
    """[2, P]: each output's least and greatest value."""
    return np.array([np.fmin.reduce(Y), np.fmax.reduce(Y)], float)


class BlockScreen:
    """Finds a block's outliers when it is first read, and takes them out whenever it is read again."""

    def __init__(self) -> None:
        self.cells, self.values = np.empty((0, 2), int), np.empty(0)

    def examine(
        self, X: np.ndarray, Y: np.ndarray, logged: np.ndarray, moments: ColumnMoments, corner: tuple[int, int]
    ) -> bool:
        """Whether the block Y, which has these moments and starts at the table's row and output `corner`, has any."""
        extremes = logs(bounds_of(Y), logged)
        # An outlier swells the deviation that it is measured in, the more so the fewer the rows.
        limits = np.sqrt(moments.squares * np.minimum(_SUSPECT**2 / moments.counts.clip(1), 0.15))
        suspects, before = np.flatnonzero((np.abs(extremes - moments.centre) > limits).any(0)), len(self.values)
        for first in range(0, len(suspects), _COLUMNS_AT_ONCE):
            columns = suspects[first : first + _COLUMNS_AT_ONCE]
            rows, places = np.nonzero(outlying_cells(X, logs(Y[:, columns].astype(float), logged[columns]), False))
            self.cells = np.vstack([self.cells, np.c_[rows, columns[places]] + corner])
            self.values = np.append(self.values, Y[rows, columns[places]])
        return len(self.values) > before

    def spare_peaks(self, first: int, bounds: np.ndarray, logged: np.ndarray, first_output: int = 0) -> None:
        """Takes back those cells, from the `first` on, that are usual among many like outputs.

        One output's few rows cannot tell a peak from an error. `bounds` [2, P] are of the values that were kept.
        """
        rows, outputs, values = self.cells[first:, 0], self.cells[first:, 1] - first_output, self.values[first:]
        low, high = logs(bounds, logged)
        distances = np.abs(logs(values, logged[outputs]) - (low + high)[outputs] / 2)
        is_far = distances > _FURTHER * np.nanquantile(high - low, 1 - _SHARING)
        distinct = pd.Series(values).groupby(rows).transform("nunique")  # a stuck or coded row has one value
        is_shared = distinct.to_numpy() >= max(_FEWEST_SHARING, _SHARING * len(low))
        is_out = np.append(np.ones(first, bool), is_far & ~is_shared)
        self.cells, self.values = self.cells[is_out], self.values[is_out]

    def cleaned(self, Y: np.ndarray, outputs: np.ndarray, first_row: int = 0) -> np.ndarray:
        """Y holds some consecutive rows of these outputs."""
        rows = self.cells[:, 0] - first_row
        is_inside = (rows >= 0) & (rows < len(Y)) & np.isin(self.cells[:, 1], outputs)
        if is_inside.any():
            Y = np.array(Y, float)
            Y[rows[is_inside], np.searchsorted(outputs, self.cells[is_inside, 1])] = np.nan
        return Y


def update_outliers(fitted: FittedModel, X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where new rows have outliers [N, P]; and whether each output's latest value strayed [P].

    A value strays if it is far beyond both the training values and its prediction. Two in a row are a real change.
    None strays if the fit did not record its extents: rare events lie many standard deviations out.
    """
    scaling, earlier = fitted.scaling, np.zeros(Y.shape[1]) if fitted.strayed is None else fitted.strayed
    Z = scaling.standardise(Y)
    strays = np.abs(Z) > _FURTHER * (np.inf if fitted.extents is None else fitted.extents)
    strays &= np.isfinite(Z) & (scaling.places(np.arange(Y.shape[1])) >= 0)  # the update itself refuses the others
    if len(rows := np.flatnonzero(strays.any(1))):
        mean, variance = map(scaling.widen, fitted.posterior_for(X).chunked_marginals(X[rows], True))
        strays[rows] &= np.square(Z[rows] - mean) > _MISSED**2 * variance
    is_out = outlying_cells(X, Z, False)
    if not strays.any():
        return is_out, (earlier > 0) & np.isnan(Y).all(0)
    marks = pd.DataFrame(np.vstack([earlier, np.where(np.isnan(Y), np.nan, strays)]))
    is_in_a_run = ((marks.ffill().shift() == 1) | (marks.bfill().shift(-1) == 1)).to_numpy()[1:]
    # An unusual run of a simulator shows in several outputs, and a faulty one in most.
    is_event = (strays.sum(1, keepdims=True) > 1) & (strays.mean(1, keepdims=True) <= 0.5)
    is_real = is_in_a_run | (is_event & (scaling.widen(fitted.posterior.noise) < _NOISE_FREE))
    return is_out | (strays & ~is_real), marks.ffill().to_numpy()[-1] == 1
