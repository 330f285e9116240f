"""Corrects a posterior's predictions as held-out errors ask: the variances by a factor, the means by blending."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mogp.inducing.prior import Prior
from mogp.inducing.readout import Readout
from mogp.inference.search.holdout import Losses
from mogp.inference.sparse.snapshot import Snapshot
from mogp.linalg.low_rank import LowRank
from mogp.posteriors.cells import Cells
from mogp.posteriors.draws import Streams
from mogp.posteriors.network import NetworkPosterior
from mogp.posteriors.predictive import Component, Posterior, Sampler, chunks, marginal_cost, of_outputs, write_marginals

# How far off the log variances are expected to be, before any evidence: the structured family is close to exact.
_EXPECTED_ERROR = {True: 0.15, False: 0.5}
_NARROWEST = 0.5  # held-out rows are easier than some that will come, and too narrow is the worse mistake
_SHARE_SPREAD = 0.25  # of the nested model's best share around a half, before any evidence
_WORTH_BLENDING = 0.005  # the expected fall in squared error, as a share of it


def nested_share(own: Losses, halfway: Losses, nested: Losses, relevance: float) -> float:
    """The share of the nested model in the best blend of means, drawn towards a half as far as it is uncertain.

    Squared error is a parabola in the share, and the three losses are its values at 0, ½ and 1.
    """
    curvature = 2 * (own.squares + nested.squares) - 4 * halfway.squares
    lead = 0.5 * (own.squares - nested.squares)
    if not curvature.sum() > 0:
        return 0.0
    shift = lead.sum() / curvature.sum()
    doubt = np.square(lead - shift * curvature).sum() / curvature.sum() ** 2 + 1 / len(lead) ** 2
    share = float(np.clip(0.5 + relevance * shift / (1 + doubt / _SHARE_SPREAD**2), 0.0, 1.0))
    return share if share**2 * curvature.sum() > _WORTH_BLENDING * own.squares.sum() else 0.0


def variance_factor(losses: Losses, is_structured: bool, in_gaps: bool = False) -> float:
    """The mean squared standardised error, drawn towards 1 as far as it is uncertain."""
    mean = max(losses.standardised.sum() / losses.cells.sum(), 1e-3)
    spread = np.square(losses.standardised / mean - losses.cells).sum() / losses.cells.sum() ** 2
    doubt = max(spread, 2 / losses.cells.sum()) + 1 / len(losses.cells) ** 2
    trust = 1 / (1 + doubt / _EXPECTED_ERROR[is_structured] ** 2)
    factor = float(mean**trust)
    if not np.isfinite(factor):
        return 1.0
    # A few calm runs cannot vouch for the real gaps, so those are never narrowed, and get a standard error more.
    return max(factor, 1.0) * float(np.exp(np.sqrt(trust * doubt))) if in_gaps else max(factor, _NARROWEST)


@dataclass(frozen=True)
class Calibrated:
    """Covariances are multiplied by one factor at new rows, and by another in the training table's gaps.

    At new rows, `nested_share` of each mean is that of a fit without nodes.
    """

    posterior: Posterior
    new_rows: float
    gaps: float
    nested_share: float = 0.0
    nested_prior: Prior | None = None
    nested_means: np.ndarray | None = None  # of its coefficients [P, R]

    @classmethod
    def blended(cls, posterior: Posterior, factors: tuple[float, float], share: float, nested: Posterior) -> Self:
        assert isinstance(nested, NetworkPosterior)
        return cls(posterior, *factors, share, nested.weights.prior, nested.weights.means)

    @property
    def row_cost(self) -> int:
        return self.posterior.row_cost

    @property
    def noise(self) -> np.ndarray:
        return self.posterior.noise * self.new_rows

    def components(self) -> list[Component]:
        return self.posterior.components()

    def columns(self, outputs: np.ndarray) -> Self | None:
        if (own := of_outputs(self.posterior, outputs)) is None:
            return None
        return replace(
            self, posterior=own, nested_means=None if self.nested_means is None else self.nested_means[outputs]
        )

    @cached_property
    def _nested(self) -> tuple[Readout, np.ndarray]:
        assert self.nested_prior is not None and self.nested_means is not None
        readout = Readout(self.nested_prior)
        return readout, readout.all_folded(self.nested_means.T)

    def _factors(self, known: np.ndarray) -> np.ndarray:
        return np.where(known < 0, self.new_rows, self.gaps)

    def _blend(self, X: np.ndarray, known: np.ndarray, out: Cells) -> None:
        """Moves the means, which are there already."""
        if self.nested_prior is not None:
            (readout, means), nested = self._nested, out._replace(mean=np.empty(out.mean.shape))
            nested.put_means(readout.columns(X)[:, readout.reads[0]], means)
            out.mean[:] += (nested.mean - out.mean) * (self.nested_share * (known < 0)[:, None])

    def rows(self, X: np.ndarray, known: np.ndarray, noise: bool) -> LowRank:
        rows = self.posterior.rows(X, known, noise).widened(self._factors(known))
        self._blend(X, known, Cells(mean := np.array(rows.mean), None))
        return rows._replace(mean=mean)

    def write_marginals(self, X: np.ndarray, known: np.ndarray, noise: bool, out: Cells) -> None:
        write_marginals(self.posterior, X, known, noise, Cells(*out[:-1], out.variance_scale * self.new_rows))
        self._blend(X, known, out)
        if out.variance is not None and known.max() >= 0:
            out.variance[known >= 0] *= self.gaps / self.new_rows

    @property
    def marginal_cost(self) -> int:
        return marginal_cost(self.posterior)

    def signal_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.signal_covariance(X)

    def noise_covariance(self, X: np.ndarray) -> LowRank:
        return self.posterior.noise_covariance(X).widened(self.new_rows)

    def sampler(self, X: np.ndarray, known: np.ndarray, streams: Streams) -> Sampler:
        draw = self.posterior.sampler(X, known, streams)
        if self.new_rows == self.gaps == 1 and self.nested_prior is None:
            return draw
        stretch, shift = np.sqrt(self._factors(known))[:, None], np.empty((len(X), len(self.noise)))
        for rows in chunks(len(X), self.marginal_cost):
            write_marginals(self.posterior, X[rows], known[rows], True, out := Cells(shift[rows], None))
            stretched_mean = stretch[rows] * out.mean
            self._blend(X[rows], known[rows], out)
            shift[rows] -= stretched_mean

        def stretched(count: int) -> tuple[np.ndarray, np.ndarray]:
            signal, noisy = (np.asarray(own) * stretch[:, None] + shift[:, None] for own in draw(count))
            return signal, noisy

        return stretched


@dataclass(frozen=True)
class Correction:
    """Nodes are chosen for the joint density, and on a complete table they do little for the means.

    The errors of a fit without them differ, so a blend of the two fits' means usually beats both.
    """

    factor: float
    in_gaps: bool  # or else at new rows
    share: float = 0.0
    nested: Snapshot | None = None

    @property
    def factors(self) -> tuple[float, float]:
        return (1.0, self.factor) if self.in_gaps else (self.factor, 1.0)

    def explain(self) -> list[str]:
        where = "in gaps" if self.in_gaps else "at new rows"
        notes = [f"Variances {where} are multiplied by {self.factor:.3g} to match the held-out errors."]
        return notes + [f"Means {where} are {self.share:.0%} those of a fit without nodes."] * bool(self.share)
