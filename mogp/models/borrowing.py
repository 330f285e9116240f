"""Adds to a fitted model the outputs that `output_inputs=` left out of its fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mogp.inference.borrowing.fit import Borrowed, Lending
from mogp.inference.borrowing.kriging import NEIGHBOURS
from mogp.models.given import GivenTable
from mogp.posteriors.placed import PlacedPosterior
from mogp.prediction.fitted import FittedModel
from mogp.prediction.placed import PlacedModel
from mogp.support.wording import MOST_LISTED, counted, listed

BORROWING_NOTE = "Predicted from their neighbours:"
_SAMPLED_ROWS, _MATCHED_ROWS = 200, 32
_RANK = 64  # of the correlations between the borrowers' errors


def _filled(
    fitted: FittedModel, given: GivenTable, is_wanted: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows chosen by their numbers and values: those or their logarithms, with gaps filled, and which were seen."""
    done, scaling = 0, fitted.scaling
    for values in given.batches():
        rows, done = np.arange(done, done + len(values)), done + len(values)
        if (chosen := is_wanted(rows, values)).any():
            inputs = replace(given.inputs, values=given.inputs.values[rows[chosen]], index=None)
            (filled,) = fitted.results(inputs, values[chosen], recognise=True).quantiles(0.5)
            yield np.log(filled, out=filled, where=scaling.logged), ~np.isnan(values[chosen])


def _borrowed(fitted: FittedModel, given: GivenTable) -> list[Borrowed]:
    """For each loan. One pass over the table fits the kernels, and another finds the borrowers' own values."""
    assert given.places is not None
    sample, borrowers = np.random.default_rng(0).permutation(len(given.inputs.values))[:_SAMPLED_ROWS], given.borrowers
    Y, is_seen = map(np.vstack, zip(*_filled(fitted, given, lambda rows, _: np.isin(rows, sample)), strict=True))
    lendings = [Lending(given.places.standardised(), *loan, Y, is_seen) for loan in given.loans]
    readings: list[list] = [[] for _ in lendings]
    with_values = _filled(fitted, given, lambda _, values: ~np.isnan(values[:, borrowers]).all(1))
    for filled, seen in [(Y[:0], is_seen[:0]), *with_values]:
        for found, lending in zip(readings, lendings, strict=True):
            targets, neighbours, *_ = lending.stencil
            rows, owners = np.nonzero(seen[:, targets])
            found.append((owners, filled[rows, targets[owners]], filled[rows[:, None], neighbours[owners]]))
    return [
        lending.borrowed(*map(np.concatenate, zip(*found, strict=True)), _RANK // len(lendings) + 1)
        for lending, found in zip(lendings, readings, strict=True)
    ]


def with_borrowers(fitted: FittedModel, given: GivenTable) -> FittedModel:
    if not given.loans or given.places is None:
        return fitted
    parts, borrowers, order = _borrowed(fitted, given), np.sort(given.borrowers), np.argsort(given.borrowers)

    def padded(values: np.ndarray, mode: str) -> np.ndarray:
        return np.pad(values, [(0, 0), (0, NEIGHBOURS - values.shape[1])], mode)

    neighbours = np.vstack([padded(part.neighbours, "edge") for part in parts])[order]
    weights = np.vstack([padded(part.weights, "constant") for part in parts])[order]
    offsets, spreads, variances = (np.hstack([part[k] for part in parts])[..., order] for k in (2, 3, 4))
    scaling = fitted.scaling
    centre, scale, modelled = scaling.centre.copy(), scaling.scale.copy(), np.union1d(scaling.modelled, borrowers)
    centre[borrowers], scale[borrowers] = offsets + (weights * centre[neighbours]).sum(1), spreads
    posterior = PlacedPosterior(
        fitted.posterior,
        np.isin(modelled, borrowers),
        scaling.places(neighbours),
        weights * scale[neighbours] / spreads[:, None],
        variances / spreads**2,
        block_diag(*(part.loadings for part in parts))[:, order],
    ).matched_at(fitted.typical_inputs[:_MATCHED_ROWS])
    parts_of_model = vars(fitted) | {"scaling": replace(scaling, centre=centre, scale=scale, modelled=modelled)}
    return PlacedModel(**parts_of_model | {"posterior": posterior, "places": given.places})


def borrowing_notes(given: GivenTable) -> list[str]:
    if not given.loans:
        return []
    names = listed(map(given.schema.output_label, sorted(given.borrowers)), MOST_LISTED)
    return [f"{BORROWING_NOTE} {counted(len(given.borrowers), 'output')} with few values or none: {names}."]
