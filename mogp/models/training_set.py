"""The tables given to `fit`: checked, standardised, and kept to turn a posterior into a fitted model."""

from typing import Any

import numpy as np

from mogp.checked_table import read_inputs, read_outputs
from mogp.fitted import FittedModel, fingerprint
from mogp.inference.predictive import Posterior
from mogp.inference.sampling.mixture import Mixture
from mogp.scaling import Scaling
from mogp.schema import Schema

_TYPICAL_INPUTS = 200


class TrainingSet:
    """`X` and `Y` are in the user's units. `modelled` is the pair that inference sees: standardised, no empty rows."""

    def __init__(self, X: Any, Y: Any, log_outputs: Any, robust: bool = False) -> None:
        inputs = read_inputs(X)
        outputs = read_outputs(Y, "Y", inputs)
        self.X, self.Y = inputs.values, outputs.values
        self.schema = Schema.of(inputs, outputs)
        self.scaling = Scaling.of(outputs, self.schema.mask(log_outputs), robust)

        encoded = self.scaling.encode(self.Y)
        gaps = np.isnan(encoded)
        used = ~gaps.all(1)
        self.modelled = self.X[used], encoded if used.all() else encoded[used]
        remembered = used & gaps.any(1)
        self._fingerprints = fingerprint(self.X[remembered], self.Y[remembered])
        self._typical_inputs = self.X[np.random.default_rng(0).permutation(len(self.X))[:_TYPICAL_INPUTS]]

    def fitted(self, posterior: Posterior | Mixture) -> FittedModel:
        return FittedModel(self.schema, self.scaling, posterior, self._fingerprints, self._typical_inputs)
