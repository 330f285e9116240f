"""A GPRN's variational fit, from its checkpoint if it has one: of the whole table, or in batches on every worker."""

from dataclasses import replace
from threading import Event

import numpy as np
import tensorflow as tf

from mogp.inference.large.long import streamed_factor
from mogp.inference.large.sweeps import LargeSweep
from mogp.inference.search.whole import NetworkOptions, fit_whole
from mogp.inference.shared.progress import Sweep, TrialSweep, run
from mogp.linalg.backend import NOISE_FOR_FLOAT32
from mogp.models.checkpoints import Checkpoints, from_chief
from mogp.models.estimator import Job, Outcome
from mogp.models.large_sets import LargeSet
from mogp.posteriors.calibrated import Calibrated


def fit_network(job: Job, options: NetworkOptions, checkpoints: Checkpoints, spare_bytes: float) -> Outcome:
    with job.cluster.deferred_interrupt() as pressed, job.cluster.together():
        start = from_chief(checkpoints.last, job.cluster)
        job.monitor.after(start.history)
        if start.outcome:
            return Outcome(*start.outcome)
        if isinstance(job.training, LargeSet):
            outcome = _fit_in_batches(job, options, checkpoints, spare_bytes, pressed)
        else:
            keep = checkpoints.keep if checkpoints.are_kept else None
            whole = fit_whole(options, job.table, job.rng, job.report, start.restart, keep)
            outcome = Outcome(whole.posterior(), whole.converged, whole.notes, solver=whole.solver)
        if outcome.converged:
            checkpoints.keep(None, outcome=outcome)
        return outcome


def _fit_in_batches(
    job: Job, options: NetworkOptions, checkpoints: Checkpoints, spare_bytes: float, pressed: Event
) -> Outcome:
    """The kernels on a sample of the table, then sweeps over all of it."""
    cluster, training, start, precision = job.cluster, job.training, checkpoints.last, job.plan.precision
    assert isinstance(training, LargeSet)
    agreed = options.tolerance, options.max_sweeps, list(precision.encode())
    cluster.check_agreed("tolerance, max_sweeps or precision", *agreed)
    keeps_checkpoints = cluster.roll_call(checkpoints.are_kept)[0]

    def record_sample(sweep: Sweep) -> None:
        job.report(TrialSweep(sweep))
        if pressed.is_set():
            raise KeyboardInterrupt

    if cluster.is_chief and start.point is None:
        structure = replace(training.limited(options.structure), inducing_only=True)
        sample_options = replace(options, structure=structure, corrects=training.corrects)
        keep = checkpoints.keep if checkpoints.are_kept else None
        whole = fit_whole(sample_options, job.table, job.rng, record_sample, start.restart, keep)
        start = checkpoints.keep(whole.restart(), point=[])
        del whole  # it holds the features of all the sample's rows
    restart = (start := from_chief(start, cluster)).restart
    assert restart is not None and start.point is not None
    job.monitor.after(start.history)
    if precision == "auto":
        precision = "float32" if restart.snapshot.noise_scale.noise.min() > NOISE_FOR_FLOAT32 else "float64"
    solver = training.fit(restart, tf.as_dtype(precision), spare_bytes)

    def record(sweep: LargeSweep) -> None:
        if stops := cluster.roll_call(pressed.is_set()).any():  # what that leaves the user needs every worker's shard
            finished = solver.posterior(sweep.state, finished=True)
            sweep = replace(sweep, posterior=lambda: finished)
        job.report(sweep)
        if keeps_checkpoints:
            checkpoints.keep(restart, point=solver.saved(sweep.state), elbo=sweep.bound)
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
