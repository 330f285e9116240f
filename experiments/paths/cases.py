"""Simulated tables of any shape. Their seed is one that no default was chosen on."""

from typing import Any, NamedTuple, Self

import numpy as np

from experiments.large_data import Network
from mogp.datasets import Split

_SEED = 90_210
_AXES = {"N": "rows", "D": "inputs", "P": "outputs", "Q": "latents"}


class Shape(NamedTuple):
    rows: int
    outputs: int
    inputs: int = 2
    latents: int = 2
    kernel: str = "se"  # of the nodes: or "matern12", "matern32" or "matern52"
    gaps: str = ""  # "scattered" or "blocks": a fifth of the cells

    def grown(self, axis: str) -> Self:
        """With ten times the N, D, P or Q."""
        return self._replace(**{_AXES[axis]: 10 * getattr(self, _AXES[axis])})

    def __str__(self) -> str:
        gaps = {"": "", "scattered": ", scattered gaps", "blocks": ", long gaps"}[self.gaps]
        return f"{self.rows:,} × {self.outputs:,}, D {self.inputs}, Q {self.latents}, {self.kernel}{gaps}"


def simulate(shape: Shape, test_rows: int = 200) -> Split:
    """A draw from a GPRN. The test rows have no gaps."""
    network = Network(shape.outputs, _SEED, shape.inputs, shape.latents, shape.kernel)
    X = network.inputs(shape.rows)
    Y = network.table(X)
    if shape.gaps == "scattered":
        Y[network.rng.random(Y.shape) < 0.2] = np.nan
    elif shape.gaps == "blocks":  # each output lacks one fifth of the first input's range
        fifth = X[:, 0].argsort().argsort() * 5 // shape.rows
        Y[fifth[:, None] == np.arange(shape.outputs) % 5] = np.nan
    X_test = network.inputs(test_rows)
    return Split(X, Y, X_test, network.table(X_test))


def msll(model: Any, split: Split) -> float:
    from mogp import metrics  # a peer's interpreter may lack what it imports

    prediction = model.predict_distribution(split.X_test)
    return metrics.msll(split.Y_test, prediction.mean, prediction.variance, split.Y)
