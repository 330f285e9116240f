"""GPflow kernels as JSON-safe descriptions, and back. Only the classes listed here are ever built."""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import kernels

from mogp.kernels import library

MAX_DEPTH = 32

_STATIONARY = ("variance", "lengthscales")
_PARAMETER_NAMES: dict[type, tuple[str, ...]] = {
    kernels.SquaredExponential: _STATIONARY,
    kernels.Exponential: _STATIONARY,
    kernels.Matern12: _STATIONARY,
    kernels.Matern32: _STATIONARY,
    kernels.Matern52: _STATIONARY,
    kernels.Cosine: _STATIONARY,
    kernels.RationalQuadratic: (*_STATIONARY, "alpha"),
    kernels.Linear: ("variance",),
    kernels.Polynomial: ("variance", "offset"),
    kernels.Constant: ("variance",),
    kernels.White: ("variance",),
    kernels.Periodic: ("period",),
    kernels.ArcCosine: ("variance", "weight_variances", "bias_variance"),
    kernels.Coregion: ("W", "kappa"),
    kernels.Sum: (),
    kernels.Product: (),
    kernels.ChangePoints: ("locations", "steepness"),
    library.FactorAnalysis: (*_STATIONARY, "directions"),
    library.NeuralNetwork: ("variance", "weight_variances", "bias_variance", "origin"),
    library.Trend: ("variance", "origin"),
    library.FunctionalANOVA: ("variances", "pair_variances", "lengthscales"),
    library.Warped: ("knots", "rates"),
}
_SETTING_NAMES: dict[type, tuple[str, ...]] = {
    kernels.Polynomial: ("degree",),
    kernels.ArcCosine: ("order",),
    library.FunctionalANOVA: ("order",),
}
_KERNELS = {kind.__name__: kind for kind in _PARAMETER_NAMES}
_TRANSFORMS = ("Chain", "Exp", "Identity", "Scale", "Shift", "Sigmoid", "SoftClip", "Softplus")
_PRIORS = (
    *("Beta", "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma"),
    *("Laplace", "LogNormal", "Normal", "StudentT", "TruncatedNormal", "Uniform"),
)
_TFP_CLASSES = {name: getattr(tfp.bijectors, name) for name in _TRANSFORMS} | {
    name: getattr(tfp.distributions, name) for name in _PRIORS
}
_DTYPES = {name: np.dtype(name) for name in ("float32", "float64", "int32", "int64")}


def describe_kernel(kernel: kernels.Kernel) -> dict[str, Any]:
    """Describe `kernel` exactly, or raise a ValueError that names the part that could not be restored.

    Parameters are listed once and referred to by position, so those that sub-kernels share stay tied.
    """
    parameters: list[gpflow.Parameter] = []
    descriptions: list[dict[str, Any]] = []

    def position_of(owner: kernels.Kernel, name: str) -> int:
        parameter = getattr(owner, name)
        for position, known in enumerate(parameters):
            if known is parameter:
                return position
        descriptions.append(_describe_parameter(parameter, f"{type(owner).__name__}.{name}"))
        parameters.append(parameter)
        return len(parameters) - 1

    def describe(part: kernels.Kernel, depth: int) -> dict[str, Any]:
        _check_depth(depth)
        kind, dims = type(part), getattr(part, "active_dims", None)
        if kind not in _PARAMETER_NAMES:
            raise ValueError(
                f"Cannot save the kernel {kind.__module__}.{kind.__qualname__}: a model file holds no code. "
                f"Build it from {', '.join(_KERNELS)}."
            )
        return {
            "class": kind.__name__,
            "active_dims": _describe_active_dims(dims),
            "settings": {
                name: _describe_value(getattr(part, name), f"{kind.__name__}.{name}")
                for name in _SETTING_NAMES.get(kind, ())
            },
            "parameters": {name: position_of(part, name) for name in _PARAMETER_NAMES[kind]},
            "kernels": [describe(child, depth + 1) for child in _children(part)],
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


def _children(kernel: kernels.Kernel) -> list[kernels.Kernel]:
    return [kernel.base_kernel] if hasattr(kernel, "base_kernel") else list(getattr(kernel, "kernels", []))


def _build(node: dict[str, Any], parameters: list[gpflow.Parameter], depth: int) -> kernels.Kernel:
    _check_depth(depth)
    kind = _KERNELS[node["class"]]
    children = [_build(child, parameters, depth + 1) for child in node["kernels"]]
    named = {name: parameters[node["parameters"][name]] for name in _PARAMETER_NAMES[kind]}
    if kind is kernels.Periodic:
        kernel = kind(*children)
    elif kind is kernels.ChangePoints:
        kernel = kind(children, named["locations"].numpy())
    elif kind is library.Warped:
        kernel = kind(children[0], named["knots"].numpy())
    elif kind is library.FactorAnalysis:
        kernel = kind(named["directions"].numpy())
    elif kind is library.FunctionalANOVA:
        kernel = kind(named["variances"].shape[0], node["settings"]["order"])
    elif kind is kernels.Coregion:
        kernel = kind(*named["W"].shape)
    elif kind in (kernels.Sum, kernels.Product):
        kernel = kind(children)
    else:
        kernel = kind(**{name: _build_value(node["settings"][name]) for name in _SETTING_NAMES.get(kind, ())})
    # Constructors copy their parameters and impose their own transforms, so these are put in afterwards.
    for name, parameter in named.items():
        setattr(kernel, name, parameter)
    dims = node["active_dims"]
    kernel.active_dims = slice(*dims["slice"]) if isinstance(dims, dict) else dims
    return kernel


def _describe_active_dims(dims: Any) -> Any:
    if isinstance(dims, slice):
        return {"slice": [None if end is None else int(end) for end in (dims.start, dims.stop, dims.step)]}
    return dims.tolist()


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
