"""Mauna Loa's CO2 from 1958 to 2003 under a four-part kernel, and its extrapolation to the years since."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import mogp
from experiments.tasks import read_table

FORM = "se + se * periodic(period=fixed(1)) + rq + se"
# Rough sizes in ppm² and years, from which both programs start.
GUESSED = """se(variance=2500, lengthscale=50)
    + se(variance=4, lengthscale=100) * periodic(lengthscale=0.5, period=fixed(1), variance=fixed(1))
    + rq(variance=0.25, lengthscale=1, alpha=1) + se(variance=0.01, lengthscale=0.1)"""


def load() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The regular monthly means up to 2003, and those after."""
    table = read_table("co2/mauna_loa_monthly.csv").query("filled == 0").rename(columns={"decimal_year": "year"})
    return table[table["year"] < 2004], table[table["year"] >= 2004]


def fit_scikit_learn(train: pd.DataFrame) -> GaussianProcessRegressor:
    season = 4 * sk.RBF(100) * sk.ExpSineSquared(1, 1, periodicity_bounds="fixed")  # its lengthscale is twice GPflow's
    kernel = 2500 * sk.RBF(50) + season + 0.25 * sk.RationalQuadratic(1, 1) + 0.01 * sk.RBF(0.1) + sk.WhiteKernel(0.01)
    return GaussianProcessRegressor(kernel, alpha=0).fit(train[["year"]], train["co2_ppm"] - train["co2_ppm"].mean())


def guessed() -> mogp.GP:
    return mogp.GP(GUESSED, noise=mogp.kernels.White(0.01))


def describe(model: mogp.GP) -> str:
    trend, season, medium, short = model.kernel_.kernels
    (decay, periodic), lines = season.kernels, []
    for name, part in {"Trend": trend, "Season": decay, "Medium term": medium, "Correlated noise": short}.items():
        lines.append(f"{name}: {np.sqrt(part.variance.numpy()):.3g} ppm over {part.lengthscales.numpy():.3g} years")
    lines.append(f"The season's smoothness: {periodic.base_kernel.lengthscales.numpy():.3g}")
    lines.append(f"The medium term's shape: {medium.alpha.numpy():.3g}")
    return "\n".join([*lines, f"White noise: {np.sqrt(model.noise_variance_[0]):.3g} ppm"])


def extrapolation(model: mogp.GP, test: pd.DataFrame) -> pd.DataFrame:
    """The mean error and the 95% intervals' coverage, in spans of five years."""
    prediction = model.predict_distribution(test[["year"]])
    lower, upper = prediction.interval()
    scores = {"error (ppm)": prediction.mean - test["co2_ppm"], "covered": test["co2_ppm"].between(lower, upper)}
    return pd.DataFrame(scores).groupby(2004 + (test["year"].astype(int) - 2004) // 5 * 5).mean().round(2)


def draw(model: mogp.GP, train: pd.DataFrame, test: pd.DataFrame) -> Figure:
    figure, years = Figure((9, 4), layout="constrained"), np.arange(2004, test["year"].max(), 1 / 24)
    axes, prediction = figure.subplots(), model.predict_distribution(years)
    axes.plot("year", "co2_ppm", "k.", data=train, markersize=2, label="fitted months")
    axes.plot("year", "co2_ppm", "r.", data=test, markersize=2, label="later months")
    axes.fill_between(years, *prediction.interval(), alpha=0.3, lw=0, label="95% interval")
    axes.set(xlabel="year", ylabel="CO₂ (ppm)")
    axes.legend()
    return figure
