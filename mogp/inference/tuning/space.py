"""The hyperparameters of a kernel and of its noise as one vector, with the values that suit the data and a prior."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # the models without GPflow kernels need not wait for its import
    from mogp.kernels.formulas.coordinates import Slot
    from mogp.kernels.gpflow_kernel import GPflowKernel

Kernels = tuple["GPflowKernel", ...]  # the signal's, then the noise's if there is any

_UNKNOWN_WIDTH = 3.0  # of the prior of a parameter whose meaning is not known, about its given value
_BOUNDED_WIDTH = 1.8  # which makes a sigmoid of it nearly uniform
_REACH = 25.0  # from the typical or the given value
_LEAST_NOISE = 1e-9  # relative to its typical value
_RESTART_SPREAD = 0.7  # relative to the prior's


class Space:
    """A parameter without a prior of the user's has a normal one, mostly in its logarithm, about its typical value."""

    def __init__(self, kernels: Kernels, variances: Sequence[float]) -> None:
        """`variances` would suit each kernel."""
        self.kernels, self.given = kernels, np.concatenate([kernel.parameters for kernel in kernels])
        self._ends = np.cumsum([len(kernel.parameters) for kernel in kernels])
        self.typical, self.width = self.given.copy(), np.full(len(self.given), _UNKNOWN_WIDTH)
        self.power, self.kind = np.zeros(len(self.given)), np.full(len(self.given), "", object)
        self.has_default_prior, self._is_logarithm = np.ones((2, len(self.given)), bool)
        for number, (kernel, variance) in enumerate(zip(kernels, variances, strict=True)):
            self._describe(kernel, variance, slice(self._ends[number] - len(kernel.parameters), self._ends[number]))
        self.is_noise = np.arange(len(self.given)) >= self._ends[0]
        self.centre = np.where(self.kind == "direction", 0.0, self.typical)
        self.lower = np.minimum(self.typical, self.given) - _REACH
        self.upper = np.maximum(self.typical, self.given) + _REACH
        self.lower[self.is_noise] = np.minimum(self.typical + np.log(_LEAST_NOISE), self.given)[self.is_noise]

    def _describe(self, kernel: "GPflowKernel", variance: float, part: slice) -> None:
        for slot in kernel.slots:
            self.has_default_prior[part][slot.span] = slot.parameter.prior is None
            self._is_logarithm[part][slot.span] = slot.is_logarithm and not slot.floor
        for slot, role in kernel.roles(variance):
            typical = slot.coordinates(role.typical)
            if not (slot.is_logarithm or slot.is_plain):
                self.typical[part][slot.span], self.width[part][slot.span] = 0.0, _BOUNDED_WIDTH
            elif np.isfinite(typical).all():
                self.typical[part][slot.span], self.width[part][slot.span] = typical, role.width
                self.power[part][slot.span], self.kind[part][slot.span] = role.power * slot.is_logarithm, role.kind

    def at(self, position: np.ndarray) -> Kernels:
        parts = np.split(position, self._ends[:-1])
        return tuple(kernel.at(part) for kernel, part in zip(self.kernels, parts, strict=True))

    @property
    def amplitudes(self) -> np.ndarray:
        """Adding log c to these multiplies the whole covariance by c. All false if fixed values rule that out."""
        from mogp.kernels.formulas.roles import is_scalable

        found = self.kind == "amplitude"
        return found & (all(is_scalable(part.kernel) for part in self.kernels) and self._is_logarithm[found].all())

    def default_log_prior(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Normalised, with its gradient."""
        z = self.has_default_prior * (position - self.centre) / self.width
        constant = np.log(2 * np.pi * self.width[self.has_default_prior] ** 2).sum()
        return -0.5 * float(z @ z + constant), -z / self.width

    def given_log_prior(self, position: np.ndarray, on_coordinates: bool) -> tuple[float, np.ndarray]:
        """The user's priors, as a density of the values unless `on_coordinates`."""
        values, gradients = zip(*(kernel.log_prior(on_coordinates) for kernel in self.at(position)), strict=True)
        return sum(values), np.concatenate(gradients)

    def start(self, lengthscale_factor: float, noise_divisor: float) -> np.ndarray:
        """Typical values, with longer lengthscales and less noise by these factors. Periods and places are kept."""
        position = self.typical + self.power * np.log(lengthscale_factor) - self.is_noise * np.log(noise_divisor)
        return np.where(np.isin(self.kind, ("period", "location")), self.given, position)

    def random_start(self, rng: np.random.Generator) -> np.ndarray:
        position = self.centre + _RESTART_SPREAD * self.width * rng.standard_normal(len(self.given))
        return np.where(self.kind == "period", self.given, position)

    @cached_property
    def _named(self) -> dict[str, tuple["Slot", slice, int]]:
        """For each trainable number: its parameter, its kernel's part of the vector, and its place in the parameter."""
        named = {}
        for number, (kernel, end) in enumerate(zip(self.kernels, self._ends, strict=True)):
            for path, slot in kernel.named_slots().items():
                for place, index in enumerate(np.ndindex(*slot.parameter.shape)):
                    name = "noise_variance" if number else path + (str(list(index)) if index else "")
                    named[name] = slot, slice(end - len(kernel.parameters), end), place
        return named

    def values(self, position: np.ndarray) -> dict[str, float]:
        """Each trainable number by name, in the user's units."""
        return {name: float(slot.value(position[part])[0].flat[n]) for name, (slot, part, n) in self._named.items()}

    def with_value(self, position: np.ndarray, name: str, value: float) -> np.ndarray:
        (slot, part, place), moved = self._named[name], position.copy()
        moved[part][slot.span][place] = slot.coordinates(value)[place]
        return moved
