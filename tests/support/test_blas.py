"""The shared limit on BLAS threads."""

from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from mogp.support.blas import blas_threads, one_blas_thread
from mogp.volatility import GPRNVolatility, simulate


def test_the_limit_lasts_until_the_last_holder_leaves_even_if_it_came_second():
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert set(blas_threads()) == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_overlapping_volatility_fits_give_the_threads_back():
    returns, _ = simulate(200, 3)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = blas_threads()
        list(pool.map(lambda rows: GPRNVolatility(1).fit(returns[:rows]), [60, 200]))
        assert blas_threads() == before
