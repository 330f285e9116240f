"""Chains in the model on inducing points, for tables of any size and either kind of noise."""

from dataclasses import dataclass

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.mcmc import hamiltonian
from mogp.inference.mcmc.cells import Cells, Completed, squared_scale
from mogp.inference.mcmc.densities import ChainModel, FixedValues, WithoutNodes, WithoutWeights, variances
from mogp.inference.mcmc.elliptical import elliptical_slice
from mogp.inference.mcmc.features import ChainFeatures
from mogp.inference.mcmc.nodes import IntegratedNodes, NodePrior, node_sites
from mogp.inference.mcmc.rotation import Rotated, principal_frame
from mogp.inference.mcmc.target import BATCH, Advance, Arrays, Sampler, Tunings, quarter_orbit, schedule, stacked
from mogp.inference.mcmc.watched import Watched
from mogp.inference.mcmc.weights import Design, draw_weights
from mogp.inference.plan import MASS_NODE_VALUES, MASS_OUTPUTS, sampled_gradients
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.sites import NodeSites
from mogp.linalg.devices import current_backend
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.weights import WeightPosterior

SWEEPS = ("blocked", "prior")


@dataclass(frozen=True)
class InducingTarget:
    """The priors at the variational fit's hyperparameters."""

    priors: tuple[Prior, ...]  # the weights', then the nodes' if there are any
    log_node_noise: np.ndarray  # [Q]
    pools: np.ndarray  # logs of the noise's centre and strength, and of the scales' strength [3]
    pooled: bool  # otherwise every noise variance is the centre, and every scale is 1
    groups: np.ndarray  # [P]: outputs whose mean processes share an eigenbasis in a stored draw
    freedom: float | None
    sweep: str  # one of SWEEPS
    moves_hyperparameters: bool
    units: np.ndarray | None = None  # the chains see each output less a centre, over a scale [2, P]
    set_aside: np.ndarray | None = None  # outliers that they see as gaps [N, P]

    @property
    def num_nodes(self) -> int:
        return len(self.log_node_noise)

    @property
    def anchor(self) -> np.ndarray:
        """In `ChainModel`'s order."""
        weights, *nodes = (prior.parameters for prior in self.priors)
        return np.concatenate([self.pools[:1], weights, self.log_node_noise, *nodes])

    def sampler(self, data: Observations, watched: Watched, num_chains: int) -> Sampler:
        return InducingSampler(self, data, watched, num_chains)

    def noise(self, draw: Arrays) -> np.ndarray:
        return draw["noise"] if self.freedom is None else squared_scale(draw["noise"], self.freedom)

    def component(self, draw: Arrays) -> NetworkPosterior:
        prior, nodes = self.priors[0].at(draw["weight_parameters"][1:]), None
        moments = draw["means"], draw["variances"], draw["directions"]
        weights = WeightPosterior(prior, *moments, self.groups, draw["scale"])
        if self.num_nodes:
            log_noise, rest = np.split(draw["node_parameters"], [self.num_nodes])
            prior = self.priors[1].at(rest)
            certain = tuple(np.zeros((size, size)) for size in prior.sizes)
            zeros = np.zeros((*draw["nodes"].shape, self.num_nodes))
            nodes = NodePosterior(prior, draw["inducing"], certain, np.exp(log_noise), draw["nodes"], zeros, zeros)
        return NetworkPosterior(weights, nodes, draw["noise"] * (self.freedom is None))


def _chosen(accepted: np.ndarray, new: Arrays, old: Arrays) -> Arrays:
    return {name: np.where(accepted, new[name].T, values.T).T for name, values in old.items()}


class InducingSampler:
    """A chain holds `ChainModel`'s parameters, the variances' log ratios, the weights' coefficients, u and f̂."""

    draw_worth = 1

    def __init__(self, target: InducingTarget, data: Observations, watched: Watched, num_chains: int) -> None:
        self._target, self._watched, (Y, seen) = target, watched, (part.T for part in data.in_given_order())
        self.model = ChainModel(target.priors, target.anchor, data.X, num_chains, current_backend())
        self._has_gaps, seen = ~seen.all(1), seen if target.set_aside is None else seen & ~target.set_aside
        self._centre, self._unit = np.outer([0.0, 1.0], np.ones(Y.shape[1])) if target.units is None else target.units
        standard = np.ascontiguousarray((Y - self._centre) / self._unit * seen)
        self.cells = Cells(standard, 1.0 * seen[None], target.freedom)
        (N, P), sizes = Y.shape, [sum(prior.sizes) for prior in target.priors]
        self._strengths = np.exp(target.pools[1:, None]) if target.pooled else None
        # The log of a variance that n values measure has the variance 2 / n.
        self._spreads = np.sqrt(2 / (np.exp(target.pools[1:, None]) + np.array([[N], [0.5 * min(N, sizes[0])]])))
        self.gradients = sampled_gradients(sum(size**2 * (2 * N + size) for size in sizes) + N * P * sizes[0])

    def _squares(self, chains: Arrays, design: Design) -> np.ndarray:
        """The squared errors that the likelihood sees [C, N, P]."""
        errors = self.cells.Y - design.signal(chains["weights"])
        return np.square(errors) + design.residual * variances(chains)[1][:, None]

    def _noise(self, chains: Arrays, features: ChainFeatures, rng: np.random.Generator) -> tuple[Arrays, Cells]:
        """Draws the precisions of Student-t noise, and then each output's σ²."""
        moves = self._target.moves_hyperparameters and self._strengths is not None
        if self.cells.freedom is None and not moves:
            return chains, self.cells
        squares = self._squares(chains, Design(features, chains["nodes"]))
        cells, log_ratios = self.cells.reweighed(squares, variances(chains)[0], rng), chains["log_ratios"].copy()
        if moves:
            strength, counts = np.exp(self._target.pools[1]), self.cells.precisions.sum(1)
            total = strength + (cells.precisions * squares).sum(1) * np.exp(-chains["parameters"][:, :1])
            log_ratios[:, 0] = np.log(total / rng.chisquare(strength + counts, total.shape))
        return chains | {"log_ratios": log_ratios}, cells

    def without_weights(
        self, chains: Arrays, cells: Cells, frame: np.ndarray | None, rng: np.random.Generator
    ) -> WithoutWeights:
        """The nodes move in this frame, if there is one."""
        model, table, rotated = self.model, Completed(cells.Y[None], 1.0, 0.0, 0.0), None
        if not cells.are_alike:
            signal = Design(model.weights(chains["parameters"]), chains["nodes"]).signal(chains["weights"])
            table = cells.completed(signal, variances(chains)[0], rng)
        if frame is not None:
            rotated = Rotated.of(chains["nodes"] * model.amplitudes, frame, chains["signs"], rng)
        return WithoutWeights(FixedValues(model, cells, table, self._strengths, self._spreads), chains, rotated)

    def _sites(self, chains: Arrays, cells: Cells, features: ChainFeatures) -> NodeSites:
        noise, scale = variances(chains)
        return node_sites(features, chains["weights"], cells, noise, scale, self.model.num_nodes)

    def set_out(self, chains: Arrays, rng: np.random.Generator) -> tuple[Arrays, Tunings]:
        (C, N, Q), P, tunings = chains["nodes"].shape, self.cells.Y.shape[1], {}
        features = self.model.weights(chains["parameters"])
        cells = self._noise(chains, features, rng)[1]
        chains = chains | {"signs": np.ones((C, min(N, Q))), "inducing": np.zeros((C, 1, 0))}
        chains = self._with_weights(chains, cells, features, rng)
        if self._target.moves_hyperparameters:
            frame = {}
            if 0 < Q * min(N, Q) <= MASS_NODE_VALUES:
                frame["frame"] = principal_frame(chains["nodes"][0] * self.model.amplitudes, N * Q <= MASS_NODE_VALUES)
            point = self.without_weights(chains, cells, frame.get("frame"), rng)
            tunings["weights"] = hamiltonian.laplace_tuning(point, 2 * P * (self._target.pooled and P > MASS_OUTPUTS))
            tunings["weights"] |= frame
            if Q:
                sites = self._sites(chains, cells, features)
                tunings["nodes"] = hamiltonian.laplace_tuning(WithoutNodes(self.model, chains, sites))
            chains = hamiltonian.dispersed(point, tunings["weights"], rng).chains
        return self._blocked_sweep(chains, cells, *self._priors(chains), rng), tunings

    def _priors(self, chains: Arrays) -> tuple[ChainFeatures, NodePrior | None]:
        parameters = chains["parameters"]
        return self.model.weights(parameters), self.model.nodes(parameters) if self.model.num_nodes else None

    def _with_weights(self, chains: Arrays, cells: Cells, features: ChainFeatures, rng: np.random.Generator) -> Arrays:
        noise, scale = variances(chains)
        return chains | {"weights": draw_weights(Design(features, chains["nodes"]), cells, noise, scale, rng)}

    def _blocked_sweep(
        self, chains: Arrays, cells: Cells, features: ChainFeatures, prior: NodePrior | None, rng: np.random.Generator
    ) -> Arrays:
        """Each block's ellipse is its Gaussian conditional, which leaves a slice nothing to correct."""
        chains = self._with_weights(chains, cells, features, rng)
        if prior:
            chains["inducing"], chains["nodes"] = IntegratedNodes(prior, self._sites(chains, cells, features)).draw(rng)
        return chains

    def _prior_sweep(
        self, chains: Arrays, features: ChainFeatures, prior: NodePrior | None, rng: np.random.Generator
    ) -> tuple[Arrays, float]:
        """The sampler of Wilson, Knowles and Ghahramani (2012): one ellipse from the prior over weights and nodes."""
        (noise, scale), parts = variances(chains), [chains["weights"], chains["inducing"], chains["nodes"]]
        parts[0] = parts[0] / np.sqrt(scale)[..., None]
        if prior:
            parts[2] = (parts[2] - prior.features.functions(parts[1])) / np.sqrt(prior.noise_by_row)

        def placed(z: np.ndarray) -> Arrays:
            flat = np.split(z, np.cumsum([part[0].size for part in parts[:2]]), 1)
            v, u, nodes = (values.reshape(part.shape) for values, part in zip(flat, parts, strict=True))
            nodes = prior.features.functions(u) + nodes * np.sqrt(prior.noise_by_row) if prior else nodes
            return chains | {"weights": v * np.sqrt(scale)[..., None], "inducing": u, "nodes": nodes}

        def log_likelihood(z: np.ndarray) -> np.ndarray:
            trial = placed(z)
            return self.cells.log_likelihood(self._squares(trial, Design(features, trial["nodes"])), noise)

        z, capped = elliptical_slice(log_likelihood, np.hstack([part.reshape(len(noise), -1) for part in parts]), rng)
        return placed(z), float(capped.mean())

    def advance(self, chains: Arrays, tunings: Tunings, rng: np.random.Generator, rate: float) -> Advance:
        steps = schedule(tunings["weights"], self.gradients) if tunings else {}
        priors, traces, capped = self._priors(chains), [], 0.0
        for sweep in range(BATCH):
            chains, cells = self._noise(chains, priors[0], rng)
            if sweep in steps:
                point = self.without_weights(chains, cells, tunings["weights"].get("frame"), rng)
                end, accepted = hamiltonian.transition(point, tunings["weights"], steps[sweep], rng, rate)
                chains = _chosen(accepted, end.chains, chains)
                if not sweep and "nodes" in tunings:  # for noise in the nodes that is too faint to be seen in f̂
                    chains = self._move_without_nodes(chains, cells, tunings["nodes"], rng, rate)
                priors = self._priors(chains)
            if sweep in steps or self._target.sweep == "blocked":
                chains = self._blocked_sweep(chains, cells, *priors, rng)
            if self._target.sweep == "prior":
                chains, share = self._prior_sweep(chains, *priors, rng)
                capped += share / BATCH
            traces.append(self._watch(chains, *priors))
        return Advance(chains, stacked(traces, 1), capped)

    def _move_without_nodes(
        self, chains: Arrays, cells: Cells, tuning: hamiltonian.Tuning, rng: np.random.Generator, rate: float
    ) -> Arrays:
        """The weights, which have been integrated out, are drawn first, and the nodes afterwards."""
        features = self.model.weights(chains["parameters"])
        chains = self._with_weights(chains, cells, features, rng)
        sites = self._sites(chains, cells, features)
        steps = quarter_orbit(tuning, self.gradients)
        end, accepted = hamiltonian.transition(WithoutNodes(self.model, chains, sites), tuning, steps, rng, rate)
        chains = _chosen(accepted, end.chains, chains)
        return chains | {"nodes": IntegratedNodes(self.model.nodes(chains["parameters"]), sites).draw(rng)[1]}

    def _watch(self, chains: Arrays, features: ChainFeatures, prior: NodePrior | None) -> Arrays:
        (rows, outputs, partners), noise = vars(self._watched).values(), variances(chains)[0] * self._unit**2
        W, others = (
            features.functions(chains["weights"][:, chosen], rows[: len(chosen)]) * self._unit[chosen, None]
            for chosen in (outputs, partners)
        )
        first, node_noise = W.shape[2] - self.model.num_nodes, prior.noise if prior else noise[:, :0]
        clean = prior.features.functions(chains["inducing"])[:, rows] if prior else W[..., :0]
        if (nu := self._target.freedom) is not None:
            noise = squared_scale(noise, nu) * (nu / (nu - 2))
        signal = self._centre[outputs] + W[..., :first].sum(2) + (W[..., first:] * clean).sum(2)
        traces = {"signal": signal, "hyperparameters": chains["parameters"][:, self.model.free]}
        return traces | self._watched.noise(W[..., first:], others[..., first:], node_noise, noise)

    def _without_mean_process(self, chains: Arrays, features: ChainFeatures, rng: np.random.Generator) -> Arrays:
        """The coefficients' distribution, with the mean process's given all else not drawn.

        Among thousands of outputs, or in a long gap, no stored draw of it would come near a new row.
        """
        (noise, scale), means, groups = variances(chains), chains["weights"].copy(), self._target.groups
        Phi, design = np.asarray(features.blocks[0]), Design(features, chains["nodes"])
        size, filled = Phi.shape[2], self.cells.completed(design.signal(means), noise, rng).Y
        means[..., :size] = 0.0
        errors, spreads, directions = filled - design.signal(means), np.empty((*noise.shape, size)), []
        for outputs in (groups == group for group in range(groups.max() + 1)):
            rows = Phi * self.cells.precisions[..., outputs].max(2, keepdims=True)
            values, U = np.linalg.eigh(rows.swapaxes(1, 2) @ rows)
            d = 1 / (1 / scale[:, outputs, None] + np.maximum(values, 0.0)[:, None] / noise[:, outputs, None])
            rotated = errors[..., outputs].swapaxes(1, 2) @ rows @ U * d / noise[:, outputs, None]
            means[:, outputs, :size], spreads[:, outputs] = rotated @ U.swapaxes(1, 2), d
            directions.append(np.pad(U, [(0, 0), (0, means.shape[2] - size), (0, 0)]))
        return {"means": means, "variances": spreads, "directions": np.stack(directions, 1)}

    def draw(self, chains: Arrays, rng: np.random.Generator) -> Arrays:
        model, target, parameters = self.model, self._target, chains["parameters"]
        if target.freedom is None and target.priors[0].num_functions > target.num_nodes:
            draw = self._without_mean_process(chains, model.weights(parameters), rng)
        else:
            v = chains["weights"] * self._unit[:, None]
            v[..., 0] += self._centre  # the mean process's constant has unit variance; without one, centres are zero
            directions = np.zeros((len(v), target.groups.max() + 1, v.shape[2], 0))
            draw = {"means": v, "variances": v[..., :0], "directions": directions}
        draw["noise"], draw["scale"] = variances(chains) * self._unit**2
        draw["weight_parameters"] = np.hstack([parameters[:, :1], model.of_weights(parameters)])
        draw["node_parameters"] = parameters[:, model.split :]
        return draw | {"inducing": chains["inducing"], "nodes": chains["nodes"][:, self._has_gaps]}
