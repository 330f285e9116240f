"""Numbers such as -999 that stand for a missing value, and would ruin a fit if they were taken as data."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_NINES = [999, 9999, 99999, 999999, 9999999, 99999999, 999999999, 999.9, 999.99, 9999.9, 9999.99, 99999.9, 99999.99]
_FILL_VALUES = [1e20, 1e30, 1e36, 1e37, 1e38, 9.99e33, 1e34, 9.969209968386869e36, 9.96921e36, 3.4028234663852886e38]
_EITHER_SIGN = [*_NINES, *_FILL_VALUES, 3.4028235e38, 3.40282e38, 32767, 2147483647]
_ONLY_NEGATIVE = [99, 99.9, 99.99, 999.25, 7777, 8888, 2**15, 2**31]
_CODES = np.array([*_EITHER_SIGN, 65535, *np.negative(_EITHER_SIGN + _ONLY_NEGATIVE)])
# And as float32 stores them, except large whole numbers, which it would make round.
_CODES = np.union1d(_CODES, _CODES[(_CODES % 1 != 0) | (np.abs(_CODES) > 1e19)].astype(np.float32))
SMALLEST_CODE = np.abs(_CODES).min()
_FEWEST_VALUES = 6  # fewer do not show what is usual in a column
# How many times further from zero than every other value a code must lie. Huge ones are also round numbers.
_RATIO_IF_ALONE, _RATIO_IF_REPEATED, _RATIO_IF_HUGE = 5, 2.5, 1e9

_declared_real: list[float] = []  # not a context variable, since the threads of a fit must see it too


@contextmanager
def real_values(*values: float) -> Iterator[None]:
    """Within the block, these numbers are data even where they look like codes for a missing value, as -999 may."""
    declared = list(map(float, values))
    _declared_real.extend(declared)
    try:
        yield
    finally:
        for value in declared:
            _declared_real.remove(value)


def find_code(values: np.ndarray, spans: np.ndarray, fitted_spans: np.ndarray | None) -> tuple[int, float] | None:
    """The first column of `values` [N, C] whose least or greatest value is a code far from the rest, and that code.

    `spans` [2, C] are those two values, and `fitted_spans` are the training table's, if these are later rows.
    """
    for end, column in np.argwhere(np.isin(spans, _CODES)):
        code, cells = spans[end, column], values[:, column]
        if np.isclose(code, _declared_real, rtol=1e-5, atol=0).any():
            continue
        cells = cells[~np.isnan(cells)]
        is_code = np.isin(cells, _CODES)
        others = cells[~is_code]
        if fitted_spans is not None:
            others = np.append(others, fitted_spans[:, column])
        elif len(cells) < _FEWEST_VALUES:
            continue
        if _stands_apart(code, others, is_repeated=is_code.sum() > 1):
            return int(column), float(code)
    return None


def _stands_apart(code: float, others: np.ndarray, is_repeated: bool) -> bool:
    if not len(others) or others.min() == others.max() == 0:
        return code < 0  # a constant, or one event among zeros
    reach, sizes = (np.sign(code) * others).max(), np.abs(others)
    if abs(code) > 1e19:
        return abs(code) > _RATIO_IF_HUGE * reach
    if is_repeated:
        return abs(code) > _RATIO_IF_REPEATED * reach
    # The largest of heavy-tailed counts is often far from the next, and among many columns one will be 999.
    has_heavy_tail = not (others % 1).any() and reach > 3 * np.median(sizes) + 10
    return abs(code) > _RATIO_IF_ALONE * reach * (10 if has_heavy_tail else 1)
