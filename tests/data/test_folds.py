import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneGroupOut

from mogp.data.checked_table import read_inputs, read_outputs
from mogp.data.folds import make_folds

POINTS = np.random.default_rng(0).uniform(size=(40, 2)) * [1, 1000]


def folds_of(X, kind, num_folds=4, groups=None, seed=0):
    inputs = read_inputs(X)
    return make_folds(kind, inputs, read_outputs(np.zeros(len(X)), "Y", inputs), num_folds, groups, seed)


@pytest.mark.parametrize("kind", ["random", "blocked", "grouped"])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(num_rows=st.integers(7, 40), num_folds=st.integers(2, 7))
def test_every_row_is_held_out_once_in_folds_of_even_size(kind, num_rows, num_folds):
    folds = folds_of(POINTS[:num_rows], kind, num_folds, np.arange(num_rows) if kind == "grouped" else None)
    assert len(folds) == num_folds
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(num_rows))
    assert all(sorted([*train, *test]) == list(range(num_rows)) for train, test in folds)
    assert np.ptp([len(fold.test) for fold in folds]) <= 1


def test_the_seed_fixes_random_folds():
    first, same, other = (list(folds_of(POINTS, "random", seed=seed)[0].test) for seed in (1, 1, 2))
    assert first == same != other


def test_blocks_of_a_square_are_its_quarters_whatever_the_units():
    grid = np.array([(x, 1000 * y) for x in range(6) for y in range(6)] * 2)
    corners = {(*grid[test].min(0), *grid[test].max(0)) for _, test in folds_of(grid, "blocked")}
    assert corners == {(x, 1000 * y, x + 2, 1000 * (y + 2)) for x in (0, 3) for y in (0, 3)}


@pytest.mark.parametrize("kind", ["grouped", LeaveOneGroupOut()])
def test_groups_are_never_split(kind):
    groups = np.random.default_rng(0).choice(list("abcdefg"), len(POINTS))
    folds = folds_of(POINTS, kind, groups=groups)
    assert len(folds) == (4 if kind == "grouped" else 7)
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in folds)


@pytest.mark.parametrize("dated", [True, False], ids=["a date input", "the first input"])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(times=st.lists(st.integers(0, 12), max_size=35).flatmap(lambda more: st.permutations([*range(5), *more])))
def test_time_ordered_folds_train_on_all_earlier_rows_and_no_others(dated, times):
    times, other = np.array(times), POINTS[: len(times), 1]
    X = pd.DataFrame({"x": other, "day": pd.to_datetime(times, unit="D")} if dated else {"t": times, "x": other})
    folds = folds_of(X, "time")
    assert len(folds) == 4
    for train, test in folds:
        assert list(train) == list(np.flatnonzero(times < times[test].min())) != []
    assert sorted([*folds[-1].train, *folds[-1].test]) == list(range(len(times)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "spatial"}, "folds is 'spatial'. Give one of random, blocked"),
        ({"kind": 5}, "folds is 5"),
        ({"kind": "random", "num_folds": 1}, "num_folds is 1"),
        ({"kind": "random", "num_folds": 41}, "41 folds need 41 rows, but there are 40"),
        ({"kind": "time", "num_folds": 40}, "need 41 different inputs, but there are 40"),
        ({"kind": "grouped"}, "Grouped folds need groups"),
        ({"kind": "random", "groups": range(40)}, "no other kind uses them"),
        ({"kind": "grouped", "groups": [1, 2]}, "each of the 40 rows"),
        ({"kind": "grouped", "groups": [1, 2] * 20}, "4 folds need 4 groups, but there are 2"),
        ({"kind": "grouped", "groups": [*range(39), None]}, "no label at position 39"),
    ],
)
def test_impossible_folds_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        folds_of(POINTS, **arguments)
