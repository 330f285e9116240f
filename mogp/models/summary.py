"""The text of `summary()`."""

import numpy as np
import pandas as pd

from mogp.fitted import FittedModel
from mogp.inference.predictive import Component

_MOST_LISTED = 8


def _numbers(values: np.ndarray) -> str:
    flat = np.ravel(values)
    return " ".join(f"{value:.3g}" for value in flat[:_MOST_LISTED]) + (" ..." if len(flat) > _MOST_LISTED else "")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def _describe(component: Component) -> str:
    parts = [f"{name.replace('_', ' ')} {value:.3g}" for name, value in component.variances.items()]
    if component.kernel is not None:
        values = [f"{name} {_numbers(value)}" for name, value in component.kernel.hyperparameters().items()]
        parts = [component.kernel.name, *values, *parts, f"{component.num_inducing} inducing points"]
    return f"  {component.name}: {', '.join(parts)}"


def _relevances(fitted: FittedModel) -> str:
    shares = fitted.relevances()
    names = fitted.schema.input_names or [f"input {d}" for d in range(len(shares))]
    listed = ", ".join(f"{names[d]} {shares[d]:.1%}" for d in np.argsort(-shares)[:_MOST_LISTED])
    return f"Inputs, by the share of variance that depends on each: {listed}" + ", ..." * (len(shares) > _MOST_LISTED)


def summarise(name: str, fitted: FittedModel, history: pd.DataFrame, converged: bool, notes: list[str]) -> str:
    schema, noise, components = fitted.schema, fitted.posterior.noise, fitted.posterior.components()
    ending = "Converged" if converged else "Did NOT converge"
    lines = [
        f"{name}: {_counted(schema.num_outputs, 'output')}, {_counted(len(schema.time_inputs), 'input')}, "
        f"{_counted(history['num_latents'].iloc[-1], 'latent')}",
        f"{ending} in {_counted((~history['is_trial']).sum(), 'sweep')}; {history['seconds'].sum():.1f} s in all. "
        f"Bound on the log evidence: {history['bound'].iloc[-1]:,.1f}",
        *notes,
        f"Output noise, as a share of variance: median {np.median(noise):.3g} ({noise.min():.3g} to {noise.max():.3g})",
        _relevances(fitted),
    ]
    if constants := schema.num_outputs - len(fitted.scaling.modelled):
        lines.append(f"Constant outputs, predicted as such: {constants:,}")
    lines.append("Components (lengthscales in the inputs' units, dates in seconds):")
    lines += map(_describe, components[: 3 * _MOST_LISTED])
    if len(components) > 3 * _MOST_LISTED:
        lines.append(f"  and {len(components) - 3 * _MOST_LISTED:,} more")
    return "\n".join(lines)
