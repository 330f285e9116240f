"""What `output_inputs=` adds to a fitted model: kriging of a row's gaps, and the outputs that the fit left out."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mogp.data.places import Loan
from mogp.inference.lending import Borrowed, Lending, row_correlation
from mogp.local.kriging import NEIGHBOURS
from mogp.models.given import GivenTable
from mogp.posteriors.placed import PlacedPosterior
from mogp.posteriors.row_kriging import RowKriging
from mogp.prediction.fitted import FittedModel
from mogp.prediction.placed import PlacedModel
from mogp.support.wording import MOST_LISTED, counted, listed

BORROWING_NOTE = "Predicted from their neighbours:"
_SAMPLED_ROWS, _SAMPLED_CELLS, _MATCHED_ROWS = (30, 200), 500_000, 32
_RANK = 64  # of the correlations between the borrowers' errors


def _rows(given: GivenTable, is_wanted: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Iterator[tuple]:
    """The numbers and values of the rows for which `is_wanted(numbers, values)`, a batch at a time."""
    done = 0
    for values in given.batches():
        rows, done = np.arange(done, done + len(values)), done + len(values)
        if (chosen := is_wanted(rows, values)).any():
            yield rows[chosen], values[chosen]


def _filled(fitted: FittedModel, given: GivenTable, rows: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """These rows with medians in their gaps; on the log scale for `log_outputs`."""
    inputs = replace(given.inputs, values=given.inputs.values[rows], index=None)
    Y = fitted.trusted(inputs.values, Y, np.ones(len(Y), bool))
    (filled,) = fitted.results(inputs, Y, recognise=True).quantiles(0.5)
    return np.log(filled, out=filled, where=fitted.scaling.logged)


def _with_kernels(fitted: PlacedModel, given: GivenTable) -> tuple[PlacedModel, list[Lending], np.ndarray]:
    """Fits the kernels over outputs on a sample of imputed rows, also returned; twice if they alter imputation."""
    (N, P), points, scaling = given.source.shape, fitted.places.standardised(), fitted.scaling
    sample = np.random.default_rng(0).permutation(N)[: np.clip(_SAMPLED_CELLS // P, *_SAMPLED_ROWS)]
    rows, Y = map(np.concatenate, zip(*_rows(given, lambda rows, _: np.isin(rows, sample)), strict=True))

    def row_kriging(lending: Lending, lenders: np.ndarray) -> RowKriging:
        offsets = scaling.centre[lenders] - lending.means[: len(lenders)]
        return RowKriging(lending.kriging, scaling.places(lenders), offsets, scaling.scale[lenders], lending.deviations)

    for _ in range(1 + any(loan.is_short and np.isnan(Y[:, loan.lenders]).any() for loan in given.loans)):
        filled = _filled(fitted, given, rows, Y)
        lendings = [
            Lending(points[loan.members], len(loan.lenders), filled[:, loan.members], ~np.isnan(Y[:, loan.members]))
            for loan in given.loans
        ]
        pairs = zip(lendings, given.loans, strict=True)
        fitted = replace(fitted, krigings=[row_kriging(fit, loan.lenders) for fit, loan in pairs if loan.is_short])
    return fitted, lendings, rows


def _borrowed(fitted: PlacedModel, given: GivenTable, lendings: list[tuple[Lending, Loan]]) -> Iterator[Borrowed]:
    """After a pass over the table for the borrowers' own values."""
    readings: list[list] = [[] for _ in lendings]
    borrowers = given.borrowers
    for rows, Y in _rows(given, lambda rows, Y: (rows == 0) | ~np.isnan(Y[:, borrowers]).all(1)):
        filled = _filled(fitted, given, rows, Y)
        for found, (lending, loan) in zip(readings, lendings, strict=True):
            cells, owners = np.nonzero(~np.isnan(Y[:, loan.borrowers]))
            around = filled[cells[:, None], loan.lenders[lending.neighbours[owners]]]
            found.append((owners, filled[cells, loan.borrowers[owners]], around))
    for found, (lending, loan) in zip(readings, lendings, strict=True):
        owners, values, around = map(np.concatenate, zip(*found, strict=True))
        part = lending.borrowed(owners, values, around, _RANK // len(lendings) + 1)
        padding = [(0, 0), (0, NEIGHBOURS - part.weights.shape[1])]
        yield part._replace(
            neighbours=np.pad(loan.lenders[part.neighbours], padding, "edge"), weights=np.pad(part.weights, padding)
        )


def with_borrowers(core: FittedModel, given: GivenTable) -> FittedModel:
    if given.places is None:
        return core
    fitted = PlacedModel(**vars(core), places=given.places, krigings=[])
    if not given.loans:
        return fitted
    fitted, lendings, rows = _with_kernels(fitted, given)
    if not (pairs := [pair for pair in zip(lendings, given.loans, strict=True) if len(pair[1].borrowers)]):
        return fitted
    parts, borrowers, scaling = list(_borrowed(fitted, given, pairs)), np.sort(given.borrowers), fitted.scaling
    order = np.argsort(given.borrowers)
    fields = (np.concatenate([part[k] for part in parts])[order] for k in range(5))
    neighbours, weights, offsets, spreads, variances = fields
    centre, scale, modelled = scaling.centre.copy(), scaling.scale.copy(), np.union1d(scaling.modelled, borrowers)
    centre[borrowers], scale[borrowers] = offsets + (weights * centre[neighbours]).sum(1), spreads
    posterior = PlacedPosterior(
        fitted.posterior,
        np.isin(modelled, borrowers),
        scaling.places(neighbours),
        weights * scale[neighbours] / spreads[:, None],
        variances.T / spreads**2,
        block_diag(*(part.loadings for part in parts))[:, order],
        None,
        *row_correlation(given.inputs.values[rows], np.hstack([lending.errors for lending, _ in pairs])),
    ).matched_at(fitted.typical_inputs[:_MATCHED_ROWS])
    return replace(fitted, posterior=posterior, scaling=replace(scaling, centre=centre, scale=scale, modelled=modelled))


def borrowing_notes(given: GivenTable) -> list[str]:
    if not given.borrowers:
        return []
    names = listed(given.schema.labels_at(sorted(given.borrowers)), MOST_LISTED)
    return [f"{BORROWING_NOTE} {counted(len(given.borrowers), 'output')} with few values or none: {names}."]
