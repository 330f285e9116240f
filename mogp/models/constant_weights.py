"""What the models with constant weights share: their fit, and their fitted values in the user's units."""

from typing import Any, NamedTuple

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.lmc.fit import LMCFit
from mogp.inference.lmc.model import LMCModel
from mogp.inference.lmc.start import Survey
from mogp.inference.plan import Request
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import run
from mogp.inference.warm.earlier import Earlier
from mogp.inference.warm.starts import lmc_start
from mogp.models import settings
from mogp.models.estimator import Job, Outcome
from mogp.models.leave_one_out import GaussianEstimator
from mogp.posteriors.lmc import MixingPosterior


class LMCSetup(NamedTuple):
    data: Observations
    start: LMCModel
    notes: list[str]
    classes: np.ndarray | None = None


class ConstantWeightEstimator(GaussianEstimator):
    """y(x) = offset_ + weights_ [f(x) + c + ε] + noise, for independent latents f with the kernels `kernels_`.

    c ~ N(0, diag(latent_offset_variance_)) is constant, and keeps the outputs' levels uncertain.
    ε ~ N(0, diag(latent_noise_variance_)) is drawn anew for each row.
    """

    def _setup(self, survey: Survey, Y: np.ndarray) -> LMCSetup:
        raise NotImplementedError

    def _warm_setup(self, X: np.ndarray, Y: np.ndarray, earlier: Earlier) -> LMCSetup:
        data = Observations.group(X, Y)
        return LMCSetup(data, lmc_start(earlier, data), [])

    def _request(self) -> Request:
        return Request(("lmc",))

    def _train(self, job: Job) -> Outcome:
        (num_inducing, tolerance, max_sweeps), (X, Y) = settings.effort(self), job.table
        if job.earlier:
            data, start, notes, classes = self._warm_setup(X, Y, job.earlier)
        else:
            data, start, notes, classes = self._setup(Survey(Observations.group(X, Y, job.plan), job.rng), Y)
        fit = LMCFit(data, start, num_inducing, tolerance, job.rng, classes)
        last, converged = run(fit, max_sweeps, job.report)
        state = last.finished()
        if state.evidence is not last.evidence:
            run([state], 1, job.report)
        return Outcome(state.posterior(), converged, [*notes, inference_note(fit.is_exact)])

    @property
    def _posterior(self) -> MixingPosterior:
        assert isinstance(self._fitted.posterior, MixingPosterior)
        return self._fitted.posterior

    def _priors(self) -> list[Prior]:
        return [self._posterior.nodes.prior]

    @property
    def _latent_variances(self) -> np.ndarray:
        """Each latent's factor on its kernel [Q]. It is reported as part of the weights, since kernels are shared."""
        return self._posterior.nodes.prior.loadings()[:-1].sum(0)

    @property
    def weights_(self) -> np.ndarray:
        """[P, Q], in the units of each output or of its logarithm."""
        scaling = self._fitted.scaling
        weights = np.asarray(scaling.widen(self._posterior.weights.T)) * scaling.scale
        return weights.T * np.sqrt(self._latent_variances)

    @property
    def offset_(self) -> np.ndarray:
        """[P]: each output's prior mean."""
        scaling = self._fitted.scaling
        return scaling.centre + scaling.scale * np.asarray(scaling.widen(self._posterior.offsets))

    @property
    def kernels_(self) -> list[Any]:
        """The fitted GPflow kernels."""
        return [basis.kernel.to_gpflow(1.0) for basis in self._posterior.nodes.prior.bases]

    @property
    def ranks_(self) -> list[int]:
        """How many consecutive columns of `weights_` belong to each kernel."""
        prior = self._posterior.nodes.prior
        return [len(prior.terms_of(b)) for b in range(len(prior.bases))]

    @property
    def num_latents_(self) -> int:
        """The number of latent functions."""
        return sum(self.ranks_)

    @property
    def latent_offset_variance_(self) -> np.ndarray:
        """[Q]"""
        return self._posterior.nodes.prior.loadings()[-1] / self._latent_variances

    @property
    def latent_noise_variance_(self) -> np.ndarray:
        """[Q]"""
        return self._posterior.nodes.noise / self._latent_variances


def inference_note(is_exact: bool) -> str:
    return "Inference is exact." if is_exact else "Inference uses inducing points."


def count_note(count: int, most: int) -> str:
    return f"Principal components that stand above the noise: {count}" + (", the limit." if count == most else ".")
