"""The semiparametric latent factor model."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mogp.inference.lmc.start import MOST_AUTOMATIC, Survey
from mogp.models import settings
from mogp.models.constant_weights import ConstantWeightEstimator, LMCSetup, count_note


@dataclass(eq=False, repr=False)
class SLFM(ConstantWeightEstimator):
    """y(x) = b + W f(x) + noise, with fitted weights W and a kernel for each latent (Teh, Seeger and Jordan, 2005).

    Args:
        num_latents: the number of latents f; "auto" counts the principal components that stand above the noise.
        kernel: a GPflow kernel, or a list with one for each latent. It is copied, then optimised for each latent.
            None chooses from the Matérn family.
        latent_noise: whether each latent has white noise of its own, which correlates the outputs' noise.
        solver: "auto" takes the "local" solver for a long series or a large map, and otherwise "lmc".
        num_inducing, log_outputs, tolerance, max_sweeps, device, progress, seed, warm_start: as for `GPRN`.
    """

    num_latents: int | str = "auto"
    _: KW_ONLY
    kernel: Any = None
    latent_noise: bool = True

    def _local_ranks(self) -> list[int] | None:
        if self.kernel is not None or not settings.one_of("latent_noise", self.latent_noise, True, False):
            return None
        return [1] * (settings.num_latents(self.num_latents, (None,)) or 0)

    def _setup(self, survey: Survey, Y: np.ndarray) -> LMCSetup:
        latent_noise = settings.one_of("latent_noise", self.latent_noise, True, False)
        kernels = settings.kernels("kernel", self.kernel, survey.data.X)
        count, notes = settings.num_latents(self.num_latents, kernels), []
        pilots = survey.pilots(kernels)
        if count is None:
            count = survey.count_components(pilots[0].noise)
            notes.append(count_note(count, MOST_AUTOMATIC))
        start = survey.start(pilots * (count // len(pilots)), [[q] for q in range(count)], latent_noise)
        return LMCSetup(survey.data, start, notes)
