"""Watches a fit: keeps its history, and feeds the progress bar and TensorBoard."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mogp import metrics
from mogp.files import FilePath
from mogp.fitted import FittedModel
from mogp.inference.predictive import Posterior
from mogp.inference.progress import Sweep
from mogp.models.tensorboard import Board
from mogp.scaling import Scaling
from mogp.schema import Schema


class Monitor(ExitStack):
    def __init__(
        self,
        wrap: Callable[[Posterior], FittedModel],
        training: tuple[np.ndarray, np.ndarray],
        validation: tuple[Any, Any] | None,
        schema: Schema,
        scaling: Scaling,
        log_dir: FilePath | None,
        progress: bool | None,
    ) -> None:
        super().__init__()
        self._wrap, self._training, self._log_dir, self._progress = wrap, training, log_dir, progress
        self._validation = None
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) != 2:
                raise ValueError("validation must be a pair: give validation=(X_held_out, Y_held_out).")
            self._validation = (
                validation[0],
                schema.outputs(validation[1], "validation Y", schema.inputs(validation[0])),
            )
        self._to_user_units = scaling.total_log_jacobian(training[1])
        self._rows: list[dict[str, float]] = []

    def __enter__(self) -> Self:
        self._board = None if self._log_dir is None else self.enter_context(Board(self._log_dir, *self._training))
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
        row |= sweep.terms()
        for name in row.keys() & {"bound", "expected_log_likelihood"}:
            row[name] += self._to_user_units
        if self._validation or self._board:
            fitted = self._wrap(sweep.posterior())
            row |= self._validation_scores(fitted)
            if self._board:
                self._board.write(len(self._rows) + 1, row, sweep.training_scores(), fitted)
        self._rows.append(row)
        self._bar.update(self._task, description=f"sweep {len(self._rows)}, bound {row['bound']:,.1f}")
        self._clock = time.perf_counter()

    def _validation_scores(self, fitted: FittedModel) -> dict[str, float]:
        if self._validation is None:
            return {}
        (X, Y), Y_train = self._validation, self._training[1]
        prediction = fitted.predict_distribution(X)
        mean, variance, lower, upper = map(np.asarray, (prediction.mean, prediction.variance, *prediction.interval()))
        return {
            "validation_smse": metrics.smse(Y, mean, Y_train),
            "validation_msll": metrics.msll(Y, mean, variance, Y_train),
            "validation_coverage": metrics.coverage(Y, lower, upper),
        }

    def finish(self, fitted: FittedModel) -> None:
        self._bar.update(self._task, total=1, completed=1)
        if self._board:
            self._board.draw(len(self._rows), fitted)

    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, pd.RangeIndex(1, len(self._rows) + 1, name="sweep"))
