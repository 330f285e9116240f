"""From the settings of a `GPRN` to the plan of its variational fit."""

from typing import Any

import numpy as np

from mogp.inference.search.whole import Plan
from mogp.inference.sparse.start import Structure
from mogp.models import settings


def _structure(model: Any, X: np.ndarray) -> Structure:
    mean_process = settings.one_of("mean_process", model.mean_process, True, False)
    least = 0 if mean_process else 1
    count = settings.whole_number("num_latents", model.num_latents, least, settings.MOST_LATENTS, auto=True)
    node_kernels = settings.kernels("node_kernel", model.node_kernel, X)
    if count is None:
        count = len(node_kernels) if isinstance(model.node_kernel, list | tuple) else least
    if len(node_kernels) not in (1, count):
        raise ValueError(f"node_kernel lists {len(node_kernels)} kernels. Give one, or set num_latents to match.")
    may_vary = settings.one_of("weights", model.weights, "varying", "constant") == "varying"
    if not (may_vary or model.weight_offset):
        raise ValueError('Constant weights with no offset are zero. Set weight_offset=True or weights="varying".')
    return Structure(
        varying=(may_vary,) * count,
        mean_process=mean_process,
        weight_offset=settings.one_of("weight_offset", model.weight_offset, True, False),
        shared_noise=settings.one_of("noise", model.noise, "per_output", "shared") == "shared",
        num_inducing=settings.whole_number("num_inducing", model.num_inducing, 1, settings.MOST_INDUCING, auto=True),
        mean_kernel=settings.kernel("mean_kernel", model.mean_kernel, X),
        weight_kernel=settings.kernel("weight_kernel", model.weight_kernel, X),
        node_kernels=node_kernels,
    )


def variational_plan(model: Any, X: np.ndarray) -> Plan:
    _, tolerance, max_sweeps = settings.effort(model)
    searches = isinstance(model.num_latents, str) and not isinstance(model.node_kernel, list | tuple)
    return Plan(_structure(model, X), searches, model.weights == "varying", tolerance, max_sweeps)


def precision(model: Any) -> str:
    return settings.one_of("precision", model.precision, "auto", "float32", "float64")
