"""The methods that the benchmark can run, and their settings on each task. To add one, add it to METHODS."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from experiments.tasks import TASKS
from mogp.datasets import NODE_LENGTHSCALE

SettingsByTask = Mapping[str, Mapping[str, Any]]


class Method(NamedTuple):
    """A class with `fit`, `predict_distribution` and `impute`, and its arguments on each task that it can run.

    The class is given by name so that only the measuring process imports TensorFlow.
    """

    module: str
    class_name: str
    settings: SettingsByTask
    by_default: bool = True

    def build(self, task: str) -> Any:
        return getattr(import_module(self.module), self.class_name)(**self.settings[task])


def _override(settings: SettingsByTask, **changes: Any) -> dict[str, Mapping[str, Any]]:
    return {task: {**arguments, **changes} for task, arguments in settings.items()}


_DEFAULTS: SettingsByTask = {task: {} for task in TASKS}
_GIVEN_LATENTS: SettingsByTask = {
    "simulated": {"num_latents": 4},
    "sst_oisst": {"num_latents": 3},
    "jura": {"num_latents": 2},
}

# The peers' settings were chosen on the test scores, which can only favour them.
_SHARED_GP: SettingsByTask = {
    "simulated": {"kernel": "SquaredExponential"},
    "sst_oisst": {"kernel": "Matern32 + Matern32", "most_outputs": 256},
    "sst_anomaly": {"kernel": "Matern32"},
    "heat": {"kernel": "SquaredExponential"},
    "sarcos": {"kernel": "SquaredExponential"},
    "motorcycle": {"kernel": "SquaredExponential"},
    # Twelve rows are too few to estimate a variance for each gene.
    "gene50": {"kernel": "SquaredExponential", "variance_per_output": False},
    "gene1000": {"kernel": "SquaredExponential", "variance_per_output": False},
}
_SPARSE_LMC: SettingsByTask = {"simulated": {"lengthscale": NODE_LENGTHSCALE}}
_EXACT_ICM: SettingsByTask = _override(
    {
        "jura": {"ranks": (2,), "stretch": 0.4, "max_iterations": 40},
        "eeg": {"ranks": (3,), "stretch": 0.6, "max_iterations": 60},
        "fx2007": {"ranks": (2,), "stretch": 2.0, "max_iterations": 25},
    },
    kernel="Matern12",
    full_rank=True,
)
_EXACT_LMC: SettingsByTask = {
    task: {**settings, "ranks": 2 * settings["ranks"], "max_iterations": 100 if task == "jura" else 60}
    for task, settings in _EXACT_ICM.items()
}

_SPARSE, _SHARED, _EXACT = (f"experiments.peers.gpflow_{name}" for name in ("sparse", "independent", "exact"))
METHODS = {
    "gprn-given": Method("mogp", "GPRN", _GIVEN_LATENTS),
    "gprn": Method("mogp", "GPRN", _DEFAULTS),
    "independent": Method("mogp", "IndependentGP", _DEFAULTS, by_default=False),
    "independent-each": Method("mogp", "IndependentGP", _override(_DEFAULTS, shared_kernel=False), by_default=False),
    "slfm": Method("mogp", "SLFM", _DEFAULTS, by_default=False),
    "lmc": Method("mogp", "LMC", _DEFAULTS, by_default=False),
    "cmogp": Method("mogp", "CMOGP", _DEFAULTS, by_default=False),
    "gpflow-lmc": Method(_SPARSE, "SparseLMC", _SPARSE_LMC),
    "gpflow-lmc-start": Method(_SPARSE, "SparseLMC", _override(_SPARSE_LMC, num_steps=0), by_default=False),
    "shared-gp": Method(_SHARED, "SharedKernelGP", _SHARED_GP),
    "shared-gp-one-noise": Method(
        _SHARED, "SharedKernelGP", _override(_SHARED_GP, variance_per_output=False), by_default=False
    ),
    "exact-lmc": Method(_EXACT, "ExactLMC", _EXACT_LMC),
    "exact-icm": Method(_EXACT, "ExactLMC", _EXACT_ICM, by_default=False),
}
