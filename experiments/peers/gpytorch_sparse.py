"""The variational LMC and SLFM in GPyTorch, for any device."""

import math
from dataclasses import dataclass
from typing import Any, Self

import gpytorch
import torch
from gpytorch import variational

from experiments.peers.gpytorch_independent import SharedKernelGP
from experiments.peers.gpytorch_parts import LEAST_NOISE, make_kernel
from experiments.peers.peer import PILOT_ROWS, GaussianPrediction, Watcher


class _Latents(gpytorch.models.ApproximateGP):
    """Latent processes on one set of inducing points. Unless the kernel is a batch, one factorisation serves all."""

    def __init__(self, points: torch.Tensor, kernel: gpytorch.Module, precision: torch.Tensor, linear: Any) -> None:
        values = variational.NaturalVariationalDistribution(len(points), torch.Size([len(linear)]))
        values.natural_vec.data, values.natural_mat.data = linear.to(points), -0.5 * precision.to(points)
        super().__init__(variational.VariationalStrategy(self, points, values, learn_inducing_locations=False))
        self.variational_strategy.variational_params_initialized.fill_(1)
        self.kernel = kernel

    def forward(self, X: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(X.new_zeros(X.shape[:-1]), self.kernel(X))


@dataclass
class TorchLMC:
    """In float32, on a complete table. Arrays may be NumPy's, or tensors already on `device`.

    From a closed-form PCA start, the latents take natural-gradient steps, and all else Adam's. The loss is expanded
    by hand, which spares the [Q, N P] diagonal of GPyTorch's own. `ranks` and `lengthscale` are as in GPflow's peer.
    """

    kernel: str = "SquaredExponential"
    ranks: tuple[int, ...] = (32,)
    lengthscale: float | None = None
    num_inducing: int = 100
    num_steps: int = 100
    batch_size: int = 1000
    natural_rate: float = 0.5
    learning_rate: float = 0.002
    kernel_rate: float = 0.02
    device: str = "cpu"
    latent_dtype: torch.dtype = torch.float32  # under TF32, or with 10⁹ cells, factorisations fail in float32

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def fit(self, X: Any, Y: Any, after_step: Watcher = lambda: None) -> Self:
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("high" if "cuda" in self.device else "highest")  # TF32, as TensorFlow's
        X, Y = self._tensor(X), self._tensor(Y)
        if Y.sum().isnan():
            raise ValueError("This peer takes only complete tables.")
        (self._spread, self._origin), self._centre = torch.std_mean(X, 0), Y.mean(0)
        X, Y = (X - self._origin) / self._spread, Y - self._centre
        self._scale = torch.linalg.vector_norm(Y, dim=0).clamp_min(1e-20) / len(Y) ** 0.5
        self._start_from_pca(X, Y.div_(self._scale))
        after_step()
        values = [own for group in self._groups for own in group.variational_parameters()]
        kernels = [own for group in self._groups for own in group.kernel.parameters()]
        adam = [{"params": [self._W, self._log_noise]}, {"params": kernels, "lr": self.kernel_rate}]
        optimizers = gpytorch.optim.NGD(values, len(X), self.natural_rate), torch.optim.Adam(adam, self.learning_rate)
        for _ in range(self.num_steps):
            rows = torch.randperm(len(X), device=self.device)[: self.batch_size]
            self._loss(X[rows], Y[rows], len(X)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            after_step()
        return self

    def finish(self) -> None:
        """Waits for the device."""
        self._log_noise[0].item()

    def _loss(self, X: torch.Tensor, Y: torch.Tensor, num_rows: int) -> torch.Tensor:
        """The negative bound for each row. The batch of Y meets one product and no more."""
        (mean, variance), W = self._latents(X), self._W
        second = mean.T @ mean + variance.sum(0).diag()
        squares = Y.square().sum(0) + (W * (second @ W - 2 * mean.T @ Y)).sum(0)
        misfit = 0.5 * (self._log_noise + squares / len(X) / self._log_noise.exp()).sum()
        return misfit + sum(group.variational_strategy.kl_divergence().sum() for group in self._groups) / num_rows

    def _latents(self, X: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Means and variances [N, Q], in training mode, which keeps no stale factorisation."""
        parts = [group(X.to(self.latent_dtype)) for group in self._groups]
        return torch.cat([own.mean for own in parts]).T.float(), torch.cat([own.variance for own in parts]).T.float()

    def _first_kernel(self, X: torch.Tensor, latents: torch.Tensor) -> gpytorch.Module:
        if self.lengthscale is None:
            pilot, rows = SharedKernelGP(self.kernel, tolerance=3e-3), slice(None, None, -(-len(X) // PILOT_ROWS))
            pilot._fit(X[rows].numpy(force=True), latents[rows].numpy(force=True), lambda: None)
            return pilot.fitted_kernel.to(self.device)
        kernel = make_kernel(self.kernel, X.shape[1]).to(self.device)
        kernel.base_kernel.lengthscale = self.lengthscale / self._spread
        return kernel

    def _copy(self, kernel: gpytorch.Module, batch: tuple[int, ...]) -> gpytorch.Module:
        copy = make_kernel(self.kernel, len(self._spread), batch=batch).to(self.device)
        for own, given in zip(copy.parameters(), kernel.parameters(), strict=True):
            own.data.copy_(given)
        return copy.requires_grad_(self.lengthscale is None)

    def _start_from_pca(self, X: torch.Tensor, Y: torch.Tensor) -> None:
        """Principal components are the latents, and each q(u) is the sparse regression of one on X."""
        (N, P), count = Y.shape, sum(self.ranks)
        left, sizes, right = (part[..., :count] for part in torch.svd_lowrank(Y, min(count + 10, N, P), niter=2))
        targets, W = left.double() * N**0.5, (right * sizes).T / N**0.5
        kernel = self._first_kernel(X, targets.float()).requires_grad_(False).to(self.latent_dtype)
        points, X = _cluster_centres(X, self.num_inducing).to(self.latent_dtype), X.to(self.latent_dtype)
        identity = torch.eye(len(points), dtype=torch.float64, device=self.device)
        jitter = gpytorch.settings.variational_cholesky_jitter.value(self.latent_dtype)
        root = torch.linalg.cholesky(kernel(points).to_dense().double() + jitter * identity)
        features = torch.linalg.solve_triangular(root, kernel(points, X).to_dense().double(), upper=False)
        gram = features @ features.T
        smoother = torch.linalg.solve(gram + 0.1 * identity, features)
        errors, leverage = targets - features.T @ (smoother @ targets), (features * smoother).sum(0)[:, None]
        unexplained = (errors.square() / (1 - leverage)).mean(0) + 1e-6
        precision, linear = identity + gram / unexplained[:, None, None], (features @ targets / unexplained).T
        mean = (features.T @ torch.linalg.solve(precision, linear).T).float()
        noise = 1 + (W * (mean.T @ mean @ W - 2 * mean.T @ Y)).sum(0) / N
        self._W, self._log_noise = map(torch.nn.Parameter, (W, noise.clamp_min(LEAST_NOISE).log()))
        sizes, batch = ((count,), (count,)) if max(self.ranks) == 1 else (self.ranks, ())
        parts = zip(precision.split(sizes), linear.split(sizes), strict=True)
        self._groups = [_Latents(points, self._copy(kernel, batch), *own).to(points) for own in parts]

    @torch.no_grad()
    def moments(self, X: Any) -> tuple[torch.Tensor, torch.Tensor]:
        (mean, variance), W = self._latents((self._tensor(X) - self._origin) / self._spread), self._W
        return self._centre + self._scale * (mean @ W), self._scale**2 * (variance @ W**2 + self._log_noise.exp())

    def predict_distribution(self, X: Any) -> GaussianPrediction:
        return GaussianPrediction(*(part.cpu().numpy().astype(float) for part in self.moments(X)))

    def log_loss(self, X: Any, Y: Any) -> float:
        mean, variance = self.moments(X)
        return float(0.5 * (torch.log(2 * math.pi * variance) + (self._tensor(Y) - mean) ** 2 / variance).mean())


class LibraryLMC(TorchLMC):
    """The same fit with one kernel, on GPyTorch's own LMC strategy, likelihood and bound."""

    def _start_from_pca(self, X: torch.Tensor, Y: torch.Tensor) -> None:
        super()._start_from_pca(X, Y)
        (latents,), (Q, P) = self._groups, self._W.shape
        strategy = variational.LMCVariationalStrategy(latents.variational_strategy, P, Q, latent_dim=-1)
        likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(
            P, noise_constraint=gpytorch.constraints.Positive(torch.exp, torch.log), has_global_noise=False
        )
        strategy.lmc_coefficients, likelihood.raw_task_noises = self._W, self._log_noise
        self._bound = gpytorch.mlls.VariationalELBO(likelihood, gpytorch.models.ApproximateGP(strategy), len(X))

    def _loss(self, X: torch.Tensor, Y: torch.Tensor, num_rows: int) -> torch.Tensor:
        return -self._bound(self._bound.model(X), Y)


def _cluster_centres(X: torch.Tensor, count: int) -> torch.Tensor:
    centres = X[torch.randperm(len(X), device=X.device)[:count]]
    for _ in range(10):
        nearest = torch.cdist(X, centres).argmin(1)[:, None].expand_as(X)
        centres = centres.scatter_reduce(0, nearest, X, "mean", include_self=False)
    return centres
