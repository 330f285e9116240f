"""A fitted model in which some outputs borrow from their neighbours."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mogp.data.checked_table import CheckedTable
from mogp.data.places import OutputPlaces
from mogp.posteriors.placed import PlacedPosterior, PlacedPredictive
from mogp.prediction.fitted import FittedModel
from mogp.prediction.results import Results


@dataclass(frozen=True)
class PlacedModel(FittedModel):
    posterior: PlacedPosterior
    places: OutputPlaces

    @property
    def borrowers(self) -> np.ndarray:
        return self.scaling.modelled[self.posterior.is_borrower]

    @property
    def core(self) -> FittedModel:
        scaling = replace(self.scaling, modelled=self.scaling.modelled[~self.posterior.is_borrower])
        return FittedModel(self.schema, scaling, self.posterior.posterior, self.fingerprints, self.typical_inputs)

    def updated(self, X: Any, Y: Any, rng: np.random.Generator) -> Self:
        values = self._outputs(Y, "Y", self.schema.inputs(X))
        for row, number in np.argwhere(~np.isnan(values[:, self.borrowers])):
            raise ValueError(
                f"Output {self.schema.output_label(self.borrowers[number])!r} borrows through output_inputs, so update "
                f"cannot take its value in row {row}. Fit the model to all the rows, or make the cell NaN."
            )
        core = self.core.updated(X, Y, rng)
        return replace(
            self, posterior=replace(self.posterior, posterior=core.posterior), fingerprints=core.fingerprints
        )

    def results(
        self,
        inputs: CheckedTable,
        observed: Any = None,
        noise: bool = True,
        recognise: bool = False,
        errors: Any = None,
    ) -> Results:
        if observed is None:
            return super().results(inputs, None, noise, errors=errors)
        lenders = self.core.results(inputs, observed, noise, recognise, errors).predictive
        given = self._outputs(observed, "observed", inputs)
        predictive = PlacedPredictive(self.posterior, lenders, lenders.X, self.scaling.encode(given), noise)
        return Results(predictive, self.scaling, given)
