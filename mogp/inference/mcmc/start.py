"""From a variational fit to the target, and to the chains' starts: each from a fit of its own, dispersed further."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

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
from mogp.inference.mcmc.run import Run, SamplerSettings, digest
from mogp.inference.mcmc.seeds import Seeds, seed_from
from mogp.inference.mcmc.state import LogVariances, Position, Side
from mogp.inference.mcmc.sweeps import BlockedSweep
from mogp.inference.mcmc.target import Arrays, Target
from mogp.inference.mcmc.watched import Watched
from mogp.inference.plan import collapses_weights
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState
from mogp.kernels.stacks import are_quick
from mogp.linalg.batched import tensor


def _log_variances(fit: SparseState) -> Arrays:
    fitted = fit.weights.noise_scale
    pools = [fitted.noise[0], 1.0, 1.0]
    if fitted.pools:
        pools = [fitted.pools[0].centre, fitted.pools[0].strength, fitted.pools[1].strength]
    return {
        "noise": np.log(np.maximum(fitted.noise, NOISE_FLOOR)),
        "scale": np.log(fitted.scale),
        "pools": np.log(pools),
    }


def _parameters(fit: SparseState) -> list[np.ndarray]:
    """Of each side, as `InducingTarget` orders them."""
    return [np.append(0.0, fit.weights.parameters), *([fit.nodes.parameters] if fit.nodes else [])]


@dataclass(frozen=True)
class ChainStarts:
    """Makes runs that have yet to take their first sweep."""

    data: Observations
    options: SamplerSettings
    rng: np.random.Generator

    def _run(self, target: Target, watched: Watched, chains: list[Arrays], bound: float) -> Run:
        return Run(target, watched, tuple(chains), digest(self.data), bound, int(self.rng.integers(2**62)))

    def _fits(self, first: Any, another: Callable) -> list:
        others = range(1, self.options.num_chains)
        return [first, *(another(first, self.rng) if self.options.moves_hyperparameters else first for _ in others)]

    def _nodes(self, fit: SparseState) -> tf.Tensor:
        spread = np.sqrt(tf.linalg.diag_part(fit.moments.covariance))
        return tensor(fit.moments.mean + 2 * spread * self.rng.standard_normal(spread.shape))

    def dense(self, state: DenseState) -> Run:
        prior, chains = state.weights.features.prior, []
        target = DenseTarget(prior, state.outputs.processes, state.nodes.processes, self.options.moves_hyperparameters)
        root = metropolis.walk_root(np.full(len(prior.parameters), len(self.data.order)), learned(prior))
        spread = np.sqrt(state.weights.covariances.diagonal(0, 1, 2))
        for fit in self._fits(state, another_dense_fit):
            # The nodes' variances are not sampled, so the weights take over any change in them.
            nodes, change = fit.nodes.processes, fit.nodes.processes.log_variances - target.nodes.log_variances
            nodes = replace(nodes, log_variances=target.nodes.log_variances, log_noise=nodes.log_noise - change)
            factors = np.repeat([np.exp(change[term.function] / 2) for term in prior.terms], prior.sizes)
            chain = {"weights": factors * (fit.weight_means + 2 * spread * self.rng.standard_normal(spread.shape))}
            chain["process_parameters"] = np.append(fit.outputs.processes.parameters, nodes.parameters)
            chains.append(chain | {"weight_parameters": prior.parameters, "weight_root": root})
        return self._run(target, Watched.choose(target.mean_processes.seen.T, self.rng), chains, state.bound)

    def sparse(self, state: SparseState, fixed_points: bool, cleaned: Cleaned | None) -> Run:
        """`state` may have been fitted without the outliers, and in the units of `cleaned`.

        `fixed_points` says that the user chose the number of inducing points.
        """
        data, options, weights, nodes, bound = self.data, self.options, state.weights, state.nodes, state.bound
        aside = cleaned.set_aside(options.freedom) if cleaned and options.freedom else None
        target = InducingTarget(
            tuple(side.features.prior for side in (weights, nodes) if side),
            nodes.log_noise if nodes else np.zeros(0),
            _log_variances(state)["pools"],
            weights.noise_scale.pools is not None,
            Likelihood.of(data, None, aside).groups[np.argsort(data.order)],
            options.freedom,
            options.sampler,
            options.moves_hyperparameters,
        )
        fits, watched = self._fits(state, another_fit), Watched.choose(np.ones(data.Y.shape, bool), self.rng)
        may_collapse = options.sampler == "blocked" and options.freedom is None and options.moves_hyperparameters
        is_quick = are_quick([basis.kernel for prior in target.priors for basis in prior.bases])
        if may_collapse and is_quick and not fixed_points and collapses_weights(data.shape, target.num_nodes):
            X = np.unique(data.X, axis=0)  # on so few rows, all of them can be inducing points
            priors = tuple(replace(p, bases=tuple(Basis(basis.kernel, X) for basis in p.bases)) for p in target.priors)
            target = replace(target, priors=priors, groups=0 * target.groups, sweep=COLLAPSED)
            return self._run(target, watched, list(map(self._collapsed_chain, fits)), bound)
        roots = [metropolis.walk_root(np.append(0.25 * data.num_cells, weights.slope[1]), learned(target.priors[0], 1))]
        if nodes:
            roots.append(metropolis.walk_root(nodes.slope[1], learned(target.priors[1], target.num_nodes)))
        sampler = InducingSampler(target, data, watched)
        chains = [self._inducing_chain(state, fit, roots, sampler) for fit in fits]
        if cleaned:
            bound -= float(data.counts @ np.log(cleaned.units[1, data.order]))
            target = replace(target, units=cleaned.units, set_aside=aside)
        return self._run(target, watched, chains, bound)

    def _collapsed_chain(self, fit: SparseState) -> Arrays:
        logs = _log_variances(fit)
        nodes = self._nodes(fit)
        features = fit.weights.features
        back = np.argsort(self.data.order)
        design = Side(features.blocks, features.residual, tensor([]), tensor(0.0)).design(nodes).numpy()
        gaps = (design @ np.asarray(fit.weights.means)[back].T)[~self.data.in_given_order()[1].T]
        chain = {"parameters": np.concatenate(_parameters(fit))[1:], "nodes": nodes.numpy(), "gaps": gaps}
        return chain | logs | {name: logs[name][back] for name in ("noise", "scale")}

    def _inducing_chain(
        self, first: SparseState, fit: SparseState, roots: list[np.ndarray], sampler: InducingSampler
    ) -> Arrays:
        """On the inducing points of the `first` fit, with `roots` for the hyperparameters' random walks."""
        chain: Arrays = {}
        for side, root, centre in zip(SIDES, roots, _parameters(fit), strict=False):
            moved = metropolis.dispersed(centre, root, self.rng) if self.options.moves_hyperparameters else centre
            chain |= {f"{side}_parameters": moved, f"{side}_parameters_root": root}
        shift, chain["weight_parameters"][0] = abs(chain["weight_parameters"][0]), 0.0  # upwards, off the floor
        logs = LogVariances(*map(tensor, _log_variances(fit).values())).shifted(tensor([shift]))
        inducing = first.nodes.mean if first.nodes else tensor(np.zeros((1, 0)))
        position, sides = Position(first.weights.means, logs, inducing, self._nodes(fit)), sampler.sides(chain)
        # The fit's coefficients belong to its own kernels, so draw ones that suit this chain's.
        gaussian = Likelihood.of(first.weights.data, None)
        position = BlockedSweep(gaussian, None)(position, sides, (), gaussian.Y, Seeds(seed_from(self.rng))).position
        if self.options.freedom is not None:
            chain |= {"reference": position.signal(sides[0]).numpy(), "reference_noise": fit.weights.noise_scale.noise}
        return chain | to_arrays(position)
