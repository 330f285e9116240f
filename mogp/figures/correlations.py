"""The outputs' correlations and noise, and the panels that show them."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mogp.figures import canvas
from mogp.figures.canvas import BLUE, RED, SIGNED, output_name
from mogp.figures.cells import typical_outputs
from mogp.figures.slices import Slice
from mogp.posteriors.inspection import thinned
from mogp.prediction.covariances import Part
from mogp.prediction.fitted import FittedModel

PARTS: tuple[Part, Part] = ("signal", "noise")
TYPICAL_OUTPUTS = 20
_ROWS_AVERAGED = 200
MOST_NUMBERED = 6
COLOURS: dict[str, Any] = {"cmap": SIGNED, "vmin": -1, "vmax": 1}


def _covariance(fitted: FittedModel, part: Part, X: np.ndarray, positions: np.ndarray) -> np.ndarray:
    lighter = replace(fitted, posterior=thinned(fitted.posterior))
    return lighter.covariance(part, fitted.schema.as_given(X), positions)


def _correlation(fitted: FittedModel, part: Part, X: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """[N, K, K]. An output that has no such part is correlated with nothing."""
    covariance = _covariance(fitted, part, X, positions)
    deviation = np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 1e-300))
    return np.where(np.eye(len(positions)), 1.0, covariance / deviation[:, :, None] / deviation[:, None, :])


def noise_levels(fitted: FittedModel, X: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The noise's standard deviations [N, K]."""
    return np.sqrt(np.einsum("nkk->nk", _covariance(fitted, "noise", X, positions)))


def at_rows(fitted: FittedModel, X: np.ndarray, positions: np.ndarray) -> dict[Part, np.ndarray]:
    """Each part's correlations [n, K, K] at some of the rows."""
    return {part: _correlation(fitted, part, X[canvas.spaced(len(X), _ROWS_AVERAGED)], positions) for part in PARTS}


def most_changing(found: dict[Part, np.ndarray], positions: np.ndarray) -> np.ndarray:
    """The pair of outputs whose signal correlation varies most; if none varies, that with the strongest."""
    score = found["signal"].std(0) + 1e-6 * np.abs(found["signal"].mean(0))
    first, second = np.triu_indices(len(positions), min(1, len(positions) - 1))
    best = score[first, second].argmax()
    return positions[[first[best], second[best]]]


def draw_matrix(axes: Axes, fitted: FittedModel, positions: np.ndarray, matrix: np.ndarray, part: Part) -> Any:
    image = axes.imshow(matrix, interpolation="none", **COLOURS)
    shown = canvas.spaced(len(positions), 30)
    names = [canvas.literal(fitted.schema.output_label(k), 14) for k in positions[shown]]
    size = "small" if len(names) <= 12 else "x-small"
    axes.set_xticks(shown, names, rotation=90 if len(names) * max(map(len, names)) > 30 else 0, fontsize=size)
    axes.set_yticks(shown, names, fontsize=size)
    axes.spines[:].set_visible(False)
    canvas.title(axes, f"mean {part} correlation")
    for (i, k), value in np.ndenumerate(matrix) if len(matrix) <= MOST_NUMBERED else ():
        axes.text(k, i, f"{value:.2f}", ha="center", va="center", size="small", c="w" if abs(value) > 0.6 else "k")
    return image


def draw_pair(axes: Axes, fitted: FittedModel, cut: Slice, pair: np.ndarray, parts: tuple[Part, ...]) -> None:
    values = [_correlation(fitted, part, cut.points, pair)[:, 0, 1] for part in parts]
    if cut.is_map:
        cut.map(axes, values[0], **COLOURS)
        return
    axes.axhline(0, color=canvas.LIGHT, lw=0.8)
    lines = [cut.curve(axes, curve, color=colour) for curve, colour in zip(values, (BLUE, RED), strict=False)]
    axes.legend(lines, parts, fontsize="small", frameon=False)
    axes.set_ylim(-1.05, 1.05)


def pair_name(fitted: FittedModel, pair: np.ndarray, longest: int = 30) -> str:
    return " and ".join(output_name(fitted.schema, position, longest) for position in pair)


def draw_summary(panels: list[Axes], fitted: FittedModel, X: np.ndarray) -> None:
    """In three panels: the mean correlations, and the pair whose signal correlation changes most."""
    positions = typical_outputs(fitted, TYPICAL_OUTPUTS)
    found = at_rows(fitted, X, positions)
    images = [draw_matrix(panels[k], fitted, positions, found[part].mean(0), part) for k, part in enumerate(PARTS)]
    cut, pair = Slice.of_model(fitted, X), most_changing(found, positions)
    draw_pair(panels[2], fitted, cut, pair, PARTS[:1] if cut.is_map else PARTS)
    canvas.title(panels[2], f"{'signal ' * cut.is_map}correlation of\n{pair_name(fitted, pair, 16)}")
    if not cut.is_map:
        canvas.colour_bar(panels[1], images[1])
