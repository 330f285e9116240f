"""Reads the class labels of a binary problem."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from mogp.data.checked_table import CheckedTable, read_outputs
from mogp.support.arrays import as_array, as_pandas
from mogp.support.wording import listed


def _mend(classes: np.ndarray) -> str:
    if len(classes) < 2:
        return "Nothing can be learned from one class: add rows of another."
    if classes.dtype.kind == "f" and (classes != np.round(classes)).any():
        return "For a continuous target, use mogp.GP."
    return "Only binary classification is supported. For more, use sklearn.multiclass.OneVsRestClassifier."


def read_labels(y: Any, inputs: CheckedTable) -> tuple[np.ndarray, np.ndarray]:
    """The two classes in sorted order, and for each row -1 for the first or +1 for the second."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None. Give one label for each row.")
    values = as_array(as_pandas(y))
    if values.ndim not in (1, 2) or values.size != len(values):
        raise ValueError(f"y has shape {values.shape}. Give one label for each row.")
    codes, classes = pd.factorize(column_or_1d(values, warn=True), sort=True)
    if (codes < 0).any():
        raise ValueError(f"y has no label at position {np.argmin(codes)}. Label the row, or drop it.")
    if len(classes) != 2:
        raise ValueError(f"y must hold two classes, but holds {listed(classes.tolist())}. {_mend(classes)}")
    signs = 2.0 * codes - 1
    read_outputs(pd.Series(signs, y.index) if isinstance(y, pd.Series | pd.DataFrame) else signs, "y", inputs)
    return classes, signs
