"""A peer written on GPyTorch and tuned in its own favour, for any device. It imports neither TensorFlow nor mogp.

As a command, it fits X.npy and Y.npy in a folder until it scores `--target` on X_test.npy and Y_test.npy there.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import gpytorch
import numpy as np
import torch
from gpytorch import variational

_LEAST_NOISE = 1e-4  # of an output's variance
_PATIENCE = 15  # steps without a better score


class GaussianPrediction(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        half_width = NormalDist().inv_cdf(0.5 + level / 2) * np.sqrt(self.variance)
        return self.mean - half_width, self.mean + half_width


class _Model(gpytorch.models.ApproximateGP):
    """Latent processes with one kernel and one set of inducing points, so that one factorisation serves them all."""

    def __init__(self, points: torch.Tensor, num_latents: int, num_outputs: int) -> None:
        values = variational.NaturalVariationalDistribution(len(points), torch.Size([num_latents]))
        latents = variational.VariationalStrategy(self, points, values, learn_inducing_locations=False)
        super().__init__(variational.LMCVariationalStrategy(latents, num_outputs, num_latents, latent_dim=-1))
        self.kernel = gpytorch.kernels.RBFKernel(ard_num_dims=points.shape[1])
        self.log_noise = torch.nn.Parameter(torch.zeros(num_outputs))

    def forward(self, X: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(X.new_zeros(X.shape[:-1]), self.kernel(X))

    def latents(self, X: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Means and variances [N, Q]. Mixing these by products spares the strategy's own [Q, N P] diagonal."""
        latents = self.variational_strategy.base_variational_strategy(X)
        return latents.mean.T, latents.variance.T


@dataclass
class TorchLMC:
    """The variational LMC in float32, on a complete table. Arrays may be NumPy's, or tensors already on `device`.

    From a closed-form PCA start, the latents take natural-gradient steps, and the mixing and noise Adam's.
    `lengthscale` is in the units of X, and is not learned.
    """

    lengthscale: float
    num_latents: int = 32
    num_inducing: int = 100
    num_steps: int = 50
    batch_size: int = 1000
    natural_rate: float = 0.5
    learning_rate: float = 0.002
    device: str = "cpu"

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def fit(self, X: Any, Y: Any) -> Self:
        for _ in self.steps(X, Y):
            pass
        return self

    def steps(self, X: Any, Y: Any) -> Iterator[int]:
        """Yields after the start and after each step, when the model can predict."""
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("high" if "cuda" in self.device else "highest")  # TF32, as TensorFlow's
        X, Y = self._tensor(X), self._tensor(Y)
        if Y.sum().isnan():
            raise ValueError("This peer takes only complete tables.")
        self._origin, (self._scale, self._centre) = X.mean(0), torch.std_mean(Y, 0)
        X, Y = X - self._origin, (Y - self._centre).div_(self._scale.clamp_min(1e-20))
        model = self._model = self._start_from_pca(X, Y)
        yield 0
        W, strategy = model.variational_strategy.lmc_coefficients, model.variational_strategy
        natural = gpytorch.optim.NGD(model.variational_parameters(), len(X), self.natural_rate)
        optimizers = natural, torch.optim.Adam([W, model.log_noise], self.learning_rate)
        for step in range(self.num_steps):
            rows = torch.randperm(len(X), device=self.device)[: self.batch_size]
            mean, variance = model.train().latents(X[rows])
            # Each output's expected squared error, expanded so that the batch of Y meets one product and no more.
            batch, second = Y[rows], mean.T @ mean + variance.sum(0).diag()
            squares = batch.square().sum(0) + (W * (second @ W - 2 * mean.T @ batch)).sum(0)
            misfit = 0.5 * (model.log_noise + squares / len(rows) / model.log_noise.exp()).sum()
            model.zero_grad()
            (misfit + strategy.kl_divergence() / len(X)).backward()
            for optimizer in optimizers:
                optimizer.step()
            yield step + 1

    @torch.no_grad()
    def _start_from_pca(self, X: torch.Tensor, Y: torch.Tensor) -> _Model:
        """Principal components are the latents, and each q(u) is the sparse regression of one on X."""
        (N, P), count = Y.shape, min(self.num_latents, *Y.shape)
        left, sizes, right = (part[..., :count] for part in torch.svd_lowrank(Y, min(count + 10, N, P), niter=2))
        targets, W = left.double() * N**0.5, (right * sizes).T / N**0.5
        points = _cluster_centres(X, self.num_inducing)
        model = _Model(points, count, P).to(self.device)
        model.kernel.lengthscale = self.lengthscale
        model.kernel.requires_grad_(False)
        strategy = model.variational_strategy.base_variational_strategy
        identity = torch.eye(len(points), dtype=torch.float64, device=self.device)
        root = torch.linalg.cholesky(model.kernel(points).to_dense().double() + strategy.jitter_val * identity)
        features = torch.linalg.solve_triangular(root, model.kernel(points, X).to_dense().double(), upper=False)
        gram, projected = features @ features.T, features @ targets
        unexplained = (targets - features.T @ torch.linalg.solve(gram + 1e-3 * identity, projected)).var(0) + 1e-6
        precision, linear = identity + gram / unexplained[:, None, None], (projected / unexplained).T
        strategy._variational_distribution.natural_vec.copy_(linear)
        strategy._variational_distribution.natural_mat.copy_(-0.5 * precision)
        strategy.variational_params_initialized.fill_(1)
        mean = (features.T @ torch.linalg.solve(precision, linear).T).float()
        noise = 1 + (W * (mean.T @ mean @ W - 2 * mean.T @ Y)).sum(0) / N
        model.variational_strategy.lmc_coefficients.copy_(W)
        model.log_noise.copy_(noise.clamp_min(_LEAST_NOISE).log())
        return model

    @torch.no_grad()
    def moments(self, X: Any) -> tuple[torch.Tensor, torch.Tensor]:
        model = self._model.train()  # which keeps no stale factorisation
        (mean, variance), W = model.latents(self._tensor(X) - self._origin), model.variational_strategy.lmc_coefficients
        return self._centre + self._scale * (mean @ W), self._scale**2 * (variance @ W**2 + model.log_noise.exp())

    def predict_distribution(self, X: Any) -> GaussianPrediction:
        return GaussianPrediction(*(part.cpu().numpy().astype(float) for part in self.moments(X)))

    def log_loss(self, X: Any, Y: Any) -> float:
        mean, variance = self.moments(X)
        return float(0.5 * (torch.log(2 * math.pi * variance) + (self._tensor(Y) - mean) ** 2 / variance).mean())


def _cluster_centres(X: torch.Tensor, count: int) -> torch.Tensor:
    centres = X[torch.randperm(len(X), device=X.device)[:count]]
    for _ in range(10):
        nearest = torch.cdist(X, centres).argmin(1)[:, None].expand_as(X)
        centres = centres.scatter_reduce(0, nearest, X, "mean", include_self=False)
    return centres


def time_to_score(train: tuple[Any, Any], test: tuple[Any, Any], target: float, **settings: Any) -> dict[str, Any]:
    """The seconds until the first step whose test log loss is `target` or less; or else until the best step.

    The peer stops by the test rows, and scoring is not timed, which both favour it. A first short fit warms it up.
    """
    peer, path = TorchLMC(**settings), []
    TorchLMC(**settings | {"num_steps": 2}).fit(train[0][:200], train[1][:200, :200])
    seconds, clock = 0.0, time.perf_counter()
    for step in peer.steps(*train):
        float(peer._model.log_noise.detach()[0])  # waits for the device
        seconds += time.perf_counter() - clock
        path.append({"log_loss": peer.log_loss(*test), "fit_seconds": seconds, "sweeps": step})
        best = min(path, key=lambda point: point["log_loss"])
        if best["log_loss"] <= target or step >= best["sweeps"] + _PATIENCE:
            break
        clock = time.perf_counter()
    outcome = "" if best["log_loss"] <= target else ", at its best"
    return {"method": f"GPyTorch LMC, {peer.num_latents} latents, {peer.num_inducing} points{outcome}"} | best


def race(train: tuple[Any, Any], test: tuple[Any, Any], target: float, device: str) -> list[dict[str, Any]]:
    """On the simulated network, whose nodes' true lengthscale the peer is given."""
    settings = {"lengthscale": 0.6, "num_steps": 100, "device": device}
    sizes = {"num_latents": 32, "num_inducing": 100}, {"num_latents": 64, "num_inducing": 150}
    return [time_to_score(train, test, target, **size, **settings) for size in sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", type=float, required=True, help="a log loss for each cell")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    X, Y, X_test, Y_test = (np.load(options.folder / f"{name}.npy") for name in ("X", "Y", "X_test", "Y_test"))
    print(json.dumps(race((X, Y), (X_test, Y_test), options.target, options.device)))


if __name__ == "__main__":
    main()
