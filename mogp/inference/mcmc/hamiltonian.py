"""Hamiltonian Monte Carlo (Neal 2011), with the posterior's mean curvature as its mass matrix.

TensorFlow Probability's takes only densities that can be traced, on flat spaces. These are NumPy's, and one of their
coordinates is a rotation.
"""

from typing import Protocol, Self, TypeVar

import numpy as np

from mogp.inference.mcmc.target import Arrays

_ACCEPTANCE = 0.8
_JITTER = (0.4, 1.2)  # of the step: short ones get out of places that are stiffer than the average
_DIVERGED = 1e3  # kinetic energy per coordinate
_DIFFERENCE = 1e-5
_LEAST_CURVATURE = 0.5
_FIRST_STEP = 0.15
_MEMORY = 0.3  # roughly, the share of the measurements so far that the curvature is an average of


class Point(Protocol):
    """A log density at one position. `moved` keeps volumes, and the opposite step undoes it."""

    num_whitened: int  # the last coordinates, which have unit mass

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> np.ndarray: ...

    def moved(self, step: np.ndarray) -> Self: ...


P = TypeVar("P", bound=Point)


def is_worth_measuring(chain: Arrays, gradients: int, rng: np.random.Generator) -> bool:
    """At first; and then so often that it costs no more than the `gradients` that trajectories take in between."""
    return "root" not in chain or rng.random() * len(chain["root"]) < gradients


def measure(point: Point, chain: Arrays) -> None:
    """Averages the curvature at this point into `chain`'s mass matrix. It takes a gradient for each coordinate."""
    size = len(point.gradient) - point.num_whitened
    steps = _DIFFERENCE * np.eye(size, len(point.gradient))
    slopes = np.array([(point.gradient - point.moved(step).gradient)[:size] for step in steps]) / _DIFFERENCE
    count = chain.get("measurements", np.zeros(()))
    share = 1 / (1 + _MEMORY * count)
    curvature = (1 - share) * chain.get("curvature", 0.0) + 0.5 * share * (slopes + slopes.T)
    values, vectors = np.linalg.eigh(curvature)
    root = vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))
    chain.update(curvature=curvature, measurements=np.asarray(count + 1), root=root)
    chain.setdefault("log_step", np.array(np.log(_FIRST_STEP)))


def _trajectory(point: P, root: np.ndarray, step: float, count: int, rng: np.random.Generator) -> tuple[P, float]:
    """Its end and Metropolis's log ratio. `root` is that of the inverse mass."""

    def whitened(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        result = step * values
        result[: len(matrix)] = matrix @ result[: len(matrix)]
        return result

    momentum = rng.standard_normal(len(point.gradient))
    energy, most = 0.5 * momentum @ momentum - point.value, _DIVERGED * len(momentum)
    momentum -= 0.5 * whitened(point.gradient, root.T)
    for _ in range(count):
        momentum += whitened(point.gradient, root.T)
        if not momentum @ momentum < most:  # the way back has the same momenta, so this keeps the balance
            return point, -np.inf
        point = point.moved(whitened(momentum, root))
    momentum += 0.5 * whitened(point.gradient, root.T)
    return point, energy - 0.5 * momentum @ momentum + point.value


def transition(point: P, chain: Arrays, time: float, most_steps: int, rng: np.random.Generator, tuning: float) -> P:
    """One trajectory, for about `time` where a Gaussian's period is 2π. In warm-up it changes `chain`'s step."""
    step = float(np.exp(chain["log_step"]))
    count = int(np.ceil(min(time / step, most_steps) * rng.uniform(0.5, 1.5)))
    try:
        with np.errstate(all="ignore"):
            end, ratio = _trajectory(point, chain["root"], step * rng.uniform(*_JITTER), count, rng)
    except np.linalg.LinAlgError:
        end, ratio = point, -np.inf
    ratio = ratio if np.isfinite(ratio) else -np.inf
    chain["log_step"] = np.asarray(chain["log_step"] + tuning**3 * (np.exp(min(ratio, 0.0)) - _ACCEPTANCE))
    return end if np.log(rng.random()) < ratio else point
