"""How many threads BLAS may use. The limit is the whole process's, so all who want it share one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import scipy.linalg  # noqa: F401  (loads the second BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController().select(user_api="blas")
_LOCK, _LIMIT = Lock(), ExitStack()
_holders = 0


def blas_threads() -> list[int]:
    """That each BLAS library may use now."""
    return [library.num_threads for library in _BLAS.lib_controllers]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The first to enter sets the limit and the last to leave lifts it, in whatever order threads come and go."""
    global _holders
    with _LOCK:
        if not _holders:
            _LIMIT.enter_context(_BLAS.limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _LOCK:
            _holders -= 1
            if not _holders:
                _LIMIT.close()
