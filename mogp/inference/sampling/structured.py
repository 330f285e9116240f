"""Chains for a small table, in which each output's mean process has its own kernel and is integrated out.

Drawing the mean processes in turn with the nodes would mix slowly, since either can explain the same signal.
Noise is Gaussian here, so each block's ellipse is its exact conditional and a fresh draw is taken from it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.linalg import tensor
from mogp.algebra.prior import Features, Prior
from mogp.inference.observations import Observations
from mogp.inference.posterior import WeightPosterior
from mogp.inference.sampling import metropolis
from mogp.inference.sampling.target import BATCH, Advance, Arrays
from mogp.inference.sampling.watched import Watched
from mogp.inference.structured.nodes import NodeUpdate, Weights
from mogp.inference.structured.posterior import StructuredPosterior
from mogp.inference.structured.processes import Factorised, Processes
from mogp.inference.structured.weights import Coupling, WeightUpdate, assemble, pairs

_LANGEVIN_STEPS = 2  # in a batch; each factorises every kernel, and costs as much as ten sweeps
_WALK_STEPS = 3
_DIFFERENCE = 1e-4


@dataclass(frozen=True)
class StructuredTarget:
    """The priors at the variational fit's hyperparameters."""

    weights: Prior
    own: Processes
    nodes: Processes
    moves_hyperparameters: bool
    freedom = None

    @property
    def num_nodes(self) -> int:
        return len(self.nodes.kernels)

    def sampler(self, data: Observations, watched: Watched) -> "StructuredSampler":
        return StructuredSampler(self, data, watched)

    def processes(self, draw: Arrays) -> tuple[Processes, Processes]:
        own, nodes = np.split(draw["process_parameters"], [len(self.own.parameters)])
        return self.own.at(own), self.nodes.at(nodes)

    def noise(self, draw: Arrays) -> np.ndarray:
        return self.processes(draw)[0].noise

    def component(self, draw: Arrays) -> StructuredPosterior:
        means, nodes, (P, R) = draw["weights"], draw["nodes"], draw["weights"].shape
        prior = self.weights.at(draw["weight_parameters"])
        weights = WeightPosterior(prior, means, np.zeros((P, 0)), np.zeros((1, R, 0)), np.zeros(P, int), np.ones(P))
        # Not quite zero, since the posterior factorises it.
        return StructuredPosterior(weights, *self.processes(draw), nodes, 1e-30 * np.eye(nodes.size), draw["own"])


def _gaussian(precision: tf.Tensor, linear: tf.Tensor, rng: np.random.Generator) -> tf.Tensor:
    """A draw [..., K] from N(precision⁻¹ linear, precision⁻¹)."""
    root = tf.linalg.cholesky(precision)
    whitened = tf.linalg.triangular_solve(root, linear[..., None]) + rng.standard_normal((*linear.shape, 1))
    return tf.linalg.triangular_solve(root, whitened, adjoint=True)[..., 0]


class Collapsed:
    """The log density of the weights' offsets and the processes' parameters, with the nodes integrated out too."""

    def __init__(self, target: StructuredTarget, update: NodeUpdate) -> None:
        self._target, self.update = target, update
        anchor = np.concatenate([target.own.parameters, target.nodes.parameters])
        self._offsets = np.pad(update.parameters[update.offsets.size :] - anchor, (update.offsets.size, 0))
        self.value = update.value + metropolis.anchor_log_prior(self._offsets)

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.update.slope[0] - self._offsets / metropolis.ANCHOR_SD**2

    def moved(self, step: np.ndarray) -> "Collapsed":
        return Collapsed(self._target, self.update.moved(self.update.parameters + step))

    def laplace_root(self) -> np.ndarray:
        """Of the posterior's covariance, from differences of the gradient.

        The nodes' variances stay put: the weights' size can stand in for them, along a ridge too curved to follow.
        """
        nodes, free = self._target.nodes, np.ones(len(self._offsets), bool)
        start = len(free) - len(nodes.parameters) + len(nodes.log_noise)
        free[start : start + len(nodes.log_variances)] = False
        axes = np.eye(len(free))[free]
        hessian = axes @ np.stack([self.gradient - self.moved(_DIFFERENCE * axis).gradient for axis in axes], 1)
        values, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * _DIFFERENCE))
        return axes.T @ vectors / np.sqrt(np.maximum(np.abs(values), 1.0))


class StructuredSampler:
    def __init__(self, target: StructuredTarget, data: Observations, watched: Watched) -> None:
        self._target, self._X, self._Y, self._watched = target, data.X, data.in_given_order()[0], watched

    def _features(self, chain: Arrays) -> Features:
        return Features(self._target.weights.at(chain["weight_parameters"]), self._X)

    def collapsed(self, chain: Arrays) -> Collapsed:
        P, R = chain["weights"].shape
        certain = tensor(np.zeros((P, R, R))), tensor(np.zeros(P))
        weights = Weights(self._features(chain), tensor(chain["weights"]), *certain)
        update = NodeUpdate(self._Y, weights, weights.offsets, *self._target.processes(chain))
        return Collapsed(self._target, update)

    def _move_processes(self, chain: Arrays, rng: np.random.Generator, tuning: float) -> NodeUpdate:
        """Metropolis-adjusted Langevin steps, which change `chain`. The nodes must be drawn afresh after them."""
        current = self.collapsed(chain)
        for _ in range(_LANGEVIN_STEPS if self._target.moves_hyperparameters else 0):
            root = chain["process_root"]
            z = rng.standard_normal(root.shape[1])
            trial = current.moved(root @ (z + 0.5 * current.gradient @ root))
            back = z + 0.5 * (current.gradient + trial.gradient) @ root
            ratio = trial.value - current.value + 0.5 * (z @ z - back @ back)
            chain["process_root"] = metropolis.adapted(root, z, ratio, metropolis.LANGEVIN_ACCEPTANCE, tuning)
            current = trial if np.log(rng.random()) < ratio else current
        update = current.update
        chain.update(weights=update.weight_means, process_parameters=update.parameters[update.offsets.size :])
        return update

    def _move_weight_prior(
        self, chain: Arrays, given: WeightUpdate, rng: np.random.Generator, tuning: float
    ) -> WeightUpdate:
        """A random-walk step with the weights integrated out, which changes `chain`."""
        root, anchor = chain["weight_root"], self._target.weights.parameters
        z = rng.standard_normal(root.shape[1])
        trial = given.moved(given.parameters + root @ z)
        new, old = (own.value + metropolis.anchor_log_prior(own.parameters - anchor) for own in (trial, given))
        kept = trial if np.log(rng.random()) < new - old else given
        chain["weight_root"] = metropolis.adapted(root, z, new - old, metropolis.WALK_ACCEPTANCE, tuning)
        chain["weight_parameters"] = kept.parameters
        return kept

    def _node_precision(self, features: Features, update: NodeUpdate) -> list[tf.Tensor]:
        """Each node's prior precision, plus the bound's charge for what the features leave out of its weights."""
        precisions = tf.unstack(update.nodes.precision)
        if not features.prior.bases:
            return precisions
        values = features.per_basis[0].values
        left_out = features.prior.bases[0].kernel.matrix(self._X)[0] - tf.matmul(values, values, transpose_b=True)
        charge = left_out * tf.reduce_sum(update.own.precision, 0)
        return [own + charge * variance for own, variance in zip(precisions, features.prior.loadings()[0], strict=True)]

    def advance(self, chain: Arrays, rng: np.random.Generator, tuning: float) -> Advance:
        chain = dict(chain)
        update = self._move_processes(chain, rng, tuning)
        own, Q, features = update.own.precision, self._target.num_nodes, update.weights.features
        targets, v, traces = tf.linalg.matvec(own, self._Y), tensor(chain["weights"]), []
        W, priors = self._functions(features, v), self._node_precision(features, update)
        for sweep in range(BATCH):
            upper = {(j, k): tf.einsum("pn,pnm,pm->nm", W[j], own, W[k]) for j, k in pairs(Q)}
            upper |= {(j, j): upper[j, j] + priors[j] for j in range(Q)}
            linear = tf.reshape(tf.reduce_sum(W * targets, 1), [-1])
            nodes = tf.reshape(_gaussian(assemble(upper, Q), linear, rng), [Q, -1])

            second = [[a[:, None] * b for b in tf.unstack(nodes)] for a in tf.unstack(nodes)]
            given = WeightUpdate(features, Coupling(own, targets, nodes, second))
            if self._target.moves_hyperparameters and sweep < _WALK_STEPS:
                given = self._move_weight_prior(chain, given, rng, tuning)
                if given.features is not features:
                    features, priors = given.features, self._node_precision(given.features, update)
            v = _gaussian(given.precision, tf.linalg.matvec(given.precision, given.means), rng)
            W = self._functions(features, v)
            coefficients = tf.linalg.matvec(own, self._Y - tf.reduce_sum(W * nodes[:, None], 0)).numpy()
            parameters = np.concatenate([chain["weight_parameters"], chain["process_parameters"]])
            traces.append(
                self._watch(update, W.numpy(), nodes.numpy(), coefficients, rng) | {"hyperparameters": parameters}
            )
        chain |= {"weights": v.numpy(), "nodes": nodes.numpy(), "own": coefficients}
        return Advance(chain, {name: np.stack([own[name] for own in traces]) for name in traces[0]}, 0.0)

    @staticmethod
    def _functions(features: Features, v: tf.Tensor) -> tf.Tensor:
        """W [Q, P, N]."""
        return tf.transpose(tf.stack(blocks.apply(features.blocks, v)), [0, 2, 1])

    def _watch(
        self, update: NodeUpdate, W: np.ndarray, nodes: np.ndarray, own: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        """A seen cell's signal is y less the output noise and W times the node noise, which are drawn for this."""
        watched, rows, outputs = self._watched, self._watched.rows, self._watched.outputs
        node_noise = _draw_noise(update.nodes, tf.linalg.matvec(update.nodes.precision, nodes).numpy(), rng)
        noise = _draw_noise(update.own, own, rng) + (W * node_noise[:, None]).sum(0)
        partners = W[:, watched.partners, rows[: len(watched.partners)]].T
        variances = update.nodes.processes.noise, update.own.processes.noise[outputs]
        signal = (self._Y.numpy() - noise)[outputs, rows]
        return {"signal": signal} | watched.noise(W[:, outputs, rows].T, partners, *variances)

    def draw(self, chain: Arrays, rng: np.random.Generator) -> Arrays:
        return {name: chain[name] for name in ("weight_parameters", "process_parameters", "weights", "nodes", "own")}


def _draw_noise(factorised: Factorised, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The white part of each process's values [J, N], each from its own marginal, given Λ times the values."""
    noise = factorised.processes.noise[:, None]
    variances = np.maximum(noise - noise**2 * tf.linalg.diag_part(factorised.precision).numpy(), 0.0)
    return noise * coefficients + np.sqrt(variances) * rng.standard_normal(variances.shape)
