"""Each regression model's fit: on tables of several kinds beside a floor, and its growth along each axis."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import mogp
from experiments.paths.bench import Bench
from experiments.paths.cases import Shape, msll, simulate
from experiments.paths.timing import Growth, Timing, timed

_SHAPES = (
    Shape(150, 4, inputs=1, kernel="matern32", gaps="blocks"),
    Shape(1200, 60, inputs=3, latents=3, kernel="matern52", gaps="scattered"),
    Shape(250, 3000, latents=4),
    Shape(2500, 12, inputs=6, kernel="matern12"),
)
_USUAL, _INDUCING = Shape(1000, 100, latents=1), 40
_QUICK = Shape(30, 3, inputs=1, latents=1)
_FLOOR_FEATURES = 256
_DRAWS = {"num_chains": 2, "num_draws": 40, "max_draws": 40}

_LINEAR = Growth("N"), Growth("D"), Growth("P")
_NETWORK, _MIXING = (*_LINEAR, Growth("Q", time=30)), (*_LINEAR, Growth("Q"))


class Model(NamedTuple):
    kind: str
    growths: tuple[Growth, ...]
    latents: str | None = None  # the setting that is given the table's Q, if any
    is_sampled: bool = False
    shapes: tuple[Shape, ...] = _SHAPES
    usual: Shape = _USUAL

    def build(self, shape: Shape, **settings: Any) -> Any:
        settings |= {self.latents: shape.latents} if self.latents else {}
        settings |= {"inference": "ess", **_DRAWS} if self.is_sampled else {}
        return getattr(mogp, self.kind)(progress=False, **settings)


MODELS = {
    "`GPRN()`": Model("GPRN", _NETWORK[:3:2]),
    "`GPRN(Q)`": Model("GPRN", _NETWORK, "num_latents"),
    "`GPRN(Q)`, 2 × 40 draws": Model("GPRN", _NETWORK, "num_latents", True, _SHAPES[:3:2], Shape(300, 30, latents=1)),
    "`IndependentGP()`": Model("IndependentGP", _LINEAR),
    "`SLFM(Q)`": Model("SLFM", _MIXING, "num_latents"),
    "`LMC(Q)`": Model("LMC", _MIXING, "ranks"),
    "`CMOGP(Q)`": Model("CMOGP", (*_LINEAR, Growth("Q", time=60)), "num_latents", shapes=_SHAPES[:3]),
}


def run(bench: Bench) -> None:
    for name, model in MODELS.items():
        bench.run(fit, name, [_QUICK] if bench.quick else model.shapes, None if bench.quick else model.usual)


def fit(name: str, shapes: list[Shape], usual: Shape | None) -> Iterator[Timing]:
    for shape in shapes:
        split, model = simulate(shape), MODELS[name].build(shape)
        with timed(name, shape) as timing:
            model.fit(split.X, split.Y)
        yield timing.scored("MSLL", msll(model, split))
        yield _one_regression(name, shape, split.X, np.nan_to_num(split.Y))
    if usual:
        yield from _grow(name, usual)


def _one_regression(name: str, shape: Shape, X: np.ndarray, Y: np.ndarray) -> Timing:
    """A sparse Gaussian process's mean, with nothing to learn: the kernel and the noise are given."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    with timed(name, shape, "one regression", is_floor=True) as timing:
        Ridge(solver="cholesky").fit(Nystroem(n_components=min(len(X), _FLOOR_FEATURES)).fit_transform(X), Y)
    return timing


def _grow(name: str, usual: Shape) -> Iterator[Timing]:
    """The limits are for a given number of inducing points."""
    for growth in (None, *MODELS[name].growths):
        shape = usual.grown(growth.axis) if growth else usual
        split, model = simulate(shape), MODELS[name].build(shape, num_inducing=_INDUCING)
        with timed(name, f"{usual}, M {_INDUCING}", growth=growth) as timing:
            model.fit(split.X, split.Y)
        yield timing
