"""The GPRN's side of sampling: its settings, the variational start, reports, going on, and the export to ArviZ."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mogp.inference.dense.nodes import DenseState
from mogp.inference.lmc.fit import LMCState
from mogp.inference.mcmc import robust
from mogp.inference.mcmc.diagnostics import LEAST_SHARE_MIXED, import_arviz
from mogp.inference.mcmc.inducing import SWEEPS
from mogp.inference.mcmc.posterior import SampledPosterior
from mogp.inference.mcmc.run import Run, Runner, SamplerSettings
from mogp.inference.mcmc.start import ChainStarts
from mogp.inference.mcmc.target import BATCH, Arrays
from mogp.inference.search.network import Fitter, usage
from mogp.inference.search.whole import fit_whole
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import run
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.start import choose_pilot
from mogp.models import gprn_settings, settings
from mogp.models.estimator import Job, Outcome
from mogp.models.summary import SOLVER_NOTE
from mogp.posteriors.base import Posterior
from mogp.prediction.fitted import FittedModel

NOTE = "Sampled"  # opens the line of the summary that a longer run replaces


def sampler_settings(model: Any) -> SamplerSettings:
    freedom = model.degrees_of_freedom
    if freedom is not None and (not isinstance(freedom, Real) or not 2 < float(freedom) < np.inf):
        raise ValueError(f"degrees_of_freedom is {freedom!r}. Give a number above 2, or None for Gaussian noise.")
    if settings.one_of("inference", model.inference, "vb", "ess") == "vb" and freedom is not None:
        raise ValueError("Student-t noise needs sampling. Set inference='ess', or degrees_of_freedom=None.")
    if freedom is not None and model.log_outputs is not False and np.size(model.log_outputs):
        raise ValueError(
            "With Student-t noise, an output in log_outputs has no finite mean. Take its logarithm yourself, "
            "or set degrees_of_freedom=None."
        )
    num_chains = settings.whole_number("num_chains", model.num_chains, 2)
    num_draws = settings.whole_number("num_draws", model.num_draws, BATCH)
    return SamplerSettings(
        sampler=settings.one_of("sampler", model.sampler, *SWEEPS),
        num_chains=num_chains,
        num_draws=num_draws,
        max_draws=settings.whole_number("max_draws", model.max_draws, num_draws, auto=True) or 4 * num_draws,
        target_ess=settings.positive_number("target_ess", model.target_ess),
        stored_draws=settings.whole_number("stored_draws", model.stored_draws, num_chains),
        moves_hyperparameters=settings.one_of("sample_hyperparameters", model.sample_hyperparameters, True, False),
        freedom=None if freedom is None else float(freedom),
    )


class _Progress(NamedTuple):
    """A run as a `Sweep`. The ELBO stays that of the variational start."""

    run: Run
    latest: Arrays  # [chain, quantity]
    start: Posterior  # predicts until there are draws

    @property
    def bound(self) -> float:
        return self.run.bound

    @property
    def num_latents(self) -> int:
        return self.run.target.num_nodes

    def terms(self) -> dict[str, float]:
        terms = {"draws": float(self.run.num_draws), "share_capped": self.run.share_capped}
        for name in self.latest.keys() & {"signal", "noise_variance"}:
            terms |= {f"{name}_chain_{chain}": float(row.mean()) for chain, row in enumerate(self.latest[name], 1)}
        terms |= self.run.diagnostics.summary() if self.run.diagnostics else {}
        return {f"sampling_{name}": value for name, value in sorted(terms.items())}

    def training_scores(self) -> dict[str, float]:
        return {}

    def posterior(self) -> Posterior:
        return SampledPosterior(self.run) if len(self.run.draws) else self.start


def _runner(run: Run, job: Job, options: SamplerSettings, start: Posterior) -> Runner:
    data = Observations.group(*job.table)
    return Runner(run, data, options, lambda run, latest: job.report(_Progress(run, latest, start)))


def _outcome(run: Run, options: SamplerSettings, notes: list[str]) -> Outcome:
    assert run.diagnostics is not None
    mixture, state = SampledPosterior(run), f"{len(run.chains)} chains of {run.num_draws:,} draws: {run.diagnostics}."
    capped = f" {run.share_capped:.2%} of slice steps ran into the cap on shrinking." if run.capped else ""
    warning = (
        f"The chains have not mixed. After {state} The target is {LEAST_SHARE_MIXED:.0%} and "
        f"{options.target_ess:,.0f}. Call sample_more(X, Y), or raise max_draws."
    )
    note = f"{NOTE} {state} Predictions use {len(mixture.draws)} of the draws.{capped}"
    return Outcome(mixture, run.diagnostics.reach(options.target_ess), [*notes, note], warning, "mcmc")


def sample(model: Any, job: Job) -> Outcome:
    """Sampling takes only its start from the variational fit."""
    (X, Y), rng, options = job.table, job.rng, sampler_settings(model)
    network = replace(gprn_settings.network_options(model, X, replace(job.plan, precision="float64")), corrects=False)
    structure, judged, cleaned = network.structure, None, Y
    if options.freedom is not None:
        if len(X) <= robust.MOST_ROWS:
            judged = robust.clean(X, Y, structure.mean_kernel, structure.mean_process, rng)
        cleaned = robust.without_outliers(X, judged.Y if judged else Y, structure, network.tolerance, rng)
    state, _, notes, _, data, *_ = fit_whole(network, (X, cleaned), rng, job.report)
    if judged and options.freedom and (count := judged.set_aside(options.freedom).sum()):
        notes = [*notes, f"Outliers set aside, in outputs with too many for Student-t noise: {count:,}."]
    may_be_dense = options.freedom is None and options.sampler == "blocked"
    if not isinstance(state, SparseState) and not (may_be_dense and isinstance(state, DenseState)):
        chosen = replace(structure, varying=tuple((usage(state, X)[1] | (not structure.weight_offset)).tolist()))
        if isinstance(state, LMCState):  # chosen for having none
            chosen = replace(chosen, mean_process=False)
        fitter = Fitter(data, choose_pilot(data, structure.mean_kernel, rng), network.tolerance, rng)
        solver = fitter.dense if may_be_dense and chosen.is_dense else fitter.sparse
        state, _ = run(solver(chosen), network.max_sweeps, job.report)
    assert isinstance(state, SparseState | DenseState)
    starts, fixed_points = ChainStarts(Observations.group(X, Y), options, rng), structure.num_inducing is not None
    begun = starts.dense(state) if isinstance(state, DenseState) else starts.sparse(state, fixed_points, judged)
    return _outcome(_runner(begun, job, options, state.posterior()).complete(), options, notes)


def run_of(fitted: FittedModel, method: str) -> Run:
    if not isinstance(fitted.posterior, SampledPosterior):
        raise ValueError(f"{method} needs posterior draws, and this model has none. Fit it with inference='ess'.")
    return fitted.posterior.run


def resume(run: Run, options: SamplerSettings, count: int, notes: list[str], job: Job) -> Outcome:
    longer = _runner(run, job, options, SampledPosterior(run)).extend(count)
    return _outcome(longer, options, [note for note in notes if not note.startswith((SOLVER_NOTE, NOTE))])


def to_arviz(fitted: FittedModel) -> Any:
    run, scaling = run_of(fitted, "to_arviz"), fitted.scaling
    traces, rows = run.traces.joined(), run.watched.rows
    outputs, partners = scaling.modelled[run.watched.outputs], scaling.modelled[run.watched.partners]
    paired, label = outputs[: len(partners)], fitted.schema.output_label
    cells = [f"{label(output)} @ {row}" for output, row in zip(outputs, rows, strict=True)]
    pairs = [f"{label(partner)}, {cell}" for partner, cell in zip(partners, cells, strict=False)]
    posterior = {
        "signal": traces["signal"] * scaling.scale[outputs] + scaling.centre[outputs],
        "noise_variance": traces["noise_variance"] * scaling.scale[paired] ** 2,
    }
    if "noise_covariance" in traces:
        posterior["noise_covariance"] = traces["noise_covariance"] * scaling.scale[paired] * scaling.scale[partners]
    return import_arviz().from_dict(
        posterior,
        sample_stats={"hyperparameters": traces["hyperparameters"]},
        coords={"cell": cells, "noise_cell": cells[: len(pairs)], "pair": pairs},
        dims={"signal": ["cell"], "noise_variance": ["noise_cell"], "noise_covariance": ["pair"]},
    )
