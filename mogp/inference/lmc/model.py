"""The parameters of a model with constant weights, and the slope in them that either way to its evidence gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.shared.noise_scale import NOISE_FLOOR, Pool
from mogp.inference.shared.observations import Observations

NO_NOISE = np.log(1e-100)  # a log variance whose gradient vanishes too, so that it stays put
_MOST_PRECISION = 3e8


def nodes_of(prior: Prior, basis: int) -> list[int]:
    return [term.function for term in prior.terms if term.basis == basis]


class Slopes(NamedTuple):
    """What the evidence says about the parameters, with α = Cov(y)⁻¹ (y - E y)."""

    by_weights: np.ndarray  # [P, 1 + Q], the offsets first
    squares: np.ndarray  # σ_i² ‖α_i‖² [P]
    left_over: np.ndarray  # σ_i² tr Cov(y)⁻¹_ii [P]: the cells left over to measure each output's noise
    pulls: np.ndarray  # Σ_n (Wᵀ α_n)² [Q], which grows with how tightly its prior holds each node
    by_nodes: np.ndarray  # by the log node noise and the prior's parameters
    node_curvature: np.ndarray


@dataclass(frozen=True)
class LMCParameters:
    """y = offsets + W (f(x) + ε) + noise, with outputs in group order.

    W = loadings · turn. The data fix W's span far more tightly than the nodes within it, so a step that suits the one
    is no use for the other; the redundant `turn` gives the latter directions a step size of their own.
    """

    prior: Prior
    offsets: np.ndarray  # [P]
    loadings: np.ndarray  # [P, Q]
    turn: np.ndarray  # [Q, Q]
    log_noise: np.ndarray  # [P]
    log_node_noise: np.ndarray  # [Q]
    pooling: float  # the strength of the prior that ties the outputs' noise variances together

    @cached_property
    def weights(self) -> np.ndarray:
        return self.loadings @ self.turn

    @property
    def has_node_noise(self) -> bool:
        """All the nodes have noise of their own, or none has."""
        return bool(self.log_node_noise.max() > NO_NOISE + 1)

    @cached_property
    def noise(self) -> np.ndarray:
        # Without node noise, nothing else keeps many outputs' joint precision within what a factorisation can bear.
        floor = 0.0 if self.has_node_noise else len(self.log_noise) / _MOST_PRECISION
        return np.exp(self.log_noise) + max(floor, NOISE_FLOOR)

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("offsets", "loadings", "turn", "log_noise", "log_node_noise")}

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([*(array.ravel() for array in self._arrays.values()), self.prior.parameters])

    @property
    def num_output_parameters(self) -> int:
        """Those of the weights and the output noise, which come first."""
        return self.offsets.size + self.loadings.size + self.turn.size + self.log_noise.size

    def at(self, parameters: np.ndarray) -> Self:
        *parts, rest = np.split(parameters, np.cumsum([array.size for array in self._arrays.values()]))
        arrays = {name: part.reshape(old.shape) for (name, old), part in zip(self._arrays.items(), parts, strict=True)}
        return replace(self, prior=self.prior.at(rest), **arrays)  # type: ignore[arg-type]

    def reordered(self, outputs: np.ndarray) -> Self:
        return replace(
            self, offsets=self.offsets[outputs], loadings=self.loadings[outputs], log_noise=self.log_noise[outputs]
        )

    @property
    def spent(self) -> float:
        """How many of each output's cells its fitted offset and weights use up. Few outputs only turn the nodes."""
        P, Q = self.loadings.shape
        return (Q + 1) * max(1 - Q / P, 0.0)

    def widened(self, counts: np.ndarray) -> Self:
        """With the noise that a new cell shows: its variance's expectation, and the error of the fitted weights."""
        spent = np.minimum(self.spent, counts / 2)
        factor = (1 + spent / counts) * (1 + 2 / np.maximum(counts - spent + self.pooling - 2, 2.0))
        # Where no cell is left over, the noise's prior has widened it already.
        return replace(self, log_noise=self.log_noise + np.log(factor) * (counts > self.spent))

    def noisier(self, variances: np.ndarray) -> Self:
        """With these variances [Q] added to the nodes' noise, or passed on to the outputs' if the nodes have none."""
        if self.has_node_noise:
            return replace(self, log_node_noise=np.log(np.exp(self.log_node_noise) + variances))
        return replace(self, log_noise=np.log(np.exp(self.log_noise) + np.square(self.weights) @ variances))

    def node_precision(self, data: Observations) -> np.ndarray:
        """Roughly, the precision with which one row measures each f [Q]."""
        information = (data.counts / len(data.X) / self.noise) @ np.square(self.weights)
        return information / (1 + information * np.exp(self.log_node_noise))


class LMCObjective:
    """The log evidence of a `LMCParameters`, or a bound on it, plus the log priors: what `Ascent` climbs."""

    def __init__(self, data: Observations, mixing: LMCParameters) -> None:
        self.data, self.mixing = data, mixing

    @cached_property
    def log_evidence(self) -> float:
        raise NotImplementedError

    def _slopes(self) -> Slopes:
        raise NotImplementedError

    def of(self, mixing: LMCParameters) -> Self:
        raise NotImplementedError

    def moved(self, parameters: np.ndarray) -> Self:
        return self.of(self.mixing.at(parameters))

    @property
    def parameters(self) -> np.ndarray:
        return self.mixing.parameters

    @cached_property
    def _noise_prior(self) -> tuple[float, np.ndarray]:
        """Its logarithm, and the gradient by log σ².

        Besides the pool, it charges for the cells that fitted weights use up, as restricted maximum likelihood does.
        """
        noise, spent = self.mixing.noise, self.mixing.spent
        pool = Pool(1.0, self.mixing.pooling).recentred(noise)
        signal_to_noise = self.data.counts / (len(self.mixing.turn) + 1) / noise
        value = pool.log_prior(noise) - 0.5 * spent * np.log1p(signal_to_noise)
        gradient = pool.strength * (pool.centre / noise - 1) + spent * signal_to_noise / (1 + signal_to_noise)
        return float(value.sum()), 0.5 * gradient

    @cached_property
    def log_prior(self) -> float:
        return self.mixing.prior.log_prior()[0] + self._noise_prior[0]

    @property
    def value(self) -> float:
        return self.log_evidence + self.log_prior

    @cached_property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        mixing, slopes, counts = self.mixing, self._slopes(), self.data.counts
        left_over, by_weights = np.maximum(np.abs(slopes.left_over), 0.1 * counts), slopes.by_weights[:, 1:]
        by_noise = 0.5 * (slopes.squares - slopes.left_over) + self._noise_prior[1]
        per_weight = left_over / mixing.noise + np.sqrt(counts)  # EM's, for nodes of unit variance
        pulls = np.maximum(slopes.pulls, 1e-6 * slopes.pulls.max() + 1e-300)
        parts = (
            (slopes.by_weights[:, 0], per_weight),
            (by_weights @ mixing.turn.T, np.repeat(per_weight, len(pulls))),
            # turn[q, r] adds some of node r to node q, which costs most where q is held more tightly than r.
            (mixing.loadings.T @ by_weights, len(self.data.X) * (1 + pulls[:, None] / pulls)),
            (
                by_noise * np.exp(mixing.log_noise) / mixing.noise,
                0.25 * (slopes.squares + left_over + 1) + 0.5 * mixing.pooling,
            ),
            (slopes.by_nodes, slopes.node_curvature),
        )
        gradient, curvature = (np.concatenate([part.ravel() for part in side]) for side in zip(*parts, strict=True))
        return gradient, curvature

    @property
    def promised_gain(self) -> float:
        gradient, curvature = self.slope
        return 0.5 * float(gradient @ (gradient / curvature))
