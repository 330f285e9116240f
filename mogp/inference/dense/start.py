"""Where a dense fit sets out from: principal components, or an earlier fit."""

from dataclasses import dataclass, replace

import numpy as np

from mogp.inducing.prior import Features
from mogp.inducing.processes import Processes
from mogp.inference.dense.nodes import DenseState, DenseWeights
from mogp.inference.dense.precisions import Precisions
from mogp.inference.dense.weights import Coupling, DenseWeightUpdate
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot
from mogp.inference.sparse.inducing import InducingRule
from mogp.inference.sparse.start import Structure, inducing_rule, start, weight_prior
from mogp.linalg.backend import NUMPY


@dataclass(frozen=True)
class DenseStart:
    weights: DenseWeights
    rule: InducingRule
    mean_processes: Processes
    nodes: Processes


def from_components(data: Observations, structure: Structure, rng: np.random.Generator, pilot: Pilot) -> DenseStart:
    begin = start(data, replace(structure, mean_process=False), rng, pilot)
    assert begin.nodes is not None
    Y, seen = data.in_given_order()
    shrunk = Y / (1 + data.sites.variances.T) if data.sites else Y
    (P, N), Q, scores = Y.shape, len(structure.varying), np.asarray(begin.moments.mean)
    unexplained = np.clip(1 - np.square(shrunk @ scores).sum(1) / seen.sum(1) ** 2, 0.05, 1.0)
    # Varying weights lose the race for the signal if the mean processes start with any of it.
    variances = pilot.variance * unexplained * (0.01 if any(structure.varying) else 1.0)
    noise = np.maximum(pilot.noise * unexplained, 1e-6)
    outputs = Processes(data.X, seen, (pilot.kernel,) * P, np.log(variances), np.log(noise), 1.0, pooled=True)
    kernels = tuple(begin.nodes.bases[term.basis or 0].kernel for term in begin.nodes.terms)
    logs = begin.nodes.log_variances, begin.log_node_noise
    nodes = Processes(data.X, np.ones((Q, N), bool), kernels, *logs, 0.0, pooled=False)
    outputs = replace(outputs, site_variances=data.sites.variances.T) if data.sites else outputs
    coupling = Coupling.of_known_nodes(Y, Precisions(outputs), scores.T)
    # Likewise, variation starts as large as the constant that it is added to.
    largest = np.log(begin.weights.loadings().max(0))[[term.function for term in begin.weights.terms]]
    prior = begin.weights if structure.weight_kernel else replace(begin.weights, log_variances=largest)
    weights = DenseWeights.of(DenseWeightUpdate(Features(prior, data.X, NUMPY), coupling))
    return DenseStart(weights, begin.weight_rule, outputs, nodes)


def from_fit(
    earlier: DenseState, kept: np.ndarray, data: Observations, structure: Structure, rng: np.random.Generator
) -> DenseStart:
    """The nodes numbered in `kept`, with weights that vary as in `structure`. The table may have more cells now."""
    coupling, nodes, X = earlier.coupling(kept), earlier.nodes.processes, data.X
    shares = np.maximum(np.square(earlier.collapsed.weights.mean[kept]).mean((1, 2)), 1e-6)
    prior, limits = weight_prior(replace(structure, mean_process=False), None, shares, X)
    rule, known = inducing_rule(X, structure, limits, rng), earlier.weights.features.prior
    if prior.bases and known.bases:  # what was learned about the variation still holds
        learned = {
            (term.function, term.basis): value for term, value in zip(known.terms, known.log_variances, strict=True)
        }
        values = zip(prior.terms, prior.log_variances, strict=True)
        log_variances = np.array([learned.get((kept[term.function], term.basis), fresh) for term, fresh in values])
        prior = replace(prior, bases=known.bases, log_variances=log_variances)
    update = DenseWeightUpdate(Features(rule.place(prior, coupling.weight_precision()), X, NUMPY), coupling)
    nodes = replace(
        nodes,
        seen=nodes.seen[kept],
        kernels=tuple(nodes.kernels[j] for j in kept),
        log_variances=nodes.log_variances[kept],
        log_noise=nodes.log_noise[kept],
    )
    return DenseStart(
        DenseWeights.of(update), rule, replace(earlier.outputs.processes, seen=data.in_given_order()[1]), nodes
    )
