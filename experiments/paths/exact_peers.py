"""GPflow's and scikit-learn's exact regression and classification, set up in their own favour.

Each gets standardised data, a lengthscale for each input that starts at √D, and log parameters: GPflow's default
softplus takes long to reach large values. `seen` is given the log evidence after each step, and may raise to stop.
"""

from collections.abc import Callable
from typing import Any

import gpflow
import numpy as np
import scipy.optimize
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

Seen = Callable[[float], None]

_SMOOTHNESS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
_OPTIONS = {"maxcor": 40}  # as much L-BFGS-B memory as mogp has
_IN_LOGS = gpflow.config.Config(positive_bijector="exp")
_INDUCING = 50


def _lengthscales(X: np.ndarray) -> np.ndarray:
    return np.full(X.shape[1], np.sqrt(X.shape[1]))


def _gpflow_kernel(X: np.ndarray, name: str) -> Any:
    kind = getattr(gpflow.kernels, "SquaredExponential" if name == "se" else name.title())
    return kind(lengthscales=_lengthscales(X))


def _scikit_learn_kernel(X: np.ndarray, name: str) -> Any:
    return 1.0 * (sk.RBF(_lengthscales(X)) if name == "se" else sk.Matern(_lengthscales(X), nu=_SMOOTHNESS[name]))


def gpflow_regression(X: np.ndarray, y: np.ndarray, seen: Seen | None, kernel: str = "se") -> Any:
    """Without `seen`, the hyperparameters stay as they start."""
    with gpflow.config.as_context(_IN_LOGS):
        model = gpflow.models.GPR((X, y[:, None]), _gpflow_kernel(X, kernel), noise_variance=0.1)
    if seen:
        gpflow.optimizers.Scipy().minimize(
            model.training_loss,
            model.trainable_variables,
            callback=lambda intermediate_result: seen(-intermediate_result.fun),
            options=_OPTIONS,
        )
    return model


def scikit_learn_regression(X: np.ndarray, y: np.ndarray, seen: Seen | None, kernel: str = "se") -> Any:
    def optimizer(loss: Callable, start: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, float]:
        found = scipy.optimize.minimize(
            loss,
            start,
            jac=True,
            method="L-BFGS-B",
            callback=lambda intermediate_result: seen(-intermediate_result.fun),
            options=_OPTIONS,
        )
        return found.x, found.fun

    noisy = _scikit_learn_kernel(X, kernel) + sk.WhiteKernel(0.1)
    return GaussianProcessRegressor(noisy, alpha=0, optimizer=optimizer if seen else None).fit(X, y)


def gpflow_classifier(X: np.ndarray, labels: np.ndarray, kernel: str) -> Callable[[np.ndarray], np.ndarray]:
    """The probability of class 1, from an `SVGP` on 50 fixed inducing points, which is faster than `VGP`."""
    with gpflow.config.as_context(_IN_LOGS):
        model = gpflow.models.SVGP(_gpflow_kernel(X, kernel), gpflow.likelihoods.Bernoulli(), X[:_INDUCING].copy())
    gpflow.set_trainable(model.inducing_variable, False)
    loss = model.training_loss_closure((X, labels[:, None].astype(float)), compile=False)
    gpflow.optimizers.Scipy().minimize(loss, model.trainable_variables, options={"ftol": 1e-5})
    return lambda X_new: model.predict_y(X_new)[0].numpy()[:, 0]


def scikit_learn_classifier(X: np.ndarray, labels: np.ndarray, kernel: str) -> Callable[[np.ndarray], np.ndarray]:
    """The same, by Laplace's approximation."""
    model = GaussianProcessClassifier(_scikit_learn_kernel(X, kernel)).fit(X, labels)
    return lambda X_new: model.predict_proba(X_new)[:, 1]
