"""Draw an evidence surface with two optima, and what each makes of the same seven points."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import mogp

# One draw with lengthscale 1 and noise variance 0.01. It was picked for having two optima.
X = np.array([-7.3, -6.9, -3.5, 1.6, 2.1, 4.7, 6.2])
Y = np.array([0.95, 0.58, -1.28, -0.63, -0.53, -2.34, -0.96])


def fit_two_optima() -> mogp.GP:
    return mogp.GP("se(variance=fixed(1))", mean="zero", num_restarts=20).fit(X, Y)


def draw_readings(model: mogp.GP) -> Figure:
    figure, grid = Figure((10, 3.2), layout="constrained"), np.linspace(-8, 8, 300)
    panels = figure.subplots(1, len(model.optima_), sharey=True, squeeze=False)[0]
    for axes, optimum in zip(panels, model.optima_.itertuples(), strict=True):
        kernel = mogp.kernels.SquaredExponential(lengthscales=optimum.lengthscales)
        own = mogp.GP(kernel, noise=optimum.noise_variance, mean="zero", objective=None).fit(X, Y)
        prediction = own.predict_distribution(grid, noise=False)
        axes.fill_between(grid, *prediction.interval(), alpha=0.2, lw=0)
        axes.plot(grid, prediction.mean, X, Y, "k+")
        axes.set_title(f"lengthscale {optimum.lengthscales:.2g}, noise variance {optimum.noise_variance:.2g}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, default=Path(), help="the folder to draw in")
    folder, model = parser.parse_args().figures, fit_two_optima()
    print(model.optima_.to_string())
    grid = {"lengthscales": np.geomspace(0.2, 40, 60), "noise_variance": np.geomspace(1e-3, 4, 60)}
    mogp.selection.plot.plot_surface(model, grid).savefig(folder / "two-optima.png")
    draw_readings(model).savefig(folder / "two-optima-fits.png")


if __name__ == "__main__":
    main()
