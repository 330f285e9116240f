"""One variational fit of a GPRN, from the start or from a checkpoint, on a whole table or a large one."""

from dataclasses import dataclass, replace
from threading import Event

import numpy as np
import pandas as pd
import tensorflow as tf

from mogp.inference.large.cluster import Cluster
from mogp.inference.large.interruption import deferred_interrupt
from mogp.inference.large.sweeps import LargeSweep, Point, until_settled
from mogp.inference.search.whole import Plan, Seed, WholeFit, fit_whole
from mogp.inference.shared.observations import NOISE_FOR_FLOAT32
from mogp.inference.shared.progress import Report, Sweep, Trial, run
from mogp.models.checkpoints import Checkpoint, Checkpoints, from_chief
from mogp.models.estimator import Outcome
from mogp.models.large_sets import LargeSet
from mogp.models.monitor import Monitor
from mogp.models.training_set import TrainingSet


@dataclass(frozen=True)
class VariationalRun:
    plan: Plan
    precision: str
    spare_bytes: float
    rng: np.random.Generator
    monitor: Monitor
    cluster: Cluster
    keeps_checkpoints: bool
    checkpoints: Checkpoints | None  # the first worker alone has them

    def fit(self, training: TrainingSet) -> Outcome:
        with deferred_interrupt(not self.cluster.is_one_process) as pressed, self.cluster.together():
            earlier = self.checkpoints.read() if self.checkpoints else None
            if earlier:
                self.monitor.after(pd.DataFrame(earlier.history))
            if isinstance(training, LargeSet):
                return self._fit_large(training, earlier, pressed)
        whole = self._fit_whole(self.plan, training, self.monitor.record, earlier)
        return Outcome(whole.posterior(), whole.converged, whole.notes)

    def _checkpoint(self, seed: Seed, point: Point | None = None) -> Checkpoint:
        return Checkpoint(seed, {name: own.to_numpy() for name, own in self.monitor.history().items()}, point)

    def _keep(self, seed: Seed, point: Point | None = None) -> None:
        if self.checkpoints:
            self.checkpoints.write(self._checkpoint(seed, point))

    def _fit_whole(self, plan: Plan, training: TrainingSet, report: Report, earlier: Checkpoint | None) -> WholeFit:
        keep = self._keep if self.checkpoints else None
        plan = replace(plan, rounds=self.precision != "float64")
        return fit_whole(plan, training.modelled, self.rng, report, earlier.seed if earlier else None, keep)

    def _fit_sample(self, training: LargeSet, earlier: Checkpoint | None, pressed: Event) -> Checkpoint:
        def record(sweep: Sweep) -> None:
            self.monitor.record(Trial(sweep))
            if pressed.is_set():
                raise KeyboardInterrupt

        structure = replace(training.limited(self.plan.structure), inducing_only=True)
        plan = replace(self.plan, structure=structure, corrects=training.corrects)
        seed = self._fit_whole(plan, training, record, earlier).seed()
        self._keep(seed, {})
        return self._checkpoint(seed, {})

    def _dtype(self, seed: Seed) -> tf.DType:
        if self.precision != "auto":
            return tf.as_dtype(self.precision)
        return tf.float32 if seed.snapshot.levels.noise.min() > NOISE_FOR_FLOAT32 else tf.float64

    def _fit_large(self, training: LargeSet, start: Checkpoint | None, pressed: Event) -> Outcome:
        cluster, precision = self.cluster, list(self.precision.encode())
        cluster.check_agreed("tolerance, max_sweeps or precision", self.plan.tolerance, self.plan.max_sweeps, precision)
        keeps_checkpoints = cluster.roll_call(self.keeps_checkpoints)[0]
        if cluster.is_chief and (start is None or start.point is None):
            start = self._fit_sample(training, start, pressed)
        start = from_chief(start, cluster)
        assert start is not None and start.point is not None
        self.monitor.after(pd.DataFrame(start.history))
        seed, point = start.seed, dict(start.point)
        previous = float(point.pop("bound", -np.inf))

        def record(sweep: LargeSweep) -> None:
            stops = cluster.roll_call(pressed.is_set()).any()
            if stops:  # what is left to the user needs every worker's shard
                whole = sweep.finished()
                sweep = replace(sweep, posterior=lambda: whole)
            self.monitor.record(sweep)
            if keeps_checkpoints:
                self._keep(seed, sweep.point() | {"bound": np.array(sweep.bound)})
            if stops:
                raise KeyboardInterrupt

        sweeps = training.fit(seed, self._dtype(seed), self.spare_bytes).sweeps(point)
        enough = self.plan.tolerance * training.num_cells
        last, converged = run(until_settled(sweeps, previous, enough), self.plan.max_sweeps, record)
        note = f"The kernels were fitted on {training.description}, and the weights and nodes on the whole table."
        return Outcome(last.finished(), converged, [*seed.notes, note])
