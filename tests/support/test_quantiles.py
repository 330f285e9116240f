import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from mogp.support.quantiles import solve_quantile


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.floats(0.001, 0.999), st.sampled_from([0, -4, -9, -150]))
def test_a_mixtures_quantile_has_its_probability_below_it(seed, probability, least_exponent):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(5))
    parts = norm(rng.normal(size=5), 10 ** rng.uniform(least_exponent, 0, 5))
    own = parts.ppf(probability)

    def distribution(value):
        return parts.cdf(value) @ shares, parts.pdf(value) @ shares

    # From the narrowest component, where Newton's steps are tiny however far off the answer is.
    found = solve_quantile(distribution, probability, own[parts.std().argmin()], (own.min(), own.max()))
    assert distribution(found - 1e-8)[0] - 1e-5 < probability < distribution(found + 1e-8)[0] + 1e-5
