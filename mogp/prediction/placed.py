"""A fitted model whose outputs have places, and borrow from their neighbours."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from mogp.data.checked_table import CheckedTable
from mogp.data.places import OutputPlaces
from mogp.posteriors.placed import PlacedPosterior, PlacedPredictive
from mogp.posteriors.row_kriging import KrigedPredictive, RowKriging
from mogp.prediction.fitted import FittedModel
from mogp.prediction.results import Results


@dataclass(frozen=True)
class PlacedModel(FittedModel):
    """Its posterior is a `PlacedPosterior` if some outputs were left out of the fit."""

    places: OutputPlaces
    krigings: list[RowKriging]  # between the outputs of the core

    @property
    def core(self) -> FittedModel:
        core = FittedModel(**{field.name: getattr(self, field.name) for field in fields(FittedModel) if field.init})
        if not isinstance(self.posterior, PlacedPosterior):
            return core
        scaling = replace(self.scaling, modelled=self.scaling.modelled[~self.posterior.is_borrower])
        return replace(core, scaling=scaling, posterior=self.posterior.posterior)

    def updated(self, X: Any, Y: Any, rng: np.random.Generator) -> Self:
        values, core = self._outputs(Y, "Y", self.schema.inputs(X)), self.core
        borrowers = np.setdiff1d(self.scaling.modelled, core.scaling.modelled)
        for row, number in np.argwhere(~np.isnan(values[:, borrowers])):
            raise ValueError(
                f"Output {self.schema.output_label(borrowers[number])!r} borrows through output_inputs, so update "
                f"cannot take its value in row {row}. Fit the model to all the rows, or make the cell NaN."
            )
        parts: dict[str, Any] = dict(vars(core.updated(X, Y, rng)))
        parts["scaling"] = replace(parts["scaling"], modelled=self.scaling.modelled)
        if isinstance(self.posterior, PlacedPosterior):
            parts["posterior"] = replace(self.posterior, posterior=parts["posterior"])
        return replace(self, **parts)

    def results(
        self, inputs: CheckedTable, observed: Any = None, noise: bool = True, *more: Any, **named: Any
    ) -> Results:
        if observed is None:
            return super().results(inputs, None, noise, *more, **named)
        given = self._outputs(observed, "observed", inputs)
        trusted = self.trusted(inputs.values, given, np.ones(len(given), bool))
        shown = observed if self.outliers is None else trusted  # labels match errors= to the columns
        predictive = self.core.results(inputs, shown, noise, *more, **named).predictive
        if self.krigings and predictive.sites is None:  # kriging knows nothing of errors=
            encoded = self.core.scaling.encode(trusted)
            predictive = KrigedPredictive(predictive, predictive.posterior, self.krigings, encoded)
        if isinstance(self.posterior, PlacedPosterior):
            predictive = PlacedPredictive(predictive, self.posterior, self.scaling.encode(given))
        return Results(predictive, self.scaling, given)
