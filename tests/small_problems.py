"""Small tables and variational states that several test files share. Sizes differ, so no swapped axis can pass."""

import numpy as np
import tensorflow as tf

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features, Prior, Term
from mogp.inference.shared.noise_scale import NoiseScale, Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.nodes import NodeUpdate
from mogp.inference.sparse.weights import WeightUpdate
from mogp.kernels.stationary import Stationary
from mogp.linalg.backend import TENSORFLOW
from mogp.linalg.batched import tensor
from mogp.posteriors.moments import Moments

# "auto" lets the model use exact kernels on a small table; a number always means inducing points.
INDUCING = ["auto", 12]
PUBLISHED = {"mean_process": False, "weight_offset": False, "noise": "shared"}


def waves(num_rows=40, num_outputs=3, noise=0.1, seed=0):
    """X [N, 1], and Y [N, P] that mixes two waves."""
    rng = np.random.default_rng(seed)
    X = np.sort(rng.uniform(0, 6, (num_rows, 1)), axis=0)
    angles = 0.3 + 0.9 * np.arange(num_outputs)
    return X, np.sin(X + angles) + noise * rng.standard_normal((num_rows, num_outputs))


def standard_table(gaps, seed=0):
    """X [17, 2] and Y [17, 5]. With gaps, two outputs share a pattern, one has its own and two have none."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (17, 2))
    Y = np.sin(X @ rng.normal(size=(2, 2))) @ rng.normal(size=(2, 5)) + 0.3 * rng.standard_normal((17, 5))
    if gaps:
        Y[2:7, [0, 3]] = np.nan
        Y[[4, 11, 16], 2] = np.nan
    return X, Y


def first_sweep(X, Y, published=False, joint=True, kernels=None, backend=TENSORFLOW):
    """One update of the weights and two nodes, at arbitrary hyperparameters that are far from any optimum."""
    rng = np.random.default_rng(1)
    families = ("Matern32", "SquaredExponential", "Matern52", "Matern12")
    kernels = kernels or [Stationary.for_inputs(X, family).at(rng.normal(0, 0.3, 2)) for family in families]
    mean, weight, *node = (Basis(kernel, X[k : 2 * k + 4]) for k, kernel in enumerate(kernels))
    num_outputs = Y.shape[1]
    if published:
        bases, terms = (weight,), (Term(0, 0), Term(1, 0))
        levels = NoiseScale.uniform(0.2, num_outputs, shared=True)
    else:
        bases, terms = (mean, weight), (Term(0, None), Term(0, 0), Term(1, None), Term(1, 1), Term(2, None), Term(2, 1))
        pools = Pool(0.2, 2.0), Pool(1.0, 10.0)
        levels = NoiseScale(rng.uniform(0.1, 0.4, num_outputs), rng.uniform(0.5, 2, num_outputs), pools)
    weight_features = Features(Prior(bases, terms, rng.normal(-1, 0.3, len(terms))), X, backend)
    node_features = Features(Prior(tuple(node), (Term(0, 0), Term(1, 1)), np.log([0.8, 1.3])), X, backend)
    moments = Moments(tensor(rng.normal(size=(len(X), 2))), tensor(np.tile(0.1 * np.eye(2), (len(X), 1, 1))))
    weights = WeightUpdate(Observations.group(X, Y), weight_features, moments, levels, None)
    return SparseState(weights, NodeUpdate(node_features, np.log([0.05, 0.2]), weights.sites, joint))


def assert_traces(kernel, A, B, step=1e-6, columns=None):
    """A graph for any number of rows gives the kernel's values, and the slopes of central differences."""

    def values(X):
        return kernel.matrix(X, B)[0] * np.cos(np.arange(len(B))) + kernel.diagonal(X)[0][:, None]

    @tf.function(input_signature=[tf.TensorSpec([None, A.shape[1]], tf.float64)], autograph=False)
    def traced(X):
        found = values(X)
        return found, tf.gradients(found, X, unconnected_gradients="zero")[0]

    found, gradient = traced(A)
    np.testing.assert_allclose(found, values(A), atol=1e-7)
    for d in columns or range(A.shape[1]):
        shift = 100 * step * np.eye(A.shape[1])[d] * A[:, d].std()
        slopes = (values(A + shift) - values(A - shift)).sum(1) / (2 * shift[d])
        np.testing.assert_allclose(gradient[:, d], slopes, atol=1e-3 * np.abs(slopes).max() + 1e-9)
