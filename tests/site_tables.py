"""Small tables whose cells have known errors or kinds."""

import numpy as np
import pandas as pd
from scipy.special import expit

KINDS = {"visits": "count", "ill": "binary", "share": "fraction", "rain": "nonnegative"}


def with_errors(num_rows, num_outputs, seed=0):
    """X, the signal, errors of 0.03 and 1 mixed at random, and Y. Two smooth functions lie behind all the outputs."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (num_rows, 1))
    signal = np.hstack([np.sin(9 * X), np.cos(5 * X)]) @ np.random.default_rng(0).normal(size=(2, num_outputs))
    errors = rng.choice([0.03, 1.0], signal.shape)
    return X, signal, errors, signal + errors * rng.normal(size=signal.shape)


def of_every_kind(num_rows, seed=0):
    """X and Y, whose outputs share a signal and each row's frailty."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.uniform(0, 1, num_rows)})
    level = np.sin(6 * X["x"].to_numpy()) + rng.normal(0, 0.8, num_rows)
    noise = rng.normal(0, 0.5, (3, num_rows))
    outputs = {
        "visits": rng.poisson(np.exp(0.5 + level)),
        "ill": rng.random(num_rows) < expit(2 * level),
        "share": np.clip(0.5 - 0.25 * (level + noise[0]), 0, 1),
        "rain": np.square(np.maximum(level + noise[1], 0)),
        "weight": 70 + 5 * (level + noise[2]),
    }
    return X, pd.DataFrame(outputs).astype(float)
