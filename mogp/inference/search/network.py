"""Fits a GPRN of a given structure, in whichever variational solver suits the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mogp.inference.dense.fit import dense_sweeps
from mogp.inference.dense.nodes import DenseState
from mogp.inference.dense.start import from_components, from_fit
from mogp.inference.lmc.fit import LMCFit, LMCState
from mogp.inference.lmc.model import LMCModel
from mogp.inference.lmc.start import Survey
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot
from mogp.inference.sparse.fit import SparseFit, SparseState
from mogp.inference.sparse.start import SparseStart, Structure, inducing_rule, start
from mogp.inference.sparse.weights import WeightUpdate
from mogp.inference.warm import from_trial
from mogp.posteriors.base import Posterior

NetworkState = SparseState | DenseState | LMCState
_RACING_OUTPUTS, _DORMANT = 3, 1e-6
_USAGE_ROWS = 200
_MOST_ROUGH_SWEEPS = 12
_SWEEPS_TO_SHOW_VARIATION = 3
_GAINS_TO_COME = 2.0  # as a multiple of the last sweep's; they usually halve each time


def usage(state: NetworkState, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes the outputs use, and which have weights that vary."""
    if isinstance(state, LMCState):
        return np.ones(state.num_latents, bool), np.zeros(state.num_latents, bool)
    return state.posterior().weights.usage(X[:: 1 + len(X) // _USAGE_ROWS], state.num_latents)


def final_posterior(state: NetworkState, structure: Structure) -> Posterior:
    """Without nodes, a last solve on more points costs little. If most inputs are points, it takes them all."""
    if not isinstance(state, SparseState) or state.nodes or structure.num_inducing:
        return state.posterior()
    weights = state.weights
    data, prior, noise_scale = weights.data, weights.features.prior, weights.noise_scale
    if 2 * sum(prior.sizes) >= len(data.X):
        weights = weights.exact(noise_scale)
    elif len(data.sizes) == 1:
        rule = inducing_rule(data.X, structure, [structure.most_points], np.random.default_rng(0)).finer()
        prior = rule.place(prior, noise_scale.mean_ratio)
        weights = WeightUpdate(data, data.features(prior, noise_scale.noise), weights.nodes, noise_scale, None)
    return SparseState(weights, None).posterior()


def lmc_sweeps(
    data: Observations, begin: LMCModel, structure: Structure, tolerance: float, rng: np.random.Generator
) -> Iterator[LMCState]:
    for state in LMCFit(data, begin, structure.num_inducing, tolerance, rng, most_points=structure.most_points):
        yield state
    yield state.finished()


@dataclass(frozen=True)
class Fitter:
    """Each method starts one solver on `data`, and returns an iterator over its sweeps."""

    data: Observations
    pilot: Pilot
    tolerance: float
    rng: np.random.Generator

    def sparse(self, structure: Structure) -> Iterator[SparseState]:
        return iter(SparseFit(self.data, start(self.data, structure, self.rng, self.pilot), self.tolerance))

    def sparse_given(self, structure: Structure) -> Iterator[SparseState]:
        """With very few outputs the mean processes win the race for the signal, so a second start has them dormant."""
        begin = start(self.data, structure, self.rng, self.pilot)
        if not 1 < len(self.data.order) <= _RACING_OUTPUTS or not (structure.mean_process and any(structure.varying)):
            return iter(SparseFit(self.data, begin, self.tolerance))
        is_mean = [term.function == 0 and term.learned for term in begin.weights.terms]
        dormant = replace(
            begin.weights, log_variances=begin.weights.log_variances + np.log(_DORMANT) * np.array(is_mean)
        )
        starts = begin, replace(begin, weights=dormant)

        def early_bound(trial: SparseStart) -> float:  # no state is kept, since each holds the features of all rows
            sweeps = islice(SparseFit(self.data, trial, self.tolerance), _SWEEPS_TO_SHOW_VARIATION)
            return max(np.nan_to_num(state.bound, nan=-np.inf) for state in sweeps)

        return iter(SparseFit(self.data, max(starts, key=early_bound), self.tolerance))

    def from_trial(
        self, structure: Structure, trial: SparseState, used: np.ndarray, Y: np.ndarray
    ) -> Iterator[SparseState]:
        """From a fit to some of the rows of Y, which holds some of the outputs."""
        begin = from_trial(start(self.data, structure, self.rng, self.pilot), trial, used, self.data.X, Y)
        return iter(SparseFit(self.data, begin, self.tolerance))

    def slfm(self, structure: Structure) -> Iterator[LMCState]:
        """Constant, point-estimated weights and no mean process: the semiparametric latent factor model.

        A structure with no nodes gets as many as the table has components above the noise.
        """
        survey = Survey(self.data, self.rng)
        pilots = survey.pilots(structure.node_kernels)
        count = len(structure.varying) or survey.count_components(pilots[0].noise)
        begin = survey.start(pilots * count, [[q] for q in range(count)], node_noise=True)
        return lmc_sweeps(self.data, begin, structure, self.tolerance, self.rng)

    def dense_from_components(self, structure: Structure) -> Iterator[DenseState]:
        return dense_sweeps(self.data, from_components(self.data, structure, self.rng, self.pilot), self.tolerance)

    def dense_from_fit(self, earlier: DenseState, kept: np.ndarray, structure: Structure) -> Iterator[DenseState]:
        return dense_sweeps(self.data, from_fit(earlier, kept, self.data, structure, self.rng), self.tolerance)

    def _varies(self, state: DenseState) -> bool:
        used, varies = usage(state, self.data.X)
        return bool(varies[used].any())

    def while_varying(self, structure: Structure, to_beat: float) -> Iterator[DenseState]:
        """A fresh fit, given up if its weights stop varying or its ELBO is levelling off short of `to_beat`.

        Going on from a constant fit would be cheaper, but its mean processes never give back the signal that they hold.
        """
        previous = -np.inf
        for done, state in enumerate(self.dense_from_components(structure), 1):
            yield state
            within_reach, previous = state.bound + _GAINS_TO_COME * (state.bound - previous), state.bound
            if done >= _SWEEPS_TO_SHOW_VARIATION and (within_reach < to_beat or not self._varies(state)):
                return

    def dense(self, structure: Structure) -> Iterator[DenseState]:
        """Tries a constant and a varying start, since variation can crowd out weak nodes, and goes on from one."""
        if not (structure.weight_offset and any(structure.varying)):
            yield from self.dense_from_components(structure)
            return
        rough, count = replace(self, tolerance=3 * self.tolerance), len(structure.varying)
        for constant in islice(
            rough.dense_from_components(replace(structure, varying=(False,) * count)), _MOST_ROUGH_SWEEPS
        ):
            yield constant
        for varying in islice(rough.while_varying(structure, constant.bound), _MOST_ROUGH_SWEEPS):
            yield varying
        # Without variation, a higher ELBO only shows more sweeps, which overfit a small table's many kernels.
        better = varying if varying.bound > constant.bound and self._varies(varying) else constant
        learned = replace(structure, weight_kernel=varying.weights.features.prior.bases[0].kernel)
        yield from self.dense_from_fit(better, np.arange(count), learned)
