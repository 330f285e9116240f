"""Bayesian model averaging over exact regressions."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from mogp.inference.exact.fit import marginalise, optimiser_step
from mogp.inference.large.cluster import Cluster
from mogp.inference.plan import Plan, Request
from mogp.inference.shared.progress import TrialSweep
from mogp.inference.tuning.integral import resampled
from mogp.models import settings
from mogp.models.estimator import Estimator, Job, Outcome
from mogp.models.given import GivenTable
from mogp.models.gp import GP
from mogp.models.gp_training import MOST_STORED, train
from mogp.models.one_kernel import SharedUnits, search_settings
from mogp.models.summary import heading
from mogp.posteriors.average import Average
from mogp.posteriors.exact import ExactPosterior
from mogp.support.wording import listed


@dataclass(eq=False, repr=False)
class ModelAverage(Estimator):
    """The mixture of several `GP`s, each weighed by its posterior probability, with hyperparameters integrated out.

    Args:
        models: a dict from names to exact `GP`s, kernels or expressions; or a list of those. They stay unfitted.
            All are equally probable beforehand, and must have the same `mean`.
        stored_draws: the draws of a model and its hyperparameters that predictions average.
        log_outputs, device, progress, seed: as for `GPRN`. They hold for every model.

    Attributes:
        evidence_: a DataFrame of each model's `log_evidence`, its standard error, and its `probability`.
    """

    max_sweeps = 1  # the average is one step, and each model has a limit of its own

    models: Any
    _: KW_ONLY
    stored_draws: int = 64
    log_outputs: Any = False
    device: str = "auto"
    progress: bool | None = None
    seed: int = 0

    def _members(self) -> dict[str, GP]:
        if not isinstance(self.models, Mapping | list | tuple) or not self.models:
            raise ValueError(
                f"models is {self.models!r}. Give a list or a dict of kernels, such as ['se', 'matern12']."
            )
        given = self.models if isinstance(self.models, Mapping) else {}
        for number, model in enumerate(() if given else self.models, 1):
            given = {**given, model if isinstance(model, str) else f"model {number}": model}
        members = {}
        for name, model in given.items():
            if isinstance(model, Estimator) and (not isinstance(model, GP) or not model._is_exact):
                raise ValueError(f"Model {name!r} has only a bound on its evidence. Give exact GPs, or kernels.")
            if isinstance(model, GP) and not any(
                np.array_equal(model.log_outputs, logs) for logs in (False, self.log_outputs)
            ):
                raise ValueError(f"Model {name!r} has log_outputs of its own. Give them to the ModelAverage.")
            form = model.get_params(deep=False) if isinstance(model, GP) else model
            members[str(name)] = GP(**form) if isinstance(form, dict) else GP(form)
        if len({member.mean for member in members.values()}) > 1:
            raise ValueError("The models differ in their setting of mean. Give them all the same one.")
        return members

    def _request(self) -> Request:
        return Request(("exact",), precision="float64")

    def _training_set(self, given: GivenTable, plan: Plan, cluster: Cluster) -> SharedUnits:
        members = list(self._members().values())
        sizes = None if all(member.noise is None for member in members) else 1.0
        return SharedUnits(given, self.log_outputs, members[0].mean, sizes)

    def _train(self, job: Job) -> Outcome:
        count, members = settings.whole_number("stored_draws", self.stored_draws, 1, MOST_STORED), self._members()
        posteriors, integrals, unsettled = [], [], []
        for name, member in members.items():
            member.set_params(inference="optimum")
            posterior, converged, *_ = train(member, job, lambda sweep: job.report(TrialSweep(sweep)))
            unsettled += [name] * (not converged)
            assert isinstance(posterior, ExactPosterior)
            integrals.append(marginalise(posterior, search_settings(member, job.rng))[1])
            posteriors.append(posterior)
        jacobian = job.training.scaling.total_log_jacobian(job.training.Y)
        to_standard_units = np.count_nonzero(~np.isnan(job.table[1])) * np.log(posteriors[0].scale)
        standard = np.array([integral.log_evidence for integral in integrals]) + to_standard_units
        table = {
            "model": np.array(list(members)),
            "log_evidence": standard + jacobian,
            "log_evidence_se": np.array([integral.standard_error for integral in integrals]),
            "probability": softmax(standard),
        }
        counts = np.bincount(resampled(table["probability"], count, job.rng), minlength=len(members))
        used = np.flatnonzero(counts)
        average = Average([posteriors[m] for m in used], [integrals[m].draws(counts[m], job.rng) for m in used], table)
        whole = float(logsumexp(standard) - np.log(len(members)))
        job.report(optimiser_step(whole, whole + jacobian, lambda: average))
        warning = f"The objective of {listed(unsettled)} was still rising. Raise its max_sweeps."
        return Outcome(average, not unsettled, [], warning)

    @property
    def evidence_(self) -> pd.DataFrame:
        """The members' evidence and posterior probabilities."""
        assert isinstance(self._fitted.posterior, Average)
        return pd.DataFrame(self._fitted.posterior.tables).set_index("model")

    def summary(self) -> str:
        """The models' evidence and probabilities, as text."""
        lines = heading(type(self).__name__, self._fitted), f"Log evidence of the average: {self.bound_:,.2f}"
        return "\n".join([*lines, self.evidence_.round(3).to_string()])

    def _content(self) -> dict[str, Any]:
        content = super()._content()
        content["settings"]["models"] = {
            name: member.get_params(deep=False) for name, member in self._members().items()
        }
        return content
