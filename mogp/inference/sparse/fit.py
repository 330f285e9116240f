"""The sparse solver: coordinate ascent on the ELBO, by the weights and the nodes in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mogp.inducing.prior import Features
from mogp.inference.shared.ascent import Ascent
from mogp.inference.shared.noise_scale import NoiseScale
from mogp.inference.shared.observations import Observations
from mogp.inference.shared.progress import elbo_terms
from mogp.inference.sparse.memory import SweepSize
from mogp.inference.sparse.nodes import NodeUpdate, needs_joint_covariance
from mogp.inference.sparse.pooled import weight_update
from mogp.inference.sparse.reweighing import reweighed
from mogp.inference.sparse.snapshot import Snapshot
from mogp.inference.sparse.start import SparseStart
from mogp.inference.sparse.weights import WeightUpdate
from mogp.linalg import ops
from mogp.posteriors.moments import Moments
from mogp.posteriors.network import NetworkPosterior, WeightPosterior

_NODE_STEPS = 2
_WEIGHT_STEPS = 2


def elbo(weights: WeightUpdate, nodes: NodeUpdate | None) -> float:
    """E_q log p(Y | W, f̂) - Σ_i KL(q(v_i) ‖ p(v_i)) - KL(q(f̂, u) ‖ p(f̂, u)), plus the hyperparameters' log priors.

    The weights were updated under the nodes' earlier moments q₀, and with each q(v_i) at its optimum the first two
    terms are Σ_i L_i, the collapsed ELBOs of P linear regressions. In the nodes, the first term is a Gaussian site
    t_n(f̂_n) on each row. The nodes' optimum is q ∝ p(f̂, u) exp Σ_n t_n, whose normaliser is Z. So

        ELBO = Σ_i L_i + log Z - E_q₀ Σ_n t_n.
    """
    of_weights = float(weights.fit.elbos.sum()) + weights.log_prior + weights.data.log_scale
    if nodes is None:
        return of_weights
    return of_weights + nodes.log_normaliser + nodes.log_prior - float(nodes.sites.expectation(weights.nodes))


@dataclass(frozen=True)
class SparseState:
    """q and the hyperparameters after a sweep."""

    weights: WeightUpdate
    nodes: NodeUpdate | None

    def snapshot(self) -> Snapshot:
        weights, nodes = self.weights, self.nodes
        of_nodes = (nodes.features.prior, nodes.log_noise, nodes.joint) if nodes else ()
        noise_scale = weights.noise_scale.reordered(np.argsort(weights.data.order))
        return Snapshot(weights.features.prior, noise_scale, self.moments, *of_nodes)

    @cached_property
    def bound(self) -> float:
        return elbo(self.weights, self.nodes)

    @property
    def moments(self) -> Moments:
        return self.weights.nodes if self.nodes is None else self.nodes.moments

    @property
    def num_latents(self) -> int:
        return len(self.nodes.log_noise) if self.nodes else 0

    def posterior(self) -> NetworkPosterior:
        factors, has_gaps = self.weights.factors(), ~self.weights.data.patterns.all(0)
        nodes = self.nodes.posterior(has_gaps) if self.nodes else None
        return NetworkPosterior(WeightPosterior.of(self.weights.features.prior, factors), nodes, factors.noise)

    def training_scores(self) -> dict[str, float]:
        return self.weights.leave_one_out()

    def terms(self) -> dict[str, float]:
        log_prior = self.weights.log_prior + (self.nodes.log_prior if self.nodes else 0.0)
        return elbo_terms(self.bound, self.weights.divergence, self.nodes.divergence if self.nodes else 0.0, log_prior)


@dataclass(frozen=True)
class _SweepInputs:
    data: Observations
    weights: Features
    noise_scale: NoiseScale
    moments: Moments
    nodes: Features | None
    log_node_noise: np.ndarray
    joint: bool | None = None  # None: decide from the sites


def _precision(update: WeightUpdate | NodeUpdate) -> np.ndarray:
    """The mean precision with which one observation measures each function."""
    per_row = -2.0 * np.mean(update.by_residual, 0)
    return per_row * len(update.data.X) / update.data.num_cells if isinstance(update, WeightUpdate) else per_row


class SparseFit:
    """Iterating gives the state after each sweep, and ends when they gain under `tolerance` nats per cell."""

    def __init__(self, data: Observations, start: SparseStart, tolerance: float) -> None:
        self._data, self._start = data, start
        self._enough = tolerance * data.num_cells
        # Many outputs drown the nodes' share of the ELBO, yet every prediction rests on it.
        self._enough_for_nodes = tolerance * min(data.num_cells, 10 * len(data.X) * len(start.log_node_noise))
        self._weight_ascent, self._node_ascent = Ascent(), Ascent()
        self._bytes = 0.0

    @ops.host_work()
    def _sweep(self, point: _SweepInputs) -> SparseState:
        """The optimal q(W) and a few steps of its hyperparameters, then likewise of the nodes."""
        data, Q = point.data, len(point.log_node_noise)
        sizes = sum(point.weights.prior.sizes), sum(point.nodes.prior.sizes) if point.nodes else 0
        self._bytes = SweepSize(data.shape, *sizes, Q, data.num_bases, len(data.sizes) > 1).check_growth(self._bytes)
        backend = data.backend(point.noise_scale.noise, point.weights.prior, point.nodes.prior if point.nodes else None)
        weights = weight_update(data, point.weights.on(backend), point.moments, point.noise_scale, 0.5 * self._enough)
        weights = self._weight_ascent.maximise(WeightUpdate.moved, weights, _WEIGHT_STEPS, 0.5 * self._enough)
        if point.nodes is None:
            return SparseState(weights, None)
        features, joint = point.nodes.on(backend), point.joint
        if joint is None:
            joint = needs_joint_covariance(features, weights.sites, np.exp(point.log_node_noise))
        nodes = NodeUpdate(features, point.log_node_noise, weights.sites, joint)
        return SparseState(
            weights,
            self._node_ascent.maximise(NodeUpdate.moved, nodes, _NODE_STEPS, 0.5 * self._enough_for_nodes),
        )

    def _next_point(self, state: SparseState, data: Observations, restructure: bool) -> _SweepInputs:
        """To `restructure` is to renew the inducing points, the priors on noise and scale, and the form of q(u)."""
        weights, nodes, start = state.weights, state.nodes, self._start
        features, noise_scale = weights.features, weights.noise_scale
        if restructure:
            features = start.weight_rule.renewed(features, _precision(weights))
            noise_scale = weights.repooled()
        if data.sites:
            data, noise_scale = reweighed(data, weights, state.moments, noise_scale)
        if nodes is None:
            return _SweepInputs(data, features, noise_scale, state.moments, None, np.zeros(0))
        node_features = start.node_rule.renewed(nodes.features, _precision(nodes)) if restructure else nodes.features
        joint = None if restructure else nodes.joint
        return _SweepInputs(data, features, noise_scale, state.moments, node_features, nodes.log_noise, joint)

    def _lacks_points(self, state: SparseState) -> bool:
        sides = ((self._start.weight_rule, state.weights), (self._start.node_rule, state.nodes))
        return any(rule.is_short(side.features, _precision(side)) for rule, side in sides if side)

    def __iter__(self) -> Iterator[SparseState]:
        start, X = self._start, self._data.X
        nodes = Features(start.nodes, X) if start.nodes else None
        noise_scale = start.noise_scale.reordered(self._data.order)
        point = _SweepInputs(
            self._data, Features(start.weights, X), noise_scale, start.moments, nodes, start.log_node_noise
        )
        yield (state := self._sweep(point))
        done, quiet, streak, restructured, earlier = 1, 0, 0, 0, state.moments
        while quiet < 2:
            restructure = done >= 2 * restructured or (done >= restructured + 3 and self._lacks_points(state))
            restructured = done if restructure else restructured
            moments, push = state.moments, 0.0 if restructure else streak / (streak + 3)
            # Weights and nodes trade off along narrow valleys; momentum on the nodes' means runs down them.
            ahead = Moments(moments.mean + push * (moments.mean - earlier.mean), moments.covariance)
            point = self._next_point(state, point.data, restructure)
            following = self._sweep(replace(point, moments=ahead))
            streak += 1
            if push and state.nodes and not following.bound >= state.bound:
                following, streak = self._sweep(point), 0
            gain = following.bound - state.bound
            # New priors and inducing points can lower the ELBO, which hides what the sweep gained. So can new sites.
            quiet = (
                0 if gain >= self._enough else quiet + (gain > -self._enough or not (restructure or point.data.sites))
            )
            # One quiet sweep will do if the hyperparameters are at rest too.
            if abs(gain) < self._enough and self._weight_ascent.settled and (self._node_ascent.settled or not nodes):
                quiet = 2
            state, earlier, done = following, moments, done + 1
            yield state
