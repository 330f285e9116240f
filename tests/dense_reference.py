"""The GPRN's variational bound from its definition, in dense NumPy that shares no code with the library."""

import numpy as np
import scipy.linalg

JITTER = 1e-12


def kernel_matrix(kernel, A, B):
    r = np.sqrt((((A[:, None] - B[None]) / (kernel.spread * np.exp(kernel.parameters))) ** 2).sum(-1))
    return {
        "Matern12": np.exp(-r),
        "Matern32": (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r),
        "Matern52": (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r),
        "SquaredExponential": np.exp(-(r**2) / 2),
    }[kernel.family]


def design(prior, X):
    """Φ [N, J, R] and the residual variance [N, J]."""
    count = 1 + max(term.function for term in prior.terms)
    columns, residual = [], np.zeros((len(X), count))
    for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
        features = np.ones((len(X), 1))
        if term.basis is not None:
            kernel, Z = prior.bases[term.basis].kernel, prior.bases[term.basis].points
            L = np.linalg.cholesky(kernel_matrix(kernel, Z, Z) + JITTER * np.eye(len(Z)))
            features = np.linalg.solve(L, kernel_matrix(kernel, Z, X)).T
            residual[:, term.function] += variance * (1 - (features**2).sum(1))
        block = np.zeros((len(X), count, features.shape[1]))
        block[:, term.function] = np.sqrt(variance) * features
        columns.append(block)
    return np.concatenate(columns, 2), residual


def divergence(mean, covariance, prior_variance):
    """KL(N(mean, covariance) ‖ N(0, prior_variance I))."""
    size = len(mean)
    spread = (np.trace(covariance) + mean @ mean) / prior_variance
    return 0.5 * (spread - size + size * np.log(prior_variance) - np.linalg.slogdet(covariance)[1])


def factors(state):
    """The parameters of q, with outputs in the caller's order."""
    weights, nodes = state.weights, state.nodes
    back = np.argsort(weights.data.order)
    rotations = np.stack(weights.eigenvectors)[weights.data.groups]
    q = {
        "weight_means": np.array(weights.means)[back],
        "weight_covariances": np.einsum("prk,pk,psk->prs", rotations, np.array(weights.variances), rotations)[back],
        "noise": weights.noise_scale.noise[back],
        "scale": weights.noise_scale.scale[back],
    }
    if nodes is not None:
        q["node_mean"] = np.array(nodes.mean)[0]
        q["node_covariance"] = scipy.linalg.block_diag(*map(np.array, nodes.covariances))
        q["offsets"], q["gains"], q["noisy_covariances"] = map(np.array, nodes.noisy)
    return q


def node_terms(state, q, X):
    """Mean and covariance of the noisy nodes in each row, and their divergence from the prior."""
    if state.nodes is None:
        return np.zeros((len(X), 0)), np.zeros((len(X), 0, 0)), 0.0
    features, residual = design(state.nodes.features.prior, X)
    noise = np.exp(state.nodes.log_noise)
    means, covariances, total = [], [], divergence(q["node_mean"], q["node_covariance"], 1.0)
    for n, phi in enumerate(features):
        mean, covariance = phi @ q["node_mean"], phi @ q["node_covariance"] @ phi.T + np.diag(residual[n])
        gain, own = q["gains"][n].T, q["noisy_covariances"][n]
        means.append(q["offsets"][n] + gain @ mean)
        covariances.append(own + gain @ covariance @ gain.T)
        # The expectation over f of KL(q(f̂ | f) ‖ N(f, D)).
        miss, slope = means[-1] - mean, gain - np.eye(len(noise))
        squares = np.diag(own + slope @ covariance @ slope.T) + miss**2
        total += 0.5 * (np.sum(squares / noise + np.log(noise) - 1) - np.linalg.slogdet(own)[1])
    return np.array(means), np.array(covariances), total


def elbo_terms(state, X, Y, q):
    features, residual = design(state.weights.features.prior, X)
    node_means, node_covariances, node_divergence = node_terms(state, q, X)
    fixed = features.shape[1] - node_means.shape[1]
    likelihood = 0.0
    for n, i in np.argwhere(~np.isnan(Y)):
        f = np.concatenate([np.ones(fixed), node_means[n]])
        ff = scipy.linalg.block_diag(np.zeros((fixed, fixed)), node_covariances[n]) + np.outer(f, f)
        w = features[n] @ q["weight_means"][i]
        ww = features[n] @ q["weight_covariances"][i] @ features[n].T + np.diag(q["scale"][i] * residual[n])
        square = Y[n, i] ** 2 - 2 * Y[n, i] * w @ f + np.sum((ww + np.outer(w, w)) * ff)
        likelihood -= 0.5 * (np.log(2 * np.pi * q["noise"][i]) + square / q["noise"][i])
    return {
        "expected_log_likelihood": likelihood,
        "weight_divergence": sum(map(divergence, q["weight_means"], q["weight_covariances"], q["scale"])),
        "node_divergence": node_divergence,
    }


def bound(state, X, Y, q):
    terms = elbo_terms(state, X, Y, q)
    return terms["expected_log_likelihood"] - terms["weight_divergence"] - terms["node_divergence"]
