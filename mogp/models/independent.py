"""Independent Gaussian processes, one for each output."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.local.structure import LocalStructure
from mogp.inference.plan import EXACT_INPUTS, Request
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import run
from mogp.inference.sparse.independent import IndependentFit
from mogp.inference.sparse.start import Structure, start
from mogp.inference.warm import independent_start
from mogp.models import local_values, settings
from mogp.models.constant_weights import inference_note
from mogp.models.estimator import Job, Outcome
from mogp.models.leave_one_out import GaussianEstimator
from mogp.posteriors.independent import IndependentPosterior


@dataclass(eq=False, repr=False)
class IndependentGP(GaussianEstimator):
    """y_i(x) = offset_[i] + c_i + g_i(x) + noise, where g_i has the kernel `signal_variance_[i] * kernels_[i]`.

    The constant c_i ~ N(0, offset_variance_[i]) keeps each output's level uncertain.

    Args:
        kernel: a GPflow kernel. It is copied, then optimised. None chooses from the Matérn family.
        shared_kernel: whether all outputs have the same kernel parameters. If not, each output is refitted alone
            from the shared fit; on a table too large for that, in groups of similar signal-to-noise ratio.
        noise: "per_output" for a noise variance and a signal variance each, under a pooled prior; or "shared" for one
            of each on the standardised outputs that share a kernel.
        solver: "auto" takes the "local" solver for a long series or a large map, and otherwise "sparse".
        num_inducing, log_outputs, tolerance, max_sweeps, device, progress, seed, warm_start: as for `GPRN`.
    """

    kernel: Any = None
    _: KW_ONLY
    shared_kernel: bool = True
    noise: str = "per_output"

    def _request(self) -> Request:
        settings.one_of("shared_kernel", self.shared_kernel, True, False)
        is_general = settings.one_of("noise", self.noise, "per_output", "shared") == "per_output"
        return self._with_local(Request(("sparse",), exact_values=EXACT_INPUTS), is_general and self.kernel is None)

    def _local_structure(self, most_nodes: int, num_outputs: int) -> tuple[LocalStructure, int]:
        """The outputs always share their lengthscales and cycles, and each has its own variance at every one."""
        return LocalStructure(0, varies=False), 0

    def _train(self, job: Job) -> Outcome:
        (X, Y), rng, report, earlier = job.table, job.rng, job.report, job.earlier
        num_inducing, tolerance, max_sweeps = settings.effort(self)
        shared_kernel, shared_noise = self.shared_kernel, self.noise == "shared"
        kernel = settings.kernel("kernel", self.kernel, X)
        structure = Structure((), shared_noise=shared_noise, num_inducing=num_inducing, mean_kernel=kernel)
        data = Observations.group(X, Y, job.plan)
        begin = independent_start(earlier, data, structure, rng) if earlier else start(data, structure, rng)
        fit = IndependentFit(data, begin, num_inducing, tolerance, rng, earlier.posterior if earlier else None)
        shared, converged = run(fit.shared(), max_sweeps, report)
        state = fit.finished(shared) if shared_kernel else fit.separated(shared, max_sweeps)
        run([state], 1, report)
        notes, count = [inference_note(fit.is_exact)], len(state.posterior().parts)
        if not shared_kernel and count < Y.shape[1]:
            notes.append(f"Too large for a kernel each: the outputs share {count} kernels, by signal-to-noise ratio.")
        return Outcome(state.posterior(), converged and state.settled, notes)

    @property
    def _posterior(self) -> IndependentPosterior:
        assert isinstance(self._fitted.posterior, IndependentPosterior)
        return self._fitted.posterior

    def _priors(self) -> list[Prior]:
        return [part.weights.prior for part in self._posterior.parts]

    def _in_user_units(self, variances: np.ndarray) -> np.ndarray:
        return np.asarray(self._fitted.scaling.widen(variances)) * self._fitted.scaling.scale**2

    @property
    def kernels_(self) -> list[Any]:
        """Each output's fitted GPflow kernel. Outputs that share one get the same object."""
        if self._local:
            owners = np.arange(len(self._local.noise))
            kernels = local_values.kernels(self._local, owners)
        else:
            owners, kernels = self._posterior.owners, [own.bases[0].kernel.to_gpflow(1.0) for own in self._priors()]
        return [kernels[int(owner)] for owner in self._fitted.scaling.widen(owners * 1.0)]

    @property
    def signal_variance_(self) -> np.ndarray:
        """[P]: the factor on each output's kernel, in its units or those of its logarithm."""
        local = self._local
        return self._in_user_units(
            local_values.signal_variances(local) if local else self._posterior.prior_variances()[0]
        )

    @property
    def offset_(self) -> np.ndarray:
        """[P]: each output's prior mean."""
        return local_values.offsets(self._fitted)

    @property
    def offset_variance_(self) -> np.ndarray:
        """[P]"""
        return np.zeros(self.n_outputs_) if self._local else self._in_user_units(self._posterior.prior_variances()[1])
