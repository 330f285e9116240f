"""Leave-one-out predictions in the user's units."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mogp.inducing.prior import Prior
from mogp.inference.plan import Request
from mogp.models import local_values, settings
from mogp.models.estimator import Estimator
from mogp.posteriors.cell_sites import log_normal
from mogp.posteriors.leave_one_out import leave_out
from mogp.prediction.fitted import FittedModel


class LeaveOneOut(NamedTuple):
    """Each observed cell [N, P] as the others predict it, at the fitted hyperparameters. NaN where not observed."""

    mean: Any
    variance: Any
    log_density: Any

    @classmethod
    def of(cls, fitted: FittedModel, Y: np.ndarray, moments: tuple[np.ndarray, ...], index: pd.Index | None) -> Self:
        """From the means and variances of the modelled, standardised outputs."""
        scaling = fitted.scaling
        mean, variance = scaling.widen(moments[0]), scaling.widen(moments[1], 1.0)
        log_density = log_normal(scaling.standardise(Y) - mean, variance) + scaling.log_jacobian(Y)
        parts = *scaling.moments(mean * scaling.scale + scaling.centre, variance * scaling.scale**2), log_density
        return cls(*(fitted.schema.label(np.where(np.isnan(Y), np.nan, part), index) for part in parts))


def training_table(fitted: FittedModel, X: Any, Y: Any, centres: np.ndarray) -> tuple[Any, np.ndarray]:
    """The checked inputs and outputs, if the outputs' means are `centres` and the inputs are those of the fit."""
    inputs = fitted.schema.inputs(X)
    values = fitted.schema.outputs(Y, "Y", inputs)
    rows, means = set(map(tuple, inputs.values)), np.ma.masked_invalid(fitted.scaling.encode(values)).mean(0)
    has_rows = rows.issuperset(map(tuple, fitted.typical_inputs))
    if not (has_rows and np.allclose(means.filled(np.nan), centres, 0, 1e-7)):
        raise ValueError("X and Y are not the table that the model was fitted on. Leave-one-out needs that table.")
    return inputs, values


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianEstimator(Estimator):
    """A model whose posterior is Gaussian, and exact on small data."""

    num_inducing: int | str = "auto"
    log_outputs: Any = False
    tolerance: float = 5e-4
    max_sweeps: int = 300
    solver: Any = "auto"
    device: str = "auto"
    progress: bool | None = None
    seed: int = 0
    warm_start: bool = False

    def _with_local(self, request: Request, is_possible: bool) -> Request:
        """With the local solver as a choice, if the settings allow. It has no use for inducing points."""
        is_possible = is_possible and settings.effort(self)[0] is None
        return replace(request, solvers=(*request.solvers, "local")) if is_possible else request

    def _priors(self) -> list[Prior]:
        """Of the fitted processes."""
        raise NotImplementedError

    def leave_one_out(self, X: Any, Y: Any, leave: str = "row") -> LeaveOneOut:
        """What refitting without each "row" or each "cell" of the training table would predict for it, in closed form.

        Hyperparameters and weights stay as they were fitted to the whole table.
        """
        fitted, whole_rows = self._fitted, settings.one_of("leave", leave, "row", "cell") == "row"
        if self._local:
            raise ValueError(local_values.lacks("leave-one-out", self._request().solvers[0]) + " Or use mogp.compare.")
        if not all(basis.jitter_is_signal for prior in self._priors() for basis in prior.bases):  # `Basis.exact`
            raise ValueError("This fit uses inducing points, so it has no exact leave-one-out. Use mogp.compare.")
        inputs, values = training_table(fitted, X, Y, np.zeros(1))
        moments = leave_out(fitted.posterior, inputs.values, fitted.scaling.encode(values), whole_rows)
        return LeaveOneOut.of(fitted, values, moments, inputs.index)
