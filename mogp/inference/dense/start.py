"""Where a structured fit sets out from: principal components, or an earlier fit."""

from dataclasses import dataclass, replace

import numpy as np

from mogp.inducing.prior import Features
from mogp.inducing.processes import Processes
from mogp.inference.dense.nodes import NodeUpdate, Weights
from mogp.inference.dense.processes import Factorised
from mogp.inference.dense.weights import Coupling, WeightUpdate
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.pilot import Pilot
from mogp.inference.sparse.inducing import InducingRule
from mogp.inference.sparse.start import Structure, inducing_rule, start, weight_prior
from mogp.linalg import ops
from mogp.linalg.backend import NUMPY


@dataclass(frozen=True)
class StructuredStart:
    weights: Weights
    rule: InducingRule
    own: Processes
    nodes: Processes


def from_components(
    data: Observations, structure: Structure, rng: np.random.Generator, pilot: Pilot
) -> StructuredStart:
    begin = start(data, replace(structure, mean_process=False), rng, pilot)
    assert begin.nodes is not None
    Y, seen = data.in_given_order()
    (P, N), Q, scores = Y.shape, len(structure.varying), np.asarray(begin.moments.mean)
    left = np.clip(1 - np.square(Y @ scores).sum(1) / seen.sum(1) ** 2, 0.05, 1.0)
    # Varying weights lose the race for the signal if the outputs' own processes start with any of it.
    variances = pilot.variance * left * (0.01 if any(structure.varying) else 1.0)
    noise = np.maximum(pilot.noise * left, 1e-6)
    own = Processes(data.X, seen, (pilot.kernel,) * P, np.log(variances), np.log(noise), 1.0, pooled=True)
    kernels, everywhere = (
        tuple(begin.nodes.bases[term.basis or 0].kernel for term in begin.nodes.terms),
        np.ones((Q, N), bool),
    )
    nodes = Processes(data.X, everywhere, kernels, begin.nodes.log_variances, begin.log_node_noise, 0.0, pooled=False)
    mean, precision = scores.T, Factorised(own).precision
    second = [[np.outer(a, b) for b in mean] for a in mean]
    coupling = Coupling(precision, ops.matvec(precision, Y), mean, second)
    # Likewise, variation starts as large as the constant that it is added to.
    largest = np.log(begin.weights.loadings().max(0))[[term.function for term in begin.weights.terms]]
    prior = begin.weights if structure.weight_kernel else replace(begin.weights, log_variances=largest)
    weights = Weights.of(WeightUpdate(Features(prior, data.X, NUMPY), coupling))
    return StructuredStart(weights, begin.weight_rule, own, nodes)


def from_fit(
    earlier: NodeUpdate, kept: np.ndarray, data: Observations, structure: Structure, rng: np.random.Generator
) -> StructuredStart:
    """The nodes numbered in `kept`, with weights that vary as in `structure`. The table may have more cells now."""
    old, nodes, X = earlier.coupling, earlier.nodes.processes, data.X
    shares = np.maximum(np.square(earlier.weight_functions[:, kept]).mean((0, 2)), 1e-6)
    prior, limits = weight_prior(replace(structure, mean_process=False), None, shares, X)
    rule, known = inducing_rule(X, structure, limits, rng), earlier.weights.features.prior
    if prior.bases and known.bases:  # what was learned about the variation still holds
        learned = {
            (term.function, term.basis): value for term, value in zip(known.terms, known.log_variances, strict=True)
        }
        values = zip(prior.terms, prior.log_variances, strict=True)
        log_variances = np.array([learned.get((kept[term.function], term.basis), fresh) for term, fresh in values])
        prior = replace(prior, bases=known.bases, log_variances=log_variances)
    coupling = old._replace(mean=old.mean[kept], second=[[old.second[j][k] for k in kept] for j in kept])
    update = WeightUpdate(Features(rule.place(prior, coupling.weight_precision()), X, NUMPY), coupling)
    nodes = replace(
        nodes,
        seen=nodes.seen[kept],
        kernels=tuple(nodes.kernels[j] for j in kept),
        log_variances=nodes.log_variances[kept],
        log_noise=nodes.log_noise[kept],
    )
    return StructuredStart(
        Weights.of(update), rule, replace(earlier.own.processes, seen=data.in_given_order()[1]), nodes
    )
