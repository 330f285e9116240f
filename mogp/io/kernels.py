"""GPflow kernels as JSON-safe descriptions, and back. Only the classes listed here are ever built."""

from inspect import signature
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import kernels

from mogp.kernels import library

MAX_DEPTH = 32

_KERNELS = {
    name: getattr(module, name)
    for module, names in {
        kernels: "SquaredExponential Exponential Matern12 Matern32 Matern52 Cosine RationalQuadratic Linear Polynomial "
        "Constant White Periodic ArcCosine Coregion Sum Product ChangePoints",
        library: "FactorAnalysis NeuralNetwork Trend FunctionalANOVA Warped",
    }.items()
    for name in names.split()
}
# A constructor's arguments are the kernel's parameters, but for these.
_SETTINGS = ("degree", "order")
_STRUCTURE = ("active_dims", "name", "kwargs", "kernels", "base_kernel", "num_inputs")
_TRANSFORMS = ("Chain", "Exp", "Identity", "Scale", "Shift", "Sigmoid", "SoftClip", "Softplus")
_PRIORS = (
    *("Beta", "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma"),
    *("Laplace", "LogNormal", "Normal", "StudentT", "TruncatedNormal", "Uniform"),
)
_TFP_CLASSES = {name: getattr(tfp.bijectors, name) for name in _TRANSFORMS} | {
    name: getattr(tfp.distributions, name) for name in _PRIORS
}
_DTYPES = {name: np.dtype(name) for name in ("float32", "float64", "int32", "int64")}


def _names(kind: type) -> tuple[list[str], list[str]]:
    """Of its parameters, and of its settings."""
    names = ["W", "kappa"] if kind is kernels.Coregion else list(signature(kind).parameters)
    return [name for name in names if name not in _SETTINGS + _STRUCTURE], [name for name in names if name in _SETTINGS]


def describe_kernel(kernel: kernels.Kernel) -> dict[str, Any]:
    """Describe `kernel` exactly, or raise a ValueError that names the part that could not be restored.

    Parameters are listed once and referred to by position, so those that sub-kernels share stay tied.
    """
    positions: dict[int, int] = {}
    descriptions: list[dict[str, Any]] = []

    def position_of(parameter: gpflow.Parameter, where: str) -> int:
        if id(parameter) not in positions:
            descriptions.append(_describe_parameter(parameter, where))
        return positions.setdefault(id(parameter), len(positions))

    def describe(part: Any, depth: int) -> dict[str, Any]:
        _check_depth(depth)
        if _KERNELS.get(label := (kind := type(part)).__name__) is not kind:
            raise ValueError(
                f"Cannot save the kernel {kind.__module__}.{kind.__qualname__}: a model file holds no code. "
                f"Build it from {', '.join(_KERNELS)}."
            )
        (parameters, settings), dims = _names(kind), part.active_dims
        ends = (dims.start, dims.stop, dims.step) if isinstance(dims, slice) else ()
        children = [part.base_kernel] if hasattr(part, "base_kernel") else getattr(part, "kernels", [])
        return {
            "class": label,
            "active_dims": {"slice": [None if end is None else int(end) for end in ends]} if ends else dims.tolist(),
            "settings": {name: _describe_value(getattr(part, name), f"{label}.{name}") for name in settings},
            "parameters": {name: position_of(getattr(part, name), f"{label}.{name}") for name in parameters},
            "kernels": [describe(child, depth + 1) for child in children],
        }

    return {"kernel": describe(kernel, 1), "parameters": descriptions}


def build_kernel(description: dict[str, Any]) -> kernels.Kernel:
    """Rebuild the kernel that `describe_kernel` described; anything else raises a ValueError."""
    try:
        return _build(description["kernel"], [_build_parameter(entry) for entry in description["parameters"]], 1)
    except Exception as error:  # The description comes from a file, and TensorFlow rejects values in many ways.
        raise ValueError(
            f"The saved kernel cannot be rebuilt ({type(error).__name__}: {error}). "
            "Save the model again, or upgrade mogp if a newer version wrote it."
        ) from error


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"The kernel is nested more than {MAX_DEPTH} levels deep. Use a flatter one.")


def _build(node: dict[str, Any], parameters: list[gpflow.Parameter], depth: int) -> kernels.Kernel:
    _check_depth(depth)
    kind = _KERNELS[node["class"]]
    children = [_build(child, parameters, depth + 1) for child in node["kernels"]]
    names, settings = _names(kind)
    named = {name: parameters[node["parameters"][name]] for name in names}
    given = {name: _build_value(node["settings"][name]) for name in settings}
    given |= {name: named[name].numpy() for name in named.keys() & {"locations", "knots", "directions"}}
    if kind is kernels.Coregion:
        kernel = kind(*named["W"].shape)
    elif kind is library.FunctionalANOVA:
        kernel = kind(named["variances"].shape[0], **given)
    else:
        kernel = kind(children, **given) if issubclass(kind, kernels.Combination) else kind(*children, **given)
    # Constructors copy their parameters and impose their own transforms, so these are put in afterwards.
    for name, parameter in named.items():
        setattr(kernel, name, parameter)
    dims = node["active_dims"]
    kernel.active_dims = slice(*dims["slice"]) if isinstance(dims, dict) else dims
    return kernel


def _describe_parameter(parameter: gpflow.Parameter, where: str) -> dict[str, Any]:
    if type(parameter) is not gpflow.Parameter:
        raise ValueError(f"Cannot save {where}: it is a {type(parameter).__name__}. Make it a gpflow.Parameter.")
    unconstrained = parameter.unconstrained_variable.numpy()  # Inverting the transform would lose the last digits.
    if not np.isfinite(unconstrained).all():
        raise ValueError(f"Cannot save {where}: it is not finite, or lies on its bound. Assign it another value.")
    return {
        "unconstrained": _describe_value(unconstrained, where),
        "transform": _describe_value(parameter.transform, f"the transform of {where}"),
        "prior": _describe_value(parameter.prior, f"the prior of {where}"),
        "prior_on": parameter.prior_on.value,
        "trainable": bool(parameter.trainable),
    }


def _build_parameter(entry: dict[str, Any]) -> gpflow.Parameter:
    unconstrained, transform = _build_value(entry["unconstrained"]), _build_value(entry["transform"])
    if not np.isfinite(unconstrained).all():
        raise ValueError("a parameter is not finite")
    parameter = gpflow.Parameter(
        transform.forward(np.zeros_like(unconstrained)),
        transform=transform,
        prior=_build_value(entry["prior"]),
        prior_on=entry["prior_on"],
        trainable=bool(entry["trainable"]),
        dtype=unconstrained.dtype.type,
    )
    parameter.unconstrained_variable.assign(unconstrained)
    return parameter


def _describe_value(value: Any, where: str) -> Any:
    """Describe a constant, or a transform or prior through the arguments that it was made with."""
    if isinstance(value, np.ndarray | np.generic | tf.Tensor) and (array := np.asarray(value)).dtype.name in _DTYPES:
        return {"dtype": array.dtype.name, "values": array.tolist()}
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_describe_value(item, where) for item in value]
    name = type(value).__name__
    if _TFP_CLASSES.get(name) is not type(value):
        raise ValueError(
            f"Cannot save {where}: a model file cannot hold its {name}. Use constants, the transforms "
            f"{', '.join(_TRANSFORMS)} and the priors {', '.join(_PRIORS)}."
        )
    arguments = {key: item for key, item in value.parameters.items() if key not in ("name", "parameters")}
    return {"class": name, "arguments": {key: _describe_value(item, where) for key, item in arguments.items()}}


def _build_value(entry: Any) -> Any:
    if isinstance(entry, list):
        return [_build_value(item) for item in entry]
    if not isinstance(entry, dict):
        return entry
    if "dtype" in entry:
        return np.array(entry["values"], dtype=_DTYPES[entry["dtype"]])
    return _TFP_CLASSES[entry["class"]](**{key: _build_value(item) for key, item in entry["arguments"].items()})
