"""The tables given to `fit`: checked, standardised, and kept to turn a posterior into a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from mogp.data.checked_table import CheckedTable
from mogp.data.schema import TYPICAL_ROWS
from mogp.inference.averaged.outliers import outlying_cells, wild_rows
from mogp.inference.plan import Plan
from mogp.models.given import GivenTable
from mogp.models.output_kinds import CONTINUOUS, kind_names, likely_kinds, with_kinds
from mogp.models.screening import outliers_note
from mogp.models.summary import OUTLIERS_NOTE
from mogp.posteriors.base import Posterior
from mogp.posteriors.cell_sites import CellSites
from mogp.posteriors.local import LocalPosterior
from mogp.prediction.fitted import FittedModel, fingerprint, row_keys
from mogp.prediction.scaling import ColumnMoments, Scaling, logs
from mogp.support.wording import listed

_SPARE_ROWS = 0.002


class TrainingSet:
    """`X` and `Y` are in the user's units. `modelled` is the pair that inference sees: standardised, no empty rows."""

    shown: np.ndarray | None = None  # the outputs that Y holds, if not all
    sites: CellSites | None = None  # of the cells of `modelled`, if they have errors or kinds

    _row_keys: np.ndarray | None = None
    _outliers: np.ndarray | None = None
    _extents: np.ndarray | None = None
    _set_aside: tuple[str, ...] = ()

    def __init__(
        self,
        given: GivenTable,
        log_outputs: Any,
        robust: bool = False,
        output_kinds: Any = None,
        screens: Plan | None = None,
    ) -> None:
        """With the plan of a fit that `screens` the table, its outliers are taken as not observed."""
        X, outputs, schema = given.inputs.values, given.outputs, given.schema
        self.X, self.Y, self.schema, logged = X, outputs.values, schema, schema.mask(log_outputs)
        self.borrowers = given.borrowers
        self.inputs, self.shape = X, given.shape  # of the whole table, also where X is a part
        # Row by row, so that rounding does not depend on whether a frame, an array or a pivot held the table.
        outputs = replace(outputs, values=np.ascontiguousarray(outputs.values))
        kinds, errors = kind_names(output_kinds, schema), None
        if screens and given.errors is None:
            outputs = self._without_outliers(outputs, logged, kinds == CONTINUOUS, screens)
        moments = ColumnMoments.of(outputs, logged, robust)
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
        self._row_keys, self._typical_inputs = row_keys(self.X[rows], self.Y[rows]), self._typical(self.X[rows])
        self.Y, self._extents = outputs.values, np.ceil(self.scaling.widen(np.fmax.reduce(np.abs(encoded))))

    def _without_outliers(
        self, outputs: CheckedTable, logged: np.ndarray, may_err: np.ndarray, plan: Plan
    ) -> CheckedTable:
        is_wild = wild_rows(self.X) & (plan.solver != "local")  # a long record may well resume after a long pause
        rows, Y = np.flatnonzero(~is_wild) if is_wild.any() else slice(None), outputs.values
        is_out = np.zeros(Y.shape, bool)
        is_out[rows] = outlying_cells(self.X[rows], logs(Y[rows], logged), plan.stacks) & may_err
        if is_out.any():
            spoilt, places = np.nonzero(is_out)
            self._outliers = np.column_stack([fingerprint(self.X[spoilt], Y[spoilt]), places.astype(np.uint64)])
            self._set_aside += (outliers_note(self.schema, np.argwhere(is_out), Y[is_out]),)
        if is_wild.any():
            wild = listed(np.flatnonzero(is_wild).tolist())
            self._set_aside += (f"{OUTLIERS_NOTE} for an input far from all others: row {wild}.",)
        if plan.solver == "local" and is_out.any(1).mean() < _SPARE_ROWS and not np.isnan(Y).any():
            is_out = is_out.any(1, keepdims=True)  # a single gap would make a complete map's fit several times slower
        return replace(outputs, values=np.where(is_out | is_wild[:, None], np.nan, Y)) if self._set_aside else outputs

    @property
    def reference(self) -> np.ndarray:
        """A table with the training outputs' means and variances, against which held-out scores are standardised."""
        return self.Y

    @property
    def log_jacobian(self) -> float:
        return self.scaling.total_log_jacobian(self.Y)

    def notes(self) -> list[str]:
        shown = np.arange(self.Y.shape[1]) if self.shown is None else self.shown
        return [*self._set_aside, *likely_kinds(self.Y, shown, self.scaling, self.schema)]

    @staticmethod
    def _typical(X: np.ndarray) -> np.ndarray:
        return X[np.random.default_rng(0).permutation(len(X))[:TYPICAL_ROWS]]

    def fitted(self, posterior: Posterior) -> FittedModel:
        scaling = self.scaling
        if isinstance(posterior, LocalPosterior) and posterior.warp.is_root.any():
            # An output that was never negative, and whose variance falls with its level, is floored at zero.
            is_amount = (scaling.widen(posterior.warp.is_root) > 0) & ~(self.Y < 0).any(0)
            scaling = replace(scaling, floors=np.where(is_amount, 0.0, -np.inf))
        model = FittedModel(self.schema, scaling, posterior, self._fingerprints, self._typical_inputs)
        return replace(model, row_keys=self._row_keys, outliers=self._outliers, extents=self._extents)
