"""Chains for a short table with Gaussian noise, however many outputs it has.

Drawing weights and nodes in turn crawls when each pins the other down, so the weights are no part of the chain.
They are drawn from their conditional where a trace or a prediction needs them.
"""

from types import MappingProxyType

import numpy as np

from mogp.inducing.prior import Features, Prior
from mogp.inference.mcmc import hamiltonian
from mogp.inference.mcmc.collapsed_density import CollapsedModel, CollapsedPoint, FixedValues
from mogp.inference.mcmc.collapsed_variances import draw_pools, draw_variances
from mogp.inference.mcmc.rotation import Rotated, first_frame
from mogp.inference.mcmc.target import BATCH, Advance, Arrays
from mogp.inference.mcmc.watched import Watched
from mogp.inference.shared.noise_scale import NOISE_FLOOR
from mogp.inference.shared.observations import Observations


class CollapsedSampler:
    """`anchor` is the variational fit's parameters, in `CollapsedModel`'s order; `pools` is None if not pooled."""

    is_threaded = False
    # By sweep, the time and the most steps of the trajectory before it. Ridges that bend need a long one.
    trajectories = MappingProxyType({0: (50.0, 160), 2: (3.0, 10), 4: (3.0, 10), 6: (3.0, 10), 8: (3.0, 10)})

    def __init__(
        self,
        priors: tuple[Prior, ...],
        anchor: np.ndarray,
        pools: np.ndarray | None,
        data: Observations,
        watched: Watched,
    ) -> None:
        self._priors, self._pools, self._X, self._watched = priors, pools, data.X, watched
        self.model = CollapsedModel(priors, anchor, data.X)
        Y, seen = data.in_given_order()
        self._Y, self._gaps = Y.T.copy(), ~seen.T

    def point(self, chain: Arrays, rng: np.random.Generator) -> CollapsedPoint:
        """A chain that has no frame yet is given one."""
        Y, parameters = self._Y.copy(), np.append(chain["pools"][0], chain["parameters"])
        Y[self._gaps], scaled = chain["gaps"], chain["nodes"] * self.model.amplitudes(parameters)
        if "frame" not in chain:
            chain |= first_frame(scaled)
        given = FixedValues(Y, None if self._pools is None else np.exp(chain["pools"][1:, None]))
        log_ratios = np.stack([chain["noise"] - parameters[0], chain["scale"]])
        return CollapsedPoint(self.model, given, parameters, Rotated.of(scaled, chain, rng), log_ratios)

    def _fill_gaps(self, point: CollapsedPoint, chain: Arrays, rng: np.random.Generator) -> np.ndarray:
        """From their conditional given the output's other cells. Seen cells get the rows of an identity matrix."""
        outputs, U = np.flatnonzero(self._gaps.any(0)), point.eigenvectors
        gaps = self._gaps[:, outputs].T
        spread = np.exp(chain["scale"][outputs, None]) * point.eigenvalues + np.exp(chain["noise"][outputs, None])
        pull = (rng.standard_normal(spread.shape) / np.sqrt(spread) - self._Y[:, outputs].T @ U / spread) @ U.T
        precision = np.where(gaps[:, :, None] & gaps[:, None], (U / spread[:, None]) @ U.T, np.eye(len(U)))
        return np.linalg.solve(precision, pull[..., None])[..., 0].T[gaps.T]

    def _move_nodes(self, chain: Arrays, sweep: int, rng: np.random.Generator, tuning: float) -> CollapsedPoint:
        point = hamiltonian.transition(self.point(chain, rng), chain, *self.trajectories[sweep], rng, tuning)
        centre, (noise, scale) = point.parameters[0], point.log_ratios
        chain.update(noise=noise + centre, scale=scale, pools=np.append(centre, chain["pools"][1:]))
        chain.update(parameters=point.parameters[1:], nodes=point.nodes.T, signs=point.coordinates.signs)
        return point

    def advance(self, chain: Arrays, rng: np.random.Generator, tuning: float) -> Advance:
        chain, traces, Y = dict(chain), [], self._Y.copy()
        if tuning and hamiltonian.is_worth_measuring(chain, self.trajectories[0][1], rng):
            hamiltonian.measure(self.point(chain, rng), chain)
        for sweep in range(BATCH):
            if sweep in self.trajectories:
                point = self._move_nodes(chain, sweep, rng, tuning)
                roots = np.linalg.cholesky(_with_jitter(point.covariances))
            if len(chain["gaps"]):
                Y[self._gaps] = chain["gaps"] = self._fill_gaps(point, chain, rng)
            if self._pools is not None:
                squares, ratios = np.square(point.eigenvectors.T @ Y), chain["scale"] - chain["noise"]
                chain["noise"], chain["scale"] = draw_variances(point.eigenvalues, squares, ratios, chain["pools"], rng)
                chain["pools"] = draw_pools(chain["noise"], chain["scale"], chain["pools"], self._pools, rng)
            traces.append(self._watch(point, list(roots), Y, chain, rng) | {"hyperparameters": chain["parameters"]})
        return Advance.of(chain, traces)

    def _watch(
        self, point: CollapsedPoint, roots: list[np.ndarray], Y: np.ndarray, chain: Arrays, rng: np.random.Generator
    ) -> Arrays:
        watched, J, Q, N = self._watched, self.model.num_weights, self.model.num_nodes, len(Y)
        outputs, places = np.unique(np.append(watched.outputs, watched.partners), return_inverse=True)
        noise, scale = np.exp(chain["noise"]), np.exp(chain["scale"])
        v = _draw_coefficients(point, roots[:J], Y[:, outputs], noise[outputs], scale[outputs], rng)
        rows = np.append(watched.rows, watched.rows[: len(watched.partners)])
        W = np.einsum("jkm,kjm->kj", np.array(roots[:J])[:, rows], v[places].reshape(-1, J, N))
        W, partners = np.split(W, [len(watched.rows)])
        clean = point.padded.copy()
        for q, (root, u) in enumerate(zip(roots[J:], _draw_inducing(point, roots[J:], rng), strict=True)):
            clean[J - Q + q] = root @ u
        entries = watched.noise(W[:, J - Q :], partners[:, J - Q :], point.node_noise, noise[watched.outputs])
        return {"signal": (W * clean.T[watched.rows]).sum(1)} | entries

    def draw(self, chain: Arrays, rng: np.random.Generator) -> Arrays:
        """As the inducing sampler's: the mean process is left undrawn, given all else."""
        point, model = self.point(chain, rng), self.model
        Y, scale, parameters = point.given.Y, np.exp(chain["scale"]), point.parameters
        of_priors = parameters[1 : model.split], parameters[model.node_noise.stop :]
        features = [Features(prior.at(part), self._X) for prior, part in zip(self._priors, of_priors, strict=False)]
        blocks, *rest = ([block.numpy() for block in side.blocks] for side in features)
        means = _draw_coefficients(point, blocks, Y, np.exp(chain["noise"]), scale, rng)
        noise = np.exp(chain["noise"]) + NOISE_FLOOR * scale
        size = blocks[0].shape[1] * (model.num_weights > model.num_nodes)
        first, others = np.split(_design(point, blocks), [size], 1)
        values, U = np.linalg.eigh(first.T @ first)
        variances = 1 / (1 / scale[:, None] + np.maximum(values, 0.0) / noise[:, None])
        means[:, :size] = ((Y - others @ means[:, size:].T).T @ first @ U * variances / noise[:, None]) @ U.T
        inducing = np.concatenate([np.zeros(0), *(_draw_inducing(point, rest[0], rng) if rest else [])])
        return {
            "means": means,
            "variances": variances,
            "directions": np.pad(U, [(0, means.shape[1] - size), (0, 0)])[None],
            "noise": noise,
            "scale": scale,
            "weight_parameters": np.append(0.0, of_priors[0]),
            "node_parameters": parameters[model.split :],
            "inducing": inducing[None],
            "nodes": point.nodes.T[self._gaps.any(1)],
        }


def _with_jitter(covariances: np.ndarray) -> np.ndarray:
    sizes = covariances.max((1, 2), keepdims=True) + 1e-200
    return covariances + 1e-12 * sizes * np.eye(covariances.shape[1])


def _design(point: CollapsedPoint, blocks: list[np.ndarray]) -> np.ndarray:
    return np.hstack([block * node[:, None] for block, node in zip(blocks, point.padded, strict=True)])


def _draw_coefficients(
    point: CollapsedPoint,
    blocks: list[np.ndarray],
    Y: np.ndarray,
    noise: np.ndarray,
    scale: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Of the weights [P, R] on roots of their covariances, by Matheron's rule."""
    design, U = _design(point, blocks), point.eigenvectors
    prior = np.sqrt(scale) * rng.standard_normal((design.shape[1], len(scale)))
    errors = Y - design @ prior - np.sqrt(noise + NOISE_FLOOR * scale) * rng.standard_normal(Y.shape)
    return (prior + design.T @ U @ (U.T @ errors / (point.eigenvalues[:, None] + noise / scale))).T


def _draw_inducing(point: CollapsedPoint, blocks: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Likewise, of each node without its noise."""
    drawn = []
    for block, node, covariance, noise in zip(
        blocks, point.nodes, point.node_covariances, point.node_noise, strict=True
    ):
        prior = rng.standard_normal(block.shape[1])
        errors = node - block @ prior - np.sqrt(noise + NOISE_FLOOR) * rng.standard_normal(len(node))
        drawn.append(prior + np.linalg.solve(covariance, errors) @ block)
    return drawn
