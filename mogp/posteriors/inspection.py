"""Looks inside a posterior of any kind: its nodes and weights at given inputs."""

from typing import Any, NamedTuple

import numpy as np

from mogp.kernels.convolved import stack_classes
from mogp.posteriors.average import Average
from mogp.posteriors.averaged import AveragedPosterior
from mogp.posteriors.base import Posterior, chunks
from mogp.posteriors.calibrated import Calibrated
from mogp.posteriors.dense import DensePosterior
from mogp.posteriors.lmc import ConvolvedPosterior, MixingPosterior
from mogp.posteriors.local import LocalPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.placed import PlacedPosterior

_FEWEST_DRAWS = 8
_ROW_COST = 20_000  # beyond it a mixture takes so few rows at a time that it does little but factorise kernels


class Network(NamedTuple):
    node_means: np.ndarray  # [N, Q]
    node_variances: np.ndarray  # [N, Q]
    weights: np.ndarray  # means [N, Q, K], of standardised outputs


def thinned(posterior: Posterior) -> Posterior:
    """A sampled network of many outputs with fewer of its draws; anything else as it is."""
    if not isinstance(posterior, Mixture) or isinstance(posterior, Average) or posterior.row_cost <= _ROW_COST:
        return posterior
    step = min(posterior.row_cost // _ROW_COST, len(posterior.draws) // _FEWEST_DRAWS)
    return posterior.of_draws(range(0, len(posterior.draws), max(step, 1)))


def _core(posterior: Any, outputs: np.ndarray) -> tuple[Any, np.ndarray]:
    """Draws differ by rotations and flips of the nodes, so one of them stands for a mixture."""
    if isinstance(posterior, Mixture):
        posterior = next(posterior.parts())[0]
    if posterior.is_compact:
        posterior, outputs = posterior.columns(outputs), np.arange(len(outputs))
    posterior = posterior.posterior if isinstance(posterior, Calibrated) else posterior
    return posterior.members[0] if isinstance(posterior, AveragedPosterior) else posterior, outputs


def num_nodes(posterior: Posterior) -> int:
    return sum(part.kind == "node" for part in posterior.components())


def _nodes(posterior: Any, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(posterior, DensePosterior):
        kappa, residual, _ = posterior.node_regressions(X)
        Q, N = posterior.mean.shape
        covariances = np.einsum("qnqm->qnm", posterior.covariance.reshape(Q, N, Q, N))
        return np.einsum("qtn,qn->tq", kappa, posterior.mean), residual + ((kappa @ covariances) * kappa).sum(2).T
    if isinstance(posterior, ConvolvedPosterior):  # as the first output sees them, through its own blur
        count = int(posterior.classes.max()) + 1
        X = stack_classes(X, count)[posterior.classes[0] :: count]
    mean, covariance = posterior.nodes.moments(X)
    return mean, np.einsum("nqq->nq", covariance)


def _network(core: Any, X: np.ndarray, outputs: np.ndarray) -> Network:
    if isinstance(core, LocalPosterior):
        mean, variance, weights = core.network(X)
        return Network(mean, variance, weights[..., outputs])
    mean, variance = _nodes(core, X)
    if isinstance(core, MixingPosterior):
        return Network(mean, np.maximum(variance, 0.0), np.tile(core.weights[outputs].T, (len(mean), 1, 1)))
    return Network(mean, np.maximum(variance, 0.0), core.weights.at(X)[:, -mean.shape[1] :, outputs])


def network(posterior: Posterior, X: np.ndarray, outputs: np.ndarray) -> Network:
    """The nodes at X, and their weights in K of the modelled outputs. The posterior must have nodes."""
    if isinstance(posterior, PlacedPosterior):
        lenders = np.unique((lent := posterior.matrix[:, outputs]).nonzero()[0])
        theirs = network(posterior.posterior, X, lenders)
        return theirs._replace(weights=theirs.weights @ lent[lenders].toarray())
    core, outputs = _core(posterior, outputs)
    parts = (_network(core, X[rows], outputs) for rows in chunks(len(X), core.row_cost))
    return Network(*map(np.concatenate, zip(*parts, strict=True)))
