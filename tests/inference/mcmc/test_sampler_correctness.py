"""The samplers against the joint distribution (Geweke 2004) and against a posterior known in closed form.

Parameters drawn from the prior are a draw from the posterior given the table that they generate. So sweeps that
start there must leave every statistic of parameters and table with the distribution that it had.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features, Prior, Term
from mogp.inducing.processes import Processes
from mogp.inference.mcmc import collapsed, conditionals, dense, hamiltonian, likelihood, metropolis, sweeps
from mogp.inference.mcmc.diagnostics import import_arviz
from mogp.inference.mcmc.inducing import COLLAPSED, InducingTarget
from mogp.inference.mcmc.rotation import Rotated
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.kernels.stationary import Stationary

N, P, Q = 5, 3, 2
X = np.linspace(-1, 1, N)[:, None]
SEEN = np.ones((N, P), bool)
SEEN[[1, 2], 0] = SEEN[4, 2] = False
KERNEL = Stationary.for_inputs(X, "Matern32")
ANCHOR_SD = 0.4  # the default's tails hold tables on which nothing can be told from rounding
POOLS = np.log([0.7, 12.0, 15.0])  # as much noise as signal, so that the prior matters
REPLICATES = 120
LIMIT = 4.0  # standard errors


@pytest.fixture(autouse=True)
def narrow_anchor(monkeypatch):
    monkeypatch.setattr(metropolis, "ANCHOR_SD", ANCHOR_SD)


def count_the_prior_twice(monkeypatch):
    step = sweeps.elliptical_slice
    monkeypatch.setattr(
        sweeps, "elliptical_slice", lambda f, z, seed: step(lambda z: f(z) - 0.5 * tf.reduce_sum(z * z, -1), z, seed)
    )
    monkeypatch.setattr(
        conditionals.WeightConditional,
        "variances",
        lambda self, levels: tf.exp(levels.scale) / (self._inflation(levels) + 1.0),
    )


def hyperparameters(anchor, num_lengthscales, rng):
    """Lengthscales come last. Their own prior, N(0, 3²), is centred on the anchor too."""
    precision = np.full(len(anchor), ANCHOR_SD**-2)
    precision[len(anchor) - num_lengthscales :] += 1 / 9
    return anchor + rng.standard_normal(len(anchor)) / np.sqrt(precision)


def functions(prior, coefficients):
    """[J, N, rows of coefficients]"""
    blocks = [block.numpy() for block in Features(prior, X).blocks]
    parts = np.split(coefficients, np.cumsum([block.shape[1] for block in blocks])[:-1], 1)
    return np.stack([block @ part.T for block, part in zip(blocks, parts, strict=True)])


def largest_drift(pairs):
    """In standard errors, of any statistic or its square. Statistics that never moved fail the test."""
    before, after = np.moveaxis(np.array(pairs), 1, 0)
    assert (before != after).any(0).all()
    centre = before.mean(0)
    changes = np.hstack([after - before, np.abs(after - centre) - np.abs(before - centre)])
    return np.abs(changes.mean(0) / changes.std(0)).max() * np.sqrt(len(changes))


def tuning(point, chain, step):
    """Trajectories' settings, which must not depend on the chain's position."""
    size = len(point.gradient) - point.num_whitened
    return chain | {"root": np.eye(size) + 0.05, "log_step": np.log(step)}


def random_signs(rng):
    return rng.choice([-1.0, 1.0], Q)


def collapsed_sweeps(target, chain, Y, watched, rng):
    """The chain after them, with its weights and inducing values as they are drawn for predictions; and the traces."""
    sampler = target.sampler(Observations.group(X, np.where(SEEN, Y, np.nan)), watched)
    sampler.trajectories = {0: (1.5, 10), 2: (1.0, 6)}
    own = {name: chain[name] for name in ("pools", "noise", "scale", "nodes")}
    own |= {"parameters": np.append(chain["weight_parameters"][1:], chain["node_parameters"]), "gaps": Y[~SEEN]}
    own |= {"frame": np.eye(N), "signs": random_signs(rng)}
    after, traces, _ = sampler.advance(tuning(sampler.point(own, rng), own, 0.15), rng, 0.0)
    draw = sampler.draw(after, rng)
    left = (np.sqrt(draw["variances"]) * rng.standard_normal(draw["variances"].shape)) @ draw["directions"][0].T
    return draw | after | {"weights": draw["means"] + left}, traces


def inducing_drift(sweep, freedom, replicates=REPLICATES):
    rng, exact, is_short = np.random.default_rng(0), Basis(KERNEL, X), sweep == COLLAPSED
    terms = Term(0, 0), Term(1, None), Term(1, 0), Term(2, None)
    weights = Prior((exact,), terms, np.log([0.4, 0.3, 0.2, 0.3]))
    nodes = Prior((exact if is_short else Basis(KERNEL, X[::2]),), (Term(0, 0), Term(1, 0)), np.log([0.8, 0.6]))
    target = InducingTarget((weights, nodes), np.log([0.2, 0.4]), POOLS, True, np.zeros(P), freedom, sweep, True)
    data, watched = Observations.group(X, np.where(SEEN, 0.0, np.nan)), Watched.choose(SEEN, rng)
    sampler, seen = target.sampler(data, watched), SEEN if is_short else SEEN[:, data.order]
    table = tf.Variable(data.Y)  # so that a new table needs no new trace
    if not is_short:
        sampler.likelihood = replace(sampler.likelihood, Y=table)
        sampler.sweep = replace(sampler.sweep, likelihood=sampler.likelihood)

    def signal(chain, nodes):
        W = functions(weights.at(chain["weight_parameters"][1:]), chain["weights"])
        return W[0] + np.einsum("qnp,nq->np", W[1:], nodes)

    def statistics(chain, Y):
        errors = (seen * (Y - signal(chain, chain["nodes"])) ** 2 * np.exp(-chain["noise"])).sum()
        sizes = np.mean(chain["weights"] ** 2 * np.exp(-chain["scale"])[:, None]), np.mean(chain["inducing"] ** 2)
        levels = chain["pools"], chain["noise"] - chain["pools"][0], chain["scale"]
        fit = np.log([errors, *sizes, *np.mean(chain["nodes"] ** 2, 0)])
        return np.concatenate([fit, *levels, chain["weight_parameters"][1:], chain["node_parameters"]])

    def of_traces(cells, gaps, Y):
        return np.log([np.mean(part**2) for part in (cells, cells - Y[watched.rows, watched.outputs], gaps)])

    pairs = []
    for _ in range(replicates):
        pools = hyperparameters(POOLS, 0, rng)
        noise, scale = (strength / rng.chisquare(strength, P) for strength in np.exp(pools[1:]))
        noise, node_parameters = noise * np.exp(pools[0]), hyperparameters(target.anchor(1), 1, rng)
        node_prior, u = nodes.at(node_parameters[Q:]), rng.standard_normal((1, sum(nodes.sizes)))
        spread = np.sqrt(np.exp(node_parameters[:Q]) + Features(node_prior, X).residual.numpy())
        clean = functions(node_prior, u)[..., 0].T
        chain = {
            "weight_parameters": np.append(0.0, hyperparameters(weights.parameters, 1, rng)),
            "weight_parameters_root": 0.2 * np.eye(6),
            "node_parameters": node_parameters,
            "node_parameters_root": 0.3 * np.eye(5),
            "pools": pools,
            "noise": np.log(noise),
            "scale": np.log(scale),
            "weights": rng.standard_normal((P, sum(weights.sizes))) * np.sqrt(scale)[:, None],
            "inducing": u,
            "nodes": clean + spread * rng.standard_normal((N, Q)),
            "reference": np.zeros((N, P)),
            "reference_noise": np.ones(P),
        }
        errors = rng.standard_normal((N, P))
        if freedom:
            errors = rng.standard_t(freedom, (N, P)) * np.sqrt((freedom + 1) / (freedom + 3))
        Y = signal(chain, chain["nodes"]) + errors * np.sqrt(noise)
        if is_short:
            after, traces = collapsed_sweeps(target, chain, Y, watched, rng)
            cells = signal(chain, clean)[watched.rows, watched.outputs]
            more = of_traces(cells, Y[~SEEN], Y), of_traces(traces["signal"][-1], after["gaps"], Y)
            pairs.append(np.hstack([(statistics(chain, Y), statistics(after, Y)), more]))
        else:
            table.assign(seen * Y)
            pairs.append((statistics(chain, Y), statistics(sampler.advance(chain, rng, 0.0).chain, Y)))
    return largest_drift(pairs)


def test_sweeps_of_a_short_table_keep_the_joint_distribution(monkeypatch):
    monkeypatch.setattr(collapsed, "BATCH", 4)
    assert inducing_drift(COLLAPSED, None) < LIMIT


def test_they_lose_it_if_the_prior_is_counted_twice(monkeypatch):
    monkeypatch.setattr(collapsed, "BATCH", 4)
    monkeypatch.setattr(metropolis, "ANCHOR_SD", ANCHOR_SD / np.sqrt(2))
    assert inducing_drift(COLLAPSED, None, replicates=100) > LIMIT


class GaussianMatrix(SimpleNamespace):
    """Independent entries, with a variance for each column."""

    num_whitened = 0

    def __init__(self, turned):
        matrix = turned.matrix()
        slope = -matrix / np.array([0.5, 1.0, 2.0])
        value = 0.5 * np.vdot(matrix, slope) + turned.log_jacobian()
        super().__init__(turned=turned, value=value, gradient=turned.gradient(slope))

    def moved(self, step):
        return GaussianMatrix(self.turned.moved(step))


@pytest.mark.parametrize("rows", [2, 4])
def test_trajectories_through_rotations_keep_a_gaussian_matrix(rows):
    rng, pairs = np.random.default_rng(3), []
    for _ in range(500):
        matrix = rng.standard_normal((rows, 3)) * np.sqrt([0.5, 1.0, 2.0])
        chain = {"frame": np.eye(rows), "signs": rng.choice([-1.0, 1.0], min(rows, 3))}
        point = GaussianMatrix(Rotated.of(matrix, chain, rng))
        after = hamiltonian.transition(point, tuning(point, chain, 0.25), 1.5, 6, rng, 0.0).turned.matrix()
        pairs.append([np.append(own, own[0, 0] * own[0, 1:]) for own in (matrix, after)])
    assert largest_drift(pairs) < LIMIT


@pytest.mark.parametrize(
    ("sweep", "freedom", "most_patterns"), [("blocked", None, 16), ("blocked", 3.0, 1), ("prior", 3.0, 16)]
)
def test_sweeps_keep_the_joint_distribution(sweep, freedom, most_patterns, monkeypatch):
    monkeypatch.setattr(likelihood, "SAMPLED_PATTERNS", most_patterns)
    monkeypatch.setattr("mogp.inference.mcmc.inducing.BATCH", 6)
    assert inducing_drift(sweep, freedom) < LIMIT


@pytest.mark.parametrize("sweep", ["blocked", "prior"])
def test_the_joint_distribution_is_lost_if_the_prior_is_counted_twice(sweep, monkeypatch):
    count_the_prior_twice(monkeypatch)
    assert inducing_drift(sweep, None, replicates=25) > LIMIT


def dense_drift(replicates, varying):
    rng = np.random.default_rng(1)
    weights = Prior((Basis(KERNEL, X),), (Term(0, None), Term(0, 0), Term(1, None)), np.log([0.4, 0.3, 0.5]))
    weights = weights if varying else Prior((), weights.terms[::2], weights.log_variances[::2])
    own = Processes(X, SEEN.T, (KERNEL,) * P, np.full(P, -1.0), np.full(P, -0.7), 0.3, pooled=False)
    nodes = Processes(X, np.ones((Q, N), bool), (KERNEL,) * Q, np.zeros(Q), np.full(Q, -1.0), 0.0, pooled=False)
    target, watched = dense.DenseTarget(weights, own, nodes, True), Watched.choose(SEEN, rng)

    def covariances(processes):
        parts = zip(processes.kernels, np.exp(processes.log_variances), processes.noise, strict=True)
        return [v * k.matrix(X)[0] + processes.offset + noise * np.eye(N) for k, v, noise in parts]

    def draw(processes):
        return np.array([np.linalg.cholesky(K) @ rng.standard_normal(N) for K in covariances(processes)])

    def shared(chain):
        return np.einsum(
            "qnp,qn->np", functions(weights.at(chain["weight_parameters"]), chain["weights"]), chain["nodes"]
        )

    def statistics(chain, Y):
        sizes = [np.mean(part**2) for part in (SEEN * (Y - shared(chain)), chain["weights"], chain["nodes"])]
        sampled = np.delete(chain["process_parameters"], len(own.parameters) + Q + np.arange(Q))
        return np.concatenate([np.log(sizes), chain["weight_parameters"], sampled])

    pairs = []
    for _ in range(replicates):
        parameters = [hyperparameters(part.parameters, len(part.kernels), rng) for part in (own, nodes)]
        parameters[1][Q : 2 * Q] = nodes.log_variances  # these are not sampled
        chain = {
            "weight_parameters": hyperparameters(weights.parameters, len(weights.bases), rng),
            "weight_root": 0.3 * np.eye(len(weights.parameters)),
            "process_parameters": np.concatenate(parameters),
            "weights": rng.standard_normal((P, sum(weights.sizes))),
            "nodes": draw(nodes.at(parameters[1])),
            "frame": np.eye(P),
            "signs": random_signs(rng),
        }
        Y = shared(chain) + draw(own.at(parameters[0])).T
        sampler = target.sampler(Observations.group(X, np.where(SEEN, Y, np.nan)), watched)
        sampler.trajectories = {0: (1.5, 10)}
        point = sampler.point(chain, rng)
        pairs.append((statistics(chain, Y), statistics(sampler.advance(tuning(point, chain, 0.15), rng, 0.0).chain, Y)))
    return largest_drift(pairs)


@pytest.mark.parametrize("varying", [True, False])
def test_sweeps_of_a_small_table_keep_the_joint_distribution(varying, monkeypatch):
    monkeypatch.setattr(dense, "BATCH", 2)
    assert dense_drift(100, varying) < LIMIT


def closed_form_error(sweep):
    """Without nodes each output is a Gaussian process regression. The largest error, in Monte Carlo standard errors."""
    rng, noise, scale = np.random.default_rng(2), np.array([0.5, 0.8, 1.2]), np.array([1.0, 0.6, 1.5])
    Y = np.where(SEEN, rng.normal(1.0, 1.0, (N, P)), np.nan)
    data, watched = Observations.group(X, Y), Watched.choose(np.ones((N, P), bool), rng)
    prior = Prior((Basis(KERNEL, X),), (Term(0, 0),), np.zeros(1))
    target = InducingTarget((prior,), np.zeros(0), POOLS, True, np.zeros(P), None, sweep, False)
    chain = {"weight_parameters": target.anchor(0), "pools": POOLS, "weights": np.zeros((P, N))}
    chain |= {"noise": np.log(noise[data.order]), "scale": np.log(scale[data.order])}
    chain |= {"inducing": np.zeros((1, 0)), "nodes": np.zeros((N, 0))}
    sampler, draws = target.sampler(data, watched), []
    for _ in range(400 if sweep == "prior" else 150):
        chain, traces, _ = sampler.advance(chain, rng, 0.0)
        draws.append(traces["signal"])

    errors, distances = [], np.sqrt(3) * np.abs(X - X.T) / KERNEL.lengthscales
    for row, output, own in zip(watched.rows, watched.outputs, np.concatenate(draws[10:]).T, strict=True):
        K, seen = scale[output] * (1 + distances) * np.exp(-distances), SEEN[:, output]
        gain = np.linalg.solve(K[np.ix_(seen, seen)] + noise[output] * np.eye(seen.sum()), K[seen, row])
        z = (own - gain @ Y[seen, output]) / np.sqrt(K[row, row] - gain @ K[seen, row])
        errors += [moment.mean() / import_arviz().mcse(moment[None]) for moment in (z, z**2 - 1)]
    return np.abs(errors).max()


@pytest.mark.parametrize(("sweep", "most_patterns"), [("blocked", 16), ("blocked", 1), ("prior", 16)])
def test_draws_match_a_gaussian_process_regression(sweep, most_patterns, monkeypatch):
    monkeypatch.setattr(likelihood, "SAMPLED_PATTERNS", most_patterns)
    assert closed_form_error(sweep) < LIMIT


@pytest.mark.parametrize("sweep", ["blocked", "prior"])
def test_draws_miss_the_regression_if_the_prior_is_counted_twice(sweep, monkeypatch):
    count_the_prior_twice(monkeypatch)
    assert closed_form_error(sweep) > 2 * LIMIT
