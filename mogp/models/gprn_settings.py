"""From the settings of a `GPRN` to what they ask of the planner and of the variational fit."""

from typing import Any

import numpy as np

from mogp.inference.plan import Plan, Request
from mogp.inference.search.whole import NetworkOptions
from mogp.inference.sparse.start import Structure
from mogp.inference.warm import Earlier
from mogp.models import settings


def searches(model: Any) -> bool:
    return isinstance(model.num_latents, str) and not isinstance(model.node_kernel, list | tuple)


def num_nodes(model: Any) -> int:
    """The number asked for or implied by a list of kernels; in a search, the fewest."""
    least = 0 if settings.one_of("mean_process", model.mean_process, True, False) else 1
    count = settings.whole_number("num_latents", model.num_latents, least, settings.MOST_LATENTS, auto=True)
    return count if count is not None else least if searches(model) else len(model.node_kernel)


def request(model: Any) -> Request:
    count, is_sampled = 1 if searches(model) else num_nodes(model), model.inference != "vb"
    solvers = ["sparse"]
    is_default = model.mean_process and model.noise != "shared" and settings.effort(model)[0] is None
    if count and is_default:
        solvers.append("dense")
    if not is_sampled:
        solvers += ["wide", "long", "tasks"]
    kernels = model.node_kernel, model.weight_kernel, model.mean_kernel
    if is_default and model.weight_offset and not is_sampled and all(kernel is None for kernel in kernels):
        solvers.append("local")
    precision = settings.one_of("precision", model.precision, "auto", "float32", "float64")
    stacks = "local" in solvers and searches(model)
    return Request(tuple(solvers), count, precision, searches=searches(model), stacks=stacks)


def _structure(model: Any, X: np.ndarray, plan: Plan) -> Structure:
    count, node_kernels = num_nodes(model), settings.kernels("node_kernel", model.node_kernel, X)
    if len(node_kernels) not in (1, count):
        raise ValueError(f"node_kernel lists {len(node_kernels)} kernels. Give one, or set num_latents to match.")
    may_vary = settings.one_of("weights", model.weights, "varying", "constant") == "varying"
    if not (may_vary or model.weight_offset):
        raise ValueError('Constant weights with no offset are zero. Set weight_offset=True or weights="varying".')
    return Structure(
        varying=(may_vary,) * count,
        mean_process=model.mean_process,
        weight_offset=settings.one_of("weight_offset", model.weight_offset, True, False),
        shared_noise=settings.one_of("noise", model.noise, "per_output", "shared") == "shared",
        num_inducing=settings.effort(model)[0],
        dense_nodes=plan.dense_nodes,
        mean_kernel=settings.kernel("mean_kernel", model.mean_kernel, X),
        weight_kernel=settings.kernel("weight_kernel", model.weight_kernel, X),
        node_kernels=node_kernels,
    )


def network_options(model: Any, X: np.ndarray, plan: Plan, earlier: Earlier | None = None) -> NetworkOptions:
    structure, (tolerance, max_sweeps) = _structure(model, X, plan), settings.stopping(model)
    may_vary = model.weights == "varying"
    return NetworkOptions(plan, structure, searches(model), may_vary, tolerance, max_sweeps, earlier=earlier)
