"""Chains in the model on inducing points, for tables of any size.

Kernels are evaluated eagerly, since any GPflow kernel may be given. Their features go to a traced loop of sweeps.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import tensorflow as tf

from mogp.inducing.prior import Features, Prior
from mogp.inference.mcmc import metropolis
from mogp.inference.mcmc.collapsed import CollapsedSampler
from mogp.inference.mcmc.conditionals import WeightConditional
from mogp.inference.mcmc.likelihood import Likelihood, squared_scale
from mogp.inference.mcmc.robust import InUnits, in_units
from mogp.inference.mcmc.seeds import Seeds, seed_from
from mogp.inference.mcmc.state import LogVariances, Position, Side
from mogp.inference.mcmc.sweeps import BlockedSweep, PriorSweep, Sides, Swept
from mogp.inference.mcmc.target import BATCH, Advance, Arrays, Sampler
from mogp.inference.mcmc.variances import VarianceMoves
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.linalg import blocks
from mogp.linalg.batched import tensor
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.nodes import NodePosterior
from mogp.posteriors.weights import WeightPosterior

SWEEPS: dict[str, type[BlockedSweep | PriorSweep]] = {"blocked": BlockedSweep, "prior": PriorSweep}
COLLAPSED = "collapsed"  # in place of the blocked sweep, where every row of a short table is an inducing point
SIDES = ("weight", "node")
_SWEEPS_PER_PROPOSAL = 2  # evaluating the kernels costs more than a sweep does
_REFERENCE_RATE = 0.5


def to_arrays(position: Position) -> Arrays:
    parts = position._asdict()
    return {name: np.asarray(values) for name, values in (parts.pop("log_variances")._asdict() | parts).items()}


def to_position(chain: Arrays) -> Position:
    log_variances = LogVariances(*(tensor(chain[name]) for name in LogVariances._fields))
    return Position(tensor(chain["weights"]), log_variances, tensor(chain["inducing"]), tensor(chain["nodes"]))


@dataclass(frozen=True)
class InducingTarget:
    """A side's parameters are its `Side.log_noise`, then its prior's. `priors` hold the variational fit's."""

    priors: tuple[Prior, ...]  # the weights', then the nodes' if there are any
    log_node_noise: np.ndarray  # [Q]
    pools: np.ndarray  # [3]
    pooled: bool
    groups: np.ndarray  # of each output's regression [P], as the caller numbers them
    freedom: float | None
    sweep: str  # a key of SWEEPS, or COLLAPSED
    moves_hyperparameters: bool
    units: np.ndarray | None = None  # the chains see each output less a centre, over a scale [2, P]
    set_aside: np.ndarray | None = None  # outliers that they see as gaps [N, P]

    @property
    def num_nodes(self) -> int:
        return len(self.log_node_noise)

    def anchor(self, side: int) -> np.ndarray:
        return np.concatenate([self.log_node_noise if side else [0.0], self.priors[side].parameters])

    def at(self, side: int, parameters: np.ndarray) -> tuple[np.ndarray, Prior]:
        log_noise, rest = np.split(parameters, [self.num_nodes if side else 1])
        return log_noise, self.priors[side].at(rest)

    def sampler(self, data: Observations, watched: Watched) -> Sampler:
        if self.units is not None:
            return InUnits(InducingSampler(self, in_units(data, self.units), watched), self.units, watched)
        if self.sweep != COLLAPSED:
            return InducingSampler(self, data, watched)
        anchor = np.concatenate([self.anchor(side) for side in range(len(self.priors))])
        anchor[0] = self.pools[0]
        return CollapsedSampler(self.priors, anchor, self.pools if self.pooled else None, data, watched)

    def noise(self, draw: Arrays) -> np.ndarray:
        return draw["noise"] if self.freedom is None else squared_scale(draw["noise"], self.freedom)

    def component(self, draw: Arrays) -> NetworkPosterior:
        prior, nodes = self.at(0, draw["weight_parameters"])[1], None
        weights = WeightPosterior(
            prior, draw["means"], draw["variances"], draw["directions"], self.groups, draw["scale"]
        )
        if self.num_nodes:
            log_noise, prior = self.at(1, draw["node_parameters"])
            certain = tuple(np.zeros((size, size)) for size in prior.sizes)
            zeros = np.zeros((*draw["nodes"].shape, self.num_nodes))
            nodes = NodePosterior(prior, draw["inducing"], certain, np.exp(log_noise), draw["nodes"], zeros, zeros)
        return NetworkPosterior(weights, nodes, draw["noise"] * (self.freedom is None))


class InducingSampler:
    is_threaded = True

    def __init__(self, target: InducingTarget, data: Observations, watched: Watched) -> None:
        self._target, self._data, self._watched = target, data, watched
        self._back = np.argsort(data.order)
        self.likelihood = Likelihood.of(data, target.freedom, target.set_aside)
        moves = VarianceMoves(target.pools, target.pooled, self.likelihood.counts)
        self.sweep = SWEEPS[target.sweep](self.likelihood, moves if target.moves_hyperparameters else None)
        self._count = _SWEEPS_PER_PROPOSAL if target.moves_hyperparameters else BATCH
        self._names = [f"{name}_parameters" for name in SIDES[: len(target.priors)]]
        self._traced = tf.function(self._sweeps, autograph=False)
        self._recent_side = lru_cache(2 * len(SIDES))(self._side)

    def _side(self, side: int, key: tuple[float, ...]) -> Side:
        parameters = np.array(key)
        log_noise, prior = self._target.at(side, parameters)
        offsets = (parameters - self._target.anchor(side))[0 if side else 1 :]  # the shift's prior is the pools'
        features, log_prior = Features(prior, self._data.X), prior.log_prior()[0] + metropolis.anchor_log_prior(offsets)
        return Side(features.blocks, features.residual, tensor(log_noise), tensor(log_prior))

    def sides(self, chain: Arrays) -> Sides:
        return tuple(self._recent_side(k, tuple(chain[name])) for k, name in enumerate(self._names))

    def _proposal(self, k: int, parameters: np.ndarray, current: Side) -> Side:
        side = self._side(k, tuple(parameters))
        # A kernel that fails to factorise leaves NaN here. It is turned down before `eigh` can raise on it.
        return side if np.isfinite(side.residual).all() else current._replace(log_prior=tensor(-np.inf))

    def watch(self, position: Position, sides: Sides) -> dict[str, tf.Tensor]:
        watched, Q, outputs = self._watched, self._target.num_nodes, self._back[self._watched.outputs]

        def weights_of(outputs: np.ndarray) -> tf.Tensor:
            Phi = [tf.gather(block, watched.rows[: len(outputs)]) for block in sides[0].blocks]
            return blocks.contract(Phi, blocks.split_like(tf.gather(position.weights, outputs), Phi))

        W, first = weights_of(outputs), len(sides[0].blocks) - Q
        clean, node_noise = (
            (sides[1].functions(position.inducing), tf.exp(sides[1].log_noise)) if Q else (position.nodes, 0.0)
        )
        noise = tf.gather(tf.exp(position.log_variances.noise), outputs)
        if (nu := self._target.freedom) is not None:
            noise = squared_scale(noise, nu) * (nu / (nu - 2))
        signal = tf.reduce_sum(W * tf.gather(sides[0].padded(clean), watched.rows), 1)
        partners = weights_of(self._back[watched.partners])[:, first:]
        return {"signal": signal} | watched.noise(W[:, first:], partners, node_noise, noise)

    def _sweeps(
        self, position: Position, sides: Sides, proposed: Sides, stand_in: tf.Tensor, seed: tf.Tensor
    ) -> tuple[Swept, dict[str, tf.Tensor]]:
        """The first sweep weighs the proposals, and the others keep its hyperparameters."""
        first = self.sweep(position, sides, proposed, stand_in, Seeds(seed))

        def following(last: tuple, seed: tf.Tensor) -> tuple:
            swept = self.sweep(last[0], first.sides, (), stand_in, Seeds(seed))
            return swept.position, last[1] + swept.capped, self.watch(swept.position, first.sides)

        begun = first.position, first.capped, self.watch(first.position, first.sides)
        seeds = tf.random.split(tf.reverse(seed, [0]), self._count - 1, "philox")
        positions, capped, traces = tf.scan(following, seeds, begun)
        last = tf.nest.map_structure(lambda values: values[-1], positions)
        traces = {name: tf.concat([begun[2][name][None], values], 0) for name, values in traces.items()}
        return first._replace(position=last, sides=(), capped=capped[-1]), traces

    def _stand_in(self, chain: Arrays) -> tf.Tensor:
        if self.likelihood.freedom is None:
            return self.likelihood.Y
        return self.likelihood.stand_in(tensor(chain["reference"]), tensor(chain["reference_noise"]))

    def advance(self, chain: Arrays, rng: np.random.Generator, tuning: float) -> Advance:
        chain, position = dict(chain), to_position(chain)
        sides, stand_in = list(self.sides(chain)), self._stand_in(chain)
        walkers = list(enumerate(self._names)) if self._target.moves_hyperparameters else []
        traces, capped = [], 0.0
        for _ in range(BATCH // self._count):
            steps = [rng.standard_normal(chain[f"{name}_root"].shape[1]) for _, name in walkers]
            trials = [chain[name] + chain[f"{name}_root"] @ steps[k] for k, name in walkers]
            proposed = tuple(self._proposal(k, trials[k], sides[k]) for k, _ in walkers)
            swept, watched = self._traced(position, tuple(sides), proposed, stand_in, tf.constant(seed_from(rng)))
            position, capped = swept.position, capped + float(swept.capped)
            for (k, name), ratio, accepted in zip(
                walkers, swept.log_ratios.numpy(), swept.accepted.numpy(), strict=False
            ):
                root = chain[f"{name}_root"]
                chain[f"{name}_root"] = metropolis.adapted(root, steps[k], ratio, tuning)
                if accepted:
                    chain[name], sides[k] = trials[k], proposed[k]
                    chain[name][0] *= k  # the weights' shift has gone into the variances
            parameters = np.concatenate([chain[name] for name in self._names])[1:]
            traces.append(watched | {"hyperparameters": np.tile(parameters, (self._count, 1))})
        chain |= to_arrays(position)
        if tuning and self.likelihood.freedom is not None:
            for name, now in (("reference", position.signal(sides[0])), ("reference_noise", np.exp(chain["noise"]))):
                chain[name] = chain[name] + _REFERENCE_RATE * tuning * (np.asarray(now) - chain[name])
        return Advance(
            chain, {name: np.concatenate([part[name] for part in traces]) for name in traces[0]}, capped / BATCH
        )

    def _integrate_mean_process(self, chain: Arrays, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Means, variances and directions of the coefficients, with the mean process's given all else not drawn.

        Among thousands of outputs, no stored draw of it would come near a new row.
        """
        likelihood, position, side = self.likelihood, to_position(chain), self.sides(chain)[0]
        size, log_variances, table = side.blocks[0].shape[1], position.log_variances, likelihood.Y
        shared = position._replace(weights=tf.pad(position.weights[:, size:], [[0, 0], [size, 0]])).signal(side)
        table -= likelihood.seen * shared
        if likelihood.fills_gaps:
            table = likelihood.filled(
                table, position.signal(side) - shared, tf.exp(log_variances.noise), Seeds(seed_from(rng))
            )
        alone = side._replace(blocks=side.blocks[:1], residual=side.residual[:, :1])
        given = WeightConditional(likelihood, alone, position.nodes[:, :0], table)
        means = np.hstack(
            [given.coefficients(log_variances, position.weights[:, :size] * 0), chain["weights"][:, size:]]
        )
        directions = np.pad(np.stack(given.eigenvectors), [(0, 0), (0, means.shape[1] - size), (0, 0)])
        return means, given.variances(log_variances).numpy().T, directions

    def draw(self, chain: Arrays, rng: np.random.Generator) -> Arrays:
        if self.likelihood.freedom is None and self._target.priors[0].num_functions > self._target.num_nodes:
            means, variances, directions = self._integrate_mean_process(chain, rng)
        else:
            means = chain["weights"]
            variances, directions = means[:, :0], np.zeros((len(self.likelihood.sizes), means.shape[1], 0))
        by_output = {"means": means, "variances": variances} | {
            name: np.exp(chain[name]) for name in ("noise", "scale")
        }
        return (
            {name: values[self._back] for name, values in by_output.items()}
            | {name: chain[name] for name in (*self._names, "inducing")}
            | {"directions": directions, "nodes": chain["nodes"][~self._data.patterns.all(0)]}
        )
