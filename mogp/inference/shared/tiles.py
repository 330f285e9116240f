"""Rows cut into tiles. Taken as independent, these give nearly the whole table's hyperparameters."""

import numpy as np

from mogp.data.folds import nearby_blocks
from mogp.support.groups import members_of


def tile_rows(X: np.ndarray, count: int) -> list[np.ndarray]:
    """One tile is spread thinly over all the inputs, for the long range; the others hold neighbours.

    X must have at least `count` distinct rows. Equal rows stay together.
    """
    if count == 1:
        return [np.arange(len(X))]
    points, point_of = np.unique(X, axis=0, return_inverse=True)
    is_near = np.arange(len(points)) % count != count // 2
    tile_of = np.full(len(points), count - 1)
    tile_of[is_near] = nearby_blocks(points[is_near], count - 1)
    return members_of(tile_of[point_of.ravel()])
