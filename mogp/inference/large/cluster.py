"""The devices and workers of a `tf.distribute` strategy, as far as sums over shards of outputs need them."""

import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

_GPU_CHUNK_CELLS = 2**28
_CPU_CHUNK_CELLS = 4_000_000  # its temporaries stay in the cache and out of the kernel's page tables
_CPU_CHUNK_OUTPUTS = (512, 4096)


class Cluster:
    """Without a strategy: this process alone, on its first GPU if TensorFlow sees one."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self._strategy = strategy
        self.devices, self.replicas, self.num_replicas = [self.own_device()], [0], 1
        if strategy is not None:
            ids = strategy.experimental_distribute_values_from_function(lambda own: own.replica_id_in_sync_group)
            self.replicas = [int(number) for number in strategy.experimental_local_results(ids)]
            self.devices, self.num_replicas = list(strategy.extended.worker_devices), strategy.num_replicas_in_sync

    @staticmethod
    def own_device() -> str:
        return "/GPU:0" if tf.config.list_logical_devices("GPU") else "/CPU:0"

    @property
    def is_chief(self) -> bool:
        return 0 in self.replicas

    @property
    def is_one_process(self) -> bool:
        return len(self.replicas) == self.num_replicas

    @property
    def is_on_gpus(self) -> bool:
        return "GPU" in self.devices[0]

    def chunk_edges(self, num_rows: int, num_outputs: int) -> np.ndarray:
        """They do not depend on the number of CPU workers, so neither does the fit."""
        size = int(np.clip(_CPU_CHUNK_CELLS // num_rows, *_CPU_CHUNK_OUTPUTS))
        if self.is_on_gpus:
            size = min(_GPU_CHUNK_CELLS // max(num_rows, 1000), -(-num_outputs // self.num_replicas))
        return np.linspace(0, num_outputs, -(-num_outputs // size) + 1).round().astype(int)

    def shards(self, num_chunks: int) -> list[list[int]]:
        """The chunks of each of this process's devices."""
        parts = np.array_split(np.arange(num_chunks), self.num_replicas)
        return [parts[replica].tolist() for replica in self.replicas]

    def _distributed(self, parts: Sequence[tf.Tensor]) -> object:
        assert self._strategy is not None
        placed = {}
        for replica, device, part in zip(self.replicas, self.devices, parts, strict=True):
            with tf.device(device):
                placed[replica] = tf.identity(part)
        return self._strategy.experimental_distribute_values_from_function(
            lambda own: placed[int(own.replica_id_in_sync_group)]
        )

    def sum(self, per_device: Sequence[Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        """Each of several float64 tensors summed over all devices of all workers, in one all-reduce."""
        first = per_device[0]
        if self._strategy is None:
            return list(first)
        flat = [tf.concat([tf.reshape(part, [-1]) for part in own], 0) for own in per_device]
        total = self._strategy.reduce(tf.distribute.ReduceOp.SUM, self._distributed(flat), axis=None)
        parts = tf.split(total, [part.shape.num_elements() for part in first])
        return [tf.reshape(part, like.shape) for part, like in zip(parts, first, strict=True)]

    def gathered(self, items: Iterable[Sequence[np.ndarray]]) -> Iterator[Sequence[np.ndarray]]:
        """Every worker's items, in the order of their shards."""
        if self._strategy is None or self.is_one_process:
            yield from items
            return
        stream = io.BytesIO()
        for item in items:
            for array in (np.array(len(item)), *item):
                np.save(stream, array, allow_pickle=False)
        size = stream.tell()
        stream.write(bytes(-size % 8))
        sizes, words = self._all_gather(np.array([size])), self._all_gather(np.frombuffer(stream.getbuffer(), np.int64))
        stream = io.BytesIO(words.data)
        for size in sizes.tolist():
            end = stream.tell() + size
            while stream.tell() < end:
                yield [np.load(stream, allow_pickle=False) for _ in range(np.load(stream, allow_pickle=False))]
            stream.seek(end + -size % 8)

    def _all_gather(self, words: np.ndarray) -> np.ndarray:
        assert self._strategy is not None
        parts = [tf.constant(words[: len(words) * (number == 0)]) for number in range(len(self.replicas))]
        return self._strategy.gather(self._distributed(parts), axis=0).numpy()
