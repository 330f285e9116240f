"""From a variational fit to the target, and to the chains' starts: each from a fit of its own, dispersed further."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from mogp.inducing.basis import Basis
from mogp.inference.dense.nodes import DenseState
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.dense import DenseTarget
from mogp.inference.mcmc.dispersed import another_dense_fit, another_fit, learned
from mogp.inference.mcmc.inducing import COLLAPSED, SIDES, InducingSampler, InducingTarget, to_arrays
from mogp.inference.mcmc.likelihood import Likelihood
from mogp.inference.mcmc.robust import Cleaned
from mogp.inference.mcmc.run import Run, SamplerSettings
from mogp.inference.mcmc.seeds import Seeds, seed_from
from mogp.inference.mcmc.state import LogVariances, Position, Side
from mogp.inference.mcmc.sweeps import BlockedSweep
from mogp.inference.mcmc.target import Arrays
from mogp.inference.mcmc.watched import Watched
from mogp.inference.plan import collapses_weights
from mogp.inference.shared.noise_scale import NOISE_FLOOR, NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.kernels.stacks import are_quick
from mogp.linalg.batched import tensor

Starts = tuple[InducingTarget | DenseTarget, Watched, list[Arrays]]


def _is_collapsed(data: Observations, target: InducingTarget) -> bool:
    fits = collapses_weights(data.shape, target.num_nodes)
    return fits and are_quick([basis.kernel for prior in target.priors for basis in prior.bases])


def _log_variances(log_variances: NoiseScale) -> Arrays:
    pools = [log_variances.noise[0], 1.0, 1.0]
    if log_variances.pools:
        pools = [log_variances.pools[0].centre, log_variances.pools[0].strength, log_variances.pools[1].strength]
    logs = np.log(np.maximum(log_variances.noise, NOISE_FLOOR)), np.log(log_variances.scale), np.log(pools)
    return dict(zip(LogVariances._fields, logs, strict=True))


def _parameters(fit: SparseState) -> list[np.ndarray]:
    """Of each side, as `InducingTarget` orders them."""
    return [np.append(0.0, fit.weights.parameters), *([fit.nodes.parameters] if fit.nodes else [])]


def _nodes(fit: SparseState, rng: np.random.Generator) -> tf.Tensor:
    spread = np.sqrt(tf.linalg.diag_part(fit.moments.covariance))
    return tensor(fit.moments.mean + 2 * spread * rng.standard_normal(spread.shape))


def _collapsed(target: InducingTarget, fits: list[SparseState], data: Observations, rng: np.random.Generator) -> Starts:
    """On so few rows, all of them can be inducing points."""
    X, back, chains = np.unique(data.X, axis=0), np.argsort(data.order), []
    priors = tuple(replace(p, bases=tuple(Basis(basis.kernel, X) for basis in p.bases)) for p in target.priors)
    for fit in fits:
        log_variances, nodes, features = _log_variances(fit.weights.noise_scale), _nodes(fit, rng), fit.weights.features
        design = Side(features.blocks, features.residual, tensor([]), tensor(0.0)).design(nodes).numpy()
        gaps = (design @ np.asarray(fit.weights.means)[back].T)[~data.in_given_order()[1].T]
        chain = {"parameters": np.concatenate(_parameters(fit))[1:], "nodes": nodes.numpy(), "gaps": gaps}
        chains.append(chain | log_variances | {name: log_variances[name][back] for name in ("noise", "scale")})
    target = replace(target, priors=priors, groups=0 * target.groups, sweep=COLLAPSED)
    return target, Watched.choose(np.ones(data.Y.shape, bool), rng), chains


def _inducing(
    state: SparseState, data: Observations, options: SamplerSettings, rng: np.random.Generator, fixed_points: bool
) -> Starts:
    weights, nodes = state.weights, state.nodes
    target = InducingTarget(
        tuple(side.features.prior for side in (weights, nodes) if side),
        nodes.log_noise if nodes else np.zeros(0),
        _log_variances(weights.noise_scale)["pools"],
        weights.noise_scale.pools is not None,
        Likelihood.of(data, None).groups[np.argsort(data.order)],
        options.freedom,
        options.sampler,
        options.moves_hyperparameters,
    )
    fits = [
        state,
        *(another_fit(state, rng) if options.moves_hyperparameters else state for _ in range(1, options.num_chains)),
    ]
    may_collapse = options.sampler == "blocked" and options.freedom is None and options.moves_hyperparameters
    if may_collapse and not fixed_points and _is_collapsed(data, target):
        return _collapsed(target, fits, data, rng)
    roots = [metropolis.walk_root(np.append(0.25 * data.num_cells, weights.slope[1]), learned(target.priors[0], 1))]
    if nodes:
        roots.append(metropolis.walk_root(nodes.slope[1], learned(target.priors[1], target.num_nodes)))
    watched = Watched.choose(np.ones(data.Y.shape, bool), rng)
    sampler, settle = InducingSampler(target, data, watched), BlockedSweep(Likelihood.of(weights.data, None), None)

    def start(fit: SparseState) -> Arrays:
        chain: Arrays = {}
        for side, root, centre in zip(SIDES, roots, _parameters(fit), strict=False):
            moved = metropolis.dispersed(centre, root, rng) if options.moves_hyperparameters else centre
            chain |= {f"{side}_parameters": moved, f"{side}_parameters_root": root}
        shift, chain["weight_parameters"][0] = abs(chain["weight_parameters"][0]), 0.0  # upwards, off the floor
        log_variances = LogVariances(*map(tensor, _log_variances(fit.weights.noise_scale).values())).shifted(
            tensor([shift])
        )
        position = Position(
            weights.means, log_variances, nodes.mean if nodes else tensor(np.zeros((1, 0))), _nodes(fit, rng)
        )
        # The fit's coefficients belong to its own kernels, so draw ones that suit this chain's.
        sides = sampler.sides(chain)
        position = settle(position, sides, (), tensor(weights.data.Y), Seeds(seed_from(rng))).position
        if options.freedom is not None:
            chain |= {"reference": position.signal(sides[0]).numpy(), "reference_noise": fit.weights.noise_scale.noise}
        return chain | to_arrays(position)

    return target, watched, [start(fit) for fit in fits]


def _dense(state: DenseState, data: Observations, options: SamplerSettings, rng: np.random.Generator) -> Starts:
    prior = state.weights.features.prior
    target = DenseTarget(prior, state.outputs.processes, state.nodes.processes, options.moves_hyperparameters)
    root = metropolis.walk_root(np.full(len(prior.parameters), len(data.order)), learned(prior))
    spread = np.sqrt(tf.linalg.diag_part(state.weights.covariances))

    def start(number: int) -> Arrays:
        fit = another_dense_fit(state, rng) if number and options.moves_hyperparameters else state
        # The nodes' variances are not sampled, so the weights take over any change in them.
        nodes, change = fit.nodes.processes, fit.nodes.processes.log_variances - target.nodes.log_variances
        nodes = replace(nodes, log_variances=target.nodes.log_variances, log_noise=nodes.log_noise - change)
        factors = np.repeat([np.exp(change[term.function] / 2) for term in prior.terms], prior.sizes)
        return {
            "weights": factors * (fit.weight_means + 2 * spread * rng.standard_normal(spread.shape)),
            "weight_parameters": prior.parameters,
            "weight_root": root,
            "process_parameters": np.append(fit.outputs.processes.parameters, nodes.parameters),
        }

    return (
        target,
        Watched.choose(target.mean_processes.seen.T, rng),
        [start(number) for number in range(options.num_chains)],
    )


def begin(
    state: SparseState | DenseState,
    data: Observations,
    options: SamplerSettings,
    rng: np.random.Generator,
    fixed_points: bool = False,
    cleaned: Cleaned | None = None,
) -> Run:
    """A run that has yet to make its first sweep.

    `state` may have been fitted to `data` without its outliers, and in the units of `cleaned`. `fixed_points` says
    that the user chose the number of inducing points.
    """
    if isinstance(state, DenseState):
        return Run.of(*_dense(state, data, options, rng), data, state.bound, rng)
    target, watched, chains = _inducing(state, data, options, rng, fixed_points)
    if cleaned is None:
        return Run.of(target, watched, chains, data, state.bound, rng)
    assert isinstance(target, InducingTarget) and options.freedom is not None
    aside = cleaned.set_aside(options.freedom)
    groups = Likelihood.of(data, None, aside).groups[np.argsort(data.order)]
    bound = state.bound - float(data.counts @ np.log(cleaned.units[1, data.order]))
    target = replace(target, units=cleaned.units, set_aside=aside, groups=groups)
    return Run.of(target, watched, chains, data, bound, rng)
