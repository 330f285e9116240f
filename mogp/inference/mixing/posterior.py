"""A fitted model with constant weights: all that prediction needs, and none of the training outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.convolved import stack_classes
from mogp.algebra.linalg import symmetric_root, tensor
from mogp.algebra.low_rank import LowRank
from mogp.algebra.prior import Features
from mogp.inference.draws import Streams
from mogp.inference.messages import Moments
from mogp.inference.posterior import NodePosterior
from mogp.inference.predictive import Component

Sampler = Callable[[int], tuple[tf.Tensor, tf.Tensor]]


def _roots(covariance: tf.Tensor) -> tf.Tensor:
    return tf.linalg.matrix_transpose(symmetric_root(covariance))


@dataclass(frozen=True)
class MixingPosterior:
    """y = offsets + W f̂(x) + noise, under q."""

    nodes: NodePosterior
    offsets: np.ndarray  # [P]
    weights: np.ndarray  # [P, Q]
    noise: np.ndarray  # σ_y² [P]

    @property
    def _mixer(self) -> tf.Tensor:
        """From the functions that the outputs read, to the outputs [F, P]."""
        return tensor(self.weights.T)

    @property
    def row_cost(self) -> int:
        return max(2 * self.weights.size, self.nodes.mean.size)

    def components(self) -> list[Component]:
        prior, found = self.nodes.prior, []
        for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
            if term.basis is not None:
                basis, noise = prior.bases[term.basis], self.nodes.noise[term.function]
                variances = {"variance": variance} | ({"noise": noise} if noise > 1e-99 else {})
                found.append(Component(f"node {term.function + 1}", basis.kernel, len(basis.points), variances))
        return found

    def _mix(self, mean: tf.Tensor | None, roots: tf.Tensor, noise: bool) -> LowRank:
        """For functions with a mean [N, F], if any, and the covariance rootsᵀ roots, roots [N, K, F]."""
        mixer, zeros = self._mixer, tf.zeros([len(roots), len(self.noise)], tf.float64)
        centre = zeros if mean is None else tf.matmul(mean, mixer) + self.offsets
        return LowRank(centre, tf.matmul(roots, mixer), zeros + self.noise if noise else zeros)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        clean = self.nodes.clean(X)
        roots = _roots(clean.covariance)
        if not noise:
            return self._mix(clean.mean, roots, False)
        noisy = self.nodes.noisy(known)
        roots = tf.concat([tf.matmul(roots, noisy.gain), _roots(noisy.covariance)], 1)
        return self._mix(noisy.moments(clean).mean, roots, True)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        """W diag(k(x, x)) Wᵀ, without the nodes' constants, which do not vary."""
        prior = self.nodes.prior
        variances = tf.nn.relu(prior.variance(X) - prior.loadings()[-1])
        return self._mix(None, tf.linalg.diag(tf.sqrt(variances)), False)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self._mix(None, tensor(np.tile(np.diag(np.sqrt(self.nodes.noise)), (len(X), 1, 1))), True)

    def _function_sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        return self.nodes.sampler(X, known, streams)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw_functions, mixer = self._function_sampler(X, known, streams), self._mixer

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            signal, noisy = (tf.matmul(drawn, mixer) + self.offsets for drawn in draw_functions(count))
            z = tf.transpose(streams.normal("output noise", count, len(X), len(self.noise)), [1, 0, 2])
            return signal, noisy + z * np.sqrt(self.noise)

        return draw


@dataclass(frozen=True)
class ConvolvedPosterior(MixingPosterior):
    """Output i reads the nodes at the row (x, classes_i), so there are F = C Q functions of x. No node has noise."""

    classes: np.ndarray  # [P]

    @property
    def _num_classes(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def _mixer(self) -> tf.Tensor:
        members = np.arange(self._num_classes)[:, None] == self.classes
        return tensor((members[:, None] * self.weights.T).reshape(-1, len(self.classes)))

    @property
    def row_cost(self) -> int:
        return self._num_classes * super().row_cost

    def _across_nodes(self, per_node: list[tf.Tensor]) -> tf.Tensor:
        """[N, F, F] for independent nodes, from each one's covariance between classes [N, C, C]."""
        N, C, _ = per_node[0].shape
        spread = tf.transpose(tf.linalg.diag(tf.stack(per_node, 3)), [0, 1, 3, 2, 4])
        return tf.reshape(spread, [N, C * len(per_node), -1])

    def _prior_covariances(self, X: np.ndarray) -> list[tf.Tensor]:
        """Each node's, between classes [C, C]. It is the same at every input."""
        prior, rows = self.nodes.prior, stack_classes(X[:1], self._num_classes)
        return [basis.kernel.matrix(rows)[0] * prior.loadings()[q, q] for q, basis in enumerate(prior.bases)]

    def _moments(self, X: np.ndarray) -> Moments:
        N, C, nodes = len(X), self._num_classes, self.nodes
        features = Features(nodes.prior, stack_classes(X, C))
        own, constants = features.blocks, nodes.prior.loadings()[-1]

        def between_classes(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
            return tf.matmul(tf.reshape(left, [N, C, -1]), tf.reshape(right, [N, C, -1]), transpose_b=True)

        parts = zip(self._prior_covariances(X), constants, own, strict=True)
        per_node = [prior + constant - between_classes(block, block) for prior, constant, block in parts]
        if len(nodes.covariances) > 1:
            parts = zip(per_node, own, nodes.covariances, strict=True)
            covariance = self._across_nodes([rest + between_classes(a @ tensor(S), a) for rest, a, S in parts])
        else:
            strips = np.split(nodes.covariances[0], np.cumsum([block.shape[1] for block in own])[:-1])
            products = [blocks.split_like(a @ tensor(strip), own) for a, strip in zip(own, strips, strict=True)]
            pairs = [tf.stack(list(map(between_classes, row, own)), 3) for row in products]
            covariance = self._across_nodes(per_node) + tf.reshape(tf.stack(pairs, 2), [N, C * len(own), -1])
        return Moments(tf.reshape(tf.concat(blocks.apply(own, tensor(nodes.mean)), 1), [N, -1]), covariance)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        mean, covariance = self._moments(X)
        return self._mix(mean, _roots(covariance), noise)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        roots = _roots(self._across_nodes([prior[None] for prior in self._prior_covariances(X)]))
        return self._mix(None, tf.tile(roots, [len(X), 1, 1]), False)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self._mix(None, tensor(np.zeros((len(X), 1, self._num_classes * self.weights.shape[1]))), True)

    def _function_sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        rows = stack_classes(X, self._num_classes)
        draw_nodes = self.nodes.sampler(rows, np.full(len(rows), -1), streams)

        def draw(count: int) -> tuple[tf.Tensor, tf.Tensor]:
            drawn = tf.reshape(draw_nodes(count)[0], [len(X), self._num_classes, count, -1])
            functions = tf.reshape(tf.transpose(drawn, [0, 2, 1, 3]), [len(X), count, -1])
            return functions, functions

        return draw
