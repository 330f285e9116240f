import numpy as np
import pytest
from scipy.stats import multivariate_normal

from mogp.linalg.batched import tensor
from mogp.linalg.low_rank import Evidence, LowRank

rng = np.random.default_rng(0)
MEAN, LOADINGS, DIAGONAL = rng.normal(size=(4, 5)), rng.normal(size=(4, 3, 5)), rng.uniform(0.1, 2, (4, 5))
WHOLE = LowRank(tensor(MEAN), tensor(LOADINGS), tensor(DIAGONAL))
Y = rng.normal(size=(4, 5))
Y[1, [0, 3]] = Y[2, :4] = Y[3] = np.nan


def dense(n, rank=3, share=1.0):
    return LOADINGS[n, :rank].T @ LOADINGS[n, :rank] + share * np.diag(DIAGONAL[n])


def test_densities_equal_a_dense_gaussians():
    expected = [
        multivariate_normal(MEAN[n, seen], dense(n)[np.ix_(seen, seen)]).logpdf(Y[n, seen]) if seen.any() else 0.0
        for n, seen in enumerate(~np.isnan(Y))
    ]
    np.testing.assert_allclose(WHOLE.log_density(Y), expected, rtol=1e-10)


@pytest.mark.parametrize(("rank", "share"), [(3, 1.0), (2, 0.3)], ids=["the whole", "a part"])
def test_conditioning_equals_the_schur_complement(rank, share):
    target = LowRank(tensor(MEAN), tensor(LOADINGS[:, :rank]), tensor(share * DIAGONAL))
    conditioned = Evidence(WHOLE, ~np.isnan(Y)).condition(target, Y)
    for n, seen in enumerate(~np.isnan(Y)):
        own = dense(n, rank, share)
        gain = own[:, seen] @ np.linalg.inv(dense(n)[np.ix_(seen, seen)])
        np.testing.assert_allclose(conditioned.mean[n], MEAN[n] + gain @ (Y - MEAN)[n, seen], atol=1e-10)
        np.testing.assert_allclose(conditioned.covariance()[n], own - gain @ own[seen], atol=1e-10)
