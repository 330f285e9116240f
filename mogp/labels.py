"""Reads the class labels of a binary problem."""

from typing import Any

import numpy as np
import pandas as pd

from mogp.checked_table import Table, listed, read_outputs


def read_labels(y: Any, inputs: Table) -> tuple[np.ndarray, np.ndarray]:
    """The two classes in sorted order, and for each row -1 for the first or +1 for the second."""
    values = np.asarray(y)
    if values.ndim not in (1, 2) or values.size != len(values):
        raise ValueError(f"y has shape {values.shape}. Give one label for each row.")
    codes, classes = pd.factorize(values.ravel(), sort=True)
    if (codes < 0).any():
        raise ValueError(f"y has no label at position {np.argmin(codes)}. Label the row, or drop it.")
    if len(classes) != 2:
        mend = " For more, wrap the model in sklearn.multiclass.OneVsRestClassifier." * (len(classes) > 2)
        raise ValueError(f"y must hold two classes, but holds {listed(classes.tolist())}.{mend}")
    signs = 2.0 * codes - 1
    read_outputs(pd.Series(signs, y.index) if isinstance(y, pd.Series | pd.DataFrame) else signs, "y", inputs)
    return classes, signs
