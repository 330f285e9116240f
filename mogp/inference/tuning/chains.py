"""Hamiltonian Monte Carlo on the hyperparameters, by TensorFlow Probability, with the closed-form gradients."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from mogp.inference.mcmc.seeds import seed_from
from mogp.inference.tuning.integral import Integral
from mogp.inference.tuning.problem import Problem
from mogp.linalg.batched import tensor

_LEAPFROG_STEPS = 4  # of about half a standard deviation each: a quarter of a Gaussian's orbit
_WARM_UP = 60  # transitions; they only tune the step size, since the chains start in the posterior


def sample_chains(
    problem: Problem, guide: Integral, num_chains: int, num_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """[chain, draw, K]. The importance samples in `guide` give the starts, and coordinates of unit covariance."""
    starts, root, kernels = guide.draws(num_chains, rng), guide.root, problem.space.kernels
    # The user's priors stay in the graph. Called from Python inside it, they would deadlock a pool of one thread.
    rest, priors = replace(problem, prior="defaults"), [kernel.traced_prior(True) for kernel in kernels]

    def evaluate(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = [rest.score(position) for position in positions]
        return np.array([score.value for score in scores]), np.array([score.gradient for score in scores])

    def given_log_prior(position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parts = zip(priors, tf.split(position, [len(kernel.parameters) for kernel in kernels]), strict=True)
        values, gradients = zip(*(prior(own) if prior else (tensor(0.0), 0 * own) for prior, own in parts), strict=True)
        return tf.add_n(values), tf.concat(gradients, 0)

    @tf.custom_gradient
    def log_density(offsets: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        positions = tf.stop_gradient(starts + tf.matmul(offsets, tensor(root.T)))
        values, gradients = tf.numpy_function(evaluate, [positions], [tf.float64, tf.float64])
        values, gradients = tf.ensure_shape(values, [num_chains]), tf.ensure_shape(gradients, starts.shape)
        if any(priors):
            log_priors, by_priors = tf.map_fn(given_log_prior, positions, fn_output_signature=(tf.float64, tf.float64))
            values, gradients = values + log_priors, gradients + by_priors
        return values, lambda upstream: upstream[:, None] * tf.matmul(gradients, tensor(root))

    @tf.function(autograph=False)
    def run(seed: tf.Tensor) -> tf.Tensor:
        # Each chain has its own step size, so that one in a narrow place does not slow the rest.
        step_sizes = tensor(np.full((num_chains, 1), 0.5))
        hamiltonian = tfp.mcmc.HamiltonianMonteCarlo(log_density, step_sizes, _LEAPFROG_STEPS)
        adaptive = tfp.mcmc.SimpleStepSizeAdaptation(hamiltonian, _WARM_UP, tensor(0.85), tensor(0.03))
        state = tensor(np.zeros_like(starts))
        return tfp.mcmc.sample_chain(
            num_draws, state, kernel=adaptive, num_burnin_steps=_WARM_UP, trace_fn=None, seed=seed
        )

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorFloat-32")  # TFP's notice concerns float32 alone
        offsets = run(tf.constant(seed_from(rng))).numpy()
    return (starts + offsets @ root.T).transpose(1, 0, 2)
