"""Each family of posteriors, at new rows, in terms of networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.linalg import solve_triangular

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior, Term
from mogp.io.export.network import Coefficients, Marginals, Nodes, Store, network, whitened
from mogp.io.export.structured import structured
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.dense import StructuredPosterior
from mogp.posteriors.exact import ExactPosterior, Regression, SparsePosterior
from mogp.posteriors.independent import IndependentPosterior
from mogp.posteriors.lmc import ConvolvedPosterior, MixingPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.network import NetworkPosterior, NodePosterior
from mogp.posteriors.wide import WidePosterior


def _side_by_side(parts: Sequence[Marginals], outputs: Sequence[np.ndarray]) -> Marginals:
    back = np.argsort(np.concatenate(outputs))

    def marginals(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        means, variances = zip(*(part(X) for part in parts), strict=True)
        return tf.gather(tf.concat(means, 1), back, axis=1), tf.gather(tf.concat(variances, 1), back, axis=1)

    return marginals


def _members(owners: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(owners == owner) for owner in np.unique(owners)]


class Reduction:
    """Calling it turns a posterior into a function that can be traced."""

    def __init__(self, noise: bool) -> None:
        self.noise, self.store = noise, Store()

    def __call__(self, posterior: Any) -> Marginals:
        match posterior:
            case NetworkPosterior(q):
                own = Coefficients(q.prior, q.means, q.variances, q.eigenvectors, q.groups, q.scales)
                return network(own, self._nodes(posterior.nodes), posterior.noise * self.noise, self.store)
            case StructuredPosterior():
                return structured(posterior, self.noise, self.store)
            case MixingPosterior():
                return self._mixing(posterior)
            case Calibrated():
                return self._calibrated(posterior)
            case ExactPosterior() | SparsePosterior():
                return self._regression(posterior)
            case IndependentPosterior():
                return _side_by_side([self(part) for part in posterior.parts], _members(posterior.owners))
            case WidePosterior():
                return _side_by_side([self(part) for _, part in posterior.parts()], [np.arange(len(posterior.noise))])
        raise ValueError(f"A {type(posterior).__name__} cannot be exported. Use save and mogp.load instead.")

    def _nodes(self, q: NodePosterior | None) -> Nodes | None:
        return Nodes(q.prior, q.mean, q.covariances, q.noise * self.noise, self.store) if q else None

    def _mixing(self, posterior: MixingPosterior) -> Marginals:
        """Weights that are known constants. Convolved outputs read the nodes with their class as one more input."""
        nodes, means = self._nodes(posterior.nodes), np.column_stack([posterior.offsets, posterior.weights])
        constants = Prior((), tuple(Term(j, None) for j in range(means.shape[1])), np.zeros(means.shape[1]))

        def of(outputs: np.ndarray | slice) -> Marginals:
            noise = posterior.noise[outputs] * self.noise
            return network(Coefficients.certain(constants, means[outputs]), nodes, noise, self.store)

        def in_class(number: int, part: Marginals) -> Marginals:
            return lambda X: part(tf.pad(X, [[0, 0], [0, 1]], constant_values=float(number)))

        if not isinstance(posterior, ConvolvedPosterior):
            return of(slice(None))
        members = _members(posterior.classes)
        return _side_by_side([in_class(posterior.classes[own[0]], of(own)) for own in members], members)

    def _calibrated(self, posterior: Calibrated) -> Marginals:
        plain, nested = self(posterior.posterior), None
        if posterior.nested_prior is not None and posterior.nested_means is not None:
            own = Coefficients.certain(posterior.nested_prior, posterior.nested_means)
            nested = network(own, None, np.zeros(1), self.store)

        def marginals(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            mean, variance = plain(X)
            if nested:
                mean += (nested(X)[0] - mean) * posterior.nested_share
            return mean, variance * posterior.new_rows

        return marginals

    def _regression(self, posterior: Regression) -> Marginals:
        """Mean processes without nodes. With the noisy training values for inducing values, they are exact."""

        def prior(points: np.ndarray, nugget: float) -> Prior:
            return Prior((Basis(posterior.signal, points, nugget),), (Term(0, 0),), np.log([posterior.scale**-2]))

        found, outputs = [], []
        if isinstance(posterior, SparsePosterior):
            shared, outputs = (
                prior(posterior.points, 0.0).with_whiteners([posterior.pinned_whitener]),
                posterior.outputs,
            )
            for mean, factor in zip(posterior.means, posterior.factors, strict=True):
                root = solve_triangular(factor, np.eye(len(factor)), lower=True).T
                own = Coefficients.certain(shared, mean.T)
                found.append(own._replace(variances=np.ones(mean.T.shape), directions=root[None]))
        else:
            assert isinstance(posterior, ExactPosterior)
            for block, _, alpha in posterior.solved:
                exact = prior(block.X, posterior.noise_variance)
                found.append(Coefficients.certain(exact, whitened(exact.bases[0], alpha).T))
                outputs.append(block.outputs)
        return _side_by_side(
            [network(own, None, posterior.noise[:1] * self.noise, self.store) for own in found], outputs
        )

    def mixture(self, posterior: Mixture, kept: np.ndarray) -> Marginals:
        """The moments of an equal mixture of the draws numbered in `kept`."""
        parts = [
            (self(part), tails.variance if tails and self.noise else 0.0)
            for number, (part, tails) in enumerate(posterior.parts())
            if number in kept
        ]
        self.store.needs(len(parts) * len(posterior.noise))

        def marginals(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            means, variances = zip(*(part(X) for part, _ in parts), strict=True)
            mean, between = tf.nn.moments(tf.stack(means), [0])
            return mean, between + tf.add_n(variances) / len(parts) + sum(tails for _, tails in parts) / len(parts)

        return marginals
