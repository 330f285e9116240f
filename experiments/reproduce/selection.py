"""The examples of Williams's talk on model selection: Mauna Loa's CO₂, and the robot arm."""

import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import mogp
from experiments import mauna_loa as co2
from experiments import robot_arm as arm
from experiments.accuracy import predicted, scores, summaries
from experiments.reproduce.page import Page
from experiments.reproduce.runs import Effort, repeat
from mogp import metrics

FOUR_PARTS, DEFAULT = "Published kernel, from its form alone", "Default GP"
EVIDENCE, LOO = "Published model, by the evidence", "Published model, by leave-one-out"
_PEER_SECONDS = 600


def mauna_loa(effort: Effort) -> Page:
    train, test = co2.load()
    X, y = train[["year"]], train["co2_ppm"]

    def measure(model: mogp.GP) -> dict[str, float]:
        prediction = model.fit(X, y).predict_distribution(test[["year"]])
        return {
            "log_evidence": model.log_evidence_,
            "rmse": np.sqrt(np.mean((prediction.mean - test["co2_ppm"]) ** 2)),
            "coverage": metrics.coverage(test["co2_ppm"], *prediction.interval()),
        }

    models = {
        FOUR_PARTS: mogp.GP(co2.FORM),
        "Published kernel, from guessed sizes": co2.guessed(),
        "Trend and season only": mogp.GP("se + se * periodic(period=fixed(1))"),
        DEFAULT: mogp.GP(),
    }
    table, first = repeat(models, measure, effort)
    started, model = time.process_time(), first[FOUR_PARTS]
    evidence = co2.fit_scikit_learn(train).log_marginal_likelihood_value_
    peer = {"model": "scikit-learn, from guessed sizes", "log_evidence": evidence, "cpu": time.process_time() - started}
    return Page(
        "Mauna Loa: a kernel of four parts",
        f"The {len(train)} regular monthly means from 1958 to 2003 are fitted by the evidence. The published kernel is "
        f"`{co2.FORM}`. The error and the coverage are those of the {len(test)} later months.",
        ["Rasmussen and Williams used an earlier release of the record, so the log evidences do not compare."],
        pd.concat([table, pd.DataFrame([peer])]),
        columns=["log_evidence", "rmse", "coverage", "cpu"],
        charted=["log_evidence", "rmse", "cpu"],
        published_key="log_evidence",
        published={FOUR_PARTS: -108.5},
        published_heading="Published log evidence",
        figures={"forecast": co2.draw(model, train, test), "parts": mogp.selection.plot.plot_components(model, X)},
        details="\n".join(f"- {line}" for line in co2.describe(model).splitlines())
        + f"\n\n{co2.extrapolation(model, test).rename_axis('five years from').to_markdown(tablefmt='github')}",
    )


def _draw_relevances(models: dict[str, mogp.GP], X: np.ndarray) -> Figure:
    figure, places = Figure((11, 3.8), layout="constrained"), np.arange(X.shape[1])
    axes = figure.subplots()
    for shift, name in ((-0.2, EVIDENCE), (0.2, LOO)):
        axes.bar(places + shift, X.std(0) / models[name].kernel_.lengthscales.numpy(), 0.4, label=name)
    names = [f"{quantity} {joint}" for quantity in ("position", "velocity", "acceleration") for joint in range(1, 8)]
    axes.set_xticks(places, names, rotation=45, ha="right")
    axes.set(title="How much each input matters to the first torque", ylabel="standard deviation / lengthscale")
    axes.legend()
    return figure


def robot_arm(effort: Effort) -> Page:
    split = arm.load(effort.arm_rows, effort.arm_training_file)
    models = {
        EVIDENCE: mogp.GP("se"),
        LOO: mogp.GP("se", objective="loo"),
        DEFAULT: mogp.GP(),
        "Linear regression": mogp.GP("linear"),
    }

    def measure(model: mogp.GP) -> dict[str, float]:
        return scores("sarcos", split, *summaries(predicted(model, split))) | {"log_evidence": model.log_evidence_}

    table, first = repeat(models, measure, effort)
    peers = [
        {"model": f"{name}, by the evidence"}
        | arm.time_peer(fit, split.X, split.Y, first[EVIDENCE].log_evidence_, _PEER_SECONDS)
        for name, fit in arm.PEERS.items()
    ]
    rows = (
        "They come from the training file, less its rows that repeat a test row."
        if effort.arm_training_file
        else "Both come from the test file, of which every fifth block of 50 rows is held out."
    )
    return Page(
        "Robot arm: the evidence against leave-one-out",
        "The first torque of the SARCOS arm is fitted from 21 inputs. The published model is a squared exponential "
        "with 23 hyperparameters. Our CPU time includes scoring. GPflow and scikit-learn fit the same model, and are "
        f"stopped within 0.1 nat of mogp's evidence or after {_PEER_SECONDS} s.",
        [
            f"The talk has 44,484 training and 4,449 test rows. Here {len(split.X):,} are fitted and "
            f"{len(split.X_test):,} scored. {rows} So scores do not compare with published ones.",
            "The talk gives its finding in words.",
        ],
        pd.concat([table, pd.DataFrame(peers)]),
        columns=["smse", "msll", "coverage", "log_evidence", "cpu"],
        charted=["smse", "msll", "cpu"],
        published={EVIDENCE: "quicker", LOO: "similar SMSE and MSLL"},
        figures={"inputs": _draw_relevances(first, split.X)},
    )
