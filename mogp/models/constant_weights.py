"""What the models with constant weights share: their fit, and their fitted values in the user's units."""

from typing import Any, NamedTuple

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.lmc.fit import LMCFit
from mogp.inference.lmc.model import LMCModel
from mogp.inference.lmc.start import MOST_AUTOMATIC, Survey
from mogp.inference.local.structure import LocalStructure
from mogp.inference.plan import LMC_JOINT_VALUES, Request
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import run
from mogp.inference.warm import Earlier, lmc_start
from mogp.models import local_values, settings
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

    def _local_ranks(self) -> list[int] | None:
        """The latents on each kernel, for the local solver: none to leave them to it, or None if it cannot serve."""
        return None

    def _request(self) -> Request:
        ranks = self._local_ranks()
        request = Request(("lmc",), sum(ranks or [MOST_AUTOMATIC]), exact_values=LMC_JOINT_VALUES)
        return self._with_local(request, ranks is not None)

    def _local_structure(self, most_nodes: int, num_outputs: int) -> tuple[LocalStructure, int]:
        """It has no more latents than outputs. If more are asked for, each gets a kernel of its own."""
        ranks = self._local_ranks() or [1] * max(most_nodes, 1)
        ranks = ranks if sum(ranks) <= num_outputs else [1] * num_outputs
        ties = tuple(ranks) if max(ranks) > 1 else ()
        return LocalStructure(sum(ranks), varies=False, specific_signal=False, ties=ties), sum(ranks)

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
        if self._local:
            return local_values.signal_variances(self._local)[: self._local.num_shown]
        return self._posterior.nodes.prior.loadings()[:-1].sum(0)

    @property
    def weights_(self) -> np.ndarray:
        """[P, Q], in the units of each output or of its logarithm."""
        scaling, mixing = self._fitted.scaling, self._local.mixing if self._local else self._posterior
        weights = np.asarray(scaling.widen(mixing.weights.T)) * scaling.scale
        return weights.T * np.sqrt(self._latent_variances)

    @property
    def offset_(self) -> np.ndarray:
        """[P]: each output's prior mean."""
        if self._local:
            return local_values.offsets(self._fitted)
        scaling = self._fitted.scaling
        return scaling.centre + scaling.scale * np.asarray(scaling.widen(self._posterior.offsets))

    @property
    def kernels_(self) -> list[Any]:
        """The fitted GPflow kernels."""
        if self._local:
            return local_values.kernels(self._local, np.cumsum(self.ranks_) - 1)
        return [basis.kernel.to_gpflow(1.0) for basis in self._posterior.nodes.prior.bases]

    @property
    def ranks_(self) -> list[int]:
        """How many consecutive columns of `weights_` belong to each kernel."""
        if self._local:
            shares = self._local.prior.variances[: self._local.num_shown, 1:] / self._latent_variances[:, None]
            is_last = np.r_[~np.isclose(shares[1:], shares[:-1], 1e-9, 0).all(1), True]
            return np.diff(np.flatnonzero(is_last), prepend=-1).tolist()
        prior = self._posterior.nodes.prior
        return [len(prior.terms_of(b)) for b in range(len(prior.bases))]

    @property
    def num_latents_(self) -> int:
        """The number of latent functions."""
        return sum(self.ranks_)

    @property
    def latent_offset_variance_(self) -> np.ndarray:
        """[Q]"""
        return (0.0 if self._local else self._posterior.nodes.prior.loadings()[-1]) / self._latent_variances

    @property
    def latent_noise_variance_(self) -> np.ndarray:
        """[Q]"""
        local = self._local
        noise = local_values.white_variances(local)[: local.num_shown] if local else self._posterior.nodes.noise
        return noise / self._latent_variances

    @property
    def noise_variance_(self) -> np.ndarray:
        """σ_y² [P]: each output's own noise, in its units or those of its logarithm."""
        local, scaling = self._local, self._fitted.scaling
        if not local:
            return super().noise_variance_
        # With a latent for each output, the latents' noise is all that there is.
        own = local_values.white_variances(local)[local.num_shown :] if local.mixing.has_specifics else 0 * local.noise
        return scaling.widen(own, 1.0) * scaling.scale**2


def inference_note(is_exact: bool) -> str:
    return "Inference is exact." if is_exact else "Inference uses inducing points."


def count_note(count: int, most: int) -> str:
    return f"Principal components that stand above the noise: {count}" + (", the limit." if count == most else ".")
