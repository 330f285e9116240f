"""Independent Gaussian processes, from their earlier kernels and levels."""

from copy import copy
from dataclasses import replace

import numpy as np

from mogp.algebra.prior import Features
from mogp.inference.independent import _EXACT_UP_TO, IndependentFit, Part
from mogp.inference.inducing import InducingRule
from mogp.inference.observations import Observations
from mogp.inference.start import Structure
from mogp.inference.warm.earlier import Earlier, levels_of
from mogp.inference.warm.families import cell_counts, nodeless_start
from mogp.inference.weights import WeightUpdate


class WarmIndependentFit(IndependentFit):
    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        earlier: Earlier,
        shared_noise: bool,
        num_inducing: int | None,
        tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        self._Y, self._data, self._inputs = Y, Observations.group(X, Y), np.unique(X, axis=0)
        self._tolerance, self._posterior, most = tolerance, earlier.posterior, num_inducing or _EXACT_UP_TO
        self._rule = InducingRule(rng.permutation(X), (most,), num_inducing is not None)
        self.is_exact = len(self._inputs) <= most

        priors = [part.weights.prior for part in self._posterior.parts]
        typical = priors[0].at(np.median([prior.parameters for prior in priors], 0))
        scales = self._posterior.prior_variances()[1]  # the constants' variances are 1 times these
        self._noise, self._scales = self._posterior.noise / earlier.ratio**2, scales / earlier.ratio**2
        levels = levels_of(self._noise, self._scales, cell_counts(self._data), shared_noise)
        structure = Structure((), shared_noise=shared_noise, num_inducing=num_inducing)
        self._start = nodeless_start(self._data, typical, levels, structure, rng)

    def _refitted(self, shared: WeightUpdate, outputs: np.ndarray, max_steps: int) -> tuple[Part, bool]:
        """From these outputs' own earlier kernel, under the pools of the shared fit."""
        prior = self._posterior.parts[np.bincount(self._posterior.owners[outputs]).argmax()].weights.prior
        precision = np.mean(self._scales[outputs] / self._noise[outputs], keepdims=True)
        begin, order = copy(shared), self._data.order
        begin.features = Features(self._rule.place(prior, precision), self._data.X)
        if shared.levels.pools is not None:
            begin.levels = replace(shared.levels, noise=self._noise[order], scale=self._scales[order])
        return super()._refitted(begin, outputs, max_steps)
