"""The default GPRN beside simpler models, on seeded tables of varied smoothness, scales, gaps, noise and size.

python -m experiments.random_tables [FIRST_SEED [COUNT]]
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mogp

NEW_ROWS, ALLOWED = 200, 1.5
NEGLIGIBLE = 1e-3  # standard deviations; smaller errors are all alike
SHAPES = {
    "linear": lambda t: t,
    "smooth": lambda t: np.sin(1.5 * t),
    "wiggly": lambda t: np.sin(5 * t),
    "kinked": np.abs,
    "step": lambda t: np.tanh(8 * t),
    "growing": lambda t: np.exp(0.7 * t),
}


def draw(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, str]:
    """X and Y to fit, new inputs and their outputs, and a description."""
    rng = np.random.default_rng(seed)
    rows, inputs = (round(np.exp(rng.uniform(*np.log(ends)))) for ends in ((10, 500), (1, 30)))
    outputs, noise, gaps = map(rng.choice, ([1, 2, 3, 5, 12], [0, 0.01, 0.1, 0.3, 1], [0, 0, 0.1, 0.3]))
    U, shapes = rng.uniform(-1.7, 1.7, (rows + NEW_ROWS, inputs)), rng.choice(list(SHAPES), rng.integers(1, 4))
    directions = rng.normal(size=(len(shapes), inputs)) * (
        rng.random((len(shapes), inputs)).argsort(1) < rng.integers(1, 4)
    )
    nodes = [SHAPES[shape](U @ along / np.linalg.norm(along)) for shape, along in zip(shapes, directions, strict=True)]
    F = np.transpose(nodes) @ rng.normal(size=(len(shapes), outputs))
    F /= F.std(0)
    Y, units = F + noise * rng.normal(size=F.shape), 10 ** rng.uniform(-3, 3, outputs)
    X = np.where(rng.random(inputs) < 0.2, np.exp(U), U) * 10 ** rng.uniform(-3, 3, inputs)
    hidden = (rng.random((rows, outputs)) < gaps) & (np.arange(rows) > 4)[:, None]
    description = f"{rows} x {inputs} -> {outputs}, {'+'.join(shapes)}, noise {noise}, gaps {gaps}"
    return X[:rows], np.where(hidden, np.nan, Y[:rows]) * units, X[rows:], Y[rows:] * units, description


def each_output(make: Callable, X: np.ndarray, Y: np.ndarray, X_new: np.ndarray) -> np.ndarray:
    return np.transpose([make().fit(X[~np.isnan(y)], y[~np.isnan(y)]).predict(X_new) for y in Y.T])


RIVALS = {
    "IndependentGP": lambda X, Y, X_new: mogp.IndependentGP().fit(X, Y).predict(X_new),
    "LMC": lambda X, Y, X_new: mogp.LMC().fit(X, Y).predict(X_new),
    "GP": partial(each_output, mogp.GP),
    "ridge": partial(each_output, lambda: make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 4, 31)))),
}


def compare(seed: int) -> tuple[float, float, str]:
    """The default's root mean squared error over the best rival's, its coverage, and a description."""
    X, Y, X_new, Y_new, description = draw(seed)
    with warnings.catch_warnings(action="ignore"):
        prediction = mogp.GPRN().fit(X, Y).predict_distribution(X_new)
        means = {name: rival(X, Y, X_new) for name, rival in RIVALS.items()} | {"GPRN": prediction.mean}
    errors = {
        name: max(np.sqrt(np.mean(((mean - Y_new) / Y_new.std(0)) ** 2)), NEGLIGIBLE) for name, mean in means.items()
    }
    best = min(RIVALS, key=errors.get)
    covered = mogp.metrics.coverage(Y_new, *prediction.interval())
    return errors["GPRN"] / errors[best], covered, f"{description}; {best} {errors[best]:.3g}"


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), *(0, 200)[len(sys.argv) - 1 :]]
    found = []
    for seed in range(first, first + count):
        found.append(compare(seed))
        print(seed, "{:.2f}, covers {:.2f}: {}".format(*found[-1]), flush=True)
    ratios, covered, _ = map(np.array, zip(*found, strict=True))
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.2f}; worst {ratios.max():.2f}.")
    print(f"Above {ALLOWED}: {np.sum(ratios > ALLOWED)}. Coverage, by decile: {np.quantile(covered, [0.1, 0.5, 0.9])}")
