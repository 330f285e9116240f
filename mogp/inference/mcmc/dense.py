"""Chains for a small table, in which each output's mean process has its own kernel and is integrated out.

Drawing the mean processes in turn with the nodes would mix slowly, since either can explain the same signal.
Noise is Gaussian here, so each block's ellipse is its exact conditional and a fresh draw is taken from it.
Kernels, noise variances and weights also move together, along trajectories with the nodes integrated out.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from mogp.inducing.prior import Features, Prior
from mogp.inducing.processes import Processes
from mogp.inference.dense.elbo import node_system
from mogp.inference.dense.nodes import DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.weights import Coupling, DenseWeightUpdate
from mogp.inference.mcmc import hamiltonian, metropolis
from mogp.inference.mcmc.dense_density import DenseCoordinates, DensePoint
from mogp.inference.mcmc.rotation import Rotated, first_frame
from mogp.inference.mcmc.target import BATCH, Advance, Arrays
from mogp.inference.mcmc.watched import Watched
from mogp.inference.plan import QUICK_DENSE_WORK
from mogp.inference.shared.observations import Observations
from mogp.kernels.stacks import are_quick
from mogp.linalg import dense, ops
from mogp.linalg.backend import NUMPY
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.weights import WeightPosterior

# By whether gradients are quick: the time and most steps of the trajectory before a sweep. Bent ridges need a long one.
_TRAJECTORIES = {True: {0: (16.0, 50), 3: (2.5, 8), 5: (2.5, 8), 8: (2.5, 8)}, False: {0: (3.0, 10)}}
_WALK_STEPS = {True: 4, False: 1}  # in a sweep; likewise
_ALPHA = "own"  # the key in saved chains of Λ_i (y_i - w_i f̂), the mean processes' coefficients
_LATE_WARM_UP = (1.0, 0.8, 0.7)  # rates of tuning, for chains that were saved before they had a mass matrix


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

    def sampler(self, data: Observations, watched: Watched) -> "DenseSampler":
        return DenseSampler(self, data, watched)

    def processes(self, draw: Arrays) -> tuple[Processes, Processes]:
        outputs, nodes = np.split(draw["process_parameters"], [len(self.mean_processes.parameters)])
        return self.mean_processes.at(outputs), self.nodes.at(nodes)

    def noise(self, draw: Arrays) -> np.ndarray:
        return self.processes(draw)[0].noise

    def component(self, draw: Arrays) -> DensePosterior:
        means, nodes, (P, R) = draw["weights"], draw["nodes"], draw["weights"].shape
        prior = self.weights.at(draw["weight_parameters"])
        weights = WeightPosterior(prior, means, np.zeros((P, 0)), np.zeros((1, R, 0)), np.zeros(P, int), np.ones(P))
        # Not quite zero, since the posterior factorises it.
        return DensePosterior(weights, *self.processes(draw), nodes, 1e-30 * np.eye(nodes.size), draw[_ALPHA])


class DenseSampler:
    is_threaded = False

    def __init__(self, target: DenseTarget, data: Observations, watched: Watched) -> None:
        self._target, self._X, self._Y, self._watched = target, data.X, data.in_given_order()[0], watched
        kernels = [*target.mean_processes.kernels, *target.nodes.kernels, *(b.kernel for b in target.weights.bases)]
        is_quick = are_quick(kernels) and (len(self._Y) + target.num_nodes**3) * len(data.X) ** 3 <= QUICK_DENSE_WORK
        self.trajectories, self._walk_steps = _TRAJECTORIES[is_quick], _WALK_STEPS[is_quick]

    def _state(self, chain: Arrays) -> tuple[DenseWeights, Precisions, Precisions]:
        features = Features(self._target.weights.at(chain["weight_parameters"]), self._X, NUMPY)
        outputs, nodes = map(Precisions, self._target.processes(chain))
        return DenseWeights.known(features, chain["weights"]), outputs, nodes

    def point(self, chain: Arrays, rng: np.random.Generator, state: tuple | None = None) -> DensePoint:
        """A chain that has no frame yet is given one. `state` saves building the chain's again."""
        weights, outputs, nodes = state or self._state(chain)
        fixed = DenseCoordinates.of(self._Y, weights, self._target.mean_processes, self._target.nodes)
        offsets = (chain["weights"] * fixed.units)[:, weights.columns]
        if "frame" not in chain:
            chain |= first_frame(offsets)
        return DensePoint(fixed, chain["weights"], Rotated.of(offsets, chain, rng), outputs, nodes)

    def _drawn_weights(
        self, chain: Arrays, features: Features, outputs: Precisions, rng: np.random.Generator, tuning: float
    ) -> DenseWeights:
        """A random walk of their prior with the weights integrated out, then a draw. It changes `chain`."""
        given = DenseWeightUpdate(features, Coupling.of_known_nodes(self._Y, outputs, chain["nodes"]))
        anchor = self._target.weights.parameters
        for _ in range(self._walk_steps if self._target.moves_hyperparameters else 0):
            root, z = chain["weight_root"], rng.standard_normal(chain["weight_root"].shape[1])
            trial = given.moved(given.parameters + root @ z)
            new, old = (q.value + metropolis.anchor_log_prior(q.parameters - anchor) for q in (trial, given))
            given = trial if np.log(rng.random()) < new - old else given
            chain["weight_root"] = metropolis.adapted(root, z, new - old, tuning / np.sqrt(self._walk_steps))
        roots, z = np.linalg.cholesky(given.precisions).swapaxes(1, 2), rng.standard_normal((*given.means.shape, 1))
        chain.update(weight_parameters=given.parameters, weights=given.means + np.linalg.solve(roots, z)[..., 0])
        return DenseWeights.known(given.features, chain["weights"])

    @ops.host_work()
    def advance(self, chain: Arrays, rng: np.random.Generator, tuning: float) -> Advance:
        moves = self._target.moves_hyperparameters
        for rate in _LATE_WARM_UP if moves and not tuning and "root" not in chain else ():
            chain = self.advance(chain, rng, rate).chain
        chain, (weights, outputs, nodes), traces = dict(chain), self._state(chain), []
        if moves and tuning and hamiltonian.is_worth_measuring(chain, self.trajectories[0][1], rng):
            hamiltonian.measure(self.point(chain, rng), chain)
        for sweep in range(BATCH):
            if moves and sweep in self.trajectories:  # the nodes are drawn afresh below, as they must be
                point = self.point(chain, rng, (weights, outputs, nodes))
                point = hamiltonian.transition(point, chain, *self.trajectories[sweep], rng, tuning)
                chain.update(weights=point.v, process_parameters=point.parameters, signs=point.offsets.signs)
                outputs, nodes = point.outputs, point.nodes
            precision, linear = node_system(self._Y, weights.moments(chain["weights"]), outputs, nodes)
            root = dense.cholesky(precision, 0.0)
            whitened = solve_triangular(root, linear, lower=True, check_finite=False) + rng.standard_normal(len(root))
            drawn = solve_triangular(root, whitened, "T", lower=True, check_finite=False)
            chain["nodes"] = drawn.reshape(self._target.num_nodes, -1)
            weights = self._drawn_weights(chain, weights.features, outputs, rng, tuning)
            W = weights.moments(chain["weights"]).mean * np.ones(len(self._X))
            chain[_ALPHA] = outputs.times(self._Y - (W * chain["nodes"][:, None]).sum(0))
            parameters = np.concatenate([chain["weight_parameters"], chain["process_parameters"]])
            traces.append(self._watch(chain, W, outputs, nodes, rng) | {"hyperparameters": parameters})
        return Advance.of(chain, traces)

    def _watch(
        self, chain: Arrays, W: np.ndarray, outputs: Precisions, nodes: Precisions, rng: np.random.Generator
    ) -> Arrays:
        """A seen cell's signal is y less the output noise and W times the node noise, which are drawn for this."""
        watched, rows, columns = self._watched, self._watched.rows, self._watched.outputs
        node_noise = _draw_noise(nodes, nodes.times(chain["nodes"]), rng)
        noise = _draw_noise(outputs, chain[_ALPHA], rng) + (W * node_noise[:, None]).sum(0)
        partners = W[:, watched.partners, rows[: len(watched.partners)]].T
        variances = nodes.processes.noise, outputs.processes.noise[columns]
        return {"signal": (self._Y - noise)[columns, rows]} | watched.noise(W[:, columns, rows].T, partners, *variances)

    def draw(self, chain: Arrays, rng: np.random.Generator) -> Arrays:
        return {name: chain[name] for name in ("weight_parameters", "process_parameters", "weights", "nodes", _ALPHA)}


def _draw_noise(precisions: Precisions, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The white part of each process's values [J, N], each from its marginal, given Λ times the values."""
    noise = precisions.processes.noise[:, None]
    variances = np.maximum(noise - noise**2 * precisions.matrices.diagonal(axis1=1, axis2=2), 0.0)
    return noise * coefficients + np.sqrt(variances) * rng.standard_normal(variances.shape)
