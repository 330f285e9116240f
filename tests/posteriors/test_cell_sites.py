"""Censored cells, against SciPy, GPflow and the classifier."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, truncnorm

from mogp.inference.classification.sites import propagate
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.cell_sites import CellSites, matched


@pytest.mark.parametrize(
    "bounds", [(-np.inf, 0.3), (1.0, np.inf), (-0.5, 0.7), (30.0, np.inf), (-21.0, -20.0), (2, 2.01)]
)
def test_a_site_gives_the_truncated_moments(bounds):
    mean, variance, _ = matched(np.array(bounds), 0.4, 2.25)
    expected = truncnorm(*(np.array(bounds) - 0.4) / 1.5, 0.4, 1.5)
    precision = 1 / 2.25 + 1 / variance
    np.testing.assert_allclose([(0.4 / 2.25 + mean / variance) / precision, 1 / precision], expected.stats(), rtol=1e-5)


def test_a_cells_probability_is_that_of_gpflows_ordinal_likelihood():
    import gpflow

    edges, signal, counts = np.array([0.0, 0.9, 1.4]), np.linspace(-2, 3, 8)[:, None], np.arange(8)[:, None] % 4
    bounds = np.array([-np.inf, *edges, np.inf])[[counts, counts + 1]]
    means, sites = CellSites.of(0.0 * signal, 0.0 * signal, bounds)
    ours = np.exp(sites.cell_log_densities(LowRank.uncorrelated(signal, np.ones((8, 1))), means))
    inner = (counts[:, 0] > 0) & (counts[:, 0] < 3)  # GPflow gives NaN at the outer classes' infinite edges
    theirs = np.exp(gpflow.likelihoods.Ordinal(edges).log_prob(signal, signal, counts))
    np.testing.assert_allclose(
        ours[inner, 0], theirs[inner], atol=2.1e-3
    )  # GPflow keeps its probit 0.001 from either end


def test_a_rows_probability_is_close_to_the_integral_and_equals_the_classifiers():
    rng = np.random.default_rng(0)
    loadings, signs = rng.normal(size=(1, 2, 5)), np.array([1, -1, -1, 1, 1])
    bounds = np.where(signs > 0, [[0], [np.inf]], [[-np.inf], [0]])[:, None]
    gaussian = LowRank(np.zeros((1, 5)), loadings, np.ones((1, 5)))
    means, sites = CellSites.of(np.zeros((1, 5)), np.zeros((1, 5)), bounds)
    (ours,), covariance = sites.log_density(gaussian, means), gaussian.covariance()[0]
    assert ours == pytest.approx(
        multivariate_normal(cov=covariance * np.outer(signs, signs)).logcdf(np.zeros(5)), abs=0.01
    )
    assert ours == pytest.approx(propagate(covariance - np.eye(5), signs, "probit", None).log_evidence, abs=1e-6)
