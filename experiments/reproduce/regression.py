"""The GPRN paper's regression experiments: Jura's heavy metals, and gene expression."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

import mogp
from experiments import tasks
from experiments.accuracy import predicted, scores, summaries
from experiments.reproduce.page import Page
from experiments.reproduce.runs import Effort, Runs, repeat
from mogp.datasets import Split
from mogp.volatility.matrices import correlations

VB, ESS, DEFAULT = "Published GPRN, variational", "Published GPRN, sampled", "Default GPRN"
_published_gprn = partial(mogp.GPRN, mean_process=False, weight_offset=False, noise="shared")
_PUBLISHED_OPTIONS = 'The published GPRN is `GPRN(mean_process=False, weight_offset=False, noise="shared")`'
_TEXTBOOK = (
    "The baselines are the textbook models, with kernels that mogp chooses; only the default LMC has latent noise. "
    "CPU time covers fitting and scoring."
)
_OUR_INFERENCE = (
    "The variational family is richer than the paper's message passing, and the sampler draws blocks from their "
    "conditionals in four chains, where the paper's takes one ellipse over everything."
)
_GENE_TIMES = {50: (12, 40, "minutes"), 1000: (330, 9000, "days")}  # variational, sampled, and the three baselines


def _baselines(num_latents: int | str, independent: mogp.IndependentGP) -> dict[str, Any]:
    return {
        "Independent GPs": independent,
        "LMC" if num_latents == "auto" else "ICM": mogp.LMC(num_latents, latent_noise=False),
        "SLFM": mogp.SLFM(num_latents, latent_noise=False),
        "CMOGP": mogp.CMOGP(num_latents),
        "Default LMC": mogp.LMC(),
    }


def _run(task: str, split: Split, models: dict[str, Any], effort: Effort) -> Runs:
    def measure(model: Any) -> dict[str, float]:
        return scores(task, split, *summaries(predicted(model, split))) | {"bound": model.bound_}

    return repeat(models, measure, effort)


def _draw_jura(model: mogp.GPRN, split: Split) -> Figure:
    figure, hidden = Figure((11, 4.4), layout="constrained"), ~np.isnan(split.Y_test[:, 0])
    sites, scatter = figure.subplots(1, 2)
    covariance = model.signal_covariance(split.X) + model.noise_covariance(split.X)
    figure.colorbar(sites.scatter(*split.X.T, c=correlations(covariance)[:, 0, 2], s=45), ax=sites)
    sites.set(title="Correlation of log cadmium with log zinc", xlabel="km", ylabel="km", aspect="equal")
    filled, measured = model.impute(split.X, split.Y), np.exp(split.Y_test[hidden, 0])
    scatter.vlines(measured, *(np.exp(end[hidden, 0]) for end in filled.interval()), alpha=0.25, label="95% interval")
    scatter.loglog(measured, np.exp(filled.mean[hidden, 0]), ".", label="median")
    scatter.plot(*2 * [[measured.min(), measured.max()]], "k", lw=0.8)
    scatter.set(title="Cadmium at the hidden sites", xlabel="measured (mg/kg)", ylabel="predicted (mg/kg)")
    for axis in (scatter.xaxis, scatter.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_locator=NullLocator())
    scatter.legend()
    figure.suptitle(VB)
    return figure


def jura(effort: Effort) -> Page:
    split, kernels = tasks.load("jura"), {"node_kernel": "se", "weight_kernel": "se"}
    models = {
        VB: _published_gprn(),
        ESS: _published_gprn(inference="ess", num_draws=60, max_draws=60),
        f"{VB}, three nodes": _published_gprn(3),
        f"{VB}, two nodes": _published_gprn(2),
        f"{VB}, two nodes, squared exponentials": _published_gprn(2, **kernels),
        f"{ESS}, two nodes, squared exponentials": _published_gprn(
            2, **kernels, inference="ess", num_draws=100, max_draws=100
        ),
        DEFAULT: mogp.GPRN(),
    } | _baselines(2, mogp.IndependentGP(shared_kernel=False))
    runs = _run("jura", split, models, effort)
    return Page(
        "Jura: cadmium from nickel and zinc",
        "Cadmium is hidden at 100 of 359 sites, and nickel and zinc are known at all. Models are fitted to logarithms, "
        f"and the error of their medians is in mg/kg. {_PUBLISHED_OPTIONS}, with the nodes and kernels that mogp "
        "chooses, except where its row says otherwise. Its chains are too short to mix. The ICM, SLFM and CMOGP have "
        f"two latents. {_TEXTBOOK}",
        [
            "The sites, the values and the split are the authors'.",
            "The means in the authors' stored normalisation include the hidden cadmium. Here it is never seen.",
            _OUR_INFERENCE,
        ],
        runs.table,
        columns=["cadmium_mae", "msll", "coverage", "bound", "cpu"],
        charted=["cadmium_mae", "msll", "cpu"],
        published_key="cadmium_mae",
        published={VB: 0.4040, "Independent GPs": 0.5753, "ICM": 0.4114, "SLFM": 0.4145, "D-GPAR-NL": 0.3996},
        published_heading="Published Cd MAE",
        figures={"fit": _draw_jura(runs.first[VB], split)},
    )


def _draw_genes(models: dict[str, Any], split: Split) -> Figure:
    """Six genes, evenly spaced from the most variable to the least."""
    figure, hours = Figure((11, 5.5), layout="constrained"), np.linspace(split.X.min(), split.X.max(), 100)
    predictions = {name: models[name].predict_distribution(hours) for name in (VB, DEFAULT)}
    genes = np.linspace(0, split.Y.shape[1] - 1, 6).astype(int)
    for axes, gene in zip(figure.subplots(2, 3, sharex=True).flat, genes, strict=True):
        for name, prediction in predictions.items():
            axes.plot(hours, prediction.mean[:, gene], label=f"{name}, with its 95% interval")
            axes.fill_between(hours, *(end[:, gene] for end in prediction.interval()), alpha=0.2, lw=0)
        axes.plot(split.X, split.Y[:, gene], "k.", label="fitted replicate")
        axes.plot(split.X_test, split.Y_test[:, gene], "x", color="C3", label="scored replicate")
        axes.set_title(f"Number {gene + 1:,} by variance")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize="small")
    figure.supxlabel("hour")
    figure.supylabel("log₂ expression")
    return figure


def gene(num_genes: int, effort: Effort) -> Page:
    split, (variational, sampled, baselines) = tasks.load(f"gene{num_genes}"), _GENE_TIMES[num_genes]
    models = {
        VB: _published_gprn(1),
        ESS: _published_gprn(1, inference="ess"),
        f"{VB}, nodes chosen": _published_gprn(),
        DEFAULT: mogp.GPRN(),
    } | _baselines("auto", mogp.IndependentGP())
    runs = _run(f"gene{num_genes}", split, models, effort)
    return Page(
        f"Gene expression: {num_genes:,} genes",
        "Models are fitted to the 12 hours of one replicate, and scored on those of another. "
        f"{_PUBLISHED_OPTIONS}, with kernels that mogp chooses, and one node except where said. {_TEXTBOOK}",
        [
            f"The paper's lists of genes and preprocessed values are not in the sources. These are the {num_genes:,} "
            "that vary most in the fitted replicate, of 2,000 from the same study, so scores do not compare with its.",
            "The published times, from the GPRN talk, are on hardware of 2012.",
            _OUR_INFERENCE,
        ],
        runs.table,
        columns=["cpu", "smse", "msll", "coverage"],
        charted=["smse", "msll", "cpu"],
        published_key="cpu",
        published={VB: variational, ESS: sampled} | dict.fromkeys(["LMC", "SLFM", "CMOGP"], baselines),
        published_heading="Published training time (s)",
        figures={"fit": _draw_genes(runs.first, split)},
    )


gene50, gene1000 = partial(gene, 50), partial(gene, 1000)
