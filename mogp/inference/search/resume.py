"""A GPRN's sweeps from an earlier fit, in the same family and with the same corrections."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mogp.inference.dense.fit import dense_sweeps
from mogp.inference.lmc.fit import LMCState
from mogp.inference.search.calibration import Correction
from mogp.inference.search.network import NetworkState, lmc_sweeps
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import Report, TrialSweep
from mogp.inference.sparse.fit import SparseFit
from mogp.inference.sparse.start import Structure
from mogp.inference.warm.earlier import Earlier
from mogp.inference.warm.starts import dense_start, inducing_start, lmc_start, nodeless_start
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.lmc import MixingPosterior
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.wide import WidePosterior

_NESTED_SWEEPS = 2  # its kernel is fitted already, and only its noise and scale were lost


class WarmFit(NamedTuple):
    Y: np.ndarray
    data: Observations
    structure: Structure
    tolerance: float
    rng: np.random.Generator

    def resume(self, earlier: Earlier, report: Report) -> tuple[Iterator[NetworkState], Correction | None] | None:
        """None if the table has outgrown the earlier fit's family."""
        if isinstance(earlier.posterior, WidePosterior):
            narrow = earlier.posterior.columns(earlier.outputs)
            earlier = replace(earlier, posterior=narrow, outputs=np.arange(len(earlier.outputs)))
        calibrated = earlier.posterior if isinstance(earlier.posterior, Calibrated) else None
        sweeps = self._sweeps(replace(earlier, posterior=calibrated.posterior) if calibrated else earlier)
        if sweeps is None:
            return None
        return sweeps, self._correction(calibrated, report) if calibrated else None

    def _sweeps(self, earlier: Earlier) -> Iterator[NetworkState] | None:
        Y, data, structure, tolerance, rng = self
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

    def _correction(self, calibrated: Calibrated, report: Report) -> Correction:
        if calibrated.gaps != 1:
            return Correction(calibrated.gaps, in_gaps=True)
        if calibrated.nested_prior is None:
            return Correction(calibrated.new_rows, in_gaps=False)
        _, data, structure, tolerance, rng = self
        noise = float(np.median(calibrated.noise))
        noise_scale = NoiseScale.uniform(noise, len(data.order), structure.shared_noise)
        begin = nodeless_start(data, calibrated.nested_prior, noise_scale, structure, rng)
        for state in islice(SparseFit(data, begin, tolerance), _NESTED_SWEEPS):
            report(TrialSweep(state))
        return Correction(calibrated.new_rows, False, calibrated.nested_share, state.snapshot())
