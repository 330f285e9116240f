"""What the GPyTorch peers share."""

from collections.abc import Callable, Iterable
from typing import Any

import gpytorch
import numpy as np
import scipy.optimize
import torch
import torch._dynamo  # or the first optimiser would import it, on the clock
from linear_operator.utils.errors import NotPSDError

from experiments.peers.peer import Watcher, starting_scales

LEAST_NOISE = 1e-4  # of an output's variance
_FAILED = 30.0  # a finite loss, so that the line search can back away
_SMOOTHNESS = {"Matern12": 0.5, "Matern32": 1.5, "Matern52": 2.5}


def by_cholesky() -> Any:
    """A context without conjugate gradients, which at these sizes are slower, and too noisy for L-BFGS."""
    return gpytorch.settings.fast_computations(False, False, False)


def make_kernel(name: str, num_inputs: int, stretch: float = 1.0, batch: tuple[int, ...] = ()) -> gpytorch.Module:
    """With a lengthscale for each input. Its parameters are logarithms, in which steps go further."""
    terms = []
    for family, variance, scale in starting_scales(name, num_inputs):
        logged = [gpytorch.constraints.Positive(torch.exp, torch.log) for _ in range(2)]
        settings = {"ard_num_dims": num_inputs, "batch_shape": torch.Size(batch), "lengthscale_constraint": logged[0]}
        if family in _SMOOTHNESS:
            unit = gpytorch.kernels.MaternKernel(_SMOOTHNESS[family], **settings)
        else:
            unit = gpytorch.kernels.RBFKernel(**settings)
        terms.append(gpytorch.kernels.ScaleKernel(unit, None, logged[1], batch_shape=torch.Size(batch)))
        unit.lengthscale, terms[-1].outputscale = float(stretch * scale), variance
    return sum(terms[1:], terms[0])


def minimise(loss: Callable, parameters: Iterable[torch.Tensor], after_step: Watcher, **options: Any) -> None:
    """By SciPy's L-BFGS-B."""
    parameters = list(parameters)
    start = torch.nn.utils.parameters_to_vector(parameters).detach()

    def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
        torch.nn.utils.vector_to_parameters(start.new_tensor(position), parameters)
        try:
            with by_cholesky():
                value = loss()
        except (torch.linalg.LinAlgError, NotPSDError):
            return _FAILED, np.zeros_like(position)
        gradient = torch.cat([part.ravel() for part in torch.autograd.grad(value, parameters)])
        return value.item(), gradient.double().numpy(force=True)

    position = start.double().numpy(force=True)
    bounds = scipy.optimize.Bounds(position - 7, position + 7)  # keeps the first trials sane
    scipy.optimize.minimize(
        evaluate, position, jac=True, method="L-BFGS-B", bounds=bounds, callback=lambda _: after_step(), options=options
    )


def conditional(covariance: torch.Tensor, cross: torch.Tensor, Y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean [..., T, C] at new cells, and the variance that Y [..., N, C] explains there [..., T, 1]."""
    root = torch.linalg.cholesky(covariance)
    cross, Y = (torch.linalg.solve_triangular(root, part, upper=False) for part in (cross, Y))
    return cross.mT @ Y, cross.square().sum(-2)[..., None]
