"""A `GPRN`'s variational fit: all that is checked and prepared before its first sweep."""

from dataclasses import replace
from typing import Any

import numpy as np

from mogp.inference.large.cluster import Cluster
from mogp.models import settings
from mogp.models.checkpoints import Checkpoints, identity
from mogp.models.gprn_plan import precision, variational_plan
from mogp.models.layout import WHOLE_OUTPUTS, WHOLE_ROWS, Layout, table_layout, task_layout
from mogp.models.memory import Job, check_memory, within_memory
from mogp.models.monitor import Monitor
from mogp.models.training_set import TrainingSet
from mogp.models.variational_run import VariationalRun
from mogp.support.files import FilePath


def _check_shared(layout: Layout, validation: Any) -> None:
    if layout.kind != "wide":
        raise ValueError(
            f"Workers share out tables of more than {WHOLE_OUTPUTS:,} outputs and at most {WHOLE_ROWS:,} rows. "
            "Fit this one in a single process, without a strategy."
        )
    if validation is not None:
        raise ValueError("No one worker can predict during a fit. Omit validation.")


def prepare(
    model: Any,
    table: tuple[Any, Any],
    tasks: Any,
    log_dir: FilePath | None,
    validation: tuple[Any, ...] | None,
    checkpoint_dir: FilePath | None,
    strategy: Any,
) -> tuple[TrainingSet, VariationalRun]:
    """The arguments are those of `GPRN.fit`. What one worker refuses, all of them do."""
    rng, cluster = np.random.default_rng(settings.whole_number("seed", model.seed, 0)), Cluster(strategy)
    with cluster.together():
        X, Y = model._aligned(*table)
        if tasks is None:
            layout = table_layout(X, Y, model.log_outputs, cluster)
        else:
            layout = task_layout(X, Y, tasks, model.log_outputs, cluster)
        if not cluster.is_one_process:
            _check_shared(layout, validation)
        plan = variational_plan(model, layout.X)
        job = Job.of(layout.kind, layout.shape, plan.structure, plan.searches, precision(model))
        spare_bytes, training, checkpoints = check_memory(job), layout.training_set(), None
        plan = replace(plan, structure=within_memory(plan.structure, job, training))
        if checkpoint_dir is not None and cluster.is_chief:
            tables = *training.modelled, training.scaling.centre, training.scaling.scale
            checkpoints = Checkpoints(checkpoint_dir, identity(model.get_params(deep=False), tables))
        monitor = Monitor(training, validation, log_dir if cluster.is_chief else None, model.progress)
    plan, keeps_checkpoints = replace(plan, earlier=model._earlier(training)), checkpoint_dir is not None
    run = VariationalRun(plan, job.precision, spare_bytes, rng, monitor, cluster, keeps_checkpoints, checkpoints)
    return training, run
