"""Where a fit's arrays live, and the precision of its large products. The planner picks one for each fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from mogp.linalg import ops
from mogp.linalg.ops import Array

# An output's noise is a small difference of two large sums. Below this share of its variance, float32 would blur it.
NOISE_FOR_FLOAT32 = 1e-3


@dataclass(frozen=True)
class Backend:
    """Factorisations, and the arrays between products, are always in double precision."""

    name: str  # "numpy" or "tensorflow"
    dtype: Any = np.float64  # of the products with Y, and of those of which six digits will do, as in a gradient

    def array(self, values: Array) -> Array:
        return np.asarray(values, np.float64) if self.name == "numpy" else tf.convert_to_tensor(values, tf.float64)

    def put(self, values: Array) -> Array:
        """Of the type that they have."""
        return np.asarray(values) if self.name == "numpy" else tf.convert_to_tensor(values)

    def rounded(self, values: np.ndarray) -> Array:
        """For a table that is only ever multiplied by."""
        return self.put(np.asarray(values, self.dtype))

    def normal(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Array:
        """Standard normal values that are made on the device, and are the same on every one."""
        values = tf.raw_ops.StatelessRandomNormal(shape=shape, seed=rng.integers(2**62, size=2), dtype=tf.float32)
        return ops.cast(self.put(values), dtype)

    def for_noise(self, noise: np.ndarray) -> "Backend":
        """In double precision, if standardised outputs with these noise variances need it."""
        return self if noise.min() > NOISE_FOR_FLOAT32 else replace(self, dtype=np.float64)


NUMPY, TENSORFLOW = Backend("numpy"), Backend("tensorflow")
