"""The semiparametric latent factor model."""

from typing import Any

import numpy as np

from mogp.inference.lmc.start import MOST_AUTOMATIC, Survey
from mogp.models import settings
from mogp.models.mixed import MixedEstimator, MixingSetup, count_note


class SLFM(MixedEstimator):
    """y(x) = b + W f(x) + noise, with fitted weights W and a kernel for each latent (Teh, Seeger and Jordan, 2005).

    Args:
        num_latents: the number of latents f; "auto" counts the principal components that stand above the noise.
        kernel: a GPflow kernel, or a list with one for each latent. It is copied, then optimised for each latent.
            None chooses from the Matérn family.
        latent_noise: whether each latent has white noise of its own, which correlates the outputs' noise.
        num_inducing, log_outputs, tolerance, max_sweeps, progress, seed, warm_start: as for `GPRN`.
    """

    def __init__(
        self,
        num_latents: int | str = "auto",
        *,
        kernel: Any = None,
        latent_noise: bool = True,
        num_inducing: int | str = "auto",
        log_outputs: Any = False,
        tolerance: float = 5e-4,
        max_sweeps: int = 300,
        progress: bool | None = None,
        seed: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.num_latents = num_latents
        self.kernel = kernel
        self.latent_noise = latent_noise
        self.num_inducing = num_inducing
        self.log_outputs = log_outputs
        self.tolerance = tolerance
        self.max_sweeps = max_sweeps
        self.progress = progress
        self.seed = seed
        self.warm_start = warm_start

    def _setup(self, survey: Survey, Y: np.ndarray) -> MixingSetup:
        latent_noise = settings.one_of("latent_noise", self.latent_noise, True, False)
        kernels = settings.kernels("kernel", self.kernel, survey.data.X)
        count, notes = settings.num_latents(self.num_latents, kernels), []
        pilots = survey.pilots(kernels)
        if count is None:
            count = survey.count_components(pilots[0].noise)
            notes.append(count_note(count, MOST_AUTOMATIC))
        start = survey.start(pilots * (count // len(pilots)), [[q] for q in range(count)], latent_noise)
        return MixingSetup(survey.data, start, notes)
