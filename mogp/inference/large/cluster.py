"""The devices and workers of a `tf.distribute` strategy, as far as sums over shards of outputs need them.

Workers exchange everything by all-reduce. Each exchange opens with a roll call of one fixed shape, so a worker that
has failed can answer whichever exchange the others have reached, and none of them waits for ever.
"""

import hashlib
import io
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.client.device_lib import list_local_devices

from mogp.inference.plan import WHOLE_OUTPUTS, WHOLE_ROWS
from mogp.linalg.devices import HOST

_GPU_CHUNK_CELLS = 2**28
_ROUND_BYTES = 2**24  # from all workers together; larger messages cost more in page faults than they save
_ENDED = "The fit has ended on every worker."  # the note on an error that needs no further roll call
T = TypeVar("T")
Item = Sequence[np.ndarray]


class WorkerError(ConnectionError):
    """Another worker has failed, or cannot be reached."""


class Cluster:
    """Without a strategy: this process alone, on one device."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self._strategy = strategy
        self.devices, self.replicas, self.num_replicas = [HOST], [0], 1
        if strategy is not None:
            if not isinstance(strategy, tf.distribute.Strategy):
                raise ValueError(
                    f"strategy is {strategy!r}. Give a tf.distribute.MirroredStrategy() or "
                    "MultiWorkerMirroredStrategy(), or omit it."
                )
            ids = strategy.experimental_distribute_values_from_function(attrgetter("replica_id_in_sync_group"))
            self.replicas = [int(number) for number in strategy.experimental_local_results(ids)]
            self.devices, self.num_replicas = list(strategy.extended.worker_devices), strategy.num_replicas_in_sync
        self.worker, self.num_workers = (count // len(self.replicas) for count in (self.replicas[0], self.num_replicas))

    def default_to(self, device: str) -> None:
        if self._strategy is None:
            self.devices = [device]

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def is_one_process(self) -> bool:
        return self.num_workers == 1

    @property
    def is_on_gpus(self) -> bool:
        return "GPU" in self.devices[0].upper()

    def room(self, spare_bytes: float) -> float:
        """The memory of this process's devices, where that of the host is `spare_bytes`."""
        devices = list_local_devices() if self.is_on_gpus else []
        limits = [device.memory_limit for device in devices if device.device_type == "GPU"]
        return len(self.devices) * min(limits) if limits else spare_bytes

    def check_shareable(self, solver: str, validates: bool) -> None:
        if not self.is_one_process and solver != "wide":
            raise ValueError(
                f"Workers share out tables of more than {WHOLE_OUTPUTS:,} outputs and at most {WHOLE_ROWS:,} rows. "
                "Fit this one in a single process, without a strategy."
            )
        if not self.is_one_process and validates:
            raise ValueError("No one worker can predict during a fit. Omit validation.")

    def chunk_edges(self, num_rows: int, num_outputs: int, cpu_chunk_outputs: int) -> list[int]:
        """They do not depend on the number of CPU workers, so neither does the fit."""
        count = -(-num_outputs // cpu_chunk_outputs)
        if self.is_on_gpus:
            per_device = -(-num_outputs * max(num_rows, 1000) // (_GPU_CHUNK_CELLS * self.num_replicas))
            count = min(per_device * self.num_replicas, num_outputs)
        return np.linspace(0, num_outputs, count + 1).round().astype(np.int64).tolist()

    def shards(self, num_chunks: int) -> list[list[int]]:
        """The chunks of each of this process's devices."""
        parts = np.array_split(np.arange(num_chunks), self.num_replicas)
        return [parts[replica].tolist() for replica in self.replicas]

    def on_each_device(self, work: Callable[[int], T]) -> list[T]:
        """`work` of each device's position in `devices`, all at once."""

        def placed(position: int) -> T:
            with tf.device(self.devices[position]):
                return work(position)

        if len(self.devices) == 1:
            return [placed(0)]
        with ThreadPoolExecutor(len(self.devices)) as threads:
            return list(threads.map(placed, range(len(self.devices))))

    def _all_reduce(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        assert self._strategy is not None
        placed = self.on_each_device(lambda position: tf.identity(parts[position]))
        values = self._strategy.experimental_distribute_values_from_function(
            lambda context: placed[self.replicas.index(int(context.replica_id_in_sync_group))]
        )
        try:
            return self._strategy.reduce(tf.distribute.ReduceOp.SUM, values, axis=None)
        except tf.errors.OpError as error:
            message = "Another worker has stopped, or cannot be reached. Start them all again."
            raise _ended(WorkerError(message)) from error
        except KeyboardInterrupt as error:  # the exchange is half done, so no other can follow
            raise _ended(error) from None

    def _added_over_workers(self, local: np.ndarray) -> np.ndarray:
        return np.asarray(self._all_reduce([local, *[np.zeros_like(local)] * (len(self.devices) - 1)]))

    def _exchange(self, content: bytes, sizes: np.ndarray) -> list[bytes]:
        """Every worker's bytes, of which all know the sizes."""
        starts = np.cumsum([0, *sizes.astype(np.int64)])
        slots = np.zeros(starts[-1] // 8 + 1, np.int64)
        slots.view(np.uint8)[starts[self.worker] : starts[self.worker + 1]] = np.frombuffer(content, np.uint8)
        return [part.tobytes() for part in np.split(self._added_over_workers(slots).view(np.uint8), starts[1:])[:-1]]

    def roll_call(self, answer: float = 0.0, failure: str = "") -> np.ndarray:
        """Each worker's answer. Raises WorkerError if one of them gives a failure instead."""
        if self.is_one_process:
            return np.array([answer])
        slots, message = np.zeros((2, self.num_workers)), failure.encode(errors="replace")
        slots[:, self.worker] = answer, len(message)
        answers, sizes = self._added_over_workers(slots)
        if sizes.any():
            first = np.flatnonzero(sizes)[0]
            raise _ended(WorkerError(f"Worker {first} has stopped: {self._exchange(message, sizes)[first].decode()}"))
        return answers

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that every worker leaves at once: with its own error, or with WorkerError for another's."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if not self.is_one_process and _ENDED not in getattr(error, "__notes__", ()):
                with suppress(WorkerError):
                    self.roll_call(failure=str(error) or type(error).__name__)
                _ended(error)
            raise
        self.roll_call()

    @contextmanager
    def deferred_interrupt(self) -> Iterator[threading.Event]:
        """A usable model needs all workers to stop after one sweep, so their first Ctrl-C only sets the event."""
        pressed = threading.Event()
        if self.is_one_process or threading.current_thread() is not threading.main_thread():
            yield pressed
            return

        def note(*_: object) -> None:
            pressed.set()
            signal.signal(signal.SIGINT, usual)

        usual = signal.signal(signal.SIGINT, note)
        try:
            yield pressed
        finally:
            signal.signal(signal.SIGINT, usual)

    def check_agreed(self, what: str, *values: object) -> None:
        """Workers that differ in these numbers or arrays would exchange nonsense."""
        if not self.is_one_process:
            digest = hashlib.sha256(b"".join(np.asarray(value, float).tobytes() for value in values)).digest()
            answers = self.roll_call(int.from_bytes(digest[:6]))
            for other in np.flatnonzero(answers != answers[0]):
                raise ValueError(f"Workers 0 and {other} differ in {what}. Give every worker the same.")

    def sum(self, per_device: Sequence[Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        """Each of several float64 tensors summed over all devices of all workers, in one all-reduce."""
        first = per_device[0]
        if self.num_replicas == 1:
            return list(first)
        flat = self.on_each_device(lambda device: tf.concat([tf.reshape(part, [-1]) for part in per_device[device]], 0))
        self.roll_call()
        parts = tf.split(self._all_reduce(flat), [part.shape.num_elements() for part in first])
        return [tf.reshape(part, like.shape) for part, like in zip(parts, first, strict=True)]

    def gathered(self, items: Iterable[Item]) -> Iterator[Item]:
        """Every worker's items, in the order of their shards. They travel in rounds of a bounded size."""
        if self.is_one_process:
            yield from items
            return
        unsent, rounds = deque(_packed(items, _ROUND_BYTES // self.num_workers)), []
        while (sizes := self.roll_call(len(unsent[0]) if unsent else 0)).any():
            rounds.append(deque(self._exchange(unsent.popleft() if unsent else b"", sizes)))
        for _ in range(self.num_workers):
            for contents in rounds:
                yield from _unpacked(contents.popleft())


def _ended(error: BaseException) -> BaseException:
    error.add_note(_ENDED)
    return error


def _packed(items: Iterable[Item], enough: int) -> Iterator[bytes]:
    """Whole items, in blocks that end once they have `enough` bytes."""
    stream = io.BytesIO()
    for item in items:
        for array in (np.array(len(item)), *item):
            np.save(stream, array, allow_pickle=False)
        if stream.tell() >= enough:
            yield stream.getvalue()
            stream = io.BytesIO()
    if stream.tell():
        yield stream.getvalue()


def _unpacked(content: bytes) -> Iterator[Item]:
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        yield [np.load(stream, allow_pickle=False) for _ in range(np.load(stream, allow_pickle=False))]
