"""From the settings of a `GP` to its posterior. GPflow is imported on use, so that the other models start sooner."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mogp.data.checked_table import read_inputs, read_outputs
from mogp.inference.exact.fit import TYPICAL_NOISE, RegressionFit, marginalise
from mogp.inference.mcmc.diagnostics import import_arviz
from mogp.inference.shared.progress import Report
from mogp.inference.tuning.chains import sample_chains
from mogp.inference.tuning.optima import MultiStart
from mogp.models import settings
from mogp.models.estimator import Job, Outcome
from mogp.models.one_kernel import SharedUnits, candidate_kernels, search_settings, shows_nothing
from mogp.posteriors.average import Average
from mogp.posteriors.exact import ExactPosterior, Regression
from mogp.support.arrays import as_pandas
from mogp.support.wording import listed

if TYPE_CHECKING:
    from mogp.kernels.gpflow_kernel import GPflowKernel

_OBJECTIVES = {
    "evidence": "maximise the evidence",
    "map": "maximise the evidence times their prior",
    "loo": "maximise the leave-one-out log probability",
    "loo_squared": "minimise the leave-one-out squared error",
    None: "are as given",
}
_MOST_R_HAT = 1.05
_MOST_CHAINS, _MOST_DRAWS, MOST_STORED = 64, 100_000, 10_000


def stack_tasks(tasks: Any) -> tuple[Any, pd.DataFrame]:
    """One table with a column for each task, which is NaN in the other tasks' rows."""
    pairs = list(tasks.values()) if isinstance(tasks, Mapping) else []
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("tasks must map each task's name to its inputs and values, as in {'a': (X, y)}.")
    pairs = [(as_pandas(X), y) for X, y in pairs]
    frames, columns = [pd.DataFrame(X) for X, _ in pairs], []
    for number, (name, (X, y)) in enumerate(zip(tasks, pairs, strict=True)):
        try:
            wanted, frame = frames[0].columns, frames[number]
            if frame.shape[1] != len(wanted) or (isinstance(X, pd.DataFrame) and set(frame.columns) != set(wanted)):
                raise ValueError(f"X has {frame.shape[1]} columns, which are not the first task's {listed(wanted)}.")
            frames[number] = frame if isinstance(X, pd.DataFrame) else frame.set_axis(wanted, axis=1)
            rows = pd.Series(0.0, frame.index) if isinstance(X, pd.DataFrame | pd.Series) else np.zeros(len(frame))
            columns.append(read_outputs(y, "y", read_inputs(rows)).values)
            if columns[-1].shape[1] != 1:
                raise ValueError("y has several columns. Make each a task of its own.")
        except ValueError as error:
            raise ValueError(f"In task {name!r}: {error}") from error
    owners = np.repeat(np.arange(len(columns)), list(map(len, columns)))
    Y = np.where(owners[:, None] == np.arange(len(columns)), np.vstack(columns), np.nan)
    X = pd.concat(frames, ignore_index=True)
    is_labelled = isinstance(pairs[0][0], pd.DataFrame | pd.Series)
    return X if is_labelled else X.to_numpy(), pd.DataFrame(Y, columns=list(tasks))


def white_kernel(noise: Any, X: np.ndarray, scale: float) -> "GPflowKernel":
    import gpflow

    from mogp.kernels.gpflow_kernel import GPflowKernel

    if type(noise) is not gpflow.kernels.White:
        variance = TYPICAL_NOISE * scale**2 if noise is None else settings.positive_number("noise", noise)
        with gpflow.config.as_context(gpflow.config.Config(float=np.float64)):
            white = gpflow.kernels.White(variance)
        gpflow.set_trainable(white, noise is None)
        noise = white
    return GPflowKernel.for_inputs(X, noise, "noise")


def train(model: Any, job: Job, report: Report, earlier: Regression | None = None) -> Outcome:
    """From several starts; or from the optimum of `earlier` alone, if it is given."""
    assert isinstance(job.training, SharedUnits)
    (X, Y), scale, names, rng = job.table, job.training.scale, job.training.schema.input_names, job.rng
    objective, search = settings.one_of("objective", model.objective, *_OBJECTIVES), search_settings(model, rng)
    is_sampled = settings.one_of("inference", model.inference, "optimum", "mcmc") == "mcmc"
    count = model.num_inducing
    if count is not None:
        count = settings.whole_number("num_inducing", count, 1, settings.MOST_INDUCING)
        if is_sampled or objective in ("loo", "loo_squared"):
            raise ValueError("Inducing points serve the objectives 'evidence' and 'map', without MCMC. Omit one.")
    if objective is None and (model.kernel is None or model.noise is None):
        raise ValueError("objective=None keeps the hyperparameters as they are, so give both kernel and noise.")
    sizes, how = _sampler_sizes(model), _OBJECTIVES[objective]
    if objective and shows_nothing(Y):  # optimising would take the variances to zero
        objective, how = None, "are as they started, since one value of each output says nothing of them"
    if earlier:
        white, signals, search = earlier.white, [earlier.signal], replace(search, num_restarts=0)
    else:
        white, signals = white_kernel(model.noise, X, scale), candidate_kernels(model.kernel, X, Y, names, scale**2)
    fit = RegressionFit(X, Y * scale, scale, white, objective)
    if count is None:
        mend = "Set num_inducing, say to 500 (on the command line, --inducing 500)."
        fit.check_memory(max(signal.num_matrices for signal in signals), mend)
    posterior, converged = fit.run(signals, count, search, report, warm=earlier is not None)
    notes = [
        "Inference is exact." if count is None else f"Inference uses {posterior.shape[0]:,} inducing points.",
        f"The hyperparameters {how}.",
    ]
    if search.num_restarts and objective:
        notes.append(f"Distinct optima: {len(posterior.optima['starts'])}.")
    if not is_sampled:
        message = f"The objective was still rising after {model.max_sweeps} steps. Raise max_sweeps to go further."
        return Outcome(posterior, converged, notes, message)
    assert isinstance(posterior, ExactPosterior)
    return _sampled(posterior, search, sizes, notes)


def _sampler_sizes(model: Any) -> tuple[int, int, int]:
    return (
        settings.whole_number("num_chains", model.num_chains, 2, _MOST_CHAINS),
        settings.whole_number("num_draws", model.num_draws, 4, _MOST_DRAWS),
        settings.whole_number("stored_draws", model.stored_draws, 1, MOST_STORED),
    )


def _sampled(posterior: ExactPosterior, search: MultiStart, sizes: tuple[int, int, int], notes: list[str]) -> Outcome:
    problem, guide = marginalise(posterior, search)
    if not guide.root.size:
        raise ValueError("Every hyperparameter is fixed, so there is nothing to sample. Set inference='optimum'.")
    chains = sample_chains(problem, guide, *sizes[:2], search.rng)
    draws = chains.reshape(-1, chains.shape[2])
    values = pd.DataFrame(map(problem.space.values, draws))
    tables = {name: column.to_numpy().reshape(chains.shape[:2]) for name, column in values.items()}
    stored = draws[np.linspace(0, len(draws) - 1, min(sizes[2], len(draws))).round().astype(int)]
    # A direction and its opposite are the same model.
    arviz, folded = import_arviz(), np.where(problem.space.kind == "direction", np.abs(chains), chains)
    r_hat, size = np.array([(arviz.rhat(trace), arviz.ess(trace)) for trace in folded.transpose(2, 0, 1)]).T
    diagnosis = f"R-hat is at most {r_hat.max():.3f}, and the least effective size is {size.min():,.0f}"
    notes = [*notes, f"Predictions average {len(stored)} draws of them by MCMC. {diagnosis}."]
    average = Average([posterior], [stored], tables)
    return Outcome(
        average, bool(r_hat.max() < _MOST_R_HAT), notes, f"The chains have not mixed: {diagnosis}. Raise num_draws."
    )
