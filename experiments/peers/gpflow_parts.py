"""What the GPflow peers share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import gpflow
import numpy as np
from check_shapes import disable_check_shapes

from experiments.peers.peer import GaussianPrediction, Peer, Watcher, starting_scales

NO_AUTOGRAPH = {"autograph": False}  # the losses have no control flow to convert, and skipping it shortens tracing
_JITTER = {"float32": 1e-4, "float64": 1e-6}


class GPflowPeer(Peer):
    @contextmanager
    def _configured(self) -> Iterator[None]:
        config = gpflow.config.Config(float=np.dtype(self.precision).type, jitter=_JITTER[self.precision])
        with disable_check_shapes(), gpflow.config.as_context(config):  # the checks slow down tracing and eager code
            yield

    def fit(self, X: np.ndarray, Y: np.ndarray, after_step: Watcher = lambda: None) -> Self:
        with self._configured():
            return super().fit(X, Y, after_step)

    def predict_distribution(self, X: np.ndarray) -> GaussianPrediction:
        with self._configured():
            return super().predict_distribution(X)


def make_kernel(name: str, num_inputs: int, stretch: float = 1.0) -> gpflow.kernels.Kernel:
    """On the first `num_inputs` columns, with a lengthscale for each."""
    terms = [
        getattr(gpflow.kernels, family)(variance, np.full(num_inputs, stretch * scale), active_dims=slice(num_inputs))
        for family, variance, scale in starting_scales(name, num_inputs)
    ]
    return sum(terms[1:], terms[0])


def minimise(loss: Callable, variables: Sequence[Any], after_step: Watcher, traced: bool, **options: Any) -> None:
    """By L-BFGS-B. A fit of few steps is quicker without tracing."""
    tracing = {"tf_fun_args": NO_AUTOGRAPH} if traced else {"compile": False}
    gpflow.optimizers.Scipy().minimize(loss, variables, callback=lambda _: after_step(), options=options, **tracing)
