"""Exact Gaussian process regression, and the choice of its hyperparameters."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mogp.inference.exact.fit import marginalise
from mogp.inference.large.cluster import Cluster
from mogp.inference.local.structure import LocalStructure
from mogp.inference.mcmc.diagnostics import import_arviz
from mogp.inference.plan import EXACT_GP_ROWS, Plan, Request
from mogp.models import local_values, settings
from mogp.models.estimator import Estimator, Job, Outcome
from mogp.models.given import GivenTable
from mogp.models.gp_training import stack_tasks, train
from mogp.models.leave_one_out import LeaveOneOut, training_table
from mogp.models.one_kernel import SharedUnits, describe_kernel, search_settings, summands
from mogp.models.summary import ending, heading, relevance_line
from mogp.models.training_set import TrainingSet
from mogp.models.warm_start import is_warm
from mogp.posteriors.average import Average
from mogp.posteriors.base import chunks
from mogp.posteriors.exact import ExactPosterior, Regression
from mogp.support.wording import first_numbers

if TYPE_CHECKING:
    import arviz


class IntegratedEvidence(NamedTuple):
    """log p(Y | X) with the hyperparameters integrated out, and the sampling error of that estimate."""

    log_evidence: float
    standard_error: float


@dataclass(eq=False, repr=False)
class GP(Estimator):
    """y_i(x) = offset_[i] + output_scales_[i] (f_i(x) + noise). The f_i are independent, and share `kernel_`.

    Args:
        kernel: a GPflow kernel or an expression, in the units of X and Y. It is copied, then optimised. None chooses
            from the Matérn family, with a lengthscale for each input.
        noise: None learns its variance, and a number fixes it. A GPflow `White` gives a start, bounds or a prior.
            Any but None takes all the outputs to be in the same units.
        mean: "constant" takes each output's mean as its prior mean; or "zero".
        objective: what the hyperparameters maximise: the "evidence"; "map", the evidence times their prior; "loo", the
            leave-one-out log probability; or "loo_squared", minus its squared error. None keeps the given values.
        inference: "optimum" predicts with the best hyperparameters; "mcmc" samples them, and averages the predictions.
        num_restarts: random starts, besides those that suit the data. See `optima_`.
        num_inducing: None for exact algebra, or a number of inducing points for a long table.
        num_chains, num_draws, stored_draws: for "mcmc". Predictions average `stored_draws` of the chains' draws.
        tolerance, max_sweeps: optimisation stops when five steps gain under `tolerance` nats, or after `max_sweeps`.
        solver: "auto" is "exact", or with `num_inducing` "sparse". But a series or a map of over 5,000 rows with fine
            detail goes to the "local" solver, if the settings above leave the kernel and its fit to the data.
        log_outputs, device, progress, seed, warm_start: as for `GPRN`.
    """

    kernel: Any = None
    _: KW_ONLY
    noise: Any = None
    mean: str = "constant"
    objective: str | None = "evidence"
    inference: str = "optimum"
    num_restarts: int = 0
    num_inducing: int | None = None
    num_chains: int = 4
    num_draws: int = 250
    stored_draws: int = 64
    log_outputs: Any = False
    tolerance: float = 1e-3
    max_sweeps: int = 500
    solver: Any = "auto"
    device: str = "auto"
    progress: bool | None = None
    seed: int = 0
    warm_start: bool = False

    def _request(self) -> Request:
        if self.num_inducing is not None:
            return Request(("sparse",), precision="float64")
        choices = self.mean, self.objective, self.inference, self.num_restarts
        is_open = self.kernel is None and self.noise is None and choices == ("constant", "evidence", "optimum", 0)
        return Request(("exact", "local") if is_open else ("exact",), precision="float64", exact_values=EXACT_GP_ROWS)

    @property
    def _is_exact(self) -> bool:
        """Whether the settings allow it to be."""
        return self.num_inducing is None and settings.with_solver(self._request(), self.solver).name != "local"

    def _local_structure(self, most_nodes: int, num_outputs: int) -> tuple[LocalStructure, int]:
        """The outputs' covariances are in proportion, each to the size of its own."""
        return LocalStructure(0, varies=False, ties=(num_outputs,)), 0

    def _training_set(self, given: GivenTable, plan: Plan, cluster: Cluster) -> TrainingSet:
        if plan.solver == "local":
            return TrainingSet(given, self.log_outputs)
        if is_warm(self) and not self._local and self.n_outputs_ == given.schema.num_outputs:
            return SharedUnits(given, self.log_outputs, self.mean, self.output_scales_)
        return SharedUnits(given, self.log_outputs, self.mean, None if self.noise is None else 1.0)

    def _train(self, job: Job) -> Outcome:
        return train(self, job, job.report, self._posterior if job.earlier else None)

    def fit_tasks(self, tasks: Mapping[Any, tuple[Any, Any]], **options: Any) -> Self:
        """Fit `{name: (X, y)}`: tasks that have their own inputs. Each becomes an output. `options` go to `fit`."""
        return self.fit(*stack_tasks(tasks), **options)

    @property
    def _posterior(self) -> Regression:
        """At the optimum."""
        posterior = self._fitted.posterior
        best = posterior.members[0] if isinstance(posterior, Average) else posterior
        assert isinstance(best, Regression)
        return best

    def _check_not_local(self, wanted: str, error: type[Exception] = ValueError) -> None:
        if self._local:
            raise error(local_values.lacks(wanted, "exact"))

    def _exact(self, wanted: str) -> ExactPosterior:
        self._check_not_local(wanted)
        if not isinstance(self._posterior, ExactPosterior):
            raise ValueError(f"A fit with inducing points has only a bound, and no {wanted}. Set num_inducing=None.")
        return self._posterior

    @property
    def kernel_(self) -> Any:
        """The fitted GPflow kernel, in the units of X and of Y or its logarithm. A local fit gives its mean size."""
        if self._local:
            scaling = self._fitted.scaling
            variances = local_values.signal_variances(self._local) * scaling.scale[scaling.modelled] ** 2
            return local_values.kernels(self._local, [0], variances.mean())[0]
        return self._posterior.signal.fitted()

    @property
    def offset_(self) -> np.ndarray:
        """[P]: each output's prior mean."""
        return local_values.offsets(self._fitted)

    @property
    def output_scales_(self) -> np.ndarray:
        """[P]: 1, or for an output that is clearly larger or smaller than the others, its size relative to theirs."""
        if self._local:
            return np.sqrt(self.noise_variance_ / self.noise_variance_.mean())
        return self._fitted.scaling.scale / self._posterior.scale

    @property
    def log_evidence_(self) -> float:
        """log p(Y | X) at the fitted hyperparameters. A fit with inducing points has only `bound_`."""
        self._check_not_local("log_evidence_, but only an estimate of it in bound_", AttributeError)
        if not isinstance(self._posterior, ExactPosterior):
            raise AttributeError("A fit with inducing points has no log_evidence_. Its lower bound is bound_.")
        return self._posterior.log_evidence() + self._log_jacobian()

    def _log_jacobian(self) -> float:
        Y, scaling, sizes = self._exact("evidence").Y, self._fitted.scaling, self.output_scales_
        return -float(np.nansum((Y * sizes + scaling.centre) * scaling.logged + np.log(sizes)))

    @property
    def optima_(self) -> pd.DataFrame:
        """A row for each distinct optimum, best first: its objective, the starts that led to it, and its values."""
        self._check_not_local("optima_", AttributeError)
        return pd.DataFrame(self._posterior.optima)

    @property
    def _chains(self) -> dict[str, np.ndarray]:
        if not isinstance(self._fitted.posterior, Average):
            raise AttributeError("This GP has no samples. Fit it with inference='mcmc'.")
        return self._fitted.posterior.tables

    @property
    def samples_(self) -> pd.DataFrame:
        """After MCMC: a row of hyperparameters for each chain and draw."""
        index = pd.MultiIndex.from_product(map(range, next(iter(self._chains.values())).shape), names=["chain", "draw"])
        return pd.DataFrame({name: values.ravel() for name, values in self._chains.items()}, index)

    def to_arviz(self) -> "arviz.InferenceData":
        """The chains, for ArviZ's plots and diagnostics."""
        return import_arviz().from_dict(self._chains)

    def integrated_evidence(self) -> IntegratedEvidence:
        """log p(Y | X) with the hyperparameters integrated over their prior, and that estimate's standard error."""
        _, integral = marginalise(self._exact("evidence"), search_settings(self, np.random.default_rng(self.seed)))
        return IntegratedEvidence(integral.log_evidence + self._log_jacobian(), integral.standard_error)

    def leave_one_out(self, X: Any, Y: Any) -> LeaveOneOut:
        """What refitting without each cell of the training table would predict for it, at the same hyperparameters."""
        posterior, fitted = self._exact("leave-one-out"), self._fitted
        inputs, values = training_table(fitted, X, Y, np.nanmean(posterior.Y, 0) / posterior.scale)
        used, moments = ~np.isnan(values).all(1), np.full((2, *values.shape), np.nan)
        if not np.array_equal(inputs.values[used], posterior.X):
            raise ValueError(
                "X and Y are not in the order of the fit. Leave-one-out needs the training table as it was."
            )
        moments[:, used] = posterior.leave_one_out()
        return LeaveOneOut.of(fitted, values, tuple(moments), inputs.index)

    def components(self, X: Any) -> dict[str, tuple[Any, Any]]:
        """The posterior mean and variance [N, P] of each term of the kernel's sum. With `offset_`, the means add up."""
        self._check_not_local("components")
        posterior, schema, scale = self._posterior, self._fitted.schema, self._fitted.scaling.scale
        inputs, found = schema.inputs(X), {}
        for name, part in summands(posterior.signal).items():
            batches = chunks(len(inputs.values), posterior.row_cost)
            mean, variance = np.concatenate([posterior.moments(inputs.values[rows], part) for rows in batches], 1)
            found[name] = schema.label(mean * scale, inputs.index), schema.label(variance * scale**2, inputs.index)
        return found

    def summary(self) -> str:
        """What was fitted and chosen, and which inputs matter, as text."""
        if self._local:
            return super().summary()
        posterior = self._posterior
        evidence = "Log evidence" if isinstance(posterior, ExactPosterior) else "Bound on the log evidence"
        lines = [
            heading(type(self).__name__, self._fitted),
            f"{ending(self.history_, self.converged_)} {evidence}: {self.bound_:,.2f}",
            *self._notes,
            relevance_line(self._fitted),
            f"Noise variance: {posterior.noise_variance:.4g}",
        ]
        if (self.output_scales_ != 1).any():
            lines.append(
                f"The outputs' sizes, relative to the kernel and noise: {first_numbers(self.output_scales_, 4)}"
            )
        return "\n".join(lines + describe_kernel(posterior.signal))
