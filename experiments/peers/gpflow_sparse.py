"""The variational LMC and SLFM in GPflow."""

from dataclasses import dataclass

import gpflow
import numpy as np
import scipy.linalg
import tensorflow as tf
from sklearn.utils.extmath import randomized_svd

from experiments.peers.gpflow_independent import SharedKernelGP
from experiments.peers.gpflow_parts import NO_AUTOGRAPH, GPflowPeer, make_kernel
from experiments.peers.peer import PILOT_ROWS, Moments, Watcher, cluster_centres

_STEPS_BETWEEN_CALLS = 5  # of `after_step`, since predicting takes longer than a step


@dataclass
class SparseLMC(GPflowPeer):
    """GPflow's SVGP with LinearCoregionalization, for a complete table: a closed-form PCA start, then Adam.

    Each of the `ranks` has a kernel. They start from one that a GPR learns on some rows of the principal components.
    A `lengthscale`, in the units of X, is taken instead and never changed.
    """

    kernel: str = "SquaredExponential"
    ranks: tuple[int, ...] = (32,)
    lengthscale: float | None = None
    num_inducing: int = 100
    num_steps: int = 75
    batch_size: int = 500
    learning_rate: float = 0.001
    precision = "float32"

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        model = self._model = self._start_from_pca(X, Y)
        after_step()
        optimizer = gpflow.keras.tf_keras.optimizers.legacy.Adam(self.learning_rate)

        @tf.function(**NO_AUTOGRAPH)
        def step(batch: tuple[np.ndarray, np.ndarray]) -> None:
            optimizer.minimize(lambda: model.training_loss(batch), model.trainable_variables)

        rng = np.random.default_rng(0)
        for done in range(1, self.num_steps + 1):
            rows = rng.permutation(len(X))[: self.batch_size]
            step((X[rows], Y[rows]))
            if done == 1 or done % _STEPS_BETWEEN_CALLS == 0:
                after_step()

    def _first_kernel(self, X: np.ndarray, latents: np.ndarray) -> gpflow.kernels.Kernel:
        if self.lengthscale is None:
            pilot, rows = SharedKernelGP(self.kernel, tolerance=3e-3), slice(None, None, -(-len(X) // PILOT_ROWS))
            pilot._fit(X[rows], latents[rows], lambda: None)
            return pilot.fitted_kernel
        kernel = make_kernel(self.kernel, X.shape[1])
        kernel.lengthscales.assign(self.lengthscale / self._inputs[1])
        gpflow.set_trainable(kernel, False)  # learning it was slower and scored no better
        return kernel

    def _start_from_pca(self, X: np.ndarray, Y: np.ndarray) -> gpflow.models.SVGP:
        """Principal components are the latents, and each q(u) is the sparse GP regression of one on X."""
        num_latents = min(sum(self.ranks), *Y.shape)
        left, singular_values, right = randomized_svd(Y, num_latents, n_iter=2, random_state=0)
        latents = left * len(X) ** 0.5  # [N, Q], of unit variance
        W = right.T * singular_values / len(X) ** 0.5  # [P, Q]

        kernel, Z = self._first_kernel(X, latents), cluster_centres(X, self.num_inducing)
        inducing = gpflow.inducing_variables.InducingPoints(Z)
        gpflow.set_trainable(inducing, False)
        L = np.linalg.cholesky(gpflow.covariances.Kuu(inducing, kernel, jitter=gpflow.default_jitter()))
        features = scipy.linalg.solve_triangular(L, kernel(Z, X), lower=True).T.astype(float)  # [N, M], whitened
        gram, projected, identity = features.T @ features, features.T @ latents, np.eye(len(Z))
        smoother = np.linalg.solve(gram + 0.1 * identity, features.T)
        leverage = np.einsum("nm,mn->n", features, smoother)[:, None]
        latent_noise = np.mean((latents - features @ (smoother @ latents)) ** 2 / (1 - leverage), axis=0)
        covariance = np.linalg.inv(identity + gram / latent_noise[:, None, None])  # [Q, M, M]
        q_mu = np.einsum("qmk,kq->mq", covariance, projected / latent_noise)
        mean = (features @ q_mu).astype(Y.dtype)
        noise = 1 + (W * (W @ (mean.T @ mean) - 2 * Y.T @ mean)).sum(1) / len(X)

        kernels = [own for rank in self.ranks for own in [gpflow.utilities.deepcopy(kernel)] * rank]
        return gpflow.models.SVGP(
            gpflow.kernels.LinearCoregionalization(kernels[:num_latents], W),
            gpflow.likelihoods.Gaussian(np.maximum(noise, 1e-4)),
            gpflow.inducing_variables.SharedIndependentInducingVariables(inducing),
            q_mu=q_mu,
            q_sqrt=np.linalg.cholesky(covariance),
            num_latent_gps=num_latents,
            num_data=len(X),
        )

    def _predict(self, X: np.ndarray) -> Moments:
        mean, variance = self._model.predict_y(X)
        return mean.numpy(), variance.numpy()
