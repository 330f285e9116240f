"""A posterior together with the columns and units that it answers in."""

from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mogp.data.checked_table import CheckedTable, read_tasks
from mogp.data.errors import labelled_like, read_errors
from mogp.data.schema import Schema
from mogp.inference.plan import BULK_CELLS, Shape, gains_from_gpu
from mogp.inference.scarce import widenings
from mogp.inference.update.posteriors import updated
from mogp.linalg import ops
from mogp.linalg.devices import Placement, find_device
from mogp.posteriors.base import PASSES, Posterior, chunks
from mogp.posteriors.cell_sites import CellSites
from mogp.posteriors.inspection import thinned
from mogp.posteriors.local import LocalPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.predictive import Predictive
from mogp.posteriors.unseen import UnseenCategories
from mogp.posteriors.widened import Widened, Widening, having_seen
from mogp.prediction.covariances import Part, part_matrices
from mogp.prediction.kinds import check_kinds
from mogp.prediction.mixture_predictive import MixturePredictive
from mogp.prediction.mixture_results import MixtureResults
from mogp.prediction.one_output_each import OneOutputEach
from mogp.prediction.prediction import Prediction
from mogp.prediction.results import Results
from mogp.prediction.scaling import Scaling
from mogp.prediction.sensitivity import SobolIndices, sobol_indices, total_effects
from mogp.support.wording import listed

_KEYED_OUTPUTS = 8


def fingerprint(X: np.ndarray, Y: np.ndarray, first: int = 0) -> np.ndarray:
    """A 64-bit hash of each row [N], by which `impute` recognises a training row.

    It is a sum over the columns, so a wide table can be hashed in blocks that each give their `first` column.
    """
    cells = np.hstack([X, np.nan_to_num(Y, nan=np.inf)]) + 0.0  # one spelling each of NaN and zero
    keys = pd.util.hash_array(first + np.arange(cells.shape[1]))
    return pd.util.hash_array((cells.view(np.uint64) ^ keys).ravel()).reshape(cells.shape).sum(1)


def row_keys(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """A quicker hash, of the inputs and the first few outputs."""
    return fingerprint(X, Y[:, :_KEYED_OUTPUTS])


class Computing(NamedTuple):
    """What a model's settings ask of its predictions."""

    device: str
    is_required: bool  # the device of the fit is not, so that a model works on any machine
    precision: str

    def placement(self, shape: Shape) -> Placement:
        found = Placement.on(find_device(self.device, gains_from_gpu(shape), self.is_required))
        is_bulk = shape.size >= BULK_CELLS and self.precision != "float64"
        return found._replace(backend=replace(found.backend, dtype=np.float32)) if is_bulk else found


@dataclass(frozen=True)
class FittedModel:
    schema: Schema
    scaling: Scaling
    posterior: Posterior
    fingerprints: np.ndarray  # of the training rows that the posterior remembers
    typical_inputs: np.ndarray  # some training inputs, in random order
    row_keys: np.ndarray | None = field(default=None, kw_only=True)  # of all the training rows
    outliers: np.ndarray | None = field(default=None, kw_only=True)  # [K, 2]: the row's fingerprint, and the output
    extents: np.ndarray | None = field(default=None, kw_only=True)  # [P]: the largest standardised values, rounded up
    strayed: np.ndarray | None = field(default=None, kw_only=True)  # [P]: whether an update's last value was far off
    widenings: tuple[Widening, ...] = field(default=(), kw_only=True)  # of the scarce outputs among the modelled
    # No part of a file. None during the fit, whose placement then holds.
    computing: Computing | None = field(default=None, init=False)

    def with_computing(self, computing: Computing) -> Self:
        vars(fitted := copy(self))["computing"] = computing
        return fitted

    def placed(self, inputs: CheckedTable) -> AbstractContextManager:
        """The device and precision for these rows. A `Prediction` made within this context keeps them."""
        shape = Shape(len(inputs.values), self.schema.num_outputs)
        return self.computing.placement(shape).entered() if self.computing else nullcontext()

    @property
    def can_predict(self) -> bool:
        """False for a candidate that the search fits on only some of the outputs."""
        return len(self.posterior.noise) == len(self.scaling.modelled)

    @property
    def core(self) -> "FittedModel":
        """Without the outputs that borrow from their neighbours."""
        return self

    @ops.host_work()
    def widened(self, X: np.ndarray, Y: np.ndarray) -> Self:
        """With more variance for the scarce outputs of its standardised table."""
        is_plain = ~self.scaling.logged[self.scaling.modelled]  # a logarithm's variance would blow up the mean
        return replace(self, widenings=widenings(self.posterior, X, Y, self.relevances, is_plain))

    def posterior_for(self, X: np.ndarray | None) -> Posterior:
        """For predictions at these rows, or at any."""
        unseen = {column for column in self.schema.unseen if X is None or X[:, column].any()}
        groups = (columns for columns in self.schema.columns.values() if unseen & set(columns))
        posterior = Widened(self.posterior, self.widenings) if self.widenings else self.posterior
        return UnseenCategories.around(posterior, groups, self.schema.unseen) if unseen else posterior

    def sensitivity(self, inputs: Any, count: int, seed: int) -> SobolIndices:
        schema, lighter = self.schema, replace(self, posterior=thinned(self.posterior))

        def means(X: np.ndarray) -> np.ndarray:
            return lighter.results(schema.inputs(schema.as_given(schema.embedded(X)))).means()

        return sobol_indices(means, schema, schema.listed_inputs(self.typical_inputs), inputs, count, seed)

    def relevances(self) -> np.ndarray:
        """[D]: the share of the outputs' variance that is lost without each input (Sobol's total effect)."""
        return total_effects(self.posterior, self.schema, self.typical_inputs)

    def _recognise(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """[N]: each row's number among the training rows with gaps, which the posterior remembers; or else -1."""
        known, open_rows = np.full(len(X), -1), np.flatnonzero(np.isnan(Y).any(1))
        if len(self.fingerprints) and len(open_rows):
            parts = (open_rows[batch] for batch in chunks(len(open_rows), PASSES * Y.shape[1]))
            keys = np.concatenate([fingerprint(X[rows], Y[rows]) for rows in parts])
            found = np.flatnonzero(pd.Index(self.fingerprints).isin(keys))
            numbers = dict(zip(self.fingerprints[found].tolist(), found.tolist(), strict=True))
            known[open_rows] = [numbers.get(key, -1) for key in keys.tolist()]
        return known

    def trusted(self, X: np.ndarray, Y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Y without the cells in these rows that the fit set aside."""
        if self.outliers is None or not rows.any():
            return Y
        cells = pd.DataFrame({"row": np.flatnonzero(rows), "key": fingerprint(X[rows], Y[rows])})
        cells, Y = cells.merge(pd.DataFrame(self.outliers, columns=["key", "output"])), Y.copy()
        Y[cells["row"], cells["output"]] = np.nan
        return Y

    def _outputs(self, Y: Any, role: str, inputs: CheckedTable) -> np.ndarray:
        values = self.schema.outputs(Y, role, inputs).copy()
        for row, position in np.argwhere((values <= 0) & self.scaling.logged):
            raise ValueError(
                f"Output {self.schema.output_label(position)!r} is modelled on the log scale, but is "
                f"{values[row, position]:g} in row {row}. Correct the cell, or make it NaN."
            )
        for kind in self.scaling.kinds:
            table = replace(CheckedTable.of_outputs(values, self.schema.output_names, inputs.index), role=role)
            check_kinds(table, kind.name, kind.positions)
        return values

    def _settled(self, X: np.ndarray, means: np.ndarray, sites: CellSites) -> tuple[np.ndarray, CellSites]:
        """The censored cells' sites, after expectation propagation against the prediction at their rows."""
        if sites.bounds is None:
            return means, sites
        variances = sites.variances.copy()
        for rows, gaussian in Predictive(self.posterior, X, np.full(len(X), -1), None, True):
            means[rows], found = CellSites(variances[rows], sites.bounds[:, rows]).settled(gaussian, means[rows])
            variances[rows] = found.variances
        return means, CellSites(variances)

    def updated(self, X: Any, Y: Any, rng: np.random.Generator) -> Self:
        """Conditioned on more rows, of which those with gaps are remembered."""
        inputs, scaling = self.schema.inputs(X), self.scaling
        if scaling.kinds:
            raise ValueError("update is not available with output_kinds. Fit the model to the old and the new rows.")
        values = self._outputs(Y, "Y", inputs)
        is_constant = scaling.places(np.arange(len(scaling.scale))) < 0
        for row, position in np.argwhere(is_constant & (np.abs(scaling.standardise(values)) > 1)):
            raise ValueError(
                f"Output {self.schema.output_label(position)!r} was constant in the fit, but is "
                f"{values[row, position]:g} in row {row}. Fit the model to all the rows, or make the cell NaN."
            )
        encoded = scaling.encode(values)
        used = ~np.isnan(encoded).all(1)
        if isinstance(self.posterior, LocalPosterior):
            used &= ~self.posterior.holds(inputs.values, encoded)
        if not used.any():
            return self
        remembered = used & np.isnan(encoded).any(1)
        with self.placed(inputs):
            posterior = updated(self.posterior, inputs.values[used], encoded[used], rng)
        if scaling.floors is not None:
            scaling = replace(scaling, floors=np.where((values < 0).any(0), -np.inf, scaling.floors))
        return replace(
            self,
            scaling=scaling,
            schema=self.schema.having_seen(inputs.values[used]),
            posterior=posterior,
            widenings=having_seen(self.widenings, inputs.values, encoded),
            fingerprints=np.append(self.fingerprints, fingerprint(inputs.values[remembered], values[remembered])),
            row_keys=None if self.row_keys is None else np.append(self.row_keys, row_keys(inputs.values, values)),
        )

    def results(
        self,
        inputs: CheckedTable,
        observed: Any = None,
        noise: bool = True,
        recognise: bool = False,
        errors: Any = None,
    ) -> Results:
        points, known = inputs.values.copy(), np.full(len(inputs.values), -1)  # the prediction is lazy, so copy
        given = encoded = are_held = sites = None
        if errors is not None and observed is None:
            raise ValueError("errors= are those of the cells in observed=. Give both, or give them to log_density.")
        if observed is not None:
            given = self._outputs(observed, "Y" if recognise else "observed", inputs)
            if errors is not None:
                errors = read_errors(labelled_like(errors, observed), given, self.schema, inputs, self.scaling.has_kind)
            is_local = isinstance(self.posterior, LocalPosterior)
            known = self._recognise(points, given) if noise or not is_local else known
            conditions = (known < 0) & (np.isnan(given).any(1) | (not noise))
            encoded, sites = self.scaling.encode_sites(self.trusted(points, given, conditions), errors)
            if sites and isinstance(self.posterior, Mixture):
                raise ValueError('errors= needs a model that was fitted with inference="vb". Omit it, or fit one.')
            if sites:
                encoded, sites = self._settled(points, encoded, sites)
            if isinstance(self.posterior, LocalPosterior):  # it has its table
                are_held = self.posterior.holds(points, encoded)
            elif self.row_keys is not None and not noise:
                are_held = (known < 0) & ~np.isnan(given).any(1) & np.isin(row_keys(points, given), self.row_keys)
            if are_held is not None and not noise:
                encoded = np.where(are_held[:, None], np.nan, encoded)
        query = points, known, encoded, noise
        if isinstance(self.posterior, Mixture):
            return MixtureResults(MixturePredictive(self.posterior, *query), self.scaling, given)
        return Results(Predictive(self.posterior_for(points), *query, are_held, sites), self.scaling, given)

    def predict_distribution(
        self, X: Any, observed: Any = None, noise: bool = True, recognise: bool = False, errors: Any = None
    ) -> Prediction:
        inputs = self.schema.inputs(X)
        with self.placed(inputs):
            return Prediction(self.results(inputs, observed, noise, recognise, errors), self.schema, inputs)

    def task_positions(self, tasks: Any, inputs: CheckedTable) -> np.ndarray:
        """[N]: the output that each row names."""
        labels = read_tasks(tasks, inputs)
        positions = pd.Index(self.schema.output_labels).get_indexer(labels)
        if (positions < 0).any():
            unknown = listed(labels[positions < 0].unique().tolist())
            raise ValueError(f"The model has no task {unknown}. Give tasks that it was fitted on, or fit it again.")
        return positions

    def predict_tasks(self, X: Any, tasks: Any, noise: bool) -> Prediction:
        """One value for each row: that of the output that `tasks` names."""
        inputs, scaling = self.schema.inputs(X), self.scaling
        positions = self.task_positions(tasks, inputs)
        if scaling.has_kind[positions].any():
            raise ValueError("tasks= cannot predict output_kinds. Omit it to predict every output in every row.")
        logged = np.unique(scaling.logged[positions])
        if len(logged) > 1 or isinstance(self.posterior, Mixture):
            cause = "mixes logged outputs with others" if len(logged) > 1 else 'needs inference="vb"'
            raise ValueError(f"tasks= {cause}. Omit it to predict every output in every row.")
        by_row = scaling.places(positions), scaling.centre[positions], scaling.scale[positions]
        schema = replace(self.schema, output_names=None, num_outputs=1, is_vector=True, grid=None)
        predictive = OneOutputEach(self.posterior_for(inputs.values), inputs.values.copy(), *by_row, noise)
        with self.placed(inputs):
            return Prediction(Results(predictive, replace(Scaling.identity(1), logged=logged)), schema, inputs)

    def covariance(self, part: Part, X: Any, positions: np.ndarray) -> np.ndarray:
        with self.placed(inputs := self.schema.inputs(X)):
            return part_matrices(part, self.posterior, self.scaling, inputs.values, positions)
