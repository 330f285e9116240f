"""The GPRN's side of sampling: its settings, the variational start, reports, going on, and the export to ArviZ."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mogp.inference.dense.nodes import DenseState
from mogp.inference.local.unresolved import unresolved_share
from mogp.inference.mcmc import robust
from mogp.inference.mcmc.diagnostics import LEAST_SHARE_MIXED, import_arviz
from mogp.inference.mcmc.inducing import SWEEPS
from mogp.inference.mcmc.posterior import SampledPosterior
from mogp.inference.mcmc.run import Run, Runner, SamplerSettings, Status
from mogp.inference.mcmc.start import ChainStarts
from mogp.inference.mcmc.target import BATCH
from mogp.inference.plan import may_hide_detail, sampled_dense_nodes
from mogp.inference.search.network import Fitter
from mogp.inference.search.whole import NetworkOptions, fit_whole
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import SweepRecord, run
from mogp.inference.sparse.fit import SparseState
from mogp.inference.sparse.start import choose_pilot
from mogp.models import gprn_settings, settings
from mogp.models.estimator import Job, Outcome
from mogp.models.summary import SOLVER_NOTE
from mogp.posteriors.base import Posterior
from mogp.prediction.fitted import FittedModel

NOTE = "Sampled"  # opens the line of the summary that a longer run replaces
_HOPELESS = 2.0  # times `max_draws`; an estimate from short chains can be off by less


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


def _as_sweep(status: Status, start: Posterior) -> SweepRecord:
    """The ELBO stays that of the variational `start`, which also predicts until there are draws."""
    run, latest, share_done, _ = status
    terms = {"draws": float(run.num_draws), "share_capped": run.share_capped, "share_done": share_done}
    for name in latest.keys() & {"signal", "noise_variance"}:
        terms |= {f"{name}_chain_{chain}": float(row.mean()) for chain, row in enumerate(latest[name], 1)}
    terms |= run.diagnostics.summary() if run.diagnostics else {}
    terms = {f"sampling_{name}": value for name, value in sorted(terms.items())}

    def posterior() -> Posterior:
        return SampledPosterior(run) if len(run.draws) else start

    return SweepRecord(run.bound, run.target.num_nodes, posterior, lambda: terms)


def _runner(run: Run, job: Job, options: SamplerSettings, start: Posterior) -> Runner:
    has_warned = run.num_draws > 0  # a run that is continued has no limit to miss

    def report(status: Status) -> None:
        nonlocal has_warned
        job.report(_as_sweep(status, start))
        done, most = status.run.num_draws, options.max_draws
        if not has_warned and done < most < status.needed / _HOPELESS:
            has_warned = True
            warnings.warn(
                f"The chains are unlikely to mix within max_draws={most:,}: after {done:,} draws each, they seem to "
                f"need {status.needed:,.0f}. The run goes on. Ctrl-C ends it, and keeps the draws so far.",
                ConvergenceWarning,
                stacklevel=2,
            )

    return Runner(run, Observations.group(*job.table), options, report)


def _outcome(run: Run, options: SamplerSettings, notes: list[str]) -> Outcome:
    assert run.diagnostics is not None
    mixture, state = SampledPosterior(run), f"{run.num_chains} chains of {run.num_draws:,} draws: {run.diagnostics}."
    capped = f" {run.share_capped:.2%} of slice steps ran into the cap on shrinking." if run.capped else ""
    warning = (
        f"The chains have not mixed. After {state} The target is {LEAST_SHARE_MIXED:.0%} and "
        f"{options.target_ess:,.0f}. Call sample_more(X, Y), or raise max_draws."
    )
    note = f"{NOTE} {state} Predictions use {len(mixture.draws)} of the draws.{capped}"
    return Outcome(mixture, run.diagnostics.shortfall(options.target_ess) <= 1, [*notes, note], warning, "mcmc")


def _network(model: Any, job: Job, options: SamplerSettings) -> NetworkOptions:
    """What the variational start is asked for. Only the blocked sampler under Gaussian noise takes a dense fit."""
    plan = replace(job.plan, precision="float64")
    if options.freedom is not None or options.sampler != "blocked":
        plan = replace(plan, solver="sparse", dense_nodes=0)
    elif gprn_settings.searches(model):
        plan = replace(plan, dense_nodes=min(plan.dense_nodes, sampled_dense_nodes(job.table[1].shape[1])))
    return replace(gprn_settings.network_options(model, job.table[0], plan), corrects=False)


def sample(model: Any, job: Job) -> Outcome:
    """Sampling takes only its start from the variational fit."""
    (X, Y), rng, options = job.table, job.rng, sampler_settings(model)
    network, judged, cleaned = _network(model, job, options), None, Y
    structure = network.structure
    if options.freedom is not None:
        if len(X) <= robust.MOST_ROWS:
            judged = robust.clean(X, Y, structure.mean_kernel, structure.mean_process, rng)
        cleaned = robust.without_outliers(X, judged.Y if judged else Y, structure, network.tolerance, rng)
    state, _, notes, _, data, *_ = fit_whole(network, (X, cleaned), rng, job.report)
    if judged and options.freedom and (count := judged.set_aside(options.freedom).sum()):
        notes = [*notes, f"Outliers set aside, in outputs with too many for Student-t noise: {count:,}."]
    if not isinstance(state, SparseState | DenseState):  # chosen for its constant weights and no mean process
        chosen = replace(structure, varying=(False,) * state.num_latents, mean_process=False)
        fitter = Fitter(data, choose_pilot(data, structure.mean_kernel, rng), network.tolerance, rng)
        state, _ = run(fitter.sparse(chosen), network.max_sweeps, job.report)
    starts, fixed_points = ChainStarts(Observations.group(X, Y), options, rng), structure.num_inducing is not None
    is_open = isinstance(state, SparseState) and may_hide_detail(job.training.shape, gprn_settings.request(model))
    if is_open and not fixed_points and (share := unresolved_share(state.posterior(), X, cleaned, np.sort(data.order))):
        raise ValueError(
            f'inference="ess" cannot sample long series or large maps: its inducing points would call {share:.0%} of '
            'the variance noise. Set inference="vb", which resolves it; or set num_inducing, to sample all the same.'
        )
    begun = starts.dense(state) if isinstance(state, DenseState) else starts.sparse(state, fixed_points, judged)
    return _outcome(_runner(begun, job, options, state.posterior()).complete(), options, notes)


def run_of(fitted: FittedModel, method: str) -> Run:
    if not isinstance(fitted.posterior, SampledPosterior):
        raise ValueError(f"{method} needs posterior draws, and this model has none. Fit it with inference='ess'.")
    return fitted.posterior.run


def resume(run: Run, options: SamplerSettings, count: int, notes: list[str], job: Job) -> Outcome:
    if run.tunings is None:
        raise ValueError(
            "These chains were saved by mogp 0.3.0, whose sampler has been replaced, so they cannot go on. "
            "The model still predicts. For longer chains, call fit(X, Y) with a larger num_draws."
        )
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
