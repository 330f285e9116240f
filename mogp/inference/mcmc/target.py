"""What a run needs of the posterior that it samples, and of the sampler that moves its chains."""

from typing import NamedTuple, Protocol

import numpy as np

from mogp.inference.mcmc.hamiltonian import Tuning, steps_for
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.posteriors.base import Posterior

Arrays = dict[str, np.ndarray]  # of chains, each has a leading axis for them
Tunings = dict[str, Tuning]  # one for each density that trajectories follow

BATCH = 10  # sweeps between the run's looks at its chains
# The variational fit leaves most log hyperparameters without a prior, which makes their posterior improper.
ANCHOR_SD = 1.0
_SHORT_TIME, _LONG_TIME = 1.8, 30.0


def stacked(items: list[Arrays], axis: int = 0) -> Arrays:
    return {name: np.stack([item[name] for item in items], axis) for name in items[0]}


def anchor_log_prior(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of log hyperparameters at these offsets [..., K] from the variational fit's; and its gradient."""
    return -0.5 * np.square(offsets / ANCHOR_SD).sum(-1), -offsets / ANCHOR_SD**2


def quarter_orbit(tuning: Tuning, gradients: int) -> float:
    """The steps of a trajectory that decorrelates a Gaussian, if so many gradients can be spared."""
    return float(np.clip(steps_for(_SHORT_TIME, tuning), 1, gradients))


def schedule(tuning: Tuning, gradients: int) -> dict[int, float]:
    """The steps of the trajectories before some sweeps of a batch, for about so many gradients in all.

    Ridges that bend need more than a quarter of an orbit, so the first gets what can be spared. Persistent
    momentum needs no long trajectories, and gives a draw for each step.
    """
    if "momentum" in tuning:
        return {BATCH * k // gradients: max(gradients / BATCH, 1.0) for k in range(gradients)}
    short = quarter_orbit(tuning, gradients)
    count = int(np.clip(min(gradients, 5 + gradients / 2) / short, 1, BATCH))
    longest = min(gradients - (count - 1) * short, steps_for(_LONG_TIME, tuning))
    return {BATCH * k // count: short if k else longest for k in range(count)}


class Advance(NamedTuple):
    chains: Arrays
    traces: Arrays  # [C, BATCH, ...] each
    capped: float = 0.0  # the share of slice steps that ran into the cap on shrinking


class Sampler(Protocol):
    draw_worth: int  # how many of `stored_draws` one draw counts as

    def set_out(self, chains: Arrays, rng: np.random.Generator) -> tuple[Arrays, Tunings]:
        """From chains that are all at the variational fit, to dispersed ones and their first tunings."""

    def advance(self, chains: Arrays, tunings: Tunings, rng: np.random.Generator, rate: float) -> Advance:
        """BATCH sweeps. The tunings adapt at this rate, which is zero after warm-up."""

    def draw(self, chains: Arrays, rng: np.random.Generator) -> Arrays:
        """What predictions need of the chains' positions."""


class Target(Protocol):
    """A model's priors, without the training outputs, so that it can be saved."""

    @property
    def freedom(self) -> float | None:
        """The degrees of freedom of Student-t noise; None for Gaussian noise."""

    @property
    def num_nodes(self) -> int: ...

    def sampler(self, data: Observations, watched: Watched, num_chains: int) -> Sampler: ...

    def component(self, draw: Arrays) -> Posterior:
        """The predictive distribution given a draw. Student-t noise is left for the mixture to add."""

    def noise(self, draw: Arrays) -> np.ndarray:
        """The variance of Gaussian output noise, or the squared scale of Student-t noise [P]."""
