"""Peers written on GPflow and tuned in their own favour, with the parts of mogp's interface that are benchmarked."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import gpflow
import numpy as np
import scipy.linalg
import scipy.stats
import tensorflow as tf
from check_shapes import disable_check_shapes
from scipy.cluster.vq import kmeans2
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd

Moments = tuple[np.ndarray, np.ndarray]
_FLOAT32 = gpflow.config.Config(float=np.float32, jitter=1e-4)
_NO_AUTOGRAPH = {"autograph": False}  # the losses have no control flow to convert, and skipping it shortens tracing


class GaussianPrediction(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        half_width = scipy.stats.norm.ppf(0.5 + level / 2) * np.sqrt(self.variance)
        return self.mean - half_width, self.mean + half_width


class Peer(ABC):
    """Standardises the inputs and outputs, and answers in the original units."""

    def fit(self, X: np.ndarray, Y: np.ndarray) -> Self:
        self._inputs, self._outputs = StandardScaler(), StandardScaler()
        with disable_check_shapes():  # GPflow's checks slow down tracing and eager code
            self._fit(self._inputs.fit_transform(X), self._outputs.fit_transform(Y))
        return self

    def predict_distribution(self, X: np.ndarray) -> GaussianPrediction:
        with disable_check_shapes():
            mean, variance = self._predict(self._inputs.transform(X))
        return GaussianPrediction(self._outputs.inverse_transform(mean), variance * self._outputs.scale_**2)

    def impute(self, X: np.ndarray, Y: np.ndarray) -> GaussianPrediction:
        """Right for the gaps in the training table, which are the only cells scored."""
        return self.predict_distribution(X)

    @abstractmethod
    def _fit(self, X: np.ndarray, Y: np.ndarray) -> None: ...

    @abstractmethod
    def _predict(self, X: np.ndarray) -> Moments: ...


@dataclass
class SharedKernelGP(Peer):
    """Independent GPs with one kernel: GPflow's GPR, or SGPR on many rows.

    With `variance_per_output`, each output's predictive variance is rescaled to match its own residuals.
    """

    kernel: str
    variance_per_output: bool = True
    max_exact_rows: int = 1000
    num_inducing: int = 100
    tolerance: float = 1e-4

    def _fit(self, X: np.ndarray, Y: np.ndarray) -> None:
        kernel = getattr(gpflow.kernels, self.kernel)(lengthscales=np.full(X.shape[1], np.sqrt(X.shape[1] / 2)))
        noise = gpflow.likelihoods.Gaussian(0.1, variance_lower_bound=1e-9)  # low enough for simulator output
        if len(X) <= self.max_exact_rows:
            self._model = gpflow.models.GPR((X, Y), kernel, likelihood=noise)
        else:
            self._model = gpflow.models.SGPR((X, Y), kernel, _cluster_centres(X, self.num_inducing), likelihood=noise)
            gpflow.set_trainable(self._model.inducing_variable, False)
        gpflow.optimizers.Scipy().minimize(
            lambda: self._model.training_loss() / Y.size,
            self._model.trainable_variables,
            options={"ftol": self.tolerance},
            compile=False,  # it needs so few steps that tracing would cost more than it saves
        )
        self._relative_variance = self._squared_z_scores(X, Y).mean(axis=0) if self.variance_per_output else 1.0

    def _squared_z_scores(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        if isinstance(self._model, gpflow.models.SGPR):
            mean, variance = self._model.predict_y(X)
            return (Y - mean.numpy()) ** 2 / variance.numpy()
        # An exact fit can nearly interpolate, so its residuals are taken with each row left out.
        precision = np.linalg.inv(self._model.kernel(X) + self._model.likelihood.variance * np.eye(len(X)))
        return (precision @ Y) ** 2 / np.diag(precision)[:, None]

    def _predict(self, X: np.ndarray) -> Moments:
        mean, variance = self._model.predict_y(X)
        return mean.numpy(), variance.numpy() * self._relative_variance


@dataclass
class SparseLMC(Peer):
    """GPflow's SVGP with LinearCoregionalization, in float32: a closed-form PCA start, then Adam."""

    lengthscale: float
    num_latents: int = 32
    num_inducing: int = 100
    num_steps: int = 75
    batch_size: int = 500
    learning_rate: float = 0.001

    def _fit(self, X: np.ndarray, Y: np.ndarray) -> None:
        X, Y = X.astype(np.float32), Y.astype(np.float32)
        with gpflow.config.as_context(_FLOAT32):
            self._model = self._start_from_pca(X, Y)
            self._run_adam(X, Y)

    def _run_adam(self, X: np.ndarray, Y: np.ndarray) -> None:
        optimizer = gpflow.keras.tf_keras.optimizers.legacy.Adam(self.learning_rate)

        @tf.function(**_NO_AUTOGRAPH)
        def step(batch: tuple[np.ndarray, np.ndarray]) -> None:
            optimizer.minimize(lambda: self._model.training_loss(batch), self._model.trainable_variables)

        rng = np.random.default_rng(0)
        for _ in range(self.num_steps):
            rows = rng.permutation(len(X))[: self.batch_size]
            step((X[rows], Y[rows]))

    def _start_from_pca(self, X: np.ndarray, Y: np.ndarray) -> gpflow.models.SVGP:
        """Principal components are the latents, and each q(u) is the sparse GP regression of one on X."""
        num_latents = min(self.num_latents, *Y.shape)
        left, singular_values, right = randomized_svd(Y, num_latents, n_iter=2, random_state=0)
        latents = left * len(X) ** 0.5  # [N, Q], of unit variance
        W = right.T * singular_values / len(X) ** 0.5  # [P, Q]

        kernel = gpflow.kernels.SquaredExponential(lengthscales=self.lengthscale / self._inputs.scale_)
        Z = _cluster_centres(X, self.num_inducing)
        inducing = gpflow.inducing_variables.InducingPoints(Z)
        L = np.linalg.cholesky(gpflow.covariances.Kuu(inducing, kernel, jitter=gpflow.default_jitter()))
        features = scipy.linalg.solve_triangular(L, kernel(Z, X), lower=True).T.astype(float)  # [N, M], whitened
        latent_noise = np.var(latents - features @ np.linalg.lstsq(features, latents, rcond=None)[0], axis=0)
        covariance = np.linalg.inv(np.eye(len(Z)) + features.T @ features / latent_noise[:, None, None])  # [Q, M, M]
        q_mu = np.einsum("qmk,kq->mq", covariance, features.T @ latents / latent_noise)
        noise = np.mean((Y - (features @ q_mu).astype(Y.dtype) @ W.T) ** 2, axis=0)

        gpflow.set_trainable([kernel, inducing], False)  # learning the kernel was slower and scored no better
        return gpflow.models.SVGP(
            gpflow.kernels.LinearCoregionalization([kernel] * num_latents, W),
            gpflow.likelihoods.Gaussian(noise),
            gpflow.inducing_variables.SharedIndependentInducingVariables(inducing),
            q_mu=q_mu,
            q_sqrt=np.linalg.cholesky(covariance),
            num_latent_gps=num_latents,
            num_data=len(X),
        )

    def _predict(self, X: np.ndarray) -> Moments:
        with gpflow.config.as_context(_FLOAT32):
            mean, variance = self._model.predict_y(X.astype(np.float32))
        return mean.numpy().astype(float), variance.numpy().astype(float)


@dataclass
class ExactLMC(Peer):
    """GPflow's GPR on the stacked observed cells, with a sum of Matérn-1/2 kernels, each times a Coregion.

    `lengthscales` holds each kernel's start, in standard deviations of X. One kernel is the ICM.
    """

    lengthscales: tuple[float, ...]
    rank: int
    max_iterations: int

    def _fit(self, X: np.ndarray, Y: np.ndarray) -> None:
        started = time.perf_counter()
        observed = ~np.isnan(Y)
        self._num_outputs = Y.shape[1]
        terms = [self._term(lengthscale, X, Y) for lengthscale in self.lengthscales]
        noise = gpflow.likelihoods.Gaussian(_NoisePerOutput(self._num_outputs))
        cells = self._cells(X)[observed.ravel()]
        self._model = gpflow.models.GPR((cells, Y[observed][:, None]), gpflow.kernels.Sum(terms), likelihood=noise)
        self._path: list[tuple[float, list[np.ndarray]]] = []

        def record(step: int, variables: Any, values: Sequence[Any]) -> None:
            self._path.append((time.perf_counter() - started, [np.array(value) for value in values]))

        gpflow.optimizers.Scipy().minimize(
            self._model.training_loss,
            self._model.trainable_variables,
            step_callback=record,
            tf_fun_args=_NO_AUTOGRAPH,
            options={"maxiter": self.max_iterations},
        )

    def replay(self) -> Iterator[float]:
        """Put the model in its state after each iteration in turn, and yield the seconds taken to get there."""
        for seconds, values in self._path:
            gpflow.optimizers.Scipy.assign_tensors(self._model.trainable_variables, values)
            yield seconds

    def _term(self, lengthscale: float, X: np.ndarray, Y: np.ndarray) -> gpflow.kernels.Kernel:
        """One kernel times a Coregion that starts at an equal share of the outputs' leading correlations."""
        num_inputs = X.shape[1]
        _, singular_values, right = np.linalg.svd(np.nan_to_num(Y), full_matrices=False)
        coregion = gpflow.kernels.Coregion(self._num_outputs, self.rank, active_dims=[num_inputs])
        coregion.W.assign((right.T * singular_values)[:, : self.rank] / np.sqrt(len(Y) * len(self.lengthscales)))
        coregion.kappa.assign(np.full(self._num_outputs, 0.1))
        kernel = gpflow.kernels.Matern12(lengthscales=lengthscale, active_dims=list(range(num_inputs)))
        gpflow.set_trainable(kernel.variance, False)  # the Coregion carries the scale
        return kernel * coregion

    def _cells(self, X: np.ndarray) -> np.ndarray:
        """[N P, D + 1]: each row once for every output, with the output's index appended."""
        return np.column_stack([np.repeat(X, self._num_outputs, axis=0), np.tile(np.arange(self._num_outputs), len(X))])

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


def _cluster_centres(X: np.ndarray, count: int) -> np.ndarray:
    return kmeans2(X, count, minit="points", rng=0)[0]
