"""The weights' update where each cell has a variance of its own."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from site_tables import with_errors

from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.pooled import PooledWeightUpdate
from mogp.inference.sparse.start import Structure, start
from mogp.inference.sparse.weights import WeightUpdate
from mogp.posteriors.cell_sites import CellSites

X, _, ERRORS, Y = with_errors(23, 4)
Y[::5, 1] = np.nan
DATA = Observations.group(X, Y, sites=CellSites(ERRORS**2))
NOISE = np.array([0.02, 0.05, 0.1, 0.3])


def updated(varying, kind=WeightUpdate):
    begin = start(DATA, Structure(varying, num_inducing=5), np.random.default_rng(0))
    noise_scale = replace(begin.noise_scale, noise=NOISE, scale=np.array([0.5, 1.0, 1.5, 2.0]))
    return kind(DATA.weighed(NOISE), DATA.features(begin.weights, NOISE), begin.moments, noise_scale, None)


def test_on_every_row_the_elbo_is_the_evidence():
    update = (first := updated(())).exact(first.noise_scale)
    prior, evidence = update.features.prior, update.log_prior
    K = 1 + np.exp(prior.log_variances[1]) * prior.bases[0].kernel.matrix(X)[0]
    for y, errors, noise, scale in zip(Y.T, ERRORS.T, NOISE, update.noise_scale.scale, strict=True):
        seen = ~np.isnan(y)
        evidence += multivariate_normal(cov=(scale * K + np.diag(noise + errors**2))[seen][:, seen]).logpdf(y[seen])
    assert SparseState(update, None).bound == pytest.approx(evidence, abs=1e-5)


def test_the_gradient_matches_finite_differences():
    update = updated((True, False))
    learned = np.arange(len(update.parameters)) > 0  # the offset's variance stays put
    steps = 1e-5 * np.eye(len(learned))[learned]
    expected = [(update.moved(update.parameters + h).value - update.moved(update.parameters - h).value) for h in steps]
    np.testing.assert_allclose(update.slope[0][learned], np.divide(expected, 2e-5), rtol=1e-4, atol=1e-5)


def test_without_nodes_pooled_cells_give_the_same_means():
    exact, pooled = (updated((), kind) for kind in (WeightUpdate, PooledWeightUpdate))
    np.testing.assert_allclose(pooled.means, exact.means, atol=0.005)
