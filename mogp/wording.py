"""Numbers in sentences."""

import numpy as np

MOST_LISTED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def first_numbers(values: np.ndarray, digits: int) -> str:
    flat = np.ravel(values)
    return " ".join(f"{value:.{digits}g}" for value in flat[:MOST_LISTED]) + " ..." * (len(flat) > MOST_LISTED)
