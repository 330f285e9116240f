"""A fitted model with constant weights: all that prediction needs, and none of the training outputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.kernels.convolved import stack_classes
from mogp.linalg import ops
from mogp.linalg.low_rank import LowRank
from mogp.linalg.ops import Array
from mogp.linalg.tracing import stored
from mogp.posteriors.base import Component, Marginals, Posterior, Sampler
from mogp.posteriors.draws import Streams, output_noise
from mogp.posteriors.moments import Moments
from mogp.posteriors.nodes import NodePosterior, row_roots
from mogp.posteriors.variance_terms import shared_variance


@dataclass(frozen=True)
class MixingPosterior(Posterior):
    """y = offsets + W f̂(x) + noise, under q."""

    nodes: NodePosterior
    offsets: np.ndarray  # [P]
    weights: np.ndarray  # [P, Q]
    noise: np.ndarray  # σ_y² [P]
    takes_tensors = True

    def columns(self, outputs: np.ndarray) -> Self:
        return replace(self, offsets=self.offsets[outputs], weights=self.weights[outputs], noise=self.noise[outputs])

    @cached_property
    def _mixer(self) -> np.ndarray:
        """From the functions that the outputs read, to the outputs [F, P]."""
        return np.ascontiguousarray(self.weights.T)

    @property
    def row_cost(self) -> int:
        return max(2 * self.weights.size, self.nodes.mean.size)

    def components(self) -> list[Component]:
        prior, found = self.nodes.prior, []
        for term, variance in zip(prior.terms, np.exp(prior.log_variances), strict=True):
            if term.basis is not None:
                basis, noise = prior.bases[term.basis], self.nodes.noise[term.function]
                variances = {"variance": variance} | ({"noise": noise} if noise > 1e-99 else {})
                found.append(Component("node", term.function + 1, basis.kernel, len(basis.points), variances))
        return found

    def _mixed(self, functions: Array) -> Array:
        """[..., F] -> [..., P], in one product."""
        flat = ops.thin_matmul(ops.reshape(functions, (-1, len(self._mixer))), stored(self._mixer, functions))
        return ops.reshape(flat, (*functions.shape[:-1], len(self.noise)))

    def _mix(self, mean: Array, roots: Array, noise: bool) -> LowRank:
        """For functions with a mean [N, F], if any, and the covariance rootsᵀ roots, roots [N, K, F]."""
        loadings = self._mixed(roots)
        zeros = ops.filled(loadings[:, 0], 0.0)
        mean = zeros if mean is None else self._mixed(mean) + self.offsets
        return LowRank(mean, loadings, zeros + self.noise * noise)

    def _moments(self, X: Array, noise: bool, with_covariance: bool) -> tuple[Moments, bool]:
        """Of the functions that the outputs read, and whether their covariances are diagonal."""
        return self.nodes.moments(X, noise, with_covariance), self.nodes.are_independent

    def marginals(self, X: Array, noise: bool, with_variance: bool = True) -> Marginals:
        (functions, covariance), is_diagonal = self._moments(X, noise, with_variance)
        mixer = stored(self._mixer, X)
        mean = ops.thin_matmul(functions, mixer)
        mean += self.offsets
        if not with_variance:
            return Marginals(mean)
        variance = shared_variance(covariance, is_diagonal, mixer)
        variance += self.noise * noise
        return Marginals(mean, variance)

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        return self._mix(*self.nodes.rooted(X, known, noise), noise)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        """W diag(k(x, x)) Wᵀ, without the nodes' constants, which do not vary."""
        prior = self.nodes.prior
        variances = ops.maximum(prior.variance(X) - prior.loadings()[-1], 0.0)
        return self._mix(None, ops.diagonal_matrix(ops.sqrt(variances)), False)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self._mix(None, ops.filled(X[:, :1, None], 1.0) * np.diag(np.sqrt(self.nodes.noise)), True)

    def _function_sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        return self.nodes.sampler(X, known, streams)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw_functions = self._function_sampler(X, known, streams)

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noisy = (np.asarray(self._mixed(drawn) + self.offsets) for drawn in draw_functions(count))
            return signal, noisy + output_noise(streams, count, len(X), self.noise)

        return draw


@dataclass(frozen=True)
class ConvolvedPosterior(MixingPosterior):
    """Output i reads the nodes at the row (x, classes_i), so there are F = C Q functions of x. No node has noise."""

    classes: np.ndarray  # [P]
    takes_tensors = False

    def columns(self, outputs: np.ndarray) -> Self:
        return replace(super().columns(outputs), classes=self.classes[outputs])

    @cached_property
    def _num_classes(self) -> int:
        return int(self.classes.max()) + 1

    @cached_property
    def _mixer(self) -> np.ndarray:
        members = np.arange(self._num_classes)[:, None] == self.classes
        return (members[:, None] * self.weights.T).reshape(-1, len(self.classes))

    @property
    def row_cost(self) -> int:
        return self._num_classes * super().row_cost

    def _across_nodes(self, per_node: Array) -> Array:
        """[N, F, F] for independent nodes, from each one's covariance between classes [N, Q, C, C]."""
        _, Q, C, _ = per_node.shape
        return ops.reshape(ops.permute(per_node, (0, 2, 1, 3))[..., None] * np.eye(Q)[:, None], [-1, C * Q, C * Q])

    @cached_property
    def _prior_covariances(self) -> np.ndarray:
        """Each node's between classes [1, Q, C, C], without its constant. It is the same at every input."""
        prior = self.nodes.prior
        rows = stack_classes(prior.bases[0].points[:1, :-1], self._num_classes)
        variances = prior.loadings().diagonal()
        return np.array([[basis.kernel.matrix(rows)[0] * variances[q] for q, basis in enumerate(prior.bases)]])

    def _moments(self, X: Array, noise: bool, with_covariance: bool) -> tuple[Moments, bool]:
        C, F, nodes = self._num_classes, len(self._mixer), self.nodes
        columns = nodes.readout.columns(stack_classes(X, C))
        mean = ops.reshape(nodes.means(columns), [-1, F])
        if not with_covariance:
            return Moments(mean, None), False
        prior = self._prior_covariances + nodes.prior.loadings()[-1][:, None, None]
        # A column of zeros leaves the products as they are, and the shape known if the data explain nothing.
        explained = [ops.reshape(ops.pad(A, [1]), [-1, C, A.shape[1] + 1]) for A in nodes.explained(columns)]
        if nodes.are_independent:
            products = ops.stack([A @ ops.transpose(A) for A in explained], 1)
            return Moments(mean, self._across_nodes(prior - products)), False
        stacked = ops.reshape(ops.stack(explained, 2), [-1, F, explained[0].shape[2]])
        return Moments(mean, self._across_nodes(prior) - stacked @ ops.transpose(stacked)), False

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        (mean, covariance), _ = self._moments(X, noise, True)
        return self._mix(mean, row_roots(covariance), noise)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        roots = row_roots(self._across_nodes(self._prior_covariances))
        return self._mix(None, np.tile(roots, (len(X), 1, 1)), False)

    noise_covariance = Posterior.noise_covariance

    def _function_sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        rows = stack_classes(X, self._num_classes)
        draw_nodes = self.nodes.sampler(rows, np.full(len(rows), -1), streams)

        def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
            drawn = draw_nodes(count)[0].reshape(len(X), self._num_classes, count, -1)
            functions = drawn.swapaxes(1, 2).reshape(len(X), count, -1)
            return functions, functions

        return draw
