"""Running a fit for a command: on which devices and workers, with what records, and what Ctrl-C leaves."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter

from mogp.cli.console import import_tensorflow_quietly, say
from mogp.cli.options import COLUMNS, LARGE, ColumnChoice, Errors, LogDir, Quiet, Reading, Validation, option
from mogp.cli.recipe import Recipe
from mogp.support.cuda import GPU_MEND

if TYPE_CHECKING:
    from mogp.cli.data import Data

_DISTRIBUTE = (
    "Share a wide table among this machine's GPUs, or among the workers in TF_CONFIG, which each open a port with no "
    "authentication."
)
_OUTPUT_INPUTS = "A table of each output's name and then its place. Those with few values borrow from their neighbours."
_CHECKPOINTS = "Record each sweep here. The same command goes on from the last."
_PRECISION = "Of a fit's large products. Default: auto."
_TF_CONFIG = '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'


def _place_in_cluster() -> tuple[int, int]:
    """This worker's number, from the chief's 0, and the number of workers."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs, task = config["cluster"], config["task"]
        workers = [(job, k, address) for job in ("chief", "worker") for k, address in enumerate(jobs.get(job, ()))]
        if len(jobs.get("chief", ())) > 1 or len({address for *_, address in workers}) < len(workers):
            raise ValueError("more than one chief, or one address twice")
        if not all(0 < int(address.rpartition(":")[2]) < 2**16 and ":" in address for *_, address in workers):
            raise ValueError("an address without a port")
        return [worker[:2] for worker in workers].index((task["type"], int(task["index"]))), len(workers)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadParameter(
            f"TF_CONFIG must give each worker's own host and port, and say which this is, as in {_TF_CONFIG}",
            param_hint="--distribute",
        ) from None


def _start_worker() -> Any:
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # TensorFlow has made it a notice of preemption, which ends nothing
    return strategy


@dataclass(frozen=True)
class Training:
    recipe: Recipe
    log_dir: LogDir = None
    validation: Validation = None
    output_inputs: Annotated[Path | None, option("FILE", _OUTPUT_INPUTS, COLUMNS)] = None
    errors: Errors = None
    quiet: Quiet = False
    checkpoint_dir: Annotated[Path | None, option("DIR", _CHECKPOINTS, LARGE, file_okay=False)] = None
    precision: Annotated[Literal["auto", "float32", "float64"] | None, option(None, _PRECISION, LARGE)] = None
    distribute: Annotated[Literal["devices", "workers"] | None, option(None, _DISTRIBUTE, LARGE)] = None

    @property
    def files(self) -> list[Path | None]:
        return [self.validation, self.output_inputs]

    @property
    def takes_tasks(self) -> bool:
        return self.recipe.scales and not self.recipe.output_kinds

    @property
    def folders(self) -> dict[str, Path | None]:
        return {"--log-dir": self.log_dir, "--checkpoint-dir": self.checkpoint_dir}

    def __post_init__(self) -> None:
        large = {
            "--checkpoint-dir": self.checkpoint_dir,
            "--errors": self.errors,
            "--output-inputs": self.output_inputs,
            "--precision": self.precision,
            "--distribute": self.distribute,
        }
        for flag, given in large.items():
            if given and not self.recipe.scales:
                raise BadParameter("It is for --model gprn with --inference vb. Omit it.", param_hint=flag)
        if self.validation and self._place[1] > 1:
            raise BadParameter("No one worker can predict during a fit. Omit it.", param_hint="--validation")

    @cached_property
    def _place(self) -> tuple[int, int]:
        return _place_in_cluster() if self.distribute == "workers" else (0, 1)

    @property
    def is_chief(self) -> bool:
        """Only the chief writes."""
        return self._place[0] == 0

    def read(
        self, table: Any, chosen: ColumnChoice, reading: Reading, inputs: Any = None
    ) -> "tuple[Data, Data | None]":
        """The data to fit, and those of --validation."""
        from mogp.cli import columns

        places = self.output_inputs and columns.by_output(self.output_inputs, reading)
        more: dict[str, Any] = {"places": places, "error_suffix": self.errors}
        given = columns.training_data(table, chosen, takes_tasks=self.takes_tasks, inputs_from=inputs, **more)
        return given, columns.held_out_data(self.validation, reading, given, chosen.long)

    def _strategy(self) -> Any:
        if self.distribute == "workers":
            if not self.quiet:
                say("Worker {} of {} listens, with no authentication, and waits for the others.".format(*self._place))
            return import_tensorflow_quietly(_start_worker)
        import_tensorflow_quietly()
        import tensorflow as tf

        if not self.distribute:
            return None
        gpus, cpus = map(tf.config.list_logical_devices, ("GPU", "CPU"))
        if not gpus and len(cpus) == 1:  # There are more only where a program has asked for them.
            raise ValueError(f"TensorFlow finds no GPU for --distribute devices. Omit it to fit on the CPU. {GPU_MEND}")
        # Left to itself, it would take its devices from any TF_CONFIG that is set.
        return tf.distribute.MirroredStrategy([device.name for device in gpus or cpus])

    @contextmanager
    def fitted(self, data: "Data", held_out: "Data | None", if_interrupted: Path | None = None) -> Iterator[Any]:
        """The model. An error in the block, such as the chief's failing to write, ends the other workers too."""
        settings = self.recipe.settings(data) | ({"precision": self.precision} if self.precision else {})
        known = {"errors": data.errors(self.errors)} if self.errors else {}
        for line in data.describe(self.errors) if self.is_chief and not self.quiet else ():
            say(line)
        strategy = self._strategy()
        from mogp.inference.large.cluster import Cluster
        from mogp.models import MODELS

        large = {"checkpoint_dir": self.checkpoint_dir, "strategy": strategy} if self.recipe.scales else {}
        validation = held_out and (held_out.X, held_out.Y)
        with Cluster(strategy).together():
            model = MODELS[self.recipe.model or "gprn"](**settings, progress=False if self.quiet else None)
            try:
                model.fit(**data.for_fit(), **known, log_dir=self.log_dir, validation=validation, **large)
            except KeyboardInterrupt:
                say(f"Interrupted. {self._keep(model, if_interrupted)}")
                raise
            yield model

    def _keep(self, model: Any, path: Path | None) -> str:
        has_checkpoint = self.checkpoint_dir is not None and any(self.checkpoint_dir.glob("*.npz"))
        resuming = " The same command goes on from the last checkpoint." * has_checkpoint
        if path is None or not self.is_chief:
            return f"Nothing was written here.{resuming}"
        if not hasattr(model, "history_"):
            return f"No sweep had covered all the outputs yet, so no model was saved.{resuming}"
        # An unfinished model never replaces an earlier one.
        others = (path.with_stem(f"{path.stem}.interrupted-{number}") for number in count(1))
        free = next(other for other in others if not other.exists()) if path.exists() else path
        model.save(free)
        return f"The unfinished model, after {len(model.history_):,} sweeps, is in {free}.{resuming}"
