"""Random functions from a prior's features, joint over rows."""

from collections import defaultdict

import numpy as np
import tensorflow as tf

from mogp.algebra import blocks
from mogp.algebra.linalg import tensor
from mogp.algebra.prior import Features


class Streams:
    """A random stream for each use, filled sample by sample, so that draws do not depend on how they are batched."""

    def __init__(self, seed: int) -> None:
        root = np.random.default_rng(seed)
        self._streams: dict[object, np.random.Generator] = defaultdict(lambda: root.spawn(1)[0])

    def normal(self, use: object, *shape: int) -> tf.Tensor:
        return tensor(self._streams[use].standard_normal(shape))


def residual_draws(roots: tuple[tf.Tensor, tf.Tensor | None], streams: Streams, use: object, count: int) -> tf.Tensor:
    """[N, count], from what `Basis.residual_root` gives."""
    root, rest = roots
    draws = tf.matmul(root, streams.normal((use, "shared"), count, root.shape[1]), transpose_b=True)
    if rest is None:
        return draws
    return draws + tf.transpose(tf.sqrt(rest) * streams.normal((use, "own"), count, len(rest)))


class FunctionDraws:
    """Adds to given coefficients a draw of the residual processes, which matter away from the inducing points."""

    def __init__(self, features: Features, streams: Streams) -> None:
        self._features, self._streams = features, streams
        self._roots = [basis.residual_root(features.X) for basis in features.prior.bases]

    def __call__(self, coefficients: tf.Tensor, scales: np.ndarray | float = 1.0) -> list[tf.Tensor]:
        """J functions [N, B] from coefficients [B, R], whose priors are scaled by the variances `scales` [B]."""
        prior, count = self._features.prior, coefficients.shape[0]
        functions = blocks.apply(self._features.blocks, coefficients)
        for t, term in enumerate(prior.terms):
            if term.basis is not None:
                residual = residual_draws(self._roots[term.basis], self._streams, (self, t), count)
                functions[term.function] += residual * tensor(np.sqrt(scales * np.exp(prior.log_variances[t])))
        return functions
