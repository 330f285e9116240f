"""The parameters of a model with constant weights, and the objective in them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.shared.noise_scale import NOISE_FLOOR, Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.optimism import optimism

NO_NOISE = np.log(1e-100)  # a log variance whose gradient vanishes too, so that it stays put
_MOST_PRECISION = 3e8


def nodes_of(prior: Prior, basis: int) -> list[int]:
    return [term.function for term in prior.terms if term.basis == basis]


class LMCGradient(NamedTuple):
    """What the evidence says about the parameters, with α = Cov(y)⁻¹ (y - E y)."""

    by_weights: np.ndarray  # [P, 1 + Q], the offsets first
    squares: np.ndarray  # σ_i² ‖α_i‖² [P]
    freedom: np.ndarray  # σ_i² tr Cov(y)⁻¹_ii [P]: the residual degrees of freedom of each output
    pulls: np.ndarray  # Σ_n (Wᵀ α_n)² [Q], which grows with how tightly its prior holds each node
    by_nodes: np.ndarray  # by the log node noise and the prior's parameters
    node_curvature: np.ndarray


@dataclass(frozen=True)
class LMCModel:
    """y = offsets + W (f(x) + ε) + noise, with outputs in group order.

    W = loadings · rotation. The data fix W's span far more tightly than the nodes within it, so a step that suits
    the one is no use for the other. The redundant `rotation` gives the latter directions their own step size.
    """

    prior: Prior
    offsets: np.ndarray  # [P]
    loadings: np.ndarray  # [P, Q]
    rotation: np.ndarray  # [Q, Q]
    log_noise: np.ndarray  # [P]
    log_node_noise: np.ndarray  # [Q]
    pooling: float  # the strength of the prior that ties the outputs' noise variances together

    @cached_property
    def weights(self) -> np.ndarray:
        return self.loadings @ self.rotation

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
        return {
            name: getattr(self, name) for name in ("offsets", "loadings", "rotation", "log_noise", "log_node_noise")
        }

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([*(array.ravel() for array in self._arrays.values()), self.prior.parameters])

    @property
    def num_output_parameters(self) -> int:
        """Those of the weights and the output noise, which come first."""
        return self.offsets.size + self.loadings.size + self.rotation.size + self.log_noise.size

    def at(self, parameters: np.ndarray) -> Self:
        *parts, rest = np.split(parameters, np.cumsum([array.size for array in self._arrays.values()]))
        arrays = {name: part.reshape(old.shape) for (name, old), part in zip(self._arrays.items(), parts, strict=True)}
        return replace(self, prior=self.prior.at(rest), **arrays)  # type: ignore[arg-type]

    def reordered(self, outputs: np.ndarray) -> Self:
        return replace(
            self, offsets=self.offsets[outputs], loadings=self.loadings[outputs], log_noise=self.log_noise[outputs]
        )

    @property
    def used_freedom(self) -> float:
        """The degrees of freedom that each output's offset and weights use up. Few outputs only rotate the nodes."""
        P, Q = self.loadings.shape
        return (Q + 1) * max(1 - Q / P, 0.0)

    def widened(self, counts: np.ndarray) -> Self:
        """With the variances that a new cell shows: their expectations, and the errors of the fitted parameters."""
        used_freedom = np.minimum(self.used_freedom, counts / 2)
        factor = (1 + used_freedom / counts) * (1 + 2 / np.maximum(counts - used_freedom + self.pooling - 2, 2.0))
        # Where none is left, the noise's prior has widened it already.
        log_noise = self.log_noise + np.log(factor) * (counts > self.used_freedom)

        # The weights that only rotate the nodes, and the kernels, are fitted to the nodes' own series.
        P, Q = self.loadings.shape
        series = min(P, Q)
        fitted = (series + 1) * series / P + (len(self.prior.parameters) - Q) / series + 1
        shift = np.log(optimism(fitted * max(1 - self.noise.mean(), 0.0), counts.mean()))
        return replace(
            self,
            prior=replace(self.prior, log_variances=self.prior.log_variances + shift * self._is_learned),
            log_noise=log_noise + shift * series / P,
            log_node_noise=self.log_node_noise + shift * self.has_node_noise,
        )

    @property
    def _is_learned(self) -> np.ndarray:
        return np.array([term.learned for term in self.prior.terms])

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
    """The log evidence of a `LMCModel`, or its ELBO, plus the log priors: what the fit maximises."""

    def __init__(self, data: Observations, model: LMCModel) -> None:
        self.data, self.model = data, model

    @cached_property
    def log_evidence(self) -> float:
        raise NotImplementedError

    def _gradient(self) -> LMCGradient:
        raise NotImplementedError

    def of(self, model: LMCModel) -> Self:
        raise NotImplementedError

    def moved(self, parameters: np.ndarray) -> Self:
        return self.of(self.model.at(parameters))

    @property
    def parameters(self) -> np.ndarray:
        return self.model.parameters

    @cached_property
    def _noise_prior(self) -> tuple[float, np.ndarray]:
        """Its logarithm, and the gradient by log σ².

        Besides the pool, it charges for the cells that fitted weights use up, as restricted maximum likelihood does.
        """
        noise, used_freedom = self.model.noise, self.model.used_freedom
        pool = Pool(1.0, self.model.pooling).recentred(noise)
        signal_to_noise = self.data.counts / (len(self.model.rotation) + 1) / noise
        value = pool.log_prior(noise) - 0.5 * used_freedom * np.log1p(signal_to_noise)
        gradient = pool.strength * (pool.centre / noise - 1) + used_freedom * signal_to_noise / (1 + signal_to_noise)
        return float(value.sum()), 0.5 * gradient

    @cached_property
    def log_prior(self) -> float:
        return self.model.prior.log_prior()[0] + self._noise_prior[0]

    @property
    def value(self) -> float:
        return self.log_evidence + self.log_prior

    @cached_property
    def slope(self) -> tuple[np.ndarray, np.ndarray]:
        model, slopes, counts = self.model, self._gradient(), self.data.counts
        freedom, by_weights = np.maximum(np.abs(slopes.freedom), 0.1 * counts), slopes.by_weights[:, 1:]
        by_noise = 0.5 * (slopes.squares - slopes.freedom) + self._noise_prior[1]
        per_weight = freedom / model.noise + np.sqrt(counts)  # EM's, for nodes of unit variance
        pulls = np.maximum(slopes.pulls, 1e-6 * slopes.pulls.max() + 1e-300)
        parts = (
            (slopes.by_weights[:, 0], per_weight),
            (by_weights @ model.rotation.T, np.repeat(per_weight, len(pulls))),
            # rotation[q, r] adds some of node r to node q, which costs most where q is held more tightly than r.
            (model.loadings.T @ by_weights, len(self.data.X) * (1 + pulls[:, None] / pulls)),
            (
                by_noise * np.exp(model.log_noise) / model.noise,
                0.25 * (slopes.squares + freedom + 1) + 0.5 * model.pooling,
            ),
            (slopes.by_nodes, slopes.node_curvature),
        )
        gradient, curvature = (np.concatenate([part.ravel() for part in side]) for side in zip(*parts, strict=True))
        return gradient, curvature

    @property
    def promised_gain(self) -> float:
        gradient, curvature = self.slope
        return 0.5 * float(gradient @ (gradient / curvature))
