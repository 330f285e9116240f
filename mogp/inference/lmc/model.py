"""The parameters of a model with constant weights, and the objective in them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.shared.noise_scale import NOISE_FLOOR, Pool
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.optimism import optimism
from mogp.kernels.tied import Tied

NO_NOISE = np.log(1e-100)  # a log variance whose gradient vanishes too, so that it stays put
MOST_VARIANCE = 30.0  # of a node, relative to the outputs'
_MOST_CHARGED = 0.05  # of the rows. On few, a larger charge would outweigh the data, and `widened` serves instead
_MOST_PRECISION = 3e8
_LARGE_SHARE = 0.3  # of the outputs' variance; a node that has it is in no danger of being too small


def nodes_of(prior: Prior, basis: int) -> list[int]:
    return [term.function for term in prior.terms if term.basis == basis]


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
    def is_free(self) -> np.ndarray:
        """Which `parameters` are neither redundant nor fixed."""
        parts = [np.full(array.size, name != "rotation") for name, array in self._arrays.items()]
        of_kernels = np.ones(len(self.prior.parameters) - len(self.prior.terms), bool)
        return np.concatenate([*parts, self.is_learned, of_kernels])

    @cached_property
    def node_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's kernel [Q], and the variances of its constant, of that kernel and of its noise [3, Q]."""
        loadings = self.prior.loadings()
        owners = np.array([term.basis for term in self.prior.terms if term.basis is not None])
        return owners, np.stack([loadings[-1], loadings[:-1].sum(0), np.exp(self.log_node_noise)])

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

    @property
    def mixing_freedom(self) -> float:
        """The degrees of freedom that the weights take from each node's own series, by rotating the others into it."""
        P, Q = self.loadings.shape
        return (min(P, Q) - 1) * min(P, Q) / max(P, Q)

    def widened(self, counts: np.ndarray) -> Self:
        """With the variances that a new cell shows: their expectations, and the errors of the fitted parameters."""
        used_freedom = np.minimum(self.used_freedom, counts / 2)
        factor = (1 + used_freedom / counts) * (1 + 2 / np.maximum(counts - used_freedom + self.pooling - 2, 2.0))
        # Where none is left, the noise's prior has widened it already.
        log_noise = self.log_noise + np.log(factor) * (counts > self.used_freedom)

        # Fitted to each node's own series: kernels, variances, and the mixing, for which its prior has paid in part.
        P, Q = self.loadings.shape
        series = min(P, Q)
        first = self.prior.bases[0].kernel
        by_pilot = len(first.ties) - len(first.parameters) if isinstance(first, Tied) else 0
        fitted = 0.5 * (series + 1) * series / P + (len(self.prior.parameters) + by_pilot - Q) / series + 1
        shift = np.log(optimism(fitted * max(1 - self.noise.mean(), 0.0), counts.mean()))
        return replace(
            self,
            prior=replace(self.prior, log_variances=self.prior.log_variances + shift * self.is_learned),
            log_noise=log_noise + shift * series / P,
            log_node_noise=self.log_node_noise + shift * self.has_node_noise,
        )

    @property
    def is_learned(self) -> np.ndarray:
        return np.array([term.learned for term in self.prior.terms])

    def node_precision(self, data: Observations) -> np.ndarray:
        """Roughly, the precision with which one row measures each f [Q]."""
        information = (data.counts / len(data.X) / self.noise) @ np.square(self.weights)
        return information / (1 + information * np.exp(self.log_node_noise))


class LMCObjective:
    """The log evidence of a `LMCModel`, or its ELBO, plus the log priors: what the fit maximises."""

    share = 1.0  # of the table's cells, that it is the evidence of

    def __init__(self, data: Observations, model: LMCModel) -> None:
        self.data, self.model = data, model

    @cached_property
    def log_evidence(self) -> float:
        raise NotImplementedError

    def of(self, model: LMCModel) -> Self:
        raise NotImplementedError

    def moved(self, parameters: np.ndarray) -> Self:
        return self.of(self.model.at(parameters))

    @property
    def parameters(self) -> np.ndarray:
        return self.model.parameters

    @cached_property
    def _variance_priors(self) -> tuple[float, np.ndarray]:
        """Their logarithm, and its gradient by all the parameters."""
        model = self.model
        (of_noise, by_noise), (of_nodes, by_weights, by_nodes) = self._noise_prior(), self._node_prior()
        of_outputs = by_weights @ model.rotation.T, model.loadings.T @ by_weights, by_noise
        gradient = np.zeros(len(model.parameters))
        gradient[len(by_noise) : model.num_output_parameters] = np.concatenate([part.ravel() for part in of_outputs])
        gradient[model.num_output_parameters + len(by_nodes) + np.flatnonzero(model.is_learned)] = by_nodes
        return of_noise + of_nodes, gradient

    def _noise_prior(self) -> tuple[float, np.ndarray]:
        """Besides the pool, it charges for the cells that fitted weights use up, as restricted likelihood does."""
        model, noise, used_freedom = self.model, self.model.noise, self.model.used_freedom
        pool = Pool(1.0, model.pooling).recentred(noise)
        signal_to_noise = self.data.counts / (len(model.rotation) + 1) / noise
        value = pool.log_prior(noise) - 0.5 * used_freedom * np.log1p(signal_to_noise)
        gradient = pool.strength * (pool.centre / noise - 1) + used_freedom * signal_to_noise / (1 + signal_to_noise)
        return float(value.sum()), 0.5 * gradient * np.exp(model.log_noise) / noise

    def _node_prior(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The like charge on the nodes' variances, and its gradients by the weights and by their logarithms.

        Among slow outputs some mixture always seems to stay put by chance, and would be trusted across long gaps.
        """
        W, half = self.model.weights, 0.5 * min(self.model.mixing_freedom, _MOST_CHARGED * self.data.counts.mean())
        squares = np.square(W).sum(0) + 1e-300
        sizes = self.model.node_table[1][1] * squares / (len(W) * _LARGE_SHARE)
        # Noise-free data would drive the variances up until the last solve is lost in rounding.
        excess = np.square(sizes * _LARGE_SHARE / MOST_VARIANCE)
        value, by_sizes = -half * np.log1p(1 / sizes) - 0.5 * excess, half / (1 + sizes) - excess
        return float(value.sum()), 2 * W * by_sizes / squares, by_sizes

    @cached_property
    def log_prior(self) -> float:
        return self.model.prior.log_prior()[0] + self._variance_priors[0]

    @property
    def value(self) -> float:
        return self.log_evidence + self.log_prior
