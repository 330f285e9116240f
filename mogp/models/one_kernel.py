"""What the estimators with a single kernel share: its candidates, the search's settings, and reports of its values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mogp.inference.exact.units import relative_sizes
from mogp.inference.tuning.optima import MultiStart
from mogp.models import settings
from mogp.models.given import GivenTable
from mogp.models.training_set import TrainingSet
from mogp.support.wording import first_numbers

if TYPE_CHECKING:
    from mogp.kernels.gpflow_kernel import GPflowKernel

MOST_RESTARTS = 1000
_DEFAULTS = ("matern12", "matern32", "matern52", "se")


def shows_nothing(deviations: np.ndarray) -> bool:
    """Whether each output [N, P] has one value, which has gone into its mean."""
    return np.count_nonzero(~np.isnan(deviations)) == deviations.shape[1] and not np.nan_to_num(deviations).any()


class SharedUnits(TrainingSet):
    """Outputs are divided by the same `scale`, so that one kernel in the user's units serves them all.

    Each is first divided by its size relative to the rest, which is found from the data unless `sizes` gives it.
    """

    def __init__(self, given: GivenTable, log_outputs: Any, mean: str, sizes: Any = None) -> None:
        super().__init__(given, log_outputs)
        separate, count, used = self.scaling, self.schema.num_outputs, ~np.isnan(self.Y).all(1)
        centre = separate.centre if settings.one_of("mean", mean, "constant", "zero") == "constant" else np.zeros(count)
        deviations = replace(separate, centre=centre, scale=np.ones(count)).standardise(self.Y[used])
        sizes = relative_sizes(self.X[used], deviations) if sizes is None else sizes * np.ones(count)
        deviations /= sizes
        # Lone values show no spread, so their size stands in for it.
        least = separate.scale.max() if shows_nothing(deviations) else (separate.scale / sizes).min() * 1e-3
        self.scale = float(max(np.sqrt(np.nanmean(np.square(deviations))), least))
        self.scaling = replace(separate, centre=centre, scale=self.scale * sizes, modelled=np.arange(count))
        self.modelled = self.X[used], deviations / self.scale
        self._fingerprints = self._fingerprints[:0]  # the outputs are independent, so no row need be remembered


def candidate_kernels(
    kernel: Any, X: np.ndarray, Y: np.ndarray, names: Sequence[Any] | None, variance: float
) -> list["GPflowKernel"]:
    """The given kernel or expression; for None, the Matérn family with a lengthscale for each input."""
    from mogp.kernels.builder import as_gpflow
    from mogp.kernels.gpflow_kernel import GPflowKernel  # here, so that the other models need not import GPflow

    given = _DEFAULTS if kernel is None else [kernel]
    return [GPflowKernel.for_inputs(X, as_gpflow(form, X, Y, names, variance), "kernel") for form in given]


def search_settings(model: Any, rng: np.random.Generator) -> MultiStart:
    num_restarts = settings.whole_number("num_restarts", model.num_restarts, 0, MOST_RESTARTS)
    return MultiStart(num_restarts, *settings.stopping(model), rng)


def describe_kernel(signal: "GPflowKernel") -> list[str]:
    lines = [f"Kernel, in the units of the data (dates in seconds): {_form(signal.kernel)}"]
    for name, values in signal.hyperparameters().items():
        lines += [f"  {name}: {first_numbers(values, 4)}"] * bool(values.size)
    return lines


def _form(kernel: Any) -> str:
    name, parts = type(kernel).__name__, getattr(kernel, "kernels", [getattr(kernel, "base_kernel", None)])
    forms = [_form(part) for part in parts if part is not None]
    if name == "Sum":
        return " + ".join(forms)
    if name == "Product":
        return " * ".join(f"({form})" if " + " in form else form for form in forms)
    return f"{name}({', '.join(forms)})" if forms else name


def summands(signal: "GPflowKernel") -> dict[str, "GPflowKernel"]:
    """The terms of a sum by number and form, or else the kernel alone."""
    whole = signal.fitted()
    parts = whole.kernels if signal.name == "Sum" else [whole]
    return {f"{n}: {_form(k)}": type(signal)(k, signal.centre, signal.spread) for n, k in enumerate(parts, 1)}
