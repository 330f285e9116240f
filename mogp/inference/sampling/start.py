"""From a variational fit to the target and dispersed starts of the chains."""

import numpy as np
import tensorflow as tf

from mogp.algebra.linalg import tensor
from mogp.algebra.prior import Prior
from mogp.inference.levels import NOISE_FLOOR
from mogp.inference.observations import Observations
from mogp.inference.sampling import metropolis
from mogp.inference.sampling.inducing import SIDES, InducingTarget, to_arrays
from mogp.inference.sampling.likelihood import Likelihood
from mogp.inference.sampling.run import Plan, Run
from mogp.inference.sampling.seeds import Seeds, seed_from
from mogp.inference.sampling.state import LogLevels, Position
from mogp.inference.sampling.structured import StructuredTarget
from mogp.inference.sampling.sweeps import BlockedSweep
from mogp.inference.sampling.target import Arrays
from mogp.inference.sampling.watched import Watched
from mogp.inference.structured.fit import StructuredState
from mogp.inference.variational import State


def _free(prior: Prior, num_noise: int) -> np.ndarray:
    free = np.ones(num_noise + len(prior.parameters), bool)
    free[num_noise : num_noise + len(prior.terms)] = [term.learned for term in prior.terms]
    return free


def _inducing(
    state: State, data: Observations, plan: Plan, rng: np.random.Generator
) -> tuple[InducingTarget, Watched, list[Arrays]]:
    weights, nodes, levels = state.weights, state.nodes, state.weights.levels
    pools = [levels.noise[0], 1.0, 1.0]
    if levels.pools:
        pools = [levels.pools[0].centre, levels.pools[0].strength, levels.pools[1].strength]
    target = InducingTarget(
        tuple(side.features.prior for side in (weights, nodes) if side),
        nodes.log_noise if nodes else np.zeros(0),
        np.log(pools),
        levels.pools is not None,
        Likelihood.of(data, None).groups[np.argsort(data.order)],
        plan.freedom,
        plan.sampler,
        plan.moves_hyperparameters,
    )
    roots = [metropolis.walk_root(np.append(0.25 * data.num_cells, weights.slope[1]), _free(target.priors[0], 1))]
    if nodes:
        roots.append(metropolis.walk_root(nodes.slope[1], _free(target.priors[1], target.num_nodes)))
    watched = Watched.choose(np.ones(data.Y.shape, bool), rng)
    sampler, settle = target.sampler(data, watched), BlockedSweep(Likelihood.of(weights.data, None), None)
    fitted = LogLevels(
        tensor(np.log(np.maximum(levels.noise, NOISE_FLOOR))), tensor(np.log(levels.scale)), tensor(target.pools)
    )

    def start() -> Arrays:
        chain = {}
        for k, root in enumerate(roots):
            name, anchor = f"{SIDES[k]}_parameters", target.anchor(k)
            chain[name] = metropolis.dispersed(anchor, root, rng) if plan.moves_hyperparameters else anchor
            chain[f"{name}_root"] = root
        shift, chain["weight_parameters"][0] = abs(chain["weight_parameters"][0]), 0.0  # upwards, off the floor
        spread = np.sqrt(tf.linalg.diag_part(state.moments.covariance))
        drawn = state.moments.mean + 2 * spread * rng.standard_normal(spread.shape)
        inducing = nodes.mean if nodes else tensor(np.zeros((1, 0)))
        position, sides = (
            Position(weights.means, fitted.shifted(tensor([shift])), inducing, drawn),
            sampler.sides(chain),
        )
        # The fit's coefficients belong to its own kernels, so draw ones that suit this chain's.
        position = settle(position, sides, (), weights.data.Y, Seeds(seed_from(rng))).position
        if plan.freedom is not None:
            chain |= {"reference": position.signal(sides[0]).numpy(), "reference_noise": levels.noise}
        return chain | to_arrays(position)

    return target, watched, [start() for _ in range(plan.num_chains)]


def _structured(
    state: StructuredState, data: Observations, plan: Plan, rng: np.random.Generator
) -> tuple[StructuredTarget, Watched, list[Arrays]]:
    fit, prior = state.nodes, state.nodes.weights.features.prior
    target = StructuredTarget(prior, fit.own.processes, fit.nodes.processes, plan.moves_hyperparameters)
    watched = Watched.choose(target.own.seen.T, rng)
    parameters = fit.parameters[fit.offsets.size :]
    centre = {"weights": fit.weight_means, "weight_parameters": prior.parameters, "process_parameters": parameters}
    if not plan.moves_hyperparameters:
        laplace = np.zeros((len(fit.parameters), 1))
    else:
        laplace = target.sampler(data, watched).collapsed(centre).laplace_root()
    weight_root = metropolis.walk_root(np.full(len(prior.parameters), len(data.order)), _free(prior, 0))
    roots = {"process_root": laplace * laplace.shape[1] ** (-1 / 6), "weight_root": weight_root}

    def start() -> Arrays:
        moved = metropolis.dispersed(fit.parameters, laplace, rng)[fit.offsets.size :]
        spread = np.sqrt(tf.linalg.diag_part(fit.weights.covariances))
        weights = fit.weight_means + 2 * spread * rng.standard_normal(spread.shape)
        return centre | roots | {"weights": weights, "process_parameters": moved}

    return target, watched, [start() for _ in range(plan.num_chains)]


def begin(state: State | StructuredState, data: Observations, plan: Plan, rng: np.random.Generator) -> Run:
    """A run that has yet to make its first sweep. `state` may have been fitted to `data` without its outliers."""
    if isinstance(state, StructuredState):
        return Run.of(*_structured(state, data, plan, rng), data, state.bound, rng)
    return Run.of(*_inducing(state, data, plan, rng), data, state.bound, rng)
