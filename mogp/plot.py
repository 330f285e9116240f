"""Plots of fitted models. Each function returns a Matplotlib `Figure`; keep it with `savefig`."""

from typing import Any

from matplotlib.figure import Figure

from mogp import figures
from mogp.models import Estimator


def overview(model: Estimator, X: Any, Y: Any) -> Figure:
    """Three outputs' fits to (X, Y), above the signal and noise correlations and how they change with X."""
    fitted = model._fitted
    inputs = fitted.schema.inputs(X)
    return figures.overview(fitted, inputs.values, fitted.schema.outputs(Y, "Y", inputs))
