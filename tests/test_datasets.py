import tracemalloc

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from mogp.datasets import simulate


def squared_exponential(X, lengthscale):
    return rbf_kernel(X, gamma=0.5 / lengthscale**2)


def test_shapes_and_input_range():
    split = simulate(num_rows=300, num_test_rows=7, num_outputs=260)
    assert [array.shape for array in split] == [(300, 2), (300, 260), (7, 2), (7, 260)]
    assert 1.65 < np.abs(split.X).max() <= 1.7


def test_the_seed_fixes_the_draw():
    first, again, other = (simulate(20, 5, 3, seed=seed) for seed in (1, 1, 2))
    for array, same, different in zip(first, again, other, strict=True):
        np.testing.assert_array_equal(array, same)
        assert not np.allclose(array, different)


def test_covariance_between_rows_is_that_of_the_stated_model():
    # With many nodes and outputs, the averages over both approach the model's own covariance.
    split = simulate(num_rows=9, num_test_rows=3, num_outputs=10_000, num_latents=400)
    X, Y = np.vstack([split.X, split.X_test]), np.vstack([split.Y, split.Y_test])
    weights = 0.8**2 + 0.6**2 * squared_exponential(X, 1.2)
    nodes = squared_exponential(X, 0.6) + 0.15**2 * np.eye(12)
    error = Y @ Y.T / 10_000 - (weights * nodes + 0.3**2 * (1 + 1 / 12) * np.eye(12))
    assert np.sqrt(np.mean(error**2)) < 0.06


def test_noise_levels_span_the_stated_range():
    Y = simulate(num_rows=3000, num_outputs=400, num_latents=1).Y
    left = np.linalg.svd(Y, full_matrices=False)[0][:, :15]
    noise = np.std(Y - left @ (left.T @ Y), axis=0)
    np.testing.assert_allclose(np.quantile(noise, [0.05, 0.5, 0.95]), [0.165, 0.3, 0.435], rtol=0.1)


def test_memory_is_little_more_than_the_outputs():
    tracemalloc.start()
    split = simulate(num_rows=400, num_test_rows=100, num_outputs=10_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.25 * (split.Y.nbytes + split.Y_test.nbytes)


@pytest.mark.parametrize(
    ("name", "value"), [("num_rows", 0), ("num_test_rows", -1), ("num_outputs", 2.5), ("num_latents", "auto")]
)
def test_bad_sizes_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} is .* Give a whole number"):
        simulate(**{name: value})
