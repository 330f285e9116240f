"""Hamiltonian Monte Carlo on the hyperparameters."""

import numpy as np

from mogp.inference.mcmc.hamiltonian import transition
from mogp.inference.tuning.integral import Integral
from mogp.inference.tuning.problem import Problem

_TRAJECTORY = 1.8, 5  # its time, about a quarter of a Gaussian's orbit, and its most steps
_WARM_UP = 60  # transitions; they only tune the step size, since the chains start in the posterior


def sample_chains(
    problem: Problem, guide: Integral, num_chains: int, num_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """[chain, draw, K]. The importance samples in `guide` give the starts and the mass matrix."""
    rates, chains = np.append(np.arange(1, 1 + _WARM_UP) ** -0.15, np.zeros(num_draws)), []
    for start in guide.draws(num_chains, rng):
        point, tuning, positions = problem.at(start), {"root": guide.root, "log_step": np.log(np.array(0.6))}, []
        for rate in rates:
            point = transition(point, tuning, *_TRAJECTORY, rng, rate)
            positions.append(point.position)
        chains.append(positions[_WARM_UP:])
    return np.array(chains)
