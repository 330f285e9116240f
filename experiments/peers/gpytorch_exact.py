"""The exact LMC and SLFM in GPyTorch."""

import math
from dataclasses import dataclass

import gpytorch
import numpy as np
import torch

from experiments.peers.gpytorch_parts import LEAST_NOISE, conditional, make_kernel, minimise
from experiments.peers.peer import Moments, Peer, Watcher, starting_stretches, starting_weights

Cells = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # inputs [N, D], and each cell's row and output


@dataclass
class ExactLMC(Peer):
    """One Gaussian over the observed cells, with a kernel for each of the `ranks`.

    Kernels are evaluated once for each pair of rows, where a product with `IndexKernel` would for each pair of cells.
    `stretch` multiplies the starting lengthscales.
    """

    kernel: str
    ranks: tuple[int, ...]
    stretch: float = 1.0
    max_iterations: int = 100
    precision = "float32"

    def _fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher) -> None:
        stretches = self.stretch * starting_stretches(self.ranks)
        self._kernels = torch.nn.ModuleList(make_kernel(self.kernel, X.shape[1], own) for own in stretches)
        self._weights = [
            torch.tensor(own).float().contiguous().requires_grad_() for own in starting_weights(Y, self.ranks)
        ]
        self._log_noise = torch.full([Y.shape[1]], math.log(0.1), requires_grad=True)
        self._cells, self._values = _cells(X, ~np.isnan(Y)), torch.as_tensor(Y[~np.isnan(Y)])

        def loss() -> torch.Tensor:
            gaussian = gpytorch.distributions.MultivariateNormal(torch.zeros_like(self._values), self._covariance())
            return -gaussian.log_prob(self._values) / len(self._values)

        parameters = *self._kernels.parameters(), *self._weights, self._log_noise
        minimise(loss, parameters, after_step, maxiter=self.max_iterations)

    def _between(self, left: Cells, right: Cells) -> torch.Tensor:
        return sum(
            kernel(left[0], right[0]).to_dense().index_select(1, right[1]).index_select(0, left[1])
            * (W[left[2]] @ W[right[2]].T)
            for kernel, W in zip(self._kernels, self._weights, strict=True)
        )

    def _covariance(self) -> torch.Tensor:
        return self._between(self._cells, self._cells) + (self._log_noise.exp() + LEAST_NOISE)[self._cells[2]].diag()

    @torch.no_grad()
    def _predict(self, X: np.ndarray) -> Moments:
        shape = len(X), len(self._log_noise)
        new = _cells(X, np.ones(shape, bool))
        mean, explained = conditional(self._covariance(), self._between(self._cells, new), self._values[:, None])
        parts = zip(self._kernels, self._weights, strict=True)
        prior = sum(kernel(new[0], diag=True).outer(W.square().sum(1)) for kernel, W in parts)
        variance = prior - explained.reshape(shape) + self._log_noise.exp() + LEAST_NOISE
        return mean.reshape(shape).numpy(), variance.numpy()


def _cells(X: np.ndarray, chosen: np.ndarray) -> Cells:
    return torch.as_tensor(X), *torch.as_tensor(chosen).nonzero(as_tuple=True)
