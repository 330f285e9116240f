"""What every model offers: fitting, prediction, scoring and saving, on tables in the user's units."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from tensorflow.python import pywrap_tfe

from mogp.data.errors import labelled_like
from mogp.inference.large.cluster import Cluster
from mogp.inference.local.fit import fit_local
from mogp.inference.local.structure import LocalStructure
from mogp.inference.local.survey import TableSurvey
from mogp.inference.local.sweeps import LocalOptions
from mogp.inference.local.unresolved import unresolved_share
from mogp.inference.plan import (
    BATCHED,
    SOLVERS,
    Plan,
    Request,
    gains_from_gpu,
    make_plan,
    may_hide_detail,
    surveyed_outputs,
)
from mogp.inference.shared.progress import Sweep
from mogp.inference.warm import AFRESH, WARM, Earlier
from mogp.io.persistence import Persistent
from mogp.linalg.devices import HOST, Placement, find_device
from mogp.models import settings
from mogp.models.borrowing import borrowing_notes, with_borrowers
from mogp.models.given import GivenTable, GivenTasks
from mogp.models.monitor import Monitor
from mogp.models.summary import SOLVER_NOTE, UNRESOLVED_NOTE, UPDATED_NOTE, summarise
from mogp.models.training_set import TrainingSet
from mogp.models.warm_start import earlier_fit, in_fitted_order, is_warm
from mogp.posteriors.base import Posterior
from mogp.posteriors.local import LocalPosterior
from mogp.prediction.fitted import Computing, FittedModel
from mogp.prediction.module import traced_module, write_saved_model
from mogp.prediction.prediction import Prediction
from mogp.prediction.results import r_squared
from mogp.prediction.sensitivity import SobolIndices
from mogp.support.files import FilePath


class Outcome(NamedTuple):
    posterior: Posterior  # remembers the rows that have gaps
    converged: bool
    notes: list[str]  # what was chosen, and why
    warning: str | None = None  # if it has not converged, and the bound is not the reason
    solver: str | None = None  # if the fit ended in another than the plan's


@dataclass(frozen=True)
class Job:
    """One fit, checked and planned: all that a solver is given besides the model's settings."""

    given: GivenTable
    training: TrainingSet
    plan: Plan
    rng: np.random.Generator
    monitor: Monitor
    earlier: Earlier | None  # the fit that a warm start goes on from
    cluster: Cluster
    placement: Placement
    survey: TableSurvey | None = None

    @property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """X [N, D] and standardised outputs Y [N, P], each of whose rows and columns has a value."""
        return self.training.modelled

    def report(self, sweep: Sweep) -> None:
        self.monitor.record(sweep)


class Estimator(Persistent, RegressorMixin, BaseEstimator):
    """Settings go to the constructor and stay untouched; learned values end in `_`.

    Attributes:
        history_: a DataFrame with one row per sweep.
        converged_: whether the fit stopped because the bound had stopped rising, or the chains had mixed.
        bound_: the final ELBO, a lower bound on the log evidence, in the units of Y.
    """

    log_outputs: Any
    max_sweeps: int
    progress: bool | None
    seed: int
    solver: Any = "auto"
    device: str = "auto"
    globe: Any = None
    output_kinds: Any = None

    def _request(self) -> Request:
        """What the settings ask of the planner."""
        raise NotImplementedError

    def _training_set(self, given: GivenTable, plan: Plan, cluster: Cluster) -> TrainingSet:
        return TrainingSet(given, self.log_outputs)

    def _train(self, job: Job) -> Outcome:
        """Runs the plan's solver."""
        raise NotImplementedError

    def fit(self, X: Any, Y: Any, log_dir: FilePath | None = None, validation: tuple[Any, ...] | None = None) -> Self:
        """Fit outputs Y [N, P], with NaN where not observed, at inputs X [N, D].

        Args:
            log_dir: a folder for TensorBoard logs.
            validation: held-out (X, Y) to score after each sweep. It has no effect on the fit.
        """
        return self._learn(self._job(X, Y, log_dir, validation), self._train)

    def _job(
        self,
        X: Any,
        Y: Any,
        log_dir: FilePath | None,
        validation: Any,
        tasks: Any = None,
        strategy: Any = None,
        output_inputs: Any = None,
        errors: Any = None,
    ) -> Job:
        """Reads the table and plans its fit. What one worker refuses, all of them do."""
        rng, cluster = np.random.default_rng(settings.whole_number("seed", self.seed, 0)), Cluster(strategy)
        with cluster.together():
            globe, errors = self.globe, labelled_like(errors, Y)
            if warm := is_warm(self):
                schema = self._fitted.schema
                X, Y = in_fitted_order(X, schema.given_names), in_fitted_order(Y, schema.output_names)
                globe = schema.globe
            request = settings.with_solver(self._request(), self.solver)
            if errors is not None or self.output_kinds:
                request = settings.with_sites(request, "output_kinds" if self.output_kinds else "errors=", strategy)
            if tasks is None:
                given = GivenTable(X, Y, request.name in BATCHED, globe, output_inputs is not None)
            else:
                given = GivenTasks(X, Y, tasks, globe)
            given.errors = errors
            given.place(output_inputs, self.globe, self.log_outputs)
            survey = given.survey(surveyed_outputs(given.shape, request)) if strategy is None else None
            if survey is None and request.name is None:
                request = replace(request, solvers=tuple(name for name in request.solvers if name != "local"))
            plan = make_plan(replace(given.shape, needs_local=bool(survey and survey.needs_local)), request)
            cluster.check_shareable(plan.solver, validation is not None)
            gains = gains_from_gpu(given.shape, plan.solver) if strategy is None else cluster.is_on_gpus
            placement = Placement.on(find_device(self.device, gains and plan.backend != "numpy"), plan.backend)
            plan = plan if placement.device == HOST else replace(plan, backend="tensorflow")
            cluster.default_to(placement.device)
            with placement.entered():
                training = self._training_set(given, plan, cluster)
            monitor = Monitor(training, validation, log_dir if cluster.is_chief else None, self.progress)
        goes_on = warm and plan.solver != "local" and not self._local
        earlier = earlier_fit(self._fitted.core, self._notes, training) if goes_on else None
        return Job(given, training, plan, rng, monitor, earlier, cluster, placement, survey)

    def _local_structure(self, most_nodes: int, num_outputs: int) -> tuple[LocalStructure, int]:
        """What the settings ask of the local solver, and how many of its nodes to report as such."""
        raise NotImplementedError

    def _train_locally(self, job: Job) -> Outcome:
        (X, Y), (tolerance, max_sweeps) = job.table, settings.stopping(self)
        structure, num_shown = self._local_structure(min(job.plan.local_nodes, Y.shape[1]), Y.shape[1])
        options = LocalOptions(structure, num_shown, tolerance, max_sweeps, job.plan.precision)
        assert job.survey is not None
        return Outcome(*fit_local(X, Y, job.survey, options, job.rng, job.report))

    def _unresolved(self, job: Job, outcome: Outcome) -> list[str]:
        """A warning, if the table was not surveyed for the local solver and the fit has missed its detail."""
        request, (X, Y), shown = self._request(), job.table, job.training.shown
        is_exact = (outcome.solver or job.plan.solver) in ("exact", "dense")
        if job.survey or is_exact or job.plan.solver == "tasks" or not may_hide_detail(job.training.shape, request):
            return []
        if sites := job.training.sites:  # the vaguest cells would drown the detail
            Y = np.where(sites.variances > np.maximum(np.quantile(sites.variances, 0.25, 0), 0.5), np.nan, Y)
        outputs = np.arange(Y.shape[1]) if shown is None else job.training.scaling.places(shown)
        if not (share := outcome.converged and unresolved_share(outcome.posterior, X, Y[:, : len(outputs)], outputs)):
            return []
        mend = (
            'Set solver="local", which holds the whole table; if it is too large for that, fit it in parts.'
            if "local" in request.solvers
            else "The local solver resolves it: use GPRN(), or leave the kernels and the model's structure unset."
        )
        mend = "The local solver takes no errors or kinds: raise num_inducing, or fit it in parts." if sites else mend
        return [f"{UNRESOLVED_NOTE} some {share:.0%} of the variance is detail that this fit calls noise. {mend}"]

    def _widened(self, job: Job, outcome: Outcome) -> FittedModel:
        """Not where the posterior is asked for as it is, or where scarce outputs borrow from many like them."""
        fitted, solver = job.training.fitted(outcome.posterior), outcome.solver or job.plan.solver
        is_left = solver in ("exact", "mcmc", *BATCHED) or job.given.places or job.training.sites
        return fitted if is_left else fitted.widened(*job.table)

    def _notes_on(self, job: Job, outcome: Outcome) -> list[str]:
        """The solver's notes, after its name and before a word on what became of a warm start."""
        solver = outcome.solver or job.plan.solver
        notes = [
            f"{SOLVER_NOTE} {solver} ({SOLVERS[solver]}). Device: {job.placement}.",
            *outcome.notes,
            *job.training.notes(),
            *borrowing_notes(job.given),
        ]
        return [*notes, WARM if job.earlier else AFRESH] if is_warm(self) and AFRESH not in notes else notes

    def _learn(self, job: Job, train: Callable[[Job], Outcome]) -> Self:
        """Runs the solver under the monitor, and keeps its posterior; after Ctrl-C, the last sweep's."""
        with job.placement.entered(), job.monitor as monitor:
            # TensorFlow keeps a tensor for every Python number that it has met, and has no public way to drop them.
            monitor.callback(pywrap_tfe.TFE_ClearScalarCache)
            try:
                outcome = self._train_locally(job) if job.plan.solver == "local" else train(job)
            except KeyboardInterrupt:
                if unfinished := monitor.so_far():
                    unfinished = with_borrowers(unfinished, job.given)
                    self._adopt(unfinished, monitor.history(), False, ["The fit was interrupted."])
                raise
            fitted = with_borrowers(self._widened(job, outcome), job.given)
            monitor.finish(fitted)
        unresolved = self._unresolved(job, outcome)
        self._adopt(fitted, monitor.history(), outcome.converged, unresolved + self._notes_on(job, outcome))
        for message in unresolved:
            warnings.warn(message, stacklevel=3)
        if not outcome.converged:
            message = f"The bound was still rising after {self.max_sweeps} sweeps. Raise max_sweeps to go further."
            warnings.warn(outcome.warning or message, ConvergenceWarning, stacklevel=3)
        return self

    def _adopt(self, fitted: FittedModel, history: pd.DataFrame, converged: bool, notes: list[str]) -> None:
        self._model, self._notes, self.history_, self.converged_ = fitted, notes, history, converged
        self.bound_ = float(history["bound"].iloc[-1])
        self.input_names_, self.output_names_ = fitted.schema.input_names, fitted.schema.output_names
        self.n_features_in_, self.n_outputs_ = fitted.schema.num_given, fitted.schema.num_outputs
        self._fitted_settings = self.get_params(deep=False)

    def update(self, X: Any, Y: Any) -> Self:
        """Condition the model on more rows, in place. It needs none of the old ones, and keeps its kernels and noise.

        Y may have gaps, and if labelled only some of the outputs. After an error the model is as it was.
        """
        self._model = self._fitted.updated(X, Y, np.random.default_rng(settings.whole_number("seed", self.seed, 0)))
        self._notes = list(dict.fromkeys([*self._notes, UPDATED_NOTE]))
        return self

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns that X had, if they were text."""
        return self._fitted.schema.feature_names()

    @property
    def _fitted(self) -> FittedModel:
        if not hasattr(self, "_model"):
            raise NotFittedError(f"This {type(self).__name__} has not been fitted. Call fit(X, Y) first.")
        is_new = self.device != self._fitted_settings.get("device", "auto")
        computing = Computing(self.device, is_new, getattr(self, "precision", "auto"))
        return self._model.with_computing(computing)

    @property
    def _local(self) -> LocalPosterior | None:
        """The posterior, if it is the local solver's."""
        posterior = self._fitted.core.posterior
        return posterior if isinstance(posterior, LocalPosterior) else None

    @property
    def noise_variance_(self) -> np.ndarray:
        """σ_y² [P]: each output's own noise, in its units or those of its logarithm."""
        scaling = self._fitted.scaling
        return scaling.widen(self._fitted.posterior.noise, 1.0) * scaling.scale**2

    @property
    def relevances_(self) -> np.ndarray:
        """[D]: the share of the outputs' variance that the predicted means lose when each input is shuffled."""
        return self._fitted.relevances()

    def sensitivity(self, inputs: Any = None, num_samples: int = 4096, seed: int = 0) -> SobolIndices:
        """Sobol indices of the predicted means: tables `first_order` and `total` [D, P], and their `overall()`.

        Args:
            inputs: a dict that gives some inputs a range (low, high) or a SciPy distribution; or a list for all.
                The others are spread as in the training table. All vary independently.
            num_samples: Sobol' points, rounded up to a power of two. Each takes D + 2 predictions.
        """
        count = settings.whole_number("num_samples", num_samples, 2, 2**22)
        return self._fitted.sensitivity(inputs, count, settings.whole_number("seed", seed, 0))

    def predict(self, X: Any) -> Any:
        """The mean of each output [N, P]."""
        return self.predict_distribution(X)._mean_alone()

    def predict_distribution(
        self, X: Any, observed: Any = None, noise: bool = True, *, errors: Any = None
    ) -> Prediction:
        """The distribution of the outputs at new inputs X.

        Args:
            observed: outputs already seen at these inputs [N, P], NaN where not. Each row conditions its own others.
            noise: False gives the signal alone, without node or output noise.
            errors: the known standard errors of `observed`.
        """
        noise = settings.one_of("noise", noise, True, False)
        return self._fitted.predict_distribution(X, observed, noise, errors=errors)

    def impute(self, X: Any, Y: Any, *, errors: Any = None) -> Prediction:
        """The table Y with its gaps filled from all that was seen. Observed cells are unchanged.

        Rows that were not in the training table are conditioned on their own cells, as with `observed=` and `errors=`.
        """
        return self._fitted.predict_distribution(X, Y, recognise=True, errors=errors)

    def signal_covariance(self, X: Any, outputs: Any = None) -> np.ndarray:
        """E[W(x) diag(k_f(x, x)) W(x)ᵀ] [N, K, K], between K outputs given by name or position; by default all."""
        return self._fitted.covariance("signal", X, self._fitted.schema.positions(outputs))

    def noise_covariance(self, X: Any, outputs: Any = None) -> np.ndarray:
        """E[W(x) diag(σ_f²) W(x)ᵀ] + diag(σ_y²) [N, K, K], between K outputs given by name or position."""
        return self._fitted.covariance("noise", X, self._fitted.schema.positions(outputs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of each output over its observed cells, averaged over the outputs that vary there."""
        schema = self._fitted.schema
        inputs = schema.inputs(X)
        values = schema.outputs(y, "Y", inputs)
        by_row = np.ones(len(values)) if sample_weight is None else np.asarray(sample_weight, float)
        if by_row.shape != (len(values),) or not np.all(np.isfinite(by_row) & (by_row >= 0)):
            raise ValueError(f"sample_weight must hold a finite weight of 0 or more for each of {len(values):,} rows.")
        with self._fitted.placed(inputs):
            scores = r_squared(values, self._fitted.results(inputs).means(), by_row)
        if np.isnan(scores).all():
            raise ValueError("R² is undefined, as no column of Y has two different values. Score more rows.")
        return float(np.nanmean(scores))

    def summary(self) -> str:
        """What was fitted and chosen, and which inputs matter, as text."""
        return summarise(type(self).__name__, self._fitted, self.history_, self.converged_, self._notes)

    def _content(self) -> dict[str, Any]:
        fitted, history = self._fitted, {name: column.to_numpy() for name, column in self.history_.items()}
        outcome = {"fitted": fitted, "history": history, "converged": self.converged_, "notes": self._notes}
        return {"settings": self.get_params(deep=False)} | outcome

    def _restore(self, fitted: FittedModel, history: dict[str, np.ndarray], converged: bool, notes: list[str]) -> None:
        sweeps = pd.RangeIndex(1, len(history["bound"]) + 1, name="sweep")
        self._adopt(fitted, pd.DataFrame(history, sweeps), converged, notes)
        origin = fitted.schema.embedded(np.zeros((1, len(fitted.schema.time_inputs))))
        self.predict(fitted.schema.as_given(origin))

    def to_tensorflow(self, noise: bool = True, num_draws: int | None = None) -> tf.Module:
        """A module whose `predict(X)` gives each output's "mean" and "variance" [N, P], differentiably in X.

        Args:
            noise: False gives those of the signal alone.
            num_draws: for a sampled model, average only this many of the stored draws.
        """
        count = None if num_draws is None else settings.whole_number("num_draws", num_draws, 1)
        return traced_module(self._fitted, settings.one_of("noise", noise, True, False), count)

    def export(self, path: FilePath, noise: bool = True, num_draws: int | None = None) -> None:
        """Write `to_tensorflow(noise, num_draws)` as a SavedModel, to a new folder."""
        write_saved_model(path, lambda: self.to_tensorflow(noise, num_draws))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
