"""Positions grouped by a label."""

import numpy as np


def members_of(labels: np.ndarray) -> list[np.ndarray]:
    """The positions that have each label, from 0 up."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
