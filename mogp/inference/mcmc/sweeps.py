"""A sweep of each sampler through the model on inducing points. Everything here can be traced."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inference.mcmc.conditionals import NodeConditional, WeightConditional, node_sites
from mogp.inference.mcmc.elliptical import elliptical_slice
from mogp.inference.mcmc.likelihood import Likelihood
from mogp.inference.mcmc.seeds import Seeds
from mogp.inference.mcmc.state import LogVariances, Position, Side
from mogp.inference.mcmc.variances import VarianceMoves
from mogp.linalg.batched import tensor
from mogp.posteriors.student import gaussian_log_density

Sides = tuple[Side, ...]  # the weights', then the nodes' if there are any


class Swept(NamedTuple):
    position: Position
    sides: Sides
    log_ratios: tf.Tensor  # Metropolis's, of each side's proposal
    accepted: tf.Tensor
    capped: tf.Tensor  # the share of the slice steps that ran into the cap


def _choose(accepted: tf.Tensor, new: Any, old: Any) -> Any:
    return tf.nest.map_structure(lambda a, b: tf.where(accepted, a, b), new, old)


def _share(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(flags, tf.float64))


def _unproposed(position: Position, side: Side) -> Swept:
    return Swept(position, (side,), tensor([-np.inf]), tf.constant([False]), tensor(0.0))


def _joined(first: Swept, second: Swept) -> Swept:
    ratios, accepted = (tf.concat([a, b], 0) for a, b in zip(first[2:4], second[2:4], strict=True))
    return Swept(second.position, first.sides + second.sides, ratios, accepted, first.capped + second.capped)


@dataclass(frozen=True)
class BlockedSweep:
    """Weights and nodes in turn, each on the ellipse of its Gaussian conditional.

    Hyperparameters move with the block integrated out. Under Student-t noise the weights' ellipse is that of a
    Gaussian stand-in for the table: the slice corrects for the difference, and hyperparameters move with z held fixed.
    Under Gaussian noise there is nothing to correct, so the ellipse's fresh draw is taken as it is.
    """

    likelihood: Likelihood
    variance_moves: VarianceMoves | None  # None: the variances are fixed

    def __call__(self, position: Position, sides: Sides, proposed: Sides, stand_in: tf.Tensor, seeds: Seeds) -> Swept:
        """`proposed` holds other hyperparameters for every side, or is empty."""
        others: tuple[Side | None, ...] = proposed or (None, None)
        swept = self._weights(position, sides[0], others[0], stand_in, seeds)
        if len(sides) == 1:
            return swept
        return _joined(swept, self._nodes(swept.position, swept.sides[0], sides[1], others[1], seeds))

    def _correction(
        self, given: WeightConditional, table: tf.Tensor, log_variances: LogVariances, z: tf.Tensor
    ) -> tf.Tensor:
        """The log of the real likelihood over the stand-in's [P]."""
        likelihood, noise = self.likelihood, tf.exp(log_variances.noise)
        if likelihood.freedom is None:
            return tf.zeros_like(noise)
        signal = tf.matmul(given.design, given.coefficients(log_variances, z), transpose_b=True)
        residual_variance = given.residual_variance * tf.exp(log_variances.scale)
        gaussian = likelihood.seen * gaussian_log_density(tf.square(table - signal) + residual_variance, noise)
        return likelihood.log_density(tf.square(likelihood.Y - signal) + residual_variance, noise) - tf.reduce_sum(
            gaussian, 0
        )

    def _weights(self, position: Position, side: Side, other: Side | None, table: tf.Tensor, seeds: Seeds) -> Swept:
        likelihood, log_variances, swept = self.likelihood, position.log_variances, _unproposed(position, side)
        if likelihood.fills_gaps:
            table = likelihood.filled(table, position.signal(side), tf.exp(log_variances.noise), seeds)
        given = WeightConditional(likelihood, side, position.nodes, table)
        if likelihood.freedom is None:
            z = seeds.normal(position.weights.shape)
        else:
            z, capped = elliptical_slice(
                lambda z: self._correction(given, table, log_variances, z),
                given.whitened(log_variances, position.weights),
                seeds.next(),
            )
            swept = swept._replace(capped=_share(capped))

        def marginal(conditional: WeightConditional, logs: LogVariances) -> tf.Tensor:
            return conditional.evidence(logs) + self._correction(conditional, table, logs, z)

        moved = (
            log_variances
            if self.variance_moves is None
            else self.variance_moves(log_variances, lambda logs: marginal(given, logs), seeds)
        )
        kept = given.coefficients(moved, z), moved, side
        if other is not None and self.variance_moves is not None:
            trial, shifted = WeightConditional(likelihood, other, position.nodes, table), moved.shifted(other.log_noise)
            ratio = tf.reduce_sum(marginal(trial, shifted) - marginal(given, moved)) + other.log_prior - side.log_prior
            ratio += self.variance_moves.common_log_prior(shifted) - self.variance_moves.common_log_prior(moved)
            accepted = seeds.accepts(ratio)
            kept = _choose(accepted, (trial.coefficients(shifted, z), shifted, other), kept)
            swept = swept._replace(log_ratios=ratio[None], accepted=accepted[None])
        return swept._replace(position=position._replace(weights=kept[0], log_variances=kept[1]), sides=(kept[2],))

    def _nodes(self, position: Position, weights: Side, side: Side, other: Side | None, seeds: Seeds) -> Swept:
        likelihood, noise, swept = self.likelihood, tf.exp(position.log_variances.noise), _unproposed(position, side)
        if likelihood.freedom is None:
            precisions = likelihood.seen / noise
        else:  # One slice over all rows' nodes would barely move, and here each cell's own precision costs nothing.
            precisions = likelihood.draw_precisions(position.squares(likelihood.Y, weights), noise, seeds)
        sites = node_sites(likelihood.Y, precisions, weights, position)
        given = NodeConditional.of(side, sites)
        if other is not None:
            trial = NodeConditional.of(other, sites)
            ratio = trial.evidence + other.log_prior - given.evidence - side.log_prior
            accepted = seeds.accepts(ratio)
            given, side = _choose(accepted, (trial, other), (given, side))
            swept = swept._replace(log_ratios=ratio[None], accepted=accepted[None])
        inducing, nodes = given.draw(side, seeds)
        return swept._replace(position=position._replace(inducing=inducing, nodes=nodes), sides=(side,))


@dataclass(frozen=True)
class PriorSweep:
    """The sampler of Wilson, Knowles and Ghahramani (2012): one ellipse from the prior over all weights and nodes.

    Hyperparameters move with the whitened values held fixed (Murray and Adams 2010).
    """

    likelihood: Likelihood
    variance_moves: VarianceMoves | None  # None: the variances are fixed

    @staticmethod
    def whitened(position: Position, sides: Sides) -> tf.Tensor:
        """All coefficients and node noise as one vector, which is standard normal under the prior."""
        parts = [position.weights * tf.exp(-0.5 * position.log_variances.scale)[:, None]]
        for side in sides[1:]:
            noise = (position.nodes - side.functions(position.inducing)) * tf.math.rsqrt(side.noise_by_row())
            parts += [position.inducing, noise]
        return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)

    @staticmethod
    def placed(z: tf.Tensor, like: Position, sides: Sides) -> Position:
        """The inverse of `whitened`, at the variances of `like`."""
        shapes = [part.shape for part in (like.weights, like.inducing, like.nodes)]
        v, u, nodes = map(tf.reshape, tf.split(z, [shape.num_elements() for shape in shapes]), shapes)
        for side in sides[1:]:
            nodes = side.functions(u) + nodes * tf.sqrt(side.noise_by_row())
        return Position(v * tf.exp(0.5 * like.log_variances.scale)[:, None], like.log_variances, u, nodes)

    def log_likelihood(self, z: tf.Tensor, like: Position, sides: Sides) -> tf.Tensor:
        """Of each output [P]."""
        squares = self.placed(z, like, sides).squares(self.likelihood.Y, sides[0])
        return self.likelihood.log_density(squares, tf.exp(like.log_variances.noise))

    def __call__(self, position: Position, sides: Sides, proposed: Sides, _: tf.Tensor, seeds: Seeds) -> Swept:
        z, capped = elliptical_slice(
            lambda z: tf.reduce_sum(self.log_likelihood(z, position, sides)),
            self.whitened(position, sides),
            seeds.next(),
        )

        def by_output(log_variances: LogVariances, priors: Sides) -> tf.Tensor:
            return self.log_likelihood(z, position._replace(log_variances=log_variances), priors)

        log_variances = position.log_variances
        ratios = [tensor(-np.inf)] * len(sides)
        accepted = [tf.constant(False)] * len(sides)
        if (moves := self.variance_moves) is not None:
            log_variances = moves(log_variances, lambda logs: by_output(logs, sides), seeds)
            for k, other in enumerate(proposed):
                trial = (
                    log_variances if k else log_variances.shifted(other.log_noise),
                    (*sides[:k], other, *sides[k + 1 :]),
                )
                new, old = (
                    tf.reduce_sum(by_output(*both)) + moves.common_log_prior(both[0]) + both[1][k].log_prior
                    for both in (trial, (log_variances, sides))
                )
                ratios[k], accepted[k] = new - old, seeds.accepts(new - old)
                log_variances, sides = _choose(accepted[k], trial, (log_variances, sides))
        placed = self.placed(z, position._replace(log_variances=log_variances), sides)
        return Swept(placed, sides, tf.stack(ratios), tf.stack(accepted), _share(capped))
