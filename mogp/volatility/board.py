"""Writes a forecaster's fit for TensorBoard. Its own writer needs no TensorFlow."""

import io
import time
from typing import Self

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from mogp.support.files import FilePath, dispensable, run_folder
from mogp.volatility import figures
from mogp.volatility.forecast import Forecast

_TAGS = {"log_score": "score/log_score", "seconds": "time/seconds_per_pass"}


class ForecasterLog:
    """One run."""

    def __init__(self, log_dir: FilePath) -> None:
        run = run_folder(log_dir)
        self._writer = RecordWriter((run / f"events.out.tfevents.{int(time.time())}.mogp").open("xb"))
        self._writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def __enter__(self) -> Self:
        return self

    @dispensable("logs")
    def __exit__(self, *_: object) -> None:
        self._writer.close()

    @dispensable("logs")
    def _add(self, step: int, scalars: dict[str, float], *others: Summary.Value) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items() if np.isfinite(value)]
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=[*values, *others]))
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def write(self, step: int, row: dict[str, float]) -> None:
        self._add(step, {_TAGS.get(name, f"model/{name}"): float(value) for name, value in row.items()})

    def finish(self, step: int, parameters: dict[str, float], forecast: Forecast) -> None:
        figure, picture = figures.forecast(forecast), io.BytesIO()
        figure.savefig(picture, format="png")
        width, height = map(int, figure.bbox.size)
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=picture.getvalue())
        scalars = {f"hyperparameters/{name}": float(value) for name, value in parameters.items()}
        self._add(step, scalars, Summary.Value(tag="images/forecast", image=image))
