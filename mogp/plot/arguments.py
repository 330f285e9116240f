"""Checks what the plots of regressions are given."""

from typing import Any

import numpy as np

from mogp.figures.canvas import MOST_PANELS
from mogp.figures.cells import Subtable, typical_outputs
from mogp.figures.places import Places
from mogp.models import Estimator
from mogp.prediction.fitted import FittedModel


def regression(model: Any) -> FittedModel:
    if not isinstance(model, Estimator):
        raise ValueError(
            f"This plot is for a fitted regression, such as a GPRN, and model is a {type(model).__name__}."
        )
    return model._fitted


def chosen(fitted: FittedModel, outputs: Any, usual: int, most: int = MOST_PANELS) -> np.ndarray:
    """The positions of `outputs`; by default, of `usual` evenly spread ones."""
    positions = typical_outputs(fitted, usual) if outputs is None else fitted.schema.positions(outputs)
    if not 0 < len(positions) <= most:
        raise ValueError(f"outputs names {len(positions):,}, and this plot shows 1 to {most:,}. Choose some.")
    return positions


def points(fitted: FittedModel, X: Any) -> np.ndarray:
    return Subtable.read(fitted, X, None, np.zeros(0, int)).X


def field_of(fitted: FittedModel, output: Any) -> Places:
    places = Places.of(fitted.schema, 0 if output is None else int(chosen(fitted, output, 1, 1)[0]))
    if places is None:
        raise ValueError(
            "The outputs are no field with two coordinates. Fit an xarray field, or name them like 'sst[lat=1 lon=2]'."
        )
    return places
