"""Which cells are set aside, apart from any fit."""

import numpy as np
import pytest

from mogp.inference.averaged.outliers import outlying_cells


@pytest.mark.parametrize("rows", [60, 200])
def test_skewed_outputs_keep_their_tails_and_lose_a_sentinel(rows):
    rng = np.random.default_rng(0)
    X, shape = rng.random((rows, 3)), (rows, 20)
    rain = (rng.random(shape) < 0.35) * rng.gamma(0.7, 5, shape)
    Y = np.hstack([rng.lognormal(size=shape), rain, -np.exp(3 * X @ rng.normal(size=(3, 20)))])
    Y[3, 0] = Y[9, 20] = -999
    assert np.argwhere(outlying_cells(X, Y, True)).tolist() == [[3, 0], [9, 20]]


def test_a_rare_category_may_have_a_large_effect():
    rng = np.random.default_rng(1)
    X = np.c_[rng.random(150), np.arange(150) < 2]
    assert not outlying_cells(X, np.sin(5 * X[:, :1]) + 8 * X[:, 1:] + 0.1 * rng.normal(size=(150, 1)), True).any()


@pytest.mark.parametrize("is_thorough", [False, True])
@pytest.mark.parametrize("gaps", [slice(None, None, 2), slice(100, None)])
def test_outputs_with_many_gaps_are_examined(gaps, is_thorough):
    rng = np.random.default_rng(2)
    Y = rng.normal(size=(2000, 1))
    Y[gaps], Y[7] = np.nan, 1e4
    assert np.flatnonzero(outlying_cells(rng.random((2000, 1)), Y, is_thorough)).tolist() == [7]
