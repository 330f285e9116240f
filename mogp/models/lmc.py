"""The linear model of coregionalisation."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mogp.inference.lmc.start import MOST_AUTOMATIC, Survey
from mogp.inference.plan import LMC_JOINT_VALUES
from mogp.inference.shared.pilot import Pilot
from mogp.models import settings
from mogp.models.constant_weights import ConstantWeightEstimator, LMCSetup, count_note

_DEFAULT_KERNELS = 2
_LOG_SCALE_STEP = 1.0  # between the starting lengthscales of kernels that are chosen from the data


@dataclass(eq=False, repr=False)
class LMC(ConstantWeightEstimator):
    """Cov(y(x), y(x')) = Σ_k W_k W_kᵀ k_k(x, x') + noise. With one kernel, this is the ICM.

    Args:
        ranks: the number of columns of each W_k: a list, or one number for every kernel. "auto" counts the principal
            components that stand above the noise.
        kernels: a GPflow kernel or a list of them, copied and then optimised. None chooses from the Matérn family:
            one kernel for each of `ranks`, so that `LMC(3)` is the ICM of rank 3, and two for "auto".
        latent_noise: whether each latent has white noise of its own, which correlates the outputs' noise.
        solver: "auto" takes the "local" solver for a long series or a large map, and otherwise "lmc".
        num_inducing, log_outputs, tolerance, max_sweeps, device, progress, seed, warm_start: as for `GPRN`.
    """

    ranks: Any = "auto"
    _: KW_ONLY
    kernels: Any = None
    latent_noise: bool = True

    def _given_ranks(self) -> tuple[list[int], bool]:
        """With a zero for "auto"; and whether they were given as a list."""
        is_list = isinstance(self.ranks, list | tuple | np.ndarray)
        given = self.ranks if is_list else [self.ranks]
        return [
            settings.whole_number("ranks", own, 1, settings.MOST_LATENTS, auto=not is_list) or 0 for own in given
        ], is_list

    def _local_ranks(self) -> list[int] | None:
        ranks, latent_noise = self._given_ranks()[0], settings.one_of("latent_noise", self.latent_noise, True, False)
        return [rank for rank in ranks if rank] if ranks and latent_noise and self.kernels is None else None

    def _setup(self, survey: Survey, Y: np.ndarray) -> LMCSetup:
        latent_noise = settings.one_of("latent_noise", self.latent_noise, True, False)
        kernels = settings.kernels("kernels", self.kernels, survey.data.X)
        ranks, is_list = self._given_ranks()
        if self.kernels is None:
            kernels *= len(ranks) if all(ranks) else _DEFAULT_KERNELS
        if not kernels or (is_list and len(ranks) != len(kernels)):
            raise ValueError(f"ranks lists {len(ranks)} ranks for {len(kernels)} kernels. Give one for each kernel.")
        pilots, notes = survey.pilots(kernels), []
        if self.kernels is None:
            pilots = _spread_out(pilots)
        if all(ranks):
            ranks *= len(kernels) // len(ranks)
            count = min(sum(ranks), Y.shape[1])
        else:
            count = survey.count_components(pilots[0].noise)
            notes.append(count_note(count, MOST_AUTOMATIC))
            # Each kernel takes every component where that stays exact and small; otherwise they share them out.
            is_small = len(kernels) * count <= min(LMC_JOINT_VALUES / len(Y), MOST_AUTOMATIC)
            shares = np.array_split(np.arange(count), len(kernels))
            ranks = [count if is_small else max(len(share), 1) for share in shares]
        components = np.split(np.arange(sum(ranks)) % max(count, *ranks), np.cumsum(ranks)[:-1])
        return LMCSetup(survey.data, survey.start(pilots, components, latent_noise), notes)


def _spread_out(pilots: list[Pilot]) -> list[Pilot]:
    """From long lengthscales to short, since equal kernels would stay equal."""
    shifts = _LOG_SCALE_STEP * ((len(pilots) - 1) / 2 - np.arange(len(pilots)))
    return [
        replace(pilot, kernel=pilot.kernel.at(pilot.kernel.parameters + shift))
        for pilot, shift in zip(pilots, shifts, strict=True)
    ]
