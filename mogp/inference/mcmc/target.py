"""What a run needs of the posterior that it samples, and of the sampler that moves its chains."""

from typing import NamedTuple, Protocol

import numpy as np

from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.posteriors.base import Posterior

Arrays = dict[str, np.ndarray]

BATCH = 10  # sweeps of a chain between the run's looks at it


def stacked(items: list[Arrays]) -> Arrays:
    return {name: np.stack([item[name] for item in items]) for name in items[0]}


class Advance(NamedTuple):
    chain: Arrays
    traces: Arrays  # [BATCH, ...] each
    capped: float  # the share of slice steps that ran into the cap on shrinking

    @classmethod
    def of(cls, chain: Arrays, sweeps: list[Arrays]) -> "Advance":
        """From each sweep's traces, for a sampler that takes no slices."""
        return cls(chain, stacked(sweeps), 0.0)


class Sampler(Protocol):
    @property
    def is_threaded(self) -> bool:
        """Whether chains gain from threads, as those in NumPy do not."""

    def advance(self, chain: Arrays, rng: np.random.Generator, tuning: float) -> Advance:
        """BATCH sweeps. Proposals adapt at the rate `tuning`, which is zero after warm-up."""

    def draw(self, chain: Arrays, rng: np.random.Generator) -> Arrays:
        """What predictions need of the chain's position."""


class Target(Protocol):
    """A model's priors, without the training outputs, so that it can be saved."""

    @property
    def freedom(self) -> float | None:
        """The degrees of freedom of Student-t noise; None for Gaussian noise."""

    @property
    def num_nodes(self) -> int: ...

    def sampler(self, data: Observations, watched: Watched) -> Sampler: ...

    def component(self, draw: Arrays) -> Posterior:
        """The predictive distribution given a draw. Student-t noise is left for the mixture to add."""

    def noise(self, draw: Arrays) -> np.ndarray:
        """The variance of Gaussian output noise, or the squared scale of Student-t noise [P]."""
