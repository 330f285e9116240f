"""Hamiltonian Monte Carlo (Neal 2011) for a batch of chains, with a mass matrix that is learned from the gradients.

The mass matrix is the precision of a Gaussian approximation, and steps follow that Gaussian's ellipses: a kick of
tan(θ / 2), a drift of sin θ and another kick turn it by exactly θ. So only what is not Gaussian limits the step.

TensorFlow Probability's takes only densities that can be traced, on flat spaces. These have their gradients in closed
form, and one of their coordinates is a rotation.

A `tuning` holds the `root` of the inverse mass and the `log_step` θ. Coordinates beyond the root's have unit mass. In
warm-up it also sums the outer products of leapfrog `steps` and of the changes in `slopes` over them.
One that holds each chain's `momentum` and acceptance `level` carries them from one trajectory to the next (Horowitz
1991; Neal 2020), so that even single steps add up to long paths.
"""

from typing import Protocol, Self, TypeVar

import numpy as np

from mogp.linalg.ops import Array

Tuning = dict[str, np.ndarray]

_ACCEPTANCE, _PERSISTENT_ACCEPTANCE = 0.8, 0.88  # a rejection turns a persistent chain back
_PERSISTENCE = 0.85  # of the momentum, for each step
_SHARE_SHORT = 0.2  # of single steps, which are cut further: nothing else moves such a chain out of a funnel
_LEVEL_DRIFT = 0.12  # so slow that rejections come together, and leave long runs between them
_LONGEST_LOG_STEP = np.log(np.pi / 2)
_JITTER = (0.5, 1.2)  # of the step: short ones get out of places that are stiffer than the average
_DIVERGED = 1e3  # kinetic energy per coordinate
_DIFFERENCE = 1e-4
_MOST_SPREAD = 2.0  # the standard deviation that the mass matrix may take any direction to have
_DISPERSION = 1.5  # of the chains' starts, in such deviations


class Point(Protocol):
    """A log density [...] and its gradient [..., K], for each chain.

    `moved` keeps volumes, and the opposite step undoes it.
    """

    @property
    def value(self) -> Array: ...

    @property
    def gradient(self) -> np.ndarray: ...

    def moved(self, step: np.ndarray) -> Self: ...


P = TypeVar("P", bound=Point)


def _power(A: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(A)
    return (vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent) @ vectors.T


def _times(values: np.ndarray, root: np.ndarray) -> np.ndarray:
    return np.concatenate([values[..., : len(root)] @ root, values[..., len(root) :]], -1)


def _with_empty_sums(root: np.ndarray) -> Tuning:
    spreads, directions = np.linalg.svd(root.T)[1:]
    return {"root": directions.T * np.minimum(spreads, _MOST_SPREAD), "steps": 0 * root, "slopes": 0 * root}


def laplace_tuning(point: Point, num_whitened: int = 0) -> Tuning:
    """From the curvature where all the chains are. Each measures some of the coordinates, by a finite difference."""
    C, K = point.gradient.shape
    size = K - num_whitened
    steps = _DIFFERENCE * np.eye(size + -size % C, K).reshape(-1, C, K)
    hessian = np.concatenate([point.gradient - point.moved(step).gradient for step in steps])[:size, :size]
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / (2 * _DIFFERENCE))
    root = vectors / np.sqrt(np.maximum(np.abs(values), _MOST_SPREAD**-2))
    return _with_empty_sums(root) | {"log_step": np.log(np.array(0.7 * K**-0.25))}


def dispersed(point: P, tuning: Tuning, rng: np.random.Generator) -> P:
    """Starts that lie further apart than the Laplace approximation is wide, so that R-hat means something.

    A posterior that bends falls away far faster than that Gaussian. There they stay near enough to come back.
    """
    step = _DISPERSION * _times(rng.standard_normal(point.gradient.shape), tuning["root"].T)
    for _ in range(10):
        if not (is_far := ~(point.value - (far := point.moved(step)).value < 4 * step.shape[1])).any():
            return far
        step[is_far] *= 0.7
    return point


def renew(tuning: Tuning) -> None:
    """Changes the inverse mass to the Σ for which Σ · slopes · Σ = steps, and empties those sums.

    For a Gaussian that is its covariance, in all the directions that were stepped in, however few the steps.
    Otherwise it is the curvature's root mean square. The mean would be wider, and leave chains stuck in funnels.
    """
    earlier = np.eye(len(tuning["root"])) * (5 + len(tuning["root"]) / 8)  # worth so many steps
    half = _power(tuning["steps"] + earlier, 0.5)
    change = half @ _power(half @ (tuning["slopes"] + earlier) @ half, -0.25)
    tuning |= _with_empty_sums(tuning["root"] @ change)


def _learn(tuning: Tuning, path: np.ndarray, chances: np.ndarray, rate: float) -> None:
    """From a trajectory's whitened steps and changes of gradient [T, 2, ..., K], where it was likely to be accepted."""
    excess = chances.mean() - (_PERSISTENT_ACCEPTANCE if "momentum" in tuning else _ACCEPTANCE)
    tuning["log_step"] = np.asarray(min(tuning["log_step"] + rate * excess, _LONGEST_LOG_STEP))
    if "steps" in tuning:
        steps, slopes = path.swapaxes(0, 1)
        weights = np.sqrt(chances[..., None] / (np.square(steps).mean(-1, keepdims=True) + 1e-300))
        for name, values in {"steps": steps, "slopes": slopes}.items():
            rows = np.where(chances[..., None] > 0, values * weights, 0.0).reshape(-1, steps.shape[-1])
            tuning[name] = tuning[name] + rows.T @ rows


def persistent(tuning: Tuning, point: Point, rng: np.random.Generator) -> Tuning:
    shape = point.gradient.shape
    return tuning | {"momentum": rng.standard_normal(shape), "level": rng.uniform(-1, 1, shape[:-1])}


def steps_for(time: float, tuning: Tuning) -> float:
    """How many leapfrog steps take this time, where a Gaussian's period is 2π."""
    return float(time / np.exp(tuning["log_step"]) / np.mean(_JITTER))


def transition(point: P, tuning: Tuning, steps: float, rng: np.random.Generator, rate: float) -> tuple[P, np.ndarray]:
    """The end of a trajectory of about so many steps, and which chains accept it. `tuning` adapts at this rate."""
    root, shape, count = tuning["root"], point.gradient.shape, max(round(steps * rng.uniform(0.6, 1.4)), 1)
    angle = np.exp(tuning["log_step"]) * rng.uniform(*_JITTER, (*shape[:-1], 1))
    momentum, level = rng.standard_normal(shape), rng.random(shape[:-1])
    if "momentum" in tuning:
        momentum = _PERSISTENCE**count * tuning["momentum"] + np.sqrt(1 - _PERSISTENCE ** (2 * count)) * momentum
        level = (tuning["level"] + _LEVEL_DRIFT + 1) % 2 - 1
        angle *= np.where(rng.random(angle.shape) < _SHARE_SHORT, 0.4, 1.0)
    kick, drift = np.tan(angle / 2), np.sin(angle)
    first_momentum, slope, path = momentum, _times(point.gradient, root), []
    energy, is_going = 0.5 * np.square(momentum).sum(-1) - point.value, np.ones(shape[:-1], bool)
    for _ in range(count):
        momentum = momentum + kick * slope
        # The way back has the same momenta, so giving up on them keeps the balance.
        is_going &= np.square(momentum).mean(-1) < _DIVERGED
        step = np.where(is_going[..., None], drift * momentum, 0.0)
        if is_going.any():
            point = point.moved(_times(step, root.T))
        earlier, slope = slope, _times(point.gradient, root)
        momentum = momentum + kick * slope
        path.append([part[..., : len(root)] for part in (step, slope - earlier)] if rate else [])
    ratio = energy - 0.5 * np.square(momentum).sum(-1) + point.value
    chances = np.where(is_going & np.isfinite(ratio), np.exp(np.minimum(ratio, 0.0)), 0.0)
    if rate:
        _learn(tuning, np.array(path), chances, rate)
    accepted = np.abs(level) < chances
    if "momentum" in tuning:
        tuning["momentum"] = np.where(accepted[..., None], momentum, -first_momentum)
        tuning["level"] = level * np.exp(-np.where(accepted, ratio, 0.0))
    return point, accepted
