"""A plain model of outputs that are seldom observed, such as a daily sample beside hourly sensors.

It is a regression on the other outputs, whose residuals are an autoregression along the rows. It serves twice:

- A sweep moves an output's prior only by about the share of it that is seen. Started from straight lines, a thin
  output would stay as smooth as they are, and unrelated to the others. So it starts from a draw of this model.
- A few values leave that prior unsure, which the solver's variances do not allow for. Here it is integrated out.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax
from sklearn.utils.extmath import randomized_svd

from mogp.inference.shared.scale_mixture import ScaleMixture

_THIN_SHARE = 0.25  # of the steps between rows with any value, at both ends of which an output is seen
_MOST_REGRESSORS, _PROBES = 8, 200
_ENOUGH_VALUES = 100  # with which the solver's own variances count as much as this model's


class _Autoregression(NamedTuple):
    """The posterior for one decay of the autoregression."""

    decay: float
    fit: ScaleMixture

    @classmethod
    def of(cls, rows: np.ndarray, regressors: np.ndarray, values: np.ndarray, decay: float) -> Self:
        kept, both = np.exp(-decay * np.diff(rows, prepend=-np.inf))[:, None], np.column_stack([regressors, values])
        innovations = (both - kept * np.roll(both, 1, 0)) / np.sqrt(1 - kept**2)
        return cls(decay, ScaleMixture.of(innovations, np.log(1 - kept**2).sum(), 1.0))

    def _bridged(self, rows: np.ndarray, values: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means [M, C] of unit autoregressions with these values [N, C], and variances [M]. Two values settle each."""
        places, values = np.r_[-np.inf, rows, np.inf], np.pad(values, [(1, 1), (0, 0)])
        after = np.searchsorted(places, at)
        a, b = (np.exp(-self.decay * np.abs(at - places[side]))[:, None] for side in (after - 1, after))
        means = (a * (1 - b**2) * values[after - 1] + b * (1 - a**2) * values[after]) / (1 - (a * b) ** 2)
        return means, ((1 - a**2) * (1 - b**2) / (1 - (a * b) ** 2))[:, 0]

    def draw(self, rows: np.ndarray, regressors: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[N], through y at the `rows`, by Matheron's rule."""
        shocks = np.sqrt(self.fit.variance) * rng.normal(size=len(y))
        shocks[1:] *= np.sqrt(-np.expm1(-2 * self.decay))
        path = regressors @ self.fit.coefficients + lfilter([1], [1, -np.exp(-self.decay)], shocks)
        return path + self._bridged(rows, (y - path)[rows, None], np.arange(len(y)))[0][:, 0]

    def squared_errors(self, rows: np.ndarray, regressors: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Those to be expected of the guesses y[at]."""
        both = np.column_stack([regressors, y])
        bridged, shares = self._bridged(rows, both[rows], at)
        return self.fit.squared_errors(both[at] - bridged, shares)


def _regressions(rows: np.ndarray, regressors: np.ndarray, y: np.ndarray) -> list[_Autoregression]:
    return [_Autoregression.of(rows, regressors[rows], y[rows], decay) for decay in np.geomspace(0.1 / len(y), 10, 16)]


def _thin_outputs(table: np.ndarray, is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their positions, and their regressors [N, K]: a constant, and the other outputs' principal components."""
    is_seen, regressors = ~is_missing[~is_missing.all(1)], np.ones((len(table), 1))
    is_thin = (is_seen[1:] & is_seen[:-1]).mean(0) < _THIN_SHARE
    if is_thin.any() and not is_thin.all():
        axes, sizes, _ = randomized_svd(table[:, ~is_thin].astype(float), _MOST_REGRESSORS, random_state=0)
        regressors = np.column_stack([regressors, axes * sizes / np.linalg.norm(sizes) * np.sqrt(len(table))])
    return np.flatnonzero(is_thin), regressors


def with_thin_outputs_drawn(guessed: np.ndarray, is_missing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of a table [N, P] with a rough guess in each gap."""
    (outputs, regressors), table = _thin_outputs(guessed, is_missing), guessed.copy()
    for output in outputs:
        data = np.flatnonzero(~is_missing[:, output]), regressors, guessed[:, output]
        table[:, output] = max(_regressions(*data), key=lambda model: model.fit.log_evidence).draw(*data, rng)
    return table


def gap_inflations(filled: np.ndarray, variances: np.ndarray, usual: float) -> np.ndarray:
    """[P]: the `usual` factor on the gaps' variances [N, P], raised for thin outputs to the errors expected here."""
    (outputs, regressors), factors = _thin_outputs(filled, variances > 0), np.full(filled.shape[1], usual)
    for output in outputs:
        rows, gaps = np.flatnonzero(variances[:, output] == 0), np.flatnonzero(variances[:, output])
        data, probes = (rows, regressors, filled[:, output]), gaps[:: len(gaps) // _PROBES + 1]
        models = _regressions(*data)
        weights = softmax([model.fit.log_evidence for model in models])
        expected = weights @ [model.squared_errors(*data, probes) for model in models]
        shortfall = max(np.mean(expected / variances[probes, output]) / usual, 1.0)
        factors[output] *= shortfall ** (1 / (1 + (len(rows) / _ENOUGH_VALUES) ** 2))
    return factors
