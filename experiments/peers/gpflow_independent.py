"""Independent Gaussian processes with one kernel, in GPflow."""

from dataclasses import dataclass

import gpflow
import numpy as np
import tensorflow as tf

from experiments.peers.gpflow_parts import GPflowPeer, make_kernel, minimise
from experiments.peers.peer import Moments, Watcher, cluster_centres


@dataclass
class SharedKernelGP(GPflowPeer):
    """GPflow's GPR with a column for each output, or SGPR on many rows, for a complete table.

    With `variance_per_output`, each output's predictive variance is rescaled to match its own residuals.
    With `most_outputs`, the kernel is learned on a sample of them.
    """

    kernel: str
    variance_per_output: bool = True
    max_exact_rows: int = 1000
    num_inducing: int = 100
    most_outputs: int | None = None
    tolerance: float = 1e-4
    precision: str = "float64"

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        self.fitted_kernel, self._table = make_kernel(self.kernel, X.shape[1]), (X, Y)
        self._noise = gpflow.likelihoods.Gaussian(0.1, variance_lower_bound=1e-9)  # low enough for simulator output
        self._points = None if len(X) <= self.max_exact_rows else cluster_centres(X, self.num_inducing)
        sample = Y[:, :: -(-Y.shape[1] // (self.most_outputs or Y.shape[1]))]
        model = self._regression(X, sample)
        loss = lambda: model.training_loss() / sample.size  # noqa: E731
        minimise(loss, model.trainable_variables, after_step, traced=False, ftol=self.tolerance)

    def _regression(self, X: np.ndarray, Y: np.ndarray) -> gpflow.models.GPModel:
        if self._points is None:
            return gpflow.models.GPR((X, Y), self.fitted_kernel, likelihood=self._noise)
        model = gpflow.models.SGPR((X, Y), self.fitted_kernel, self._points, likelihood=self._noise)
        gpflow.set_trainable(model.inducing_variable, False)
        return model

    def finish(self) -> None:
        self._model = self._regression(*self._table)
        self._relative_variance = self._mean_squared_z_scores(*self._table) if self.variance_per_output else 1.0

    def _mean_squared_z_scores(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        if self._points is not None:
            mean, variance = self._model.predict_y(X)
            return tf.reduce_mean(tf.math.squared_difference(Y, mean) / variance, 0).numpy()
        # An exact fit can nearly interpolate, so its residuals are taken with each row left out.
        precision = np.linalg.inv(self.fitted_kernel(X) + self._noise.variance * np.eye(len(X), dtype=X.dtype))
        return ((precision @ Y) ** 2 / np.diag(precision)[:, None]).mean(0)

    def _predict(self, X: np.ndarray) -> Moments:
        mean, variance = self._model.predict_y(X)
        return mean.numpy(), variance.numpy() * self._relative_variance


@dataclass
class OwnLevelsGP(GPflowPeer):
    """A GPR for each of a few outputs, on the rows that it has. Each has its own noise, and factor on the kernel."""

    kernel: str

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        kernel = make_kernel(self.kernel, X.shape[1])
        self._models = [
            gpflow.models.GPR((X[seen], y[seen, None]), kernel * gpflow.kernels.Constant(), noise_variance=0.1)
            for y, seen in zip(Y.T, ~np.isnan(Y.T), strict=True)
        ]
        variables = {id(own): own for model in self._models for own in model.trainable_variables}
        loss = lambda: tf.add_n([model.training_loss() for model in self._models])  # noqa: E731
        minimise(loss, list(variables.values()), after_step, traced=False)

    def _predict(self, X: np.ndarray) -> Moments:
        means, variances = zip(*(model.predict_y(X) for model in self._models), strict=True)
        return np.hstack(means), np.hstack(variances)
