"""A GPRN's sweeps from an earlier fit, in the same family and with the same corrections."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inference.averaged.stack import fit_stack
from mogp.inference.dense.fit import dense_sweeps
from mogp.inference.lmc.fit import LMCState
from mogp.inference.search.calibration import Correction
from mogp.inference.search.network import NetworkState, final_posterior, lmc_sweeps
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import run
from mogp.inference.sparse.fit import SparseFit
from mogp.inference.sparse.start import Structure
from mogp.inference.warm import Earlier, dense_start, inducing_start, lmc_start, nodeless_start
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.lmc import MixingPosterior
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.stacked import StackedPosterior
from mogp.posteriors.wide import WidePosterior

_MEMBER_SWEEPS = 20


class WarmFit(NamedTuple):
    X: np.ndarray
    Y: np.ndarray
    data: Observations
    structure: Structure
    tolerance: float
    rng: np.random.Generator

    def resume(self, earlier: Earlier) -> tuple[Iterator[NetworkState], Correction | None] | None:
        """None if the table has outgrown the earlier fit's family."""
        if isinstance(earlier.posterior, WidePosterior):
            narrow = earlier.posterior.columns(earlier.outputs)
            earlier = replace(earlier, posterior=narrow, outputs=np.arange(len(earlier.outputs)))
        if not isinstance(calibrated := earlier.posterior, Calibrated):
            return (sweeps, None) if (sweeps := self._sweeps(earlier)) else None
        average, factors = calibrated.posterior, (calibrated.new_rows, calibrated.gaps)
        if calibrated.nested_prior is not None:
            sweeps = self._sweeps(replace(earlier, posterior=average))
            return (sweeps, self._with_nested(calibrated, calibrated.nested_prior)) if sweeps else None
        if not isinstance(average, AveragedPosterior):
            average = AveragedPosterior((average,), np.ones((1, len(average.noise))), 0)
        network, *others = (replace(earlier, posterior=member) for member in average.members)
        sweeps, refits = self._sweeps(network), [refit for member in others if (refit := self._refitted(member))]
        if sweeps is None or len(refits) < len(others) or (others and self.structure.inducing_only):
            return None
        return sweeps, Correction(factors, average.weights, average.lead, tuple(refits))

    def _with_nested(self, calibrated: Calibrated, prior: Prior) -> Correction:
        """The fit without nodes has kept its kernel, but not its noise and scale."""
        (*_, data, structure, tolerance, rng), share = self, calibrated.nested_share
        noise_scale = NoiseScale.uniform(float(np.median(calibrated.noise)), len(data.order), structure.shared_noise)
        *_, state = islice(SparseFit(data, nodeless_start(data, prior, noise_scale, structure, rng), tolerance), 2)
        weights = np.outer([1 - share, share], np.ones(len(data.order)))
        return Correction((calibrated.new_rows, calibrated.gaps), weights, 0, (state.posterior(),), state.snapshot())

    def _refitted(self, member: Earlier) -> Posterior | None:
        if isinstance(old := member.posterior, StackedPosterior):
            stack = fit_stack(list(old.kernels), self.X, self.Y, old.scale is not None)
            return stack.posterior if stack else None
        sweeps = self._sweeps(member)
        return final_posterior(run(sweeps, _MEMBER_SWEEPS, lambda _: None)[0], self.structure) if sweeps else None

    def _sweeps(self, earlier: Earlier) -> Iterator[NetworkState] | None:
        _, Y, data, structure, tolerance, rng = self
        match earlier.posterior:
            case NetworkPosterior():
                return iter(SparseFit(data, inducing_start(earlier, Y, data, structure, rng), tolerance))
            case DensePosterior(mean=nodes) if len(nodes) <= structure.dense_nodes:
                return dense_sweeps(data, dense_start(earlier, data, structure, rng), tolerance)
            case MixingPosterior() if not structure.inducing_only:
                return self._slfm(earlier)
        return None

    def _slfm(self, earlier: Earlier) -> Iterator[LMCState]:
        return lmc_sweeps(self.data, lmc_start(earlier, self.data), self.structure, self.tolerance, self.rng)
