"""Chains for a small table, in which each output's mean process has its own kernel and is integrated out.

Drawing the mean processes in turn with the nodes would mix slowly, since either can explain the same signal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mogp.inducing.prior import Features, Prior
from mogp.inducing.processes import Processes
from mogp.inference.dense.elbo import CollapsedELBO
from mogp.inference.dense.nodes import DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.weights import Coupling, DenseWeightUpdate
from mogp.inference.mcmc import hamiltonian
from mogp.inference.mcmc.dense_density import DenseCoordinates, DensePoint, DensePosition, SideBySide, WeightPriorPoint
from mogp.inference.mcmc.rotation import Rotated, principal_frame
from mogp.inference.mcmc.target import BATCH, Advance, Arrays, Tunings, quarter_orbit, schedule, stacked
from mogp.inference.mcmc.watched import Watched
from mogp.inference.plan import PERSISTENT_GRADIENTS, sampled_gradients
from mogp.inference.shared.observations import Observations
from mogp.linalg.backend import NUMPY
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.weights import WeightPosterior

_PERSISTENT_WORTH = 3  # those chains' draws differ only in well-determined parameters, and are slow to predict from
_ALPHA = "own"  # the key in saved draws of Λ_i (y_i - w_i f̂), the mean processes' coefficients


@dataclass(frozen=True)
class DenseTarget:
    """The priors at the variational fit's hyperparameters."""

    weights: Prior
    mean_processes: Processes
    nodes: Processes
    moves_hyperparameters: bool
    freedom = None

    @property
    def num_nodes(self) -> int:
        return len(self.nodes.kernels)

    def sampler(self, data: Observations, watched: Watched, num_chains: int) -> "DenseSampler":
        return DenseSampler(self, data, watched)

    def processes(self, draw: Arrays) -> tuple[Processes, Processes]:
        outputs, nodes = np.split(draw["process_parameters"], [len(self.mean_processes.parameters)])
        return self.mean_processes.at(outputs), self.nodes.at(nodes)

    def noise(self, draw: Arrays) -> np.ndarray:
        return self.processes(draw)[0].noise

    def component(self, draw: Arrays) -> DensePosterior:
        """The nodes stay integrated out: given a draw of them, a gap's tails would need thousands of draws."""
        means, (P, R), processes = draw["weights"], draw["weights"].shape, self.processes(draw)
        prior = self.weights.at(draw["weight_parameters"])
        weights = WeightPosterior(prior, means, np.zeros((P, 0)), np.zeros((1, R, 0)), np.zeros(P, int), np.ones(P))
        if (drawn := draw.get("nodes")) is not None:  # in the files of release 0.3.0
            return DensePosterior(weights, *processes, drawn, np.zeros((drawn.size, drawn.size)), draw[_ALPHA])
        moments = DenseWeights.known(Features(prior, self.nodes.X, NUMPY), means).moments(means)
        outputs, nodes = map(Precisions, processes)
        covariance = CollapsedELBO(0.0 * draw[_ALPHA], moments, outputs, nodes).covariance  # whatever Y is
        processes = outputs.with_jitter_as_noise(), nodes.with_jitter_as_noise()
        return DensePosterior(weights, *processes, draw["node_means"], covariance, draw[_ALPHA])


class DenseSampler:
    """A chain holds the weights' coefficients and both sets of parameters. The nodes are drawn where needed.

    Where no weight varies, their prior's variances stay put, as the nodes' do.
    """

    def __init__(self, target: DenseTarget, data: Observations, watched: Watched) -> None:
        self._target, self._X, self.Y, self._watched = target, data.X, data.in_given_order()[0], watched
        self._anchors, Q = (Precisions(target.mean_processes), Precisions(target.nodes)), target.num_nodes
        self.gradients = sampled_gradients((3 * (len(self.Y) + Q) + Q**3) * len(data.X) ** 3)
        # With constant weights, nothing is drawn between trajectories. On many rows, those are single steps.
        self._keeps_momentum = not target.weights.bases and self.gradients < PERSISTENT_GRADIENTS
        self.draw_worth = _PERSISTENT_WORTH if self._keeps_momentum else 1
        self._last: tuple[Arrays, list[DensePosition]] = {}, []

    def _position(self, features: Features, v: np.ndarray, parameters: np.ndarray) -> DensePosition:
        return DensePosition(self.Y, DenseWeights.known(features, v), v, parameters, self._anchors)

    def _positions(self, chains: Arrays) -> list[DensePosition]:
        if chains is self._last[0]:
            return self._last[1]
        features = (Features(self._target.weights.at(row), self._X, NUMPY) for row in chains["weight_parameters"])
        return list(map(self._position, features, chains["weights"], chains["process_parameters"]))

    def _chains(self, positions: list[DensePosition], signs: np.ndarray) -> Arrays:
        self._last = stacked(list(map(_arrays, positions))) | {"signs": signs}, positions
        return self._last[0]

    def points(self, chains: Arrays, frame: np.ndarray, rng: np.random.Generator) -> SideBySide:
        points = []
        for position, signs in zip(self._positions(chains), chains["signs"], strict=True):
            coordinates = DenseCoordinates.of(position)
            offsets = Rotated.of(coordinates.offsets(position), frame, signs, rng)
            points.append(DensePoint(position, coordinates, offsets))
        return SideBySide(points)

    def _chains_at(self, batch: SideBySide) -> Arrays:
        return self._chains([p.position for p in batch.points], np.array([p.offsets.signs for p in batch.points]))

    def _given_nodes(self, chains: Arrays, rng: np.random.Generator) -> SideBySide:
        """The weights' conditionals, given a draw of the nodes."""
        points = []
        for position in self._positions(chains):
            coupling = Coupling.of_known_nodes(self.Y, position.outputs, _draw_nodes(position, 1, rng)[0])
            update = DenseWeightUpdate(position.weights.features, coupling)
            points.append(WeightPriorPoint(update, self._target.weights.parameters))
        return SideBySide(points)

    def _with_new_weights(self, chains: Arrays, tunings: Tunings, rng: np.random.Generator, rate: float) -> Arrays:
        given, positions = self._given_nodes(chains, rng), []
        if tuning := tunings.get("weights"):
            end, accepted = hamiltonian.transition(given, tuning, quarter_orbit(tuning, self.gradients), rng, rate)
            given = end.where(accepted, given)
        for parameters, update in zip(chains["process_parameters"], (p.update for p in given.points), strict=True):
            roots, z = np.linalg.cholesky(update.precisions).swapaxes(1, 2), rng.standard_normal(update.means.shape)
            v = update.means + np.linalg.solve(roots, z[..., None])[..., 0]
            positions.append(self._position(update.features, v, parameters))
        return self._chains(positions, chains["signs"])

    def set_out(self, chains: Arrays, rng: np.random.Generator) -> tuple[Arrays, Tunings]:
        (C, P, _), positions = chains["weights"].shape, self._positions(chains)
        chains = self._chains(positions, np.ones((C, min(P, self._target.num_nodes))))
        if not self._target.moves_hyperparameters:
            return chains, {}
        frame = principal_frame(DenseCoordinates.of(positions[0]).offsets(positions[0]), True)
        batch = self.points(chains, frame, rng)
        tunings = {"nodes": hamiltonian.laplace_tuning(batch) | {"frame": frame}}
        if self._target.weights.bases:
            tunings["weights"] = hamiltonian.laplace_tuning(self._given_nodes(chains, rng))
        elif self._keeps_momentum:
            tunings["nodes"] = hamiltonian.persistent(tunings["nodes"], batch, rng)
        return self._chains_at(hamiltonian.dispersed(batch, tunings["nodes"], rng)), tunings

    def advance(self, chains: Arrays, tunings: Tunings, rng: np.random.Generator, rate: float) -> Advance:
        steps = schedule(tunings["nodes"], self.gradients) if tunings else dict.fromkeys(range(BATCH), 0.0)
        traces = []
        for (sweep, count), following in zip(steps.items(), [*list(steps)[1:], BATCH], strict=True):
            if self._target.weights.bases or not count:
                chains = self._with_new_weights(chains, tunings, rng, rate)
            if count:
                batch = self.points(chains, tunings["nodes"]["frame"], rng)
                end, accepted = hamiltonian.transition(batch, tunings["nodes"], count, rng, rate)
                chains = self._chains_at(end.where(accepted, batch))
            traces.append(stacked([self._watch(at, following - sweep, rng) for at in self._positions(chains)]))
        return Advance(chains, {name: np.concatenate([part[name] for part in traces], 1) for name in traces[0]})

    def _watch(self, position: DensePosition, count: int, rng: np.random.Generator) -> Arrays:
        """So many sweeps' traces, between which only the nodes are drawn anew.

        A seen cell's signal is y less the output noise and W times the node noise, which are drawn for this.
        """
        (rows, outputs, partners), nodes = vars(self._watched).values(), _draw_nodes(position, count, rng)
        W = position.collapsed.weights.mean * np.ones(len(self._X))
        noise = _draw_noise(position.outputs, self.Y - (W * nodes[:, :, None]).sum(1), rng)
        noise += (W * _draw_noise(position.nodes, nodes, rng)[:, :, None]).sum(1)
        variances = position.nodes.processes.noise, position.outputs.processes.noise
        traces = self._watched.noise(W[:, outputs, rows].T, W[:, partners, rows[: len(partners)]].T, *variances)
        traces["hyperparameters"] = np.append(position.weights.features.prior.parameters, position.parameters)
        repeated = {name: np.tile(values, (count, 1)) for name, values in traces.items()}
        return repeated | {"signal": (self.Y - noise)[:, outputs, rows]}

    def draw(self, chains: Arrays, rng: np.random.Generator) -> Arrays:
        drawn = []
        for position in self._positions(chains):
            nodes = position.collapsed
            drawn.append(_arrays(position) | {"node_means": nodes.mean, _ALPHA: position.outputs.times(nodes.errors)})
        return stacked(drawn)


def _arrays(position: DensePosition) -> Arrays:
    of_weights = position.weights.features.prior.parameters
    return {"weights": position.v, "weight_parameters": of_weights, "process_parameters": position.parameters}


def _draw_nodes(position: DensePosition, count: int, rng: np.random.Generator) -> np.ndarray:
    """f̂ [count, Q, N]"""
    factor, mean = position.collapsed.factor, position.collapsed.mean
    deviations = solve_triangular(factor, rng.standard_normal((mean.size, count)), "T", lower=True, check_finite=False)
    return mean + deviations.T.reshape(count, *mean.shape)


def _draw_noise(precisions: Precisions, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The white part of each process's values [S, J, N], each from its marginal."""
    noise = precisions.processes.noise[:, None]
    variances = np.maximum(noise - noise**2 * precisions.matrices.diagonal(axis1=1, axis2=2), 0.0)
    return noise * precisions.times(values) + np.sqrt(variances) * rng.standard_normal(values.shape)
