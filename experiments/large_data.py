"""The model of `mogp.datasets.simulate`, on random Fourier features so that any block of it can be drawn alone."""

from pathlib import Path

import numpy as np

from mogp.datasets import NODE_LENGTHSCALE

_NODE_FEATURES, _WEIGHT_FEATURES = 200, 40
_MATERN_DEGREES = {"matern12": 1, "matern32": 3, "matern52": 5}  # of freedom, of the Student-t spectrum
_BLOCK_CELLS = 2_000_000


class Network:
    """`kernel` is the nodes'. Inputs after the second matter less and less, so that many of them can be learned."""

    def __init__(
        self, num_outputs: int, seed: int = 0, num_inputs: int = 2, num_nodes: int = 4, kernel: str = "se"
    ) -> None:
        self._num_inputs, self._num_nodes = num_inputs, num_nodes
        relevance = np.minimum(1, 4 / np.arange(1, num_inputs + 1) ** 2)[:, None]
        self.rng = rng = np.random.default_rng(seed)
        self._waves = [
            (relevance * rng.normal(size=(num_inputs, count)) / lengthscale, rng.uniform(0, 2 * np.pi, count))
            for count, lengthscale in ((_NODE_FEATURES, NODE_LENGTHSCALE), (_WEIGHT_FEATURES, 1.2))
        ]
        if kernel != "se":
            rates, degrees = self._waves[0][0], _MATERN_DEGREES[kernel]
            rates /= np.sqrt(rng.chisquare(degrees, _NODE_FEATURES) / degrees)
        self._nodes = rng.normal(size=(_NODE_FEATURES, num_nodes))
        self._weights = rng.standard_normal((num_outputs, num_nodes * (1 + _WEIGHT_FEATURES)), np.float32)
        self._noise = 0.3 * rng.uniform(0.5, 1.5, num_outputs)

    def inputs(self, count: int) -> np.ndarray:
        return self.rng.uniform(-1.7, 1.7, (count, self._num_inputs))

    def _design(self, X: np.ndarray) -> np.ndarray:
        for_nodes, for_weights = (np.sqrt(2 / len(phase)) * np.cos(X @ rate + phase) for rate, phase in self._waves)
        nodes = for_nodes @ self._nodes + 0.15 * self.rng.normal(size=(len(X), self._num_nodes))
        weights = np.column_stack([np.full(len(X), 0.8), 0.6 * for_weights])
        return (nodes[:, :, None] * weights[:, None] / np.sqrt(self._num_nodes)).reshape(len(X), -1).astype(np.float32)

    def table(self, X: np.ndarray, path: Path | None = None) -> np.ndarray:
        """In memory, or in a .npy file."""
        shape, num_rows = (len(X), len(self._noise)), min(len(X), 10_000)
        Y = np.empty(shape) if path is None else np.lib.format.open_memmap(path, "w+", float, shape)
        for first_row in range(0, len(X), num_rows):
            rows = slice(first_row, first_row + num_rows)
            design, num_columns = self._design(X[rows]), _BLOCK_CELLS // num_rows
            for own in (slice(first, first + num_columns) for first in range(0, shape[1], num_columns)):
                signal = design @ self._weights[own].T
                Y[rows, own] = signal + self._noise[own] * self.rng.standard_normal(signal.shape, np.float32)
        return Y

    def cells(self, X: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        parts = np.array_split(np.arange(len(X)), 1 + len(X) // 10_000)
        signal = np.concatenate(
            [np.einsum("nr,nr->n", self._design(X[own]), self._weights[tasks[own]]) for own in parts]
        )
        return signal + self._noise[tasks] * self.rng.normal(size=len(X))
