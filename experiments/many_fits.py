"""Fit and predict two hundred times in one process, and watch its memory."""

import argparse
import gc
import warnings
from collections.abc import Callable
from itertools import cycle
from typing import Any

import gpflow
import numpy as np
import psutil
import tensorflow_probability as tfp

import mogp
from experiments.options import positive_integer


def with_prior() -> Any:
    kernel = gpflow.kernels.Matern32()
    kernel.variance.prior = tfp.distributions.LogNormal(np.float64(0), np.float64(1))
    return kernel


MODELS: dict[str, Callable[[], Any]] = {
    "gprn": lambda: mogp.GPRN(1),
    "inducing": lambda: mogp.GPRN(1, num_inducing=10, node_kernel="se + linear"),
    "independent": mogp.IndependentGP,
    "slfm": lambda: mogp.SLFM(1),
    "gp": lambda: mogp.GP("se"),
    "auto": mogp.GPRN,
    "lmc": lambda: mogp.LMC(1),
    "cmogp": lambda: mogp.CMOGP(1),
    "prior": lambda: mogp.GP(with_prior()),
    "sampled": lambda: mogp.GPRN(1, inference="ess", num_inducing=10, num_chains=2, num_draws=10, max_draws=10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=positive_integer, default=200)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:5], help="taken in turn")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Fits | Resident memory (MB) | Python objects |\n|---|---|---|")
    for done, name in zip(range(1, options.fits + 1), cycle(options.models)):
        X, Y, X_new, _ = mogp.datasets.simulate(30 + done % 11, 1 + done, 3, 1, seed=done)
        MODELS[name]().fit(X, Y).predict_distribution(X_new).interval()
        if done % max(options.fits // 5, 1) == 0:
            gc.collect()
            print(
                f"| {done} | {psutil.Process().memory_info().rss / 1e6:,.1f} | {len(gc.get_objects()):,} |", flush=True
            )


if __name__ == "__main__":
    main()
