"""Several chains, run until they have mixed or reach a limit."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mogp.inference.mcmc.diagnostics import Diagnostics
from mogp.inference.mcmc.store import Store
from mogp.inference.mcmc.target import BATCH, Advance, Arrays, Sampler, Target, stacked
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations

MOST_TRACED = 2000  # sweeps of each chain
MOST_STORED_BYTES = 2**28
_WARM_UP = 0.25  # of `num_draws`
_GROWTH = 1.5  # between one check of the diagnostics and the next
_BATCHES_PER_REPORT = 5
_IMPOSSIBLE = (
    "Sampling broke down: the likelihood is zero or not a number wherever the chain looks. If you gave a kernel, check "
    "that it is positive definite and of a sane size on these inputs; otherwise try fewer latents or inducing points."
)


class SamplerSettings(NamedTuple):
    """The estimator's settings for sampling. Draws are counted per chain, except those stored."""

    sampler: str
    num_chains: int
    num_draws: int
    max_draws: int
    target_ess: float
    stored_draws: int
    moves_hyperparameters: bool
    freedom: float | None


def digest(data: Observations) -> str:
    """Recognises the training table without holding it. Rounding hides the last digits, which vary by machine."""
    parts = data.X, np.round(data.Y, 6) + 0.0, data.patterns, data.order
    return hashlib.sha256(b"".join(np.ascontiguousarray(part).tobytes() for part in parts)).hexdigest()


@dataclass(frozen=True)
class Run:
    """All that is needed to predict or to go on, but for the training outputs."""

    target: Target
    watched: Watched
    chains: tuple[Arrays, ...]
    table: str  # the `digest`
    bound: float  # of the variational fit that the chains set out from
    seed: int
    batches: int = 0  # warm-up included
    capped: float = 0.0  # summed over batches: the share of slice steps that ran into the cap
    traces: Store = field(default_factory=lambda: Store(MOST_TRACED))
    draws: Store = field(default_factory=lambda: Store(0))  # sized once a draw shows how large it is
    diagnostics: Diagnostics | None = None  # None between checks

    @property
    def num_draws(self) -> int:
        """Of each chain, after warm-up."""
        return self.traces.offered

    @property
    def share_capped(self) -> float:
        return self.capped / self.batches


def _advance(sampler: Sampler, chain: Arrays, rng: np.random.Generator, tuning: float) -> Advance:
    try:
        advance = sampler.advance(chain, rng, tuning)
    except (tf.errors.InvalidArgumentError, np.linalg.LinAlgError) as error:  # how `eigh` answers NaN
        raise ValueError(_IMPOSSIBLE) from error
    if advance.capped == 1 or not all(np.isfinite(values).all() for values in advance.chain.values()):
        raise ValueError(_IMPOSSIBLE)
    return advance


class Runner:
    """Each batch's random numbers depend on its number alone, so a run that is continued equals one never stopped."""

    def __init__(
        self, run: Run, data: Observations, options: SamplerSettings, report: Callable[[Run, Arrays], None]
    ) -> None:
        if digest(data) != run.table:
            raise ValueError("X and Y are not the table that the chains were sampling. Give the ones given to fit.")
        self._run, self._options, self._report = run, options, report
        self._sampler = run.target.sampler(data, run.watched)

    def _batch(self, tuning: float) -> None:
        run = self._run
        rngs = [np.random.default_rng([run.seed, chain, run.batches]) for chain in range(len(run.chains))]
        # One chain's small operations cannot fill two cores.
        with ThreadPoolExecutor(os.cpu_count() if self._sampler.is_threaded else 1) as threads:
            advances = list(
                threads.map(lambda chain, rng: _advance(self._sampler, chain, rng, tuning), run.chains, rngs)
            )
        chains, traces, shares = zip(*advances, strict=True)
        batch, capped = stacked(list(traces)), float(np.mean(shares))
        run = replace(run, chains=chains, batches=run.batches + 1, capped=run.capped + capped, diagnostics=None)
        if not tuning:
            run = replace(run, traces=run.traces.offer(batch), draws=self._stored(run, rngs))
        self._run, self._latest = run, {name: values[:, -1] for name, values in batch.items()}

    def _stored(self, run: Run, rngs: list[np.random.Generator]) -> Store:
        if not run.draws.wants_next:
            return run.draws.skipped()
        item = stacked([self._sampler.draw(chain, rng) for chain, rng in zip(run.chains, rngs, strict=True)])
        affordable = MOST_STORED_BYTES // sum(values.nbytes for values in item.values())
        capacity = run.draws.capacity or max(min(self._options.stored_draws // len(run.chains), affordable), 1)
        return replace(run.draws, capacity=capacity).offer({name: values[:, None] for name, values in item.items()})

    def _batches(self, tunings: np.ndarray) -> None:
        for remaining, tuning in zip(reversed(range(len(tunings))), tunings, strict=True):
            self._batch(tuning)
            if remaining and self._run.batches % _BATCHES_PER_REPORT == 0:
                self._report(self._run, self._latest)

    def extend(self, num_draws: int) -> Run:
        """At least this many more draws of each chain, then the diagnostics."""
        self._batches(np.zeros(-(-num_draws // BATCH)))
        traces, draws = self._run.traces.compacted(), self._run.draws.compacted()
        self._run = replace(self._run, traces=traces, draws=draws, diagnostics=Diagnostics.of(traces.blocks[0]))
        self._report(self._run, self._latest)
        return self._run

    def complete(self) -> Run:
        """Warms up, draws, and goes on until the chains have mixed or reach `max_draws`."""
        options = self._options
        self._batches(np.arange(1, 1 + np.ceil(_WARM_UP * options.num_draws / BATCH)) ** -0.3)
        run = self.extend(options.num_draws)
        while run.diagnostics and not run.diagnostics.reach(options.target_ess) and run.num_draws < options.max_draws:
            run = self.extend(min(int(_GROWTH * run.num_draws), options.max_draws) - run.num_draws)
        return run
