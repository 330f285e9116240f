"""Portfolios' weights, and their risk in simple returns with each asset's share of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.volatility.matrices import Covariance
from mogp.volatility.tails import Tails
from mogp.volatility.units import Convention

MEASURES = ["volatility", "value_at_risk", "expected_shortfall"]
EQUAL = "equal weights"
_NEAR = 0.5  # of the paths beyond the value at risk: so many on each side of it show who contributes to it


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
    rows = [_one(own, schema, f"The weights of portfolio {name!r}") for name, own in several]
    return Portfolios(np.array(rows), [name for name, _ in several], False)


def in_money(positions: np.ndarray, convention: Convention) -> np.ndarray:
    """The weights whose gains are those of `positions` in money."""
    if convention.scale is None:
        raise ValueError(
            "Risk in money needs the returns' units, which this model does not know. Fit it on prices, with "
            "fit_prices, or on the command line without --returns."
        )
    return positions / convention.scale


def volatility_shares(covariance: Covariance, weights: np.ndarray) -> np.ndarray:
    """[K, P]: w ∂σ/∂w, which sum to each portfolio's volatility."""
    products = weights * covariance.times(weights)
    return products / np.sqrt(products.sum(1, keepdims=True))


def one_step_shares(
    covariance: Covariance, tails: Tails, convention: Convention, weights: np.ndarray, level: float
) -> np.ndarray:
    """[2, K, P]: each asset's loss when the portfolio's is its value at risk, and its expected shortfall.

    Those are found for the weighted sum of log returns. Given that sum, an asset's return has its regression on it as
    a mean, and is then compounded.
    """
    losses, products = np.array(tails.marginals(covariance, weights).risk(level)), covariance.times(weights)
    betas = products / (products * weights).sum(1, keepdims=True)
    return -weights * convention.simple(-losses[..., None] * betas, covariance.variance() - betas * products)


def simulated_risk(gains: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """[2, K]: value at risk and expected shortfall, from the assets' gains [S, P] on simulated paths."""
    losses = weights @ -gains.T
    limits = np.quantile(losses, level, 1)
    return np.array([limits, losses.mean(1, where=losses >= limits[:, None])])


def simulated_shares(gains: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """[2, K, P]: each asset's mean loss on the paths near the value at risk, and on those beyond it."""
    shares, limits = np.empty((2, *weights.shape)), simulated_risk(gains, weights, level)[0]
    for k, (own, limit) in enumerate(zip(weights, limits, strict=True)):
        losses = -gains @ own
        order, beyond = np.argsort(-losses), np.count_nonzero(losses >= limit)
        near = order[int((1 - _NEAR) * beyond) : int((1 + _NEAR) * beyond) + 1]
        shares[0, k] = -own * gains[near].mean(0) * limit / losses[near].mean()
        shares[1, k] = -own * gains[order[:beyond]].mean(0)
    return shares
