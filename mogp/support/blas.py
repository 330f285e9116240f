"""How many threads BLAS may use. The limit is the whole process's, so all who want it share one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock
from typing import Any

import scipy.linalg  # noqa: F401  (loads the second BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController().select(user_api="blas")


def blas_threads() -> list[int]:
    """That each BLAS library may use now."""
    return [library.num_threads for library in _BLAS.lib_controllers]


def held_together(setting: Callable[[], AbstractContextManager]) -> Callable[[], Any]:
    """The first to enter makes the setting and the last to leave undoes it, in whatever order threads come and go."""
    lock, made, holders = Lock(), ExitStack(), 0

    @contextmanager
    def held() -> Iterator[None]:
        nonlocal holders
        with lock:
            if not holders:
                made.enter_context(setting())
            holders += 1
        try:
            yield
        finally:
            with lock:
                holders -= 1
                if not holders:
                    made.close()

    return held


one_blas_thread = held_together(lambda: _BLAS.limit(limits=1))
