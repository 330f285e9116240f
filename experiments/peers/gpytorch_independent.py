"""Independent Gaussian processes with one kernel, in GPyTorch.

Its `ExactGP` would factor the same matrix again for each output, so these call its kernels and operators directly.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from linear_operator import to_linear_operator
from linear_operator.operators import ConstantDiagLinearOperator, LowRankRootLinearOperator

from experiments.peers.gpytorch_parts import LEAST_NOISE, by_cholesky, conditional, make_kernel, minimise
from experiments.peers.peer import Moments, Peer, Watcher, cluster_centres

_JITTER = 1e-5
_GAP_NOISE = 1e6


@dataclass
class SharedKernelGP(Peer):
    """As the GPflow peer of this name: exact, or on many rows the collapsed bound, and a variance for each output."""

    kernel: str
    max_exact_rows: int = 1000
    num_inducing: int = 100
    most_outputs: int | None = None
    tolerance: float = 1e-4
    precision = "float32"

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        self._points = None if len(X) <= self.max_exact_rows else torch.as_tensor(cluster_centres(X, self.num_inducing))
        self._X, self._Y = torch.as_tensor(X), torch.as_tensor(Y)
        self.fitted_kernel = make_kernel(self.kernel, X.shape[1])
        self._log_noise = torch.tensor([math.log(0.1)], requires_grad=True)
        sample = self._Y[:, :: -(-Y.shape[1] // (self.most_outputs or Y.shape[1]))].contiguous()

        def loss() -> torch.Tensor:
            covariance, left_out = self._covariance()
            misfit, log_determinant = covariance.inv_quad_logdet(sample, logdet=True)
            return 0.5 * (misfit / sample.shape[1] + log_determinant + left_out / self._noise).sum() / len(X)

        minimise(loss, [*self.fitted_kernel.parameters(), self._log_noise], after_step, ftol=self.tolerance)

    @property
    def _noise(self) -> torch.Tensor:
        return self._log_noise.exp() + LEAST_NOISE

    def _features(self, X: torch.Tensor) -> torch.Tensor:
        root = self.fitted_kernel(self._points).add_jitter(_JITTER).cholesky().to_dense()
        return torch.linalg.solve_triangular(root, self.fitted_kernel(self._points, X).to_dense(), upper=False).T

    def _covariance(self) -> tuple:
        """Of one output, and the variance that the inducing points leave out."""
        noise = ConstantDiagLinearOperator(self._noise, len(self._X))
        if self._points is None:
            return self.fitted_kernel(self._X).evaluate_kernel() + noise, 0.0
        features = self._features(self._X)
        left_out = self.fitted_kernel(self._X, diag=True).sum() - features.square().sum()
        return LowRankRootLinearOperator(features) + noise, left_out

    @torch.no_grad()
    def finish(self) -> None:
        """Each output's variance is matched to its residuals, with each row left out if the fit is exact."""
        if self._points is None:
            with by_cholesky():
                precision = torch.cholesky_inverse(self._covariance()[0].cholesky().to_dense())
            self._relative_variance = (precision @ self._Y).square_().div_(precision.diagonal()[:, None]).mean(0)
            return
        features = self._features(self._X).double()
        self._inverse = torch.linalg.inv(features.T @ features + self._noise * torch.eye(features.shape[1]))
        projected = (features.float().T @ self._Y).double()
        self._coefficients = self._inverse @ projected
        explained = (self._coefficients * (projected + self._noise * self._coefficients)).sum(0)
        self._relative_variance = (len(features) - explained) / (len(features) - features.shape[1]) / self._noise

    @torch.no_grad()
    def _predict(self, X: np.ndarray) -> Moments:
        new, kernel = torch.as_tensor(X), self.fitted_kernel
        if self._points is None:
            mean, explained = conditional(self._covariance()[0].to_dense(), kernel(self._X, new).to_dense(), self._Y)
        else:
            features = self._features(new).double()
            mean = features @ self._coefficients
            explained = (features * (features - self._noise * features @ self._inverse)).sum(1, keepdim=True)
        variance = kernel(new, diag=True)[:, None] - explained + self._noise
        return mean.numpy(), (variance * self._relative_variance).numpy()


@dataclass
class OwnLevelsGP(Peer):
    """A batch of a few outputs, each with its own noise and factor on the kernel. A gap is a very noisy zero."""

    kernel: str
    precision = "float32"

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        self._X, self._Y = torch.as_tensor(X), torch.as_tensor(np.nan_to_num(Y.T[..., None]))
        self._gaps, self._kernel = torch.as_tensor(np.isnan(Y.T)), make_kernel(self.kernel, X.shape[1])
        self._logs = torch.tensor([1.0, 0.1]).log()[:, None, None, None].repeat(1, Y.shape[1], 1, 1).requires_grad_()

        def loss() -> torch.Tensor:
            return 0.5 * sum(to_linear_operator(self._covariance()).inv_quad_logdet(self._Y, True)).sum() / len(X)

        minimise(loss, [*self._kernel.parameters(), self._logs], after_step)

    def _covariance(self) -> torch.Tensor:
        scale, noise = self._logs.exp()
        diagonal = torch.where(self._gaps, _GAP_NOISE, noise[..., 0] + LEAST_NOISE)
        return scale * self._kernel(self._X).to_dense() + torch.diag_embed(diagonal)

    @torch.no_grad()
    def _predict(self, X: np.ndarray) -> Moments:
        new, (scale, noise) = torch.as_tensor(X), self._logs.exp()
        mean, explained = conditional(self._covariance(), scale * self._kernel(self._X, new).to_dense(), self._Y)
        variance = scale * self._kernel(new, diag=True)[:, None] - explained + noise + LEAST_NOISE
        return mean[..., 0].T.numpy(), variance[..., 0].T.numpy()
