"""The tables given to `fit`: checked, standardised, and kept to turn a posterior into a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from mogp.data.schema import TYPICAL_ROWS
from mogp.models.given import GivenTable
from mogp.models.output_kinds import CONTINUOUS, kind_names, likely_kinds, with_kinds
from mogp.posteriors.base import Posterior
from mogp.posteriors.cell_sites import CellSites
from mogp.prediction.fitted import FittedModel, fingerprint
from mogp.prediction.scaling import ColumnMoments, Scaling


class TrainingSet:
    """`X` and `Y` are in the user's units. `modelled` is the pair that inference sees: standardised, no empty rows."""

    shown: np.ndarray | None = None  # the outputs that Y holds, if not all
    sites: CellSites | None = None  # of the cells of `modelled`, if they have errors or kinds

    def __init__(self, given: GivenTable, log_outputs: Any, robust: bool = False, output_kinds: Any = None) -> None:
        X, outputs, schema = given.inputs.values, given.outputs, given.schema
        self.X, self.Y, self.schema, logged = X, outputs.values, schema, schema.mask(log_outputs)
        self.borrowers = given.borrowers
        self.inputs, self.shape = X, given.shape  # of the whole table, also where X is a part
        # Row by row, so that rounding does not depend on whether a frame, an array or a pivot held the table.
        outputs = replace(outputs, values=np.ascontiguousarray(outputs.values))
        moments, kinds, errors = ColumnMoments.of(outputs, logged, robust), kind_names(output_kinds, schema), None
        if given.errors is not None:
            errors = given.known_errors(kinds != CONTINUOUS)
            moments = moments.given_errors(outputs.values, errors, logged) if errors.any() else moments
        scaling = Scaling.from_moments(moments.as_constants(given.borrowers), len(X), logged, outputs.column)
        self.scaling = with_kinds(scaling, kinds, X, outputs)

        gaps = np.isnan(outputs.values)[:, self.scaling.modelled]
        used = ~gaps.all(1)
        rows = slice(None) if used.all() else used
        encoded, self.sites = self.scaling.encode_sites(outputs.values[rows], None if errors is None else errors[rows])
        self.modelled = self.X[used], encoded
        remembered = used & gaps.any(1)
        self._fingerprints = fingerprint(self.X[remembered], self.Y[remembered])
        self._typical_inputs = self._typical(self.X)

    @property
    def reference(self) -> np.ndarray:
        """A table with the training outputs' means and variances, against which held-out scores are standardised."""
        return self.Y

    @property
    def log_jacobian(self) -> float:
        return self.scaling.total_log_jacobian(self.Y)

    def notes(self) -> list[str]:
        shown = np.arange(self.Y.shape[1]) if self.shown is None else self.shown
        return likely_kinds(self.Y, shown, self.scaling, self.schema)

    @staticmethod
    def _typical(X: np.ndarray) -> np.ndarray:
        return X[np.random.default_rng(0).permutation(len(X))[:TYPICAL_ROWS]]

    def fitted(self, posterior: Posterior) -> FittedModel:
        return FittedModel(self.schema, self.scaling, posterior, self._fingerprints, self._typical_inputs)
