"""A GPRN's fit in batches: the kernels on a sample of the table, then sweeps over all of it, on every worker."""

from dataclasses import replace
from threading import Event

import numpy as np
import tensorflow as tf

from mogp.inference.large.interruption import deferred_interrupt
from mogp.inference.large.long import streamed_factor
from mogp.inference.large.sweeps import LargeSweep
from mogp.inference.search.whole import NetworkOptions, Restart, fit_whole
from mogp.inference.shared.progress import Sweep, TrialSweep, run
from mogp.linalg.backend import NOISE_FOR_FLOAT32
from mogp.models.checkpoints import Checkpoint, Checkpoints, from_chief
from mogp.models.estimator import Job, Outcome
from mogp.models.large_sets import LargeSet
from mogp.posteriors.calibrated import Calibrated


def fit_large(job: Job, options: NetworkOptions, checkpoints: Checkpoints, spare_bytes: float) -> Outcome:
    cluster, training = job.cluster, job.training
    assert isinstance(training, LargeSet)
    with deferred_interrupt(not cluster.is_one_process) as pressed, cluster.together():
        start, precision = checkpoints.read(), list(job.plan.precision.encode())
        cluster.check_agreed("tolerance, max_sweeps or precision", options.tolerance, options.max_sweeps, precision)
        keeps_checkpoints = cluster.roll_call(checkpoints.are_kept)[0]
        if cluster.is_chief and (start is None or start.point is None):
            structure = replace(training.limited(options.structure), inducing_only=True)
            sample_options = replace(options, structure=structure, corrects=training.corrects)
            start = checkpoints.keep(_fit_sample(job, sample_options, checkpoints, start, pressed), [])
        start = from_chief(start, cluster)
        assert start is not None and start.point is not None
        job.monitor.after(start.history)
        restart = start.restart
        solver = training.fit(restart, _dtype(job.plan.precision, restart), spare_bytes)

        def record(sweep: LargeSweep) -> None:
            stops = cluster.roll_call(pressed.is_set()).any()
            # What an interrupted fit leaves to the user needs every worker's shard.
            job.report(replace(sweep, finished=solver.posterior(sweep.state, finished=True)) if stops else sweep)
            if keeps_checkpoints:
                checkpoints.keep(restart, solver.saved(sweep.state), sweep.bound)
            if stops:
                raise KeyboardInterrupt

        sweeps = solver.sweeps(start.point, start.elbo or -np.inf, options.tolerance * training.num_cells)
        last, converged = run(sweeps, options.max_sweeps, record)
        note = f"The kernels were fitted on {training.description}, and the weights and nodes on the whole table."
        posterior, notes = solver.posterior(last.state, finished=True), [*restart.notes, note]
        if options.searches and job.plan.solver == "long":
            factor = streamed_factor(posterior, *job.table)
            posterior = Calibrated(posterior, factor, factor)
            notes.append(f"Variances are multiplied by {factor:.3g} to match the errors at the sample's rows.")
        return Outcome(posterior, converged, notes)


def _fit_sample(
    job: Job, options: NetworkOptions, checkpoints: Checkpoints, start: Checkpoint | None, pressed: Event
) -> Restart:
    def record(sweep: Sweep) -> None:
        job.report(TrialSweep(sweep))
        if pressed.is_set():
            raise KeyboardInterrupt

    keep = checkpoints.keep if checkpoints.are_kept else None
    return fit_whole(options, job.table, job.rng, record, start.restart if start else None, keep).restart()


def _dtype(precision: str, restart: Restart) -> tf.DType:
    if precision != "auto":
        return tf.as_dtype(precision)
    return tf.float32 if restart.snapshot.noise_scale.noise.min() > NOISE_FOR_FLOAT32 else tf.float64
