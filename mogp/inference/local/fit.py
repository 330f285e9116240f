"""The local solver's entry: spectra for a series on evenly spaced rows, and nearest neighbours for any other table."""

import numpy as np

from mogp.inference.local.cycles import named
from mogp.inference.local.maps import MapFit
from mogp.inference.local.series import SeriesFit
from mogp.inference.local.survey import TableSurvey
from mogp.inference.local.sweeps import LocalFit, LocalOptions
from mogp.inference.shared.progress import Report
from mogp.linalg import ops
from mogp.local.grid import TimeGrid


def fit_local(
    X: np.ndarray, Y: np.ndarray, survey: TableSurvey, options: LocalOptions, rng: np.random.Generator, report: Report
) -> LocalFit:
    with ops.host_work():
        # Outputs that were not surveyed may have earlier rows, or rows at other times.
        if grid := survey.grid and TimeGrid.of(X[:, 0]):
            fit = SeriesFit(X[:, 0], Y, grid, survey.periods, options, rng).fit(report)
            notes = [f"The rows are evenly spaced, {named(grid.tick, survey.is_date)} apart."]
            notes += ["Times that never have a row, such as nights, are skipped."] * (not grid.is_open.all())
        else:
            fit = MapFit(X, Y, survey.time, survey.periods, options, rng).fit(report)
            notes = ["Each row is predicted from its neighbours."]
    if survey.periods:
        notes.append(f"Cycles allowed for: {', '.join(named(period, survey.is_date) for period in survey.periods)}.")
    if num_roots := np.count_nonzero(fit.posterior.warp.is_root):
        notes.append(
            f"Outputs whose changes grow with their level, and whose square roots are modelled: {num_roots:,}."
        )
    return fit._replace(notes=notes + fit.notes)
