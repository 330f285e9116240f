"""Plain predictors, beside which a held-out error shows what a fit has bought."""

from collections import defaultdict

import numpy as np

from mogp.local.vecchia import tree_of

_NEAREST = 5


def plain_predictions(X: np.ndarray, Y: np.ndarray, X_new: np.ndarray) -> dict[str, np.ndarray]:
    """By name, each predictor's means [N_new, P] from the cells of Y that are not NaN. Each output is taken alone."""
    centre, spread = X.mean(0), np.where(X.std(0) > 0, X.std(0), 1.0)
    X, X_new, members = (X - centre) / spread, (X_new - centre) / spread, defaultdict(list)
    for output, column in enumerate(~np.isnan(Y).T):
        members[column.tobytes()].append(output)
    nearest, linear, joined = np.full((3, len(X_new), Y.shape[1]), np.nan)
    for outputs in members.values():
        if not len(rows := np.flatnonzero(~np.isnan(Y[:, outputs[0]]))):
            continue
        rows = rows[np.argsort(X[rows, 0], kind="stable")]
        points, values = X[rows], Y[:, outputs][rows]
        nearest[:, outputs] = values[tree_of(points).query(X_new, np.arange(min(_NEAREST, len(rows))) + 1)[1]].mean(1)
        centred = points - points.mean(0)
        slopes = np.linalg.solve(centred.T @ centred + np.eye(X.shape[1]), centred.T @ values)
        linear[:, outputs] = values.mean(0) + (X_new - points.mean(0)) @ slopes
        if X.shape[1] == 1:
            joined[:, outputs] = np.transpose([np.interp(X_new[:, 0], points[:, 0], column) for column in values.T])
    found = {f"the mean of the {_NEAREST} nearest": nearest, "a linear model": linear}
    return found | {"linear interpolation": joined} if X.shape[1] == 1 else found
