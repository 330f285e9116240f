"""From a variational fit to a run whose chains are all at that fit, and have yet to set out."""

from dataclasses import replace

import numpy as np

from mogp.inducing.basis import Basis, coincide
from mogp.inference.dense.nodes import DenseState
from mogp.inference.mcmc.dense import DenseTarget
from mogp.inference.mcmc.inducing import InducingTarget
from mogp.inference.mcmc.robust import Cleaned
from mogp.inference.mcmc.run import Run, SamplerSettings, digest
from mogp.inference.mcmc.target import Arrays, Target, stacked
from mogp.inference.mcmc.watched import Watched
from mogp.inference.plan import SAMPLED_EXACT_INPUTS, SAMPLED_PATTERNS
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.fit import SparseState


class ChainStarts:
    def __init__(self, data: Observations, options: SamplerSettings, rng: np.random.Generator) -> None:
        self._data, self._options, self._rng = data, options, rng

    def _run(self, target: Target, eligible: np.ndarray, chain: Arrays, bound: float) -> Run:
        watched, chains = Watched.choose(eligible, self._rng), stacked([chain] * self._options.num_chains)
        return Run(target, watched, chains, digest(self._data), bound, int(self._rng.integers(2**62)))

    def dense(self, state: DenseState) -> Run:
        prior, outputs, nodes = state.weights.features.prior, state.outputs.processes, state.nodes.processes
        chain = {"weights": state.weight_means, "weight_parameters": prior.parameters}
        chain["process_parameters"] = np.append(outputs.parameters, nodes.parameters)
        target = DenseTarget(prior, outputs, nodes, self._options.moves_hyperparameters)
        return self._run(target, outputs.seen.T, chain, state.bound)

    def sparse(self, state: SparseState, fixed_points: bool, cleaned: Cleaned | None) -> Run:
        """`state` may have been fitted without the outliers, and in the units of `cleaned`.

        `fixed_points` says that the user chose the number of inducing points.
        """
        data, options, fit, bound = self._data, self._options, state.snapshot(), state.bound
        priors, (noise, scale, pools) = tuple(filter(None, (fit.weights, fit.nodes))), vars(fit.noise_scale).values()
        v = np.asarray(state.weights.means)[np.argsort(state.weights.data.order)]
        inputs = np.unique(data.X, axis=0)
        if options.moves_hyperparameters and not fixed_points and len(inputs) <= SAMPLED_EXACT_INPUTS:
            # The fit's points come first, so that its coefficients keep their meaning.
            priors = tuple(replace(p, bases=tuple(_on_all(basis, inputs) for basis in p.bases)) for p in priors)
            parts = zip(np.split(v, np.cumsum(fit.weights.sizes)[:-1], 1), priors[0].sizes, strict=True)
            v = np.hstack([np.pad(part, [(0, 0), (0, size - part.shape[1])]) for part, size in parts])
        logs = np.log([pools[0].centre, pools[0].strength, pools[1].strength] if pools else [noise[0], 1.0, 1.0])
        groups = data.groups[np.argsort(data.order)] * (len(data.sizes) <= SAMPLED_PATTERNS)
        settings = options.freedom, options.sampler, options.moves_hyperparameters
        target = InducingTarget(priors, fit.log_node_noise, logs, pools is not None, groups, *settings)
        if cleaned and options.freedom:
            bound -= float(data.counts @ np.log(cleaned.units[1, data.order]))
            target = replace(target, units=cleaned.units, set_aside=cleaned.set_aside(options.freedom))
        mean, covariance = fit.moments
        # The mean is smoother than the nodes' noise allows, so it would give their curvature wrongly.
        nodes = mean + np.sqrt(covariance.diagonal(0, 1, 2)) * self._rng.standard_normal(mean.shape)
        log_ratios = np.log([np.maximum(noise, NOISE_FLOOR) / np.exp(logs[0]), scale])
        chain = {"parameters": target.anchor, "log_ratios": log_ratios, "weights": v, "nodes": nodes}
        return self._run(target, np.ones(data.Y.shape, bool), chain, bound)


def _on_all(basis: Basis, inputs: np.ndarray) -> Basis:
    return Basis(basis.kernel, np.vstack([basis.points, inputs[~coincide(inputs, basis.points).any(1)]]))
