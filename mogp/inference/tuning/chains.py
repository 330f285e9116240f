"""Hamiltonian Monte Carlo on the hyperparameters."""

import numpy as np

from mogp.inference.mcmc.hamiltonian import steps_for, transition
from mogp.inference.tuning.integral import Integral
from mogp.inference.tuning.problem import Problem

_TIME, _MOST_STEPS = 1.8, 5  # of a trajectory: about a quarter of a Gaussian's orbit
_WARM_UP = 60  # transitions; they only tune the step size, since the chains start in the posterior


def sample_chains(
    problem: Problem, guide: Integral, num_chains: int, num_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """[chain, draw, K]. The importance samples in `guide` give the starts and the mass matrix."""
    rates, chains = np.append(np.arange(1, 1 + _WARM_UP) ** -0.45, np.zeros(num_draws)), []
    for start in guide.draws(num_chains, rng):
        point, tuning, positions = problem.at(start), {"root": guide.root, "log_step": np.log(np.array(0.6))}, []
        for rate in rates:
            end, accepted = transition(point, tuning, min(steps_for(_TIME, tuning), _MOST_STEPS), rng, rate)
            point = end if accepted else point
            positions.append(point.position)
        chains.append(positions[_WARM_UP:])
    return np.array(chains)
