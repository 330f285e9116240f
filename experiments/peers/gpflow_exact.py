"""The exact LMC and SLFM in GPflow."""

from dataclasses import dataclass

import gpflow
import numpy as np
import tensorflow as tf

from experiments.peers.gpflow_parts import GPflowPeer, make_kernel, minimise
from experiments.peers.peer import Moments, Watcher, starting_stretches, starting_weights


@dataclass
class ExactLMC(GPflowPeer):
    """GPflow's GPR on the stacked observed cells, with a sum of kernels, each times a Coregion of one of the `ranks`.

    One kernel is the ICM, and ranks of one the SLFM. `stretch` multiplies the starting lengthscales.
    With `full_rank`, each Coregion also learns its diagonal, which gives every output a process of its own.
    """

    kernel: str
    ranks: tuple[int, ...]
    stretch: float = 1.0
    full_rank: bool = False
    max_iterations: int = 100
    precision: str = "float64"

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        observed, self._num_outputs = ~np.isnan(Y), Y.shape[1]
        starts = zip(starting_stretches(self.ranks), starting_weights(Y, self.ranks), strict=True)
        kernel = gpflow.kernels.Sum([self._term(X.shape[1], *start) for start in starts])
        noise = gpflow.likelihoods.Gaussian(_NoisePerOutput(self._num_outputs))
        cells = self._cells(X)[observed.ravel()]
        model = self._model = gpflow.models.GPR((cells, Y[observed][:, None]), kernel, likelihood=noise)
        minimise(model.training_loss, model.trainable_variables, after_step, traced=True, maxiter=self.max_iterations)

    def _term(self, num_inputs: int, stretch: float, weights: np.ndarray) -> gpflow.kernels.Kernel:
        coregion = gpflow.kernels.Coregion(*weights.shape, active_dims=[num_inputs])
        coregion.W.assign(weights)
        coregion.kappa.assign(np.full(len(weights), 0.1 if self.full_rank else 1e-6))
        gpflow.set_trainable(coregion.kappa, self.full_rank)
        return make_kernel(self.kernel, num_inputs, self.stretch * stretch) * coregion

    def _cells(self, X: np.ndarray) -> np.ndarray:
        """[N P, D + 1]: each row once for every output, with the output's index appended."""
        outputs = np.tile(np.arange(self._num_outputs, dtype=X.dtype), len(X))
        return np.column_stack([np.repeat(X, self._num_outputs, axis=0), outputs])

    def _predict(self, X: np.ndarray) -> Moments:
        mean, variance = self._model.predict_y(self._cells(X))
        return mean.numpy().reshape(len(X), -1), variance.numpy().reshape(len(X), -1)


class _NoisePerOutput(gpflow.functions.Function):
    """The noise variance of the output whose index is in the last input column."""

    def __init__(self, num_outputs: int) -> None:
        super().__init__()
        self.variances = gpflow.Parameter(np.full(num_outputs, 0.1), transform=gpflow.utilities.positive(1e-6))

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variances, tf.cast(X[..., -1:], tf.int32))
