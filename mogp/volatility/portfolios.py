"""Portfolios' weights, as users give them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mogp.data.schema import Schema

MEASURES = ["volatility", "value_at_risk", "expected_shortfall"]
EQUAL = "equal weights"


class Portfolios(NamedTuple):
    weights: np.ndarray  # [K, P]
    names: list[Any]
    is_single: bool  # one came alone, so its results have no axis for portfolios


def _one(weights: Any, schema: Schema, role: str) -> np.ndarray:
    values = np.zeros(schema.num_outputs)
    try:
        if isinstance(weights, Mapping | pd.Series):
            weights = pd.Series(weights)
            np.add.at(values, schema.positions(list(weights.index)), weights.to_numpy(float))
        else:
            values = np.atleast_1d(np.asarray(weights, float).squeeze())
    except (TypeError, ValueError) as error:
        raise ValueError(f"{role} cannot be read. {error}") from error
    if values.shape != (schema.num_outputs,) or not np.isfinite(values).all() or not values.any():
        raise ValueError(
            f"{role} must be {schema.num_outputs:,} finite numbers that are not all zero, one for each asset, "
            "or a mapping from assets' names to weights."
        )
    return values


def read_portfolios(weights: Any, schema: Schema) -> Portfolios:
    """One is a list in the assets' order or a mapping by name. Several are a table's rows, or a mapping of such."""
    several = None
    if isinstance(weights, pd.DataFrame):  # one row may be a forecast's minimum_variance_weights
        several = [(name, row.dropna()) for name, row in weights.iterrows()]
        weights, several = (several[0][1], None) if len(several) == 1 else (weights, several)
    elif isinstance(weights, Mapping):
        several = list(weights.items()) if any(map(pd.api.types.is_list_like, weights.values())) else None
    elif np.ndim(np.asarray(weights, object)) == 2 and np.shape(weights)[1] == schema.num_outputs and len(weights) > 1:
        several = list(enumerate(weights))
    if not several:
        return Portfolios(_one(weights, schema, "weights")[None], ["portfolio"], True)
    rows = [_one(portfolio, schema, f"The weights of portfolio {name!r}") for name, portfolio in several]
    return Portfolios(np.array(rows), [name for name, _ in several], False)
