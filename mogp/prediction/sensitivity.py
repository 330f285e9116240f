"""How a posterior's means respond to its inputs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy.stats import qmc

from mogp.data.schema import Schema
from mogp.posteriors.base import Posterior, chunks
from mogp.posteriors.mixture import Mixture
from mogp.support.wording import listed

_TYPICAL_OUTPUTS = 256
_SHUFFLED_CELLS, _FEWEST_SHUFFLED_ROWS = 20_000, 50  # each cell of the inputs that is shuffled costs a prediction


def mean_function(posterior: Posterior, schema: Schema) -> Callable[[np.ndarray], np.ndarray]:
    """From listed inputs [N, D] to standardised means [N, K]: of a sample of many outputs, or of a few draws."""
    if posterior.is_compact:
        posterior = posterior.columns(np.arange(0, P := len(posterior.noise), 1 + P // _TYPICAL_OUTPUTS)) or posterior
    parts = posterior.few() if isinstance(posterior, Mixture) else [posterior]
    return lambda X: np.mean([part.chunked_marginals(schema.embedded(X), False, False).mean for part in parts], 0)


def total_effects(posterior: Posterior, schema: Schema, X: np.ndarray) -> np.ndarray:
    """[D]: the share of the outputs' variance that is lost without each input, from rows X in random order.

    Each is measured against shuffling all the inputs, whose effect is known: it is the means' whole variance. That
    cancels the luck of the shuffle. Inputs that move together can still be shuffled to where the means run wild.
    """
    X, means = schema.listed_inputs(X), mean_function(posterior, schema)
    at_all_rows, count = means(X), max(_SHUFFLED_CELLS // X.shape[1], _FEWEST_SHUFFLED_ROWS)
    X, reference, changes = X[:count], at_all_rows[:count], np.empty(D := X.shape[1])
    for inputs in chunks(D, X.size + reference.size):
        shuffled = np.where(np.arange(D) == np.r_[inputs][:, None, None], np.roll(X, 1, 0), X)
        changes[inputs] = np.square(means(shuffled.reshape(-1, D)).reshape(-1, *reference.shape) - reference).mean(
            (1, 2)
        )
    whole = max(np.square(np.roll(reference, 1, 0) - reference).mean(), 1e-300)
    return np.minimum(changes / whole, 1.0) * min(at_all_rows.var(0).mean(), 1.0)


class SobolIndices(NamedTuple):
    """Shares of each output's variance over the inputs. A row is an input, and a column an output."""

    first_order: pd.DataFrame  # that the input explains alone
    total: pd.DataFrame  # that it has a part in
    variance: pd.Series  # [P]: of the predicted mean, in the output's units

    def overall(self) -> pd.DataFrame:
        """Both indices of each input, as shares of the outputs' summed variance. That suits outputs in one unit."""
        shares = self.variance.to_numpy() / max(self.variance.sum(), 1e-300)
        return pd.DataFrame({"first_order": self.first_order @ shares, "total": self.total @ shares})


def _inverse_distribution(name: Any, given: Any) -> Callable[[np.ndarray], np.ndarray]:
    if hasattr(given, "ppf"):
        return lambda u: given.ppf(u)[:, None]
    ends = np.asarray(given)
    if ends.shape != (2,) or ends.dtype.kind not in "fiu" or not -np.inf < ends[0] <= ends[1] < np.inf:
        raise ValueError(f"Input {name!r} is given {given!r}. Give numbers (low, high), or a distribution of SciPy's.")
    return lambda u: ends[0] + u[:, None] * (ends[1] - ends[0])


def _factors(schema: Schema, typical: np.ndarray, inputs: Any) -> dict[Any, tuple[list[int], Callable]]:
    """Each of the user's inputs: its columns, and their values at given probabilities."""
    names, labels = list(schema.columns), dict(schema.categories)
    if inputs is not None and not isinstance(inputs, Mapping):
        if not is_list_like(inputs) or len(inputs) != len(names):
            raise ValueError(f"inputs must be a dict, or list (low, high) for each of {listed(names)}.")
        inputs = dict(zip(names, inputs, strict=True))
    for name in (name for name in inputs or () if name not in names or name in labels):
        raise ValueError(f"inputs names {name!r}. The numeric ones are {listed(n for n in names if n not in labels)}.")
    found = {}
    for name, columns in schema.columns.items():
        seen = (typical if name in labels or schema.input_quantiles is None else schema.input_quantiles)[:, columns]
        seen = seen[np.lexsort(seen.T)]
        as_seen = partial(lambda values, u: values[(u * len(values)).astype(int)], seen)
        found[name] = columns, _inverse_distribution(name, inputs[name]) if name in (inputs or ()) else as_seen
    return found


def sobol_indices(
    means: Callable[[np.ndarray], np.ndarray], schema: Schema, typical: np.ndarray, inputs: Any, count: int, seed: int
) -> SobolIndices:
    """Of `means`, from listed inputs to [N, P]. The estimators are those of Saltelli et al. (2010), on Sobol' points.

    Let δᵢ be the change in f when rows A take input i from independent rows B. Then Vᵢ = E f(B) δᵢ and Vᵢᵀ = E δᵢ² / 2.
    """
    factors, P = _factors(schema, typical, inputs), schema.num_outputs
    points = qmc.Sobol(2 * len(factors), seed=seed).random_base2((count - 1).bit_length())
    A, B = np.empty((2, len(points), typical.shape[1]))
    for (columns, values), first, second in zip(factors.values(), *np.split(points.T + 2.0**-31, 2), strict=True):
        A[:, columns], B[:, columns] = values(first), values(second)
    centre, sums, effects = means(A[:64]).mean(0), np.zeros((2, P)), np.zeros((2, len(factors), P))
    for rows in chunks(len(points), P // 4):
        at_A, at_B = means(A[rows]) - centre, means(B[rows]) - centre
        sums += (at_A + at_B).sum(0) / 2, (at_A**2 + at_B**2).sum(0) / 2
        for number, (columns, _) in enumerate(factors.values()):
            change = means(np.where(np.isin(np.arange(A.shape[1]), columns), B[rows], A[rows])) - centre - at_A
            effects[:, number] += (at_B * change).sum(0), np.square(change).sum(0) / 2
    variance = np.maximum(sums[1] / len(points) - np.square(sums[0] / len(points)), 0.0)
    shares = np.clip(effects / len(points) / np.where(variance > 0, variance, np.inf), 0.0, 1.0)
    index, outputs = pd.Index(factors, name="input"), schema.output_names and pd.Index(schema.output_names)
    first_order, total = (pd.DataFrame(indices, index, outputs) for indices in shares)
    return SobolIndices(first_order, total, pd.Series(variance, outputs))
