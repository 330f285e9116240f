"""Independent Gaussian processes, from their earlier kernels and noise and scale."""

from dataclasses import replace

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.plan import Plan
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.sparse.independent import IndependentFit
from mogp.inference.sparse.inducing import InducingRule
from mogp.inference.sparse.start import SparseStart, Structure
from mogp.inference.sparse.weights import WeightUpdate
from mogp.inference.warm.earlier import Earlier, noise_scale_of
from mogp.inference.warm.starts import cell_counts, nodeless_start


class WarmIndependentFit(IndependentFit):
    """Differs only in where it starts."""

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        plan: Plan,
        structure: Structure,
        tolerance: float,
        rng: np.random.Generator,
        earlier: Earlier,
    ) -> None:
        self._earlier = earlier.posterior
        scales = self._earlier.prior_variances()[1]  # the constants' variances are 1 times these
        self._noise, self._scales = self._earlier.noise / earlier.ratio**2, scales / earlier.ratio**2
        super().__init__(X, Y, plan, structure, tolerance, rng)

    def _shared_start(self, data: Observations, structure: Structure, rng: np.random.Generator) -> SparseStart:
        priors = [part.weights.prior for part in self._earlier.parts]
        typical = priors[0].at(np.median([prior.parameters for prior in priors], 0))
        noise_scale = noise_scale_of(self._noise, self._scales, cell_counts(data), structure.shared_noise)
        return nodeless_start(data, typical, noise_scale, structure, rng)

    def _own_start(self, shared: WeightUpdate, outputs: np.ndarray, rule: InducingRule) -> tuple[Prior, NoiseScale]:
        """These outputs' own earlier kernel and noise and scale, under the pools of the shared fit."""
        prior = self._earlier.parts[np.bincount(self._earlier.owners[outputs]).argmax()].weights.prior
        precision = np.mean(self._scales[outputs] / self._noise[outputs], keepdims=True)
        noise_scale, order = shared.noise_scale, shared.data.order
        if noise_scale.pools is not None:
            noise_scale = replace(noise_scale, noise=self._noise[order], scale=self._scales[order])
        return rule.place(prior, precision), noise_scale
