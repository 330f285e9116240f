"""`GP` and `GPClassifier`, beside GPflow and scikit-learn."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, simulate
from experiments.paths.timing import OURS, Growth, Timing, timed

_REGRESSIONS = Shape(150, 1, inputs=1, kernel="matern32"), Shape(1200, 1, inputs=8, kernel="matern52")
_CLASSIFICATIONS = Shape(150, 1), Shape(700, 1, inputs=4, kernel="matern52")
_USUAL, _QUICK = Shape(150, 1), Shape(30, 1)
_FIT_GROWTHS = Growth("N", time=60), Growth("D")
_NEW_ROWS = 5000
_NEAR = 0.1  # nats


class _Arrived(Exception):
    """A peer has come near our evidence, which it could not know by itself."""


def run(bench: Bench) -> None:
    regressions, classifications = ([_QUICK], [_QUICK]) if bench.quick else (_REGRESSIONS, _CLASSIFICATIONS)
    if ours := bench.run(regress, regressions):
        bench.run(regress_with_peers, regressions, [own.score for own in ours if own.score is not None])
    bench.run(classify, classifications)
    bench.run(classify_with_peers, classifications)
    if not bench.quick:
        bench.run(grow)


def _table(shape: Shape) -> tuple[np.ndarray, ...]:
    """Standardised, so that the three programs' evidences are of the same numbers."""
    X, Y, X_test, Y_test = simulate(shape, _NEW_ROWS)
    inputs = [(own - X.mean(0)) / X.std(0) for own in (X, X_test)]
    outputs = [(own[:, 0] - Y.mean()) / Y.std() for own in (Y, Y_test)]
    return inputs[0], outputs[0], inputs[1], outputs[1]


def _moments(model: Any, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    prediction = model.predict_distribution(X)
    return prediction.mean, prediction.variance


def _timed_prediction(kind: str, shape: Shape, by: str, predict: Callable[[np.ndarray], Any], X: np.ndarray) -> Timing:
    with timed(f"`{kind}`: predict {len(X):,} rows", shape, by) as timing:
        predict(X)
    return timing


def regress(shapes: list[Shape]) -> Iterator[Timing]:
    import_module("gpflow")
    for shape in shapes:
        (X, y, X_test, _), model = _table(shape), mogp.GP(shape.kernel, progress=False)
        with timed("`GP`: fit", shape) as timing:
            model.fit(X, y)
        yield timing.scored("Log evidence", model.log_evidence_)
        yield _timed_prediction("GP", shape, OURS, partial(_moments, model), X_test)


def _race(peer: str, fit: Callable[..., Any], shape: Shape, target: float) -> Timing:
    (X, y, _, _), evidences = _table(shape), []

    def seen(evidence: float) -> None:
        evidences.append(evidence)
        if evidence > target - _NEAR:
            raise _Arrived

    with timed("`GP`: fit", shape, peer) as timing, suppress(_Arrived):
        fit(X, y, seen, shape.kernel)
    return replace(timing, is_lower_bound=bool(evidences[-1] <= target - _NEAR)).scored("Log evidence", evidences[-1])


def regress_with_peers(shapes: list[Shape], targets: list[float]) -> Iterator[Timing]:
    from experiments.paths.exact_peers import gpflow_regression, scikit_learn_regression

    for shape, target in zip(shapes, targets, strict=True):
        yield _race("GPflow", gpflow_regression, shape, target)
        yield _race("scikit-learn", scikit_learn_regression, shape, target)
        X, y, X_test, _ = _table(shape)  # a prediction costs the same whatever the hyperparameters
        cached = gpflow_regression(X, y, None, shape.kernel).posterior()
        yield _timed_prediction("GP", shape, "GPflow", cached.predict_f, X_test)
        predict = partial(scikit_learn_regression(X, y, None, shape.kernel).predict, return_std=True)
        yield _timed_prediction("GP", shape, "scikit-learn", predict, X_test)


def _classified(by: str, fit: Callable[..., Callable], shapes: list[Shape]) -> Iterator[Timing]:
    from sklearn.metrics import log_loss

    for shape in shapes:
        X, y, X_test, y_test = _table(shape)
        with timed("`GPClassifier`: fit", shape, by) as timing:
            probability = fit(X, y > 0, shape.kernel)
        yield timing.scored("Log loss", log_loss(y_test > 0, probability(X_test)))
        yield _timed_prediction("GPClassifier", shape, by, probability, X_test)


def classify(shapes: list[Shape]) -> Iterator[Timing]:
    def fit(inference: str, X: np.ndarray, labels: np.ndarray, kernel: str) -> Callable[[np.ndarray], np.ndarray]:
        model = classifier(kernel, inference=inference).fit(X, labels)
        return lambda X_new: model.predict_proba(X_new)[:, 1]

    import_module("gpflow")
    classifier = mogp.GPClassifier
    yield from _classified(OURS, partial(fit, "ep"), shapes)
    yield from _classified('Ours with `inference="laplace"`', partial(fit, "laplace"), shapes)


def classify_with_peers(shapes: list[Shape]) -> Iterator[Timing]:
    from experiments.paths.exact_peers import gpflow_classifier, scikit_learn_classifier

    yield from _classified("GPflow `SVGP`", gpflow_classifier, shapes)
    yield from _classified("scikit-learn", scikit_learn_classifier, shapes)


def grow() -> Iterator[Timing]:
    for kind, usual in (("GP", _USUAL), ("GPClassifier", _USUAL._replace(rows=80))):
        for shape, growth in [(_QUICK, None), (usual, None), *((usual.grown(own.axis), own) for own in _FIT_GROWTHS)]:
            (X, y, _, _), model = _table(shape), getattr(mogp, kind)("se")
            with timed(f"`{kind}`: fit", f"{usual}, a second fit", growth=growth) as timing:
                model.fit(X, y if kind == "GP" else y > 0)
            if shape is not _QUICK:  # which bears the one-off costs
                yield timing
