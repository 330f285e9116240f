"""The samplers against the joint distribution (Geweke 2004) and against a posterior known in closed form.

Parameters drawn from the prior are a draw from the posterior given the table that they generate. So sweeps that
start there must leave every statistic of parameters and table with the distribution that it had. For negative
controls, the sampler's prior is narrower than the one that is drawn from, as if it had been counted twice.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features, Prior, Term
from mogp.inducing.processes import Processes
from mogp.inference.mcmc import hamiltonian
from mogp.inference.mcmc.dense import DenseTarget
from mogp.inference.mcmc.diagnostics import import_arviz
from mogp.inference.mcmc.inducing import InducingTarget
from mogp.inference.mcmc.rotation import Rotated
from mogp.inference.mcmc.target import ANCHOR_SD, stacked
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.kernels.stationary import Stationary
from mogp.linalg.backend import NUMPY

N, P, Q = 5, 3, 2
X = np.linspace(-1, 1, N)[:, None]
COMPLETE, GAPPY = np.ones((2, N, P), bool)
GAPPY[[1, 2], 0] = GAPPY[4, 2] = False
KERNEL = Stationary.for_inputs(X, "Matern32")
POOLS = np.log([0.7, 12.0, 15.0])  # as much noise as signal, so that the prior matters
LIMIT = 4.0  # standard errors


def functions(prior, coefficients):
    """[J, N, rows of coefficients]"""
    blocks = Features(prior, X, NUMPY).blocks
    parts = np.split(coefficients, np.cumsum([block.shape[1] for block in blocks])[:-1], 1)
    return np.stack([block @ part.T for block, part in zip(blocks, parts, strict=True)])


def largest_drift(pairs):
    """In standard errors, of any statistic or its distance from the mean. One that seldom moved fails the test."""
    before, after = np.moveaxis(np.array(pairs), 1, 0)
    assert (np.abs(before - after) > 1e-9).mean(0).min() > 0.5
    centre = before.mean(0)
    changes = np.hstack([after - before, np.abs(after - centre) - np.abs(before - centre)])
    return np.abs(changes.mean(0) / changes.std(0)).max() * np.sqrt(len(changes))


def tuning(size, **more):
    """Trajectories' settings, which must not depend on the chains' positions."""
    return {"root": 0.5 * (np.eye(size) + 0.03), "log_step": np.log(0.45)} | more


def last(arrays):
    """Of the chain that generated the table. Another runs beside it, and must have no effect on it."""
    return {name: values[-1] for name, values in arrays.items()}


def inducing_drift(seen, frame, freedom=None, sweep="blocked", pooled=True, widening=1.0, replicates=120):
    rng, terms = np.random.default_rng(0), (Term(0, 0), Term(1, None), Term(1, 0), Term(2, None))
    weights = Prior((Basis(KERNEL, X),), terms, np.log([0.4, 0.3, 0.2, 0.3]))
    nodes = Prior((Basis(KERNEL, X[::2]),), (Term(0, 0), Term(1, 0)), np.log([0.8, 0.6]))
    groups, watched = np.arange(P), Watched.choose(seen, rng)
    target = InducingTarget((weights, nodes), np.log([0.2, 0.4]), POOLS, pooled, groups, freedom, sweep, True)
    free = ~np.isin(np.arange(len(target.anchor)), [2, 4])  # each node's weights keep their total variance
    size = 2 * P * pooled + free.sum() + frame.shape[1] * Q
    tunings = {"weights": tuning(size, frame=frame), "nodes": tuning(5)}

    def signal(chain, values):
        parameters = chain["parameters"][1:6].copy()
        parameters[1:3] += np.log(0.5) - np.logaddexp(*parameters[1:3])
        W = functions(weights.at(parameters), chain["weights"])
        return W[0] + np.einsum("qnp,nq->np", W[1:], values)

    def from_prior():
        def normal(*shape):
            return widening * rng.standard_normal(shape)

        parameters, strengths = target.anchor + ANCHOR_SD * free * normal(len(free)), np.exp(POOLS[1:, None])
        log_ratios, u = pooled * np.log(strengths / rng.chisquare(strengths, (2, P))), normal(1, sum(nodes.sizes))
        prior = nodes.at(parameters[8:])
        clean, spread = functions(prior, u)[..., 0].T, np.exp(parameters[6:8]) + Features(prior, X, NUMPY).residual
        chain = {"parameters": parameters, "log_ratios": log_ratios, "signs": rng.choice([-1.0, 1.0], Q)}
        chain["weights"] = normal(P, sum(weights.sizes)) * np.exp(log_ratios[1] / 2)[:, None]
        return chain | {"inducing": u, "nodes": clean + np.sqrt(spread) * normal(N, Q)}, clean

    def statistics(chain, cells, Y):
        noise, scale = np.exp(chain["log_ratios"] + [[chain["parameters"][0]], [0.0]])
        errors = np.sum(seen * (Y - signal(chain, chain["nodes"])) ** 2 / noise)
        squares = [chain["weights"] ** 2 / scale[:, None], chain["inducing"] ** 2, *chain["nodes"].T ** 2, errors]
        squares += [cells**2, (cells - Y[watched.rows, watched.outputs]) ** 2]
        levels = chain["log_ratios"].ravel()[: 2 * P * pooled]
        return np.concatenate([np.log(list(map(np.mean, squares))), chain["parameters"][free], levels])

    pairs, other = [], from_prior()[0]
    for _ in range(replicates):
        (chain, clean), errors = from_prior(), rng.standard_normal((N, P))
        if freedom:
            errors = rng.standard_t(freedom, (N, P)) * np.sqrt((freedom + 1) / (freedom + 3))
        Y = signal(chain, chain["nodes"]) + errors * np.exp((chain["log_ratios"][0] + chain["parameters"][0]) / 2)
        sampler = target.sampler(Observations.group(X, np.where(seen, Y, np.nan)), watched, 2)
        sampler.gradients = 10
        chains, traces, _ = sampler.advance(stacked([other, chain]), tunings, rng, 0.0)
        draw, after = last(sampler.draw(chains, rng)), last(chains)
        left = np.sqrt(draw["variances"]) * rng.standard_normal(draw["variances"].shape)
        after["weights"] = draw["means"] + np.einsum("prk,pk->pr", draw["directions"], left)
        cells = signal(chain, clean)[watched.rows, watched.outputs]
        pairs.append((statistics(chain, cells, Y), statistics(after, traces["signal"][-1, -1], Y)))
    return largest_drift(pairs)


PATHS = {
    "a complete table": (COMPLETE, np.eye(N)),
    "gaps, and nodes that move within their span": (GAPPY, np.eye(N, Q)),
    "Student-t noise": (GAPPY, np.eye(N), 3.0),
    "the paper's sampler and noise": (GAPPY, np.eye(N), 3.0, "prior", False),
}


@pytest.mark.parametrize("path", PATHS)
def test_sweeps_keep_the_joint_distribution(path):
    assert inducing_drift(*PATHS[path]) < LIMIT


@pytest.mark.parametrize("path", PATHS)
def test_they_lose_it_if_the_prior_is_counted_twice(path):
    assert inducing_drift(*PATHS[path], widening=np.sqrt(2), replicates=25) > LIMIT


class GaussianMatrix(SimpleNamespace):
    """Independent entries, with a variance for each column."""

    def __init__(self, turned):
        matrix = turned.matrix()
        slope = -matrix / np.array([0.5, 1.0, 2.0])
        value = 0.5 * (matrix * slope).sum((1, 2)) + turned.log_jacobian()
        super().__init__(turned=turned, value=value, gradient=turned.gradient(slope))

    def moved(self, step):
        return GaussianMatrix(self.turned.moved(step))


def matrix_drift(rows, columns):
    rng = np.random.default_rng(3)
    before = rng.standard_normal((4000, rows, 3)) * np.sqrt([0.5, 1.0, 2.0])
    point = GaussianMatrix(
        Rotated.of(before, np.eye(rows, columns), rng.choice([-1.0, 1.0], (4000, min(rows, 3))), rng)
    )
    end, accepted = hamiltonian.transition(point, tuning(point.turned.size), 6, rng, 0.0)
    both = np.stack([before, np.where(accepted[:, None, None], end.turned.matrix(), before)], 1)
    return largest_drift(np.concatenate([both.reshape(4000, 2, -1), both[..., 0, :1] * both[..., 0, 1:]], 2))


@pytest.mark.parametrize(("rows", "columns"), [(2, 2), (4, 4), (6, 3)])
def test_trajectories_through_rotations_keep_a_gaussian_matrix_only_with_their_jacobian(rows, columns, monkeypatch):
    assert matrix_drift(rows, columns) < LIMIT
    monkeypatch.setattr(Rotated, "log_jacobian", lambda self: 0.0)
    assert matrix_drift(rows, columns) > LIMIT


def dense_drift(varying, moves=True, persists=False, widening=1.0, replicates=100):
    rng = np.random.default_rng(1)
    weights = Prior((Basis(KERNEL, X),), (Term(0, None), Term(0, 0), Term(1, None)), np.log([0.4, 0.3, 0.5]))
    weights = weights if varying else Prior((), weights.terms[::2], weights.log_variances[::2])
    own = Processes(X, GAPPY.T, (KERNEL,) * P, np.full(P, -1.0), np.full(P, -0.7), 0.3, pooled=False)
    nodes = Processes(X, np.ones((Q, N), bool), (KERNEL,) * Q, np.zeros(Q), np.full(Q, -1.0), 0.0, pooled=False)
    target, watched = DenseTarget(weights, own, nodes, moves), Watched.choose(GAPPY, rng)
    free = ~np.isin(np.arange(3 * (P + Q)), 3 * P + Q + np.arange(Q)) & moves  # the nodes' variances stay put
    tunings = {"nodes": tuning(free.sum() + P * sum(weights.sizes), frame=np.eye(P))} if moves else {}
    tunings |= {"weights": tuning(len(weights.parameters))} if varying and moves else {}

    def hyperparameters(anchor, num_lengthscales):
        """Lengthscales come last. Their own prior, N(0, 3²), is centred on the anchor too."""
        precision = ANCHOR_SD**-2 + (np.arange(len(anchor))[::-1] < num_lengthscales) / 9
        return widening * rng.standard_normal(len(anchor)) / np.sqrt(precision)

    def draw(processes):
        """Without their noise, and with it."""
        parts = zip(processes.kernels, np.exp(processes.log_variances), strict=True)
        roots = [np.linalg.cholesky(v * k.matrix(X)[0] + processes.offset) for k, v in parts]
        clean = np.array([root @ rng.standard_normal(N) for root in roots])
        return clean, clean + np.sqrt(processes.noise)[:, None] * rng.standard_normal(clean.shape)

    def shared(chain, values):
        return np.einsum("qnp,qn->np", functions(weights.at(chain["weight_parameters"]), chain["weights"]), values)

    def statistics(chain, values, cells, Y):
        parts = GAPPY * (Y - shared(chain, values)), chain["weights"], values, cells - Y[watched.rows, watched.outputs]
        of_weights = chain["weight_parameters"][: None if "weights" in tunings else 0]
        return np.concatenate([np.log([np.mean(p**2) for p in parts]), of_weights, chain["process_parameters"][free]])

    pairs = []
    for _ in range(replicates):
        offsets = np.append(hyperparameters(own.parameters, P), hyperparameters(nodes.parameters, Q))
        chain = {
            "weight_parameters": weights.parameters + ("weights" in tunings) * hyperparameters(weights.parameters, 1),
            "process_parameters": np.append(own.parameters, nodes.parameters) + free * offsets,
            "weights": widening * rng.standard_normal((P, sum(weights.sizes))),
            "signs": rng.choice([-1.0, 1.0], Q),
        }
        (g, noisy_g), (f, noisy_f) = map(draw, target.processes(chain))
        Y, cells = shared(chain, noisy_f) + noisy_g.T, (shared(chain, f) + g.T)[watched.rows, watched.outputs]
        sampler = target.sampler(Observations.group(X, np.where(GAPPY, Y, np.nan)), watched, 1)
        sampler.gradients = 10
        if persists:  # momentum and level belong to the joint distribution, so they too are drawn from it
            point = sampler.points(stacked([chain]), np.eye(P), rng)
            tunings["nodes"] = hamiltonian.persistent(tunings["nodes"], point, rng)
        chains, traces, _ = sampler.advance(stacked([chain]), tunings, rng, 0.0)
        after = last(sampler.draw(chains, rng))
        part = target.component(after)
        values = rng.multivariate_normal(part.mean.ravel(), part.covariance).reshape(Q, N)
        pairs.append((statistics(chain, noisy_f, cells, Y), statistics(after, values, traces["signal"][-1, -1], Y)))
    return largest_drift(pairs)


@pytest.mark.parametrize("path", [(True, True, False), (False, True, False), (False, True, True), (True, False, False)])
def test_sweeps_of_a_small_table_keep_the_joint_distribution_only_under_its_prior(path):
    assert dense_drift(*path) < LIMIT < dense_drift(*path, np.sqrt(2), 70)


def closed_form_error(sweep, seen, variance=1.0):
    """Without nodes each output is a Gaussian process regression. The largest error, in Monte Carlo standard errors."""
    rng, noise, scale, C = np.random.default_rng(2), np.array([0.5, 0.8, 1.2]), np.array([1.0, 0.6, 1.5]), 8
    Y, watched = np.where(seen, rng.normal(1.0, 1.0, (N, P)), np.nan), Watched.choose(COMPLETE, rng)
    prior = Prior((Basis(KERNEL, X),), (Term(0, 0),), np.log([variance]))
    target = InducingTarget((prior,), np.zeros(0), POOLS, True, np.zeros(P, int), None, sweep, False)
    chain = {"parameters": target.anchor, "log_ratios": np.log([noise / 0.7, scale])}
    sampler, draws = target.sampler(Observations.group(X, Y), watched, C), []
    chains, tunings = sampler.set_out(stacked([chain | {"weights": np.zeros((P, N)), "nodes": X[:, :0]}] * C), rng)
    for _ in range(60 if sweep == "prior" else 20):
        chains, traces, _ = sampler.advance(chains, tunings, rng, 0.0)
        draws.append(traces["signal"])

    errors, distances = [], np.sqrt(3) * np.abs(X - X.T) / KERNEL.lengthscales
    for row, output, own in zip(watched.rows, watched.outputs, np.concatenate(draws, 1).T, strict=True):
        K, rows = scale[output] * (1 + distances) * np.exp(-distances), seen[:, output]
        gain = np.linalg.solve(K[np.ix_(rows, rows)] + noise[output] * np.eye(rows.sum()), K[rows, row])
        z = (own.T - gain @ Y[rows, output]) / np.sqrt(K[row, row] - gain @ K[rows, row])
        errors += [moment.mean() / import_arviz().mcse(moment) for moment in (z, z**2 - 1)]
    return np.abs(errors).max()


@pytest.mark.parametrize(("sweep", "seen"), [("blocked", COMPLETE), ("blocked", GAPPY), ("prior", GAPPY)])
def test_draws_match_a_gaussian_process_regression_unless_the_prior_is_counted_twice(sweep, seen):
    assert closed_form_error(sweep, seen) < LIMIT < closed_form_error(sweep, seen, variance=0.5) / 2
