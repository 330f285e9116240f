"""Several chains, run until they have mixed or reach a limit."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mogp.inference.mcmc import hamiltonian
from mogp.inference.mcmc.diagnostics import Diagnostics
from mogp.inference.mcmc.store import Store
from mogp.inference.mcmc.target import BATCH, Arrays, Target, Tunings
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.observations import Observations
from mogp.linalg import ops

MOST_TRACED = 2000  # sweeps of each chain
MOST_STORED_BYTES = 2**28
_WARM_UP = 0.25  # of `num_draws`
_RENEWALS = np.array([0.08, 0.16, 0.3, 0.5, 0.8])  # the shares of the warm-up after which mass matrices change
_FIRST_CHECK, _FEWEST_CHECKED = 0.25, 100  # of `num_draws`, and draws
_GROWTH = 1.15  # between one later check of the diagnostics and the next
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
    chains: Arrays
    table: str  # the `digest`
    bound: float  # of the variational fit that the chains set out from
    seed: int
    batches: int = 0  # warm-up included
    capped: float = 0.0  # summed over batches: the share of slice steps that ran into the cap
    traces: Store = field(default_factory=lambda: Store(MOST_TRACED))
    draws: Store = field(default_factory=lambda: Store(0))  # sized once a draw shows how large it is
    diagnostics: Diagnostics | None = None  # None between checks
    tunings: Tunings | None = None  # None before the chains have set out, and in the files of release 0.3.0

    @property
    def num_chains(self) -> int:
        return len(self.chains["weights"])

    @property
    def num_draws(self) -> int:
        """Of each chain, after warm-up."""
        return self.traces.offered

    @property
    def share_capped(self) -> float:
        return self.capped / self.batches


class Status(NamedTuple):
    """What a runner reports."""

    run: Run
    latest: Arrays  # the last traces [chain, quantity]
    share_done: float  # of the batches that it now expects to take
    needed: float  # the draws of each chain that the last check called for; zero before the first


class Runner:
    """Each batch's random numbers depend on its number alone, so a run that is continued equals one never stopped."""

    def __init__(
        self, run: Run, data: Observations, options: SamplerSettings, report: Callable[[Status], None]
    ) -> None:
        if digest(data) != run.table:
            raise ValueError("X and Y are not the table that the chains were sampling. Give the ones given to fit.")
        self._run, self._options, self._report, self._first, self._needed = run, options, report, run.batches, 0.0
        self._sampler = run.target.sampler(data, run.watched, run.num_chains)

    @ops.host_work()
    def _batch(self, rate: float) -> None:
        run, rng = self._run, np.random.default_rng([self._run.seed, self._run.batches])
        try:
            if run.tunings is None:
                chains, tunings = self._sampler.set_out(run.chains, rng)
            else:
                chains, tunings = run.chains, {name: dict(tuning) for name, tuning in run.tunings.items()}
            chains, traces, capped = self._sampler.advance(chains, tunings, rng, rate)
        except np.linalg.LinAlgError as error:
            raise ValueError(_IMPOSSIBLE) from error
        if capped > 0.999 or not all(np.isfinite(values).all() for values in chains.values()):
            raise ValueError(_IMPOSSIBLE)
        run = replace(run, chains=chains, tunings=tunings, batches=run.batches + 1, capped=run.capped + capped)
        if not rate:
            run = replace(run, traces=run.traces.offer(traces), draws=self._stored(run, rng), diagnostics=None)
        self._run, self._latest = run, {name: values[:, -1] for name, values in traces.items()}

    def _stored(self, run: Run, rng: np.random.Generator) -> Store:
        if not run.draws.wants_next:
            return run.draws.skipped()
        item = self._sampler.draw(run.chains, rng)
        affordable = MOST_STORED_BYTES // sum(values.nbytes for values in item.values())
        wanted = self._options.stored_draws // (run.num_chains * self._sampler.draw_worth)
        capacity = run.draws.capacity or max(min(wanted, affordable), 1)
        return replace(run.draws, capacity=capacity).offer({name: values[:, None] for name, values in item.items()})

    def _tell(self, draws_to_come: float) -> None:
        done = self._run.batches - self._first
        self._report(Status(self._run, self._latest, done / (done + draws_to_come / BATCH), self._needed))

    def _warm_up(self) -> None:
        count = int(np.ceil(_WARM_UP * self._options.num_draws / BATCH))
        for done in range(1, count + 1):
            self._batch(1.5 / done**0.6)
            for tuning in (self._run.tunings or {}).values():
                if done == count:
                    del tuning["steps"], tuning["slopes"]
                elif done in np.ceil(count * _RENEWALS):
                    hamiltonian.renew(tuning)
            if done % _BATCHES_PER_REPORT == 0:
                self._tell(BATCH * (count - done) + self._options.num_draws)

    def extend(self, num_draws: int, least: int = 0, most: int = 0) -> Run:
        """At least this many more draws of each chain, then the diagnostics. The run may go on to `least` or `most`."""
        goal = self._run.num_draws + num_draws
        while self._run.num_draws < goal:
            self._batch(0.0)
            if self._run.num_draws < goal and self._run.batches % _BATCHES_PER_REPORT == 0:
                self._tell(max(min(self._needed, most), least, goal) - self._run.num_draws)
        traces, draws = self._run.traces.compacted(), self._run.draws.compacted()
        diagnostics = Diagnostics.of(traces.blocks[0])
        run = self._run = replace(self._run, traces=traces, draws=draws, diagnostics=diagnostics)
        self._needed = run.num_draws * diagnostics.shortfall(self._options.target_ess)
        self._tell(max(min(self._needed, most), least, run.num_draws) - run.num_draws)
        return run

    def complete(self) -> Run:
        """Warms up, draws, and goes on until the chains have mixed or reach `max_draws`."""
        least, most, first = self._options.num_draws, self._options.max_draws, _FIRST_CHECK * self._options.num_draws
        self._warm_up()
        run = self.extend(int(first) if first >= _FEWEST_CHECKED else least, least, most)
        while run.num_draws < (least if self._needed <= run.num_draws else most):
            run = self.extend(min(max(int(_GROWTH * run.num_draws), least), most) - run.num_draws, least, most)
        return run
