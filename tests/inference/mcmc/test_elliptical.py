import numpy as np
import pytest

from mogp.inference.mcmc.elliptical import MOST_SHRINKS, elliptical_slice

START = np.random.default_rng(0).standard_normal((4, 1000, 2))  # two axes of problems, then their vectors


def seed(number):
    return np.random.default_rng([1, number])


def test_every_problem_of_a_batch_reaches_its_own_posterior():
    centres, z = np.arange(4.0)[:, None, None], START
    for step in range(40):
        z, capped = elliptical_slice(lambda z: -0.5 * np.sum((z - centres) ** 2, -1), z, seed(step))
        assert not capped.any()
    np.testing.assert_allclose(np.mean(z, (1, 2)), centres.ravel() / 2, atol=0.06)
    np.testing.assert_allclose(np.var(z, (1, 2)), 0.5, atol=0.06)


def test_the_seed_alone_decides_the_step():
    first, again, other = (elliptical_slice(lambda z: -(z[..., 0] ** 2), START, seed(k))[0] for k in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.all(first != other)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_likelihood_that_is_not_a_number_rejects(bad):
    start = np.abs(START)
    z, capped = elliptical_slice(lambda z: np.where(z[..., 0] > 0, 0.0, bad), start, seed(3))
    assert np.all(z[..., 0] > 0) and np.all(z != start) and not capped.any()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_an_impossible_likelihood_stops_at_the_cap_and_holds_up_no_other(bad):
    calls, values = [], np.array([0.0, bad, 0.0, 0.0])[:, None]

    def log_likelihood(z):
        calls.append(z)
        return 0 * z[..., 0] + values

    z, capped = elliptical_slice(log_likelihood, START, seed(4))
    assert len(calls) == 1 + MOST_SHRINKS
    np.testing.assert_array_equal(capped.mean(1), [0, 1, 0, 0])
    np.testing.assert_array_equal(np.mean(z == START, (1, 2)), [0, 1, 0, 0])
