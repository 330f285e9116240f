"""The columns of `compare` that come from fits to the whole table: evidence, probabilities and relevances."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone

from mogp.models import GP

_MOST_TRUSTED_ERROR = 0.5  # nats; beyond it the importance weights are too uneven to trust even their error


def has_evidence(model: Any) -> bool:
    """Whether its latent functions integrate out exactly, which leaves only a few hyperparameters."""
    return isinstance(model, GP) and model._is_exact


def evidence_table(named: dict[Any, Any], X: pd.DataFrame, Y: pd.DataFrame) -> pd.DataFrame:
    """A variational bound goes in a column of its own, and has no say in the probabilities."""
    rows = []
    for name, model in named.items():
        fitted = clone(model).set_params(**{"solver": "exact"} if has_evidence(model) else {}).fit(X, Y)
        log_evidence, error = fitted.integrated_evidence() if has_evidence(model) else (np.nan, np.nan)
        if error > _MOST_TRUSTED_ERROR:
            warnings.warn(
                f"The evidence of {name!r} is rough, and probably too low. Fix some parameters.", stacklevel=3
            )
        is_bounded = (
            not has_evidence(model) and getattr(model, "inference", None) != "ess" and not hasattr(model, "models")
        )
        row = {"log_evidence": log_evidence, "log_evidence_se": error, "probability": np.nan}
        relevances = {
            f"relevance_{column}": share for column, share in zip(fitted.input_names_, fitted.relevances_, strict=True)
        }
        rows.append(row | {"bound": fitted.bound_ if is_bounded else np.nan} | relevances)
    table = pd.DataFrame(rows)
    if (known := table["log_evidence"].notna()).any():
        table.loc[known, "probability"] = softmax(table.loc[known, "log_evidence"].to_numpy())
    return table
