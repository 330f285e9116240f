"""The text of `summary()`."""

import numpy as np
import pandas as pd

from mogp.posteriors.base import Component
from mogp.prediction.fitted import FittedModel
from mogp.support.wording import MOST_LISTED, counted, first_numbers, listed

SOLVER_NOTE = "Solver:"  # opens the first of a fit's notes, unless there is a warning
UPDATED_NOTE = "It has since been updated with more rows, which the figures here leave out."
OUTLIERS_NOTE = "Set aside"
UNRESOLVED_NOTE = "The inducing points are too few:"


def _describe(component: Component) -> str:
    parts = [f"{name.replace('_', ' ')} {value:.3g}" for name, value in component.variances.items()]
    if component.kernel is not None:
        values = [f"{name} {first_numbers(value, 3)}" for name, value in component.kernel.hyperparameters().items()]
        parts = [component.kernel.name, *values, *parts]
    if component.kernel is not None and component.num_inducing:
        parts.append(f"{component.num_inducing} inducing points")
    return f"  {component.name}: {', '.join(parts)}"


def relevance_line(fitted: FittedModel) -> str:
    shares = fitted.relevances()
    names = fitted.schema.input_names or [f"input {d}" for d in range(len(shares))]
    listed = ", ".join(f"{names[d]} {shares[d]:.1%}" for d in np.argsort(-shares)[:MOST_LISTED])
    return f"Inputs, by the share of variance that depends on each: {listed}" + ", ..." * (len(shares) > MOST_LISTED)


def heading(name: str, fitted: FittedModel) -> str:
    schema = fitted.schema
    return f"{name}: {counted(schema.num_outputs, 'output')}, {counted(len(schema.time_inputs), 'input')}"


def ending(history: pd.DataFrame, converged: bool) -> str:
    sweeps = counted((~history["is_trial"]).sum(), "sweep")
    return f"{'Converged' if converged else 'Did NOT converge'} in {sweeps}; {history['seconds'].sum():.1f} s in all."


def summarise(name: str, fitted: FittedModel, history: pd.DataFrame, converged: bool, notes: list[str]) -> str:
    schema, noise, components = fitted.schema, fitted.posterior.noise, fitted.posterior.components()
    lines = [
        f"{heading(name, fitted)}, {counted(history['num_latents'].iloc[-1], 'latent')}",
        f"{ending(history, converged)} Bound on the log evidence: {history['bound'].iloc[-1]:,.1f}",
        *notes,
        f"Output noise, as a share of variance: median {np.median(noise):.3g} ({noise.min():.3g} to {noise.max():.3g})",
        relevance_line(fitted),
    ]
    if constants := schema.num_outputs - len(fitted.scaling.modelled):
        lines.append(f"Constant outputs, predicted as such: {constants:,}")
    if scarce := fitted.scaling.modelled[[widening.output for widening in fitted.widenings]].tolist():
        lines.append(f"Outputs whose few values call for wider intervals: {listed(schema.labels_at(scarce))}")
    lines.append("Components (lengthscales in the inputs' units, dates in seconds):")
    lines += map(_describe, components[: 3 * MOST_LISTED])
    if len(components) > 3 * MOST_LISTED:
        lines.append(f"  and {len(components) - 3 * MOST_LISTED:,} more")
    return "\n".join(lines)
