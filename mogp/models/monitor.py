"""Watches a fit: keeps its history, and feeds the progress bar and TensorBoard."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mogp import metrics
from mogp.data.checked_table import read_outputs
from mogp.inference.shared.progress import Sweep, TrialSweep
from mogp.models.tensorboard import Board
from mogp.models.training_set import TrainingSet
from mogp.prediction.fitted import FittedModel
from mogp.support.files import FilePath


def _read_validation(validation: Any, training: TrainingSet) -> tuple[Any, np.ndarray, Any]:
    """Outputs that borrow from their neighbours have no prediction until the fit ends, so they are not scored."""
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be a pair: give validation=(X_held_out, Y_held_out).")
    X, Y, tasks = (*validation, None)[:3]
    schema, role = training.schema, "validation Y"
    inputs = schema.inputs(X)
    values = schema.outputs(Y, role, inputs) if tasks is None else read_outputs(Y, role, inputs).values
    values = np.where(np.isin(np.arange(values.shape[1]), training.borrowers), np.nan, values)
    if np.isnan(values).all():
        raise ValueError("validation Y is NaN throughout, so there is nothing to score. Give some values, or omit it.")
    return schema.as_given(inputs.values), values, tasks


class Monitor(ExitStack):
    def __init__(
        self, training: TrainingSet, validation: tuple[Any, ...] | None, log_dir: FilePath | None, progress: bool | None
    ) -> None:
        super().__init__()
        self._training, self._log_dir, self._progress = training, log_dir, progress
        self._validation = None if validation is None else _read_validation(validation, training)
        self._to_user_units = training.log_jacobian
        self._rows: list[dict[str, float]] = []
        self._latest: Sweep | None = None
        self._sampled = 0.0  # seconds

    def after(self, history: pd.DataFrame | dict[str, np.ndarray]) -> Self:
        """Goes on from an earlier fit's history."""
        self._rows = pd.DataFrame(history).to_dict("records")
        return self

    def __enter__(self) -> Self:
        self._board, training = None, self._training
        if self._log_dir is not None:
            self._board = self.enter_context(Board(self._log_dir, training.X, training.Y, training.shown))
        console = Console(stderr=True)
        shown = console.is_terminal if self._progress is None else self._progress
        columns = TextColumn("Fitting"), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._bar = Progress(*columns, console=console, disable=not shown, redirect_stdout=False)
        self._task = self._bar.add_task("starting", total=None)
        if shown:
            self.enter_context(self._bar)
        self._clock = time.perf_counter()
        return self

    def record(self, sweep: Sweep) -> None:
        row = {"num_latents": sweep.num_latents, "seconds": time.perf_counter() - self._clock, "bound": sweep.bound}
        row |= {"is_trial": isinstance(sweep, TrialSweep)} | sweep.terms()
        for name in row.keys() & {"bound", "expected_log_likelihood"}:
            row[name] += self._to_user_units
        if self._validation or self._board:
            fitted = self._training.fitted(sweep.posterior())
            row |= self._validation_scores(fitted)
            if self._board:
                self._board.write(len(self._rows) + 1, row, sweep.training_scores(), fitted)
        self._rows.append(row)
        self._latest = sweep
        self._show(row)
        self._clock = time.perf_counter()

    def _show(self, row: dict[str, float]) -> None:
        """A sampler knows how far it has to go, and its batches cost the same."""
        if (share := row.get("sampling_share_done")) is None:
            self._bar.update(self._task, description=f"sweep {len(self._rows)}, bound {row['bound']:,.1f}")
            return
        self._sampled += row["seconds"]
        left = timedelta(seconds=round(self._sampled * (1 / share - 1)))
        description = f"{row['sampling_draws']:,.0f} draws, about {left} to go"
        self._bar.update(self._task, description=description, total=1, completed=min(share, 0.99))

    def _validation_scores(self, fitted: FittedModel) -> dict[str, float]:
        if self._validation is None or not fitted.can_predict:
            return {}
        (X, Y, tasks), Y_train = self._validation, self._training.reference
        prediction = fitted.predict_distribution(X) if tasks is None else fitted.predict_tasks(X, tasks, True)
        mean, variance, lower, upper = map(np.asarray, (prediction.mean, prediction.variance, *prediction.interval()))
        if tasks is not None:  # the cells are pooled, each in its own task's standard units
            positions = fitted.schema.positions(list(tasks))
            centre, scale = np.nanmean(Y_train, 0)[positions], np.nanstd(Y_train, 0)[positions]
            scale[scale == 0] = np.nan
            Y, mean, lower, upper = ((cells - centre) / scale for cells in (Y[:, 0], mean, lower, upper))
            variance, Y_train = variance / scale**2, np.array([-1.0, 1.0])
        scores = {}
        # Constant outputs have no standardised scores, which is no reason to lose the fit.
        with suppress(metrics.UndefinedScoreError):
            scores["validation_smse"] = metrics.smse(Y, mean, Y_train)
        with suppress(metrics.UndefinedScoreError):
            scores["validation_msll"] = metrics.msll(Y, mean, variance, Y_train)
        return scores | {"validation_coverage": metrics.coverage(Y, lower, upper)}

    def so_far(self) -> FittedModel | None:
        """The model after the last whole sweep, if that covered all the outputs."""
        if self._latest is None:
            return None
        fitted = self._training.fitted(self._latest.posterior())
        if isinstance(self._latest, TrialSweep):  # it remembers other rows than the table's
            fitted = replace(fitted, fingerprints=fitted.fingerprints[:0])
        return fitted if fitted.can_predict else None

    def finish(self, fitted: FittedModel) -> None:
        self._bar.update(self._task, total=1, completed=1)
        if self._board:
            self._board.draw(len(self._rows), fitted)

    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, pd.RangeIndex(1, len(self._rows) + 1, name="sweep"))
