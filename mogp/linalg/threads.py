"""Independent pieces of work, spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from mogp.linalg import ops
from mogp.linalg.devices import placement
from mogp.support.blas import blas_threads

T = TypeVar("T")
_MOST_THREADS = 8  # more would wait for the interpreter, and each holds its own temporaries


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def for_each(work: Callable[[T], object], items: Iterable[T], threaded: bool = True) -> None:
    """On as many threads as BLAS may use, so `OMP_NUM_THREADS` and joblib limit them. Items are drawn as needed."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) == 1:
        with np.errstate(all="ignore"):
            work(first[0])
        return
    if (count := min([_MOST_THREADS if threaded else 1, *blas_threads()])) == 1:
        with ops.host_work():
            for item in chain(first, items):
                work(item)
        return
    pending: deque[Future] = deque()
    placed = placement().entered()(ops.host_work()(work))
    with ops.host_work(), ThreadPoolExecutor(count) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(placed, item))
            if len(pending) > 2 * count:
                pending.popleft().result()
        for future in pending:
            future.result()
