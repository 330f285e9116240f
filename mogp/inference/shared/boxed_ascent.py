"""A run of SciPy's L-BFGS-B on an objective that stays fixed, scaled by the guess at its curvature.

`Ascent` trusts that guess and searches little, which suits a few kernel parameters. Thousands of weights
need a line search.
"""

from collections.abc import Callable

import numpy as np
import scipy.optimize

from mogp.inference.shared.ascent import E

_REACH = 1.0  # of each parameter in one run
_QUIET_STEPS = 3


def climb_in_box(
    evaluate: Callable[[E, np.ndarray], E], start: E, steps: int, tolerance: float, held: int = 0
) -> tuple[E, bool]:
    """The best point within `steps` steps, and whether the last few together gained less than `tolerance`.

    The first `held` parameters stay as they are.
    """
    best, values, scale = start, [start.value], start.slope[1][held:] ** -0.5

    def loss(offset: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        trial = evaluate(start, start.parameters + np.pad(scale * offset, (held, 0))) if offset.any() else start
        if not np.isfinite(trial.value):
            return 1 + abs(start.value), np.zeros_like(offset)  # finite, so that the search can back away
        best = trial if trial.value > best.value else best
        return start.value - trial.value, -scale * trial.slope[0][held:]

    def is_quiet() -> bool:
        return len(values) > _QUIET_STEPS and values[-1] - values[-1 - _QUIET_STEPS] < tolerance

    def after_step(_: np.ndarray) -> None:
        values.append(best.value)
        if is_quiet():
            raise StopIteration

    scipy.optimize.minimize(
        loss,
        np.zeros_like(scale),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(-_REACH / scale, _REACH / scale),
        callback=after_step,
        options={"maxiter": steps, "maxcor": steps, "maxfun": 2 * steps, "maxls": 8},
    )
    return best, is_quiet() or best.value - start.value < tolerance
