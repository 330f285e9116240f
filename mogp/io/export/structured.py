"""The small-table family: a network, plus each output's own regression on what the network leaves of its values.

With r_i = Σ_j w_ij ∘ f̂_j at the training rows, y*_i = w*_i · f̂* + a_iᵀ (y_i - r_i) + independent terms.
"""

import numpy as np
import scipy.linalg
import tensorflow as tf

from mogp.inducing.prior import Prior, Term
from mogp.io.export.network import Coefficients, GraphBasis, Marginals, Nodes, Store, Weights, times_transpose, whitened
from mogp.posteriors.dense import StructuredPosterior
from mogp.posteriors.weight_covariance import varying_terms


def structured(posterior: StructuredPosterior, noise: bool, store: Store) -> Marginals:
    q, (Q, N), P, X_old = posterior.weights, posterior.mean.shape, len(posterior.noise), posterior.own.X
    own_bases, node_bases = posterior.bases
    features, trained, covariances, _, spread = posterior.at_training_rows

    whiten = scipy.linalg.block_diag(*(basis.whitener for basis in node_bases))
    across = posterior.covariance @ whiten.T  # between the nodes' values and their whitened coefficients
    prior = Prior(tuple(node_bases), tuple(Term(j, j) for j in range(Q)), np.zeros(Q))
    is_certain = posterior.nodes_are_certain
    within = [0 * across if is_certain else whiten @ across]
    nodes = Nodes(prior, whiten @ posterior.mean.ravel(), within, posterior.nodes.noise * noise, store)
    weights = Weights(Coefficients(q.prior, q.means, q.variances, q.eigenvectors, q.groups, q.scales), store)
    links = [] if is_certain else [store(part) for part in np.split(across, Q, 1)]

    # Cov r_i [P, N, N], and the covariance of the weights at the training rows with the coefficients [Q, P, N, R].
    by_nodes = np.einsum("pjn,jnkm,pkm->pnm", trained, posterior.covariance.reshape(Q, N, Q, N), trained)
    residuals = by_nodes + spread
    residuals = store(0.5 * (residuals + residuals.transpose(0, 2, 1))) if np.abs(residuals).max() > 1e-20 else None
    pulled = np.stack(
        [block @ own for block, own in zip(features.blocks, weights.prior.split(covariances, 1), strict=True)]
    )
    pulls = [store(part) for part in weights.prior.split(pulled, 3)] if pulled.any() else []
    variation = np.zeros(Q)
    for node, term in varying_terms(features).items():
        variation[node] = np.exp(q.prior.log_variances[term])
    old_values = store(features.per_basis[0].values) if variation.any() else None
    regressors = [GraphBasis(basis, store) for basis in own_bases]
    places = [np.where(seen, np.cumsum(seen), 0) for seen in posterior.own.seen]
    targets = [
        whitened(basis, values[seen])
        for basis, values, seen in zip(own_bases, posterior.own_coefficients, posterior.own.seen, strict=True)
    ]
    store.needs(P * Q * N)

    def marginals(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        at_nodes, at_weights, found = nodes.prior(X), weights.prior(X), [basis(X) for basis in regressors]
        node_mean, node_covariance = nodes.moments(at_nodes)
        mean, variance = weights.mix(at_weights, node_mean, node_covariance)
        mean += tf.stack([tf.linalg.matvec(values, own) for (values, _), own in zip(found, targets, strict=True)], 1)
        variance += tf.stack([left for _, left in found], 1) + posterior.noise * noise
        if residuals is None:
            return mean, variance

        parts = zip(found, regressors, places, strict=True)
        a = tf.stack(
            [tf.gather(tf.pad(own[0] @ basis.whitener, [[0, 0], [1, 0]]), rows, axis=1) for own, basis, rows in parts]
        )
        w, cross = weights.mean(at_weights), 0.0  # Cov(r_i, w*_i · f̂*) [P, T, N]
        if old_values is not None:
            left_out = weights.prior.bases[0].kernel.matrix(X, X_old)
            left_out -= times_transpose(at_weights.per_basis[0], old_values)
        for k in range(Q):
            second = node_mean[:, k, None, None] * posterior.mean  # E f̂_j(n) f̂*_k [T, Q, N]
            if links:
                covariance = tf.reshape(times_transpose(at_nodes.blocks[k], links[k]), [-1, Q, N])
                cross += tf.einsum("tjn,pjn->ptn", covariance, trained) * tf.transpose(w[:, k])[..., None]
                second += covariance
            if pulls:
                cross += tf.einsum("jptn,tjn->ptn", tf.einsum("jpnm,tm->jptn", pulls[k], at_weights.blocks[k]), second)
            if variation[k]:
                cross += left_out * second[:, k] * variation[k]
        return mean, tf.nn.relu(variance + tf.transpose(tf.reduce_sum(a * (a @ residuals - 2 * cross), 2)))

    return marginals
