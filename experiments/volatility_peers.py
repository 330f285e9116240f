"""Checks the rivals against other packages, and times theirs.

cvxcovariance needs NumPy 2, so run this in an environment of its own, which needs no TensorFlow:
pip install pymgarch multiarch cvxcovariance non-linear-shrinkage scikit-learn pyarrow python-calamine xarray
"""

import time

import multiarch
import nonlinshrink
import numpy as np
import pymgarch
from cvx.covariance.ewma import iterated_ewma

from experiments.volatility_panels import load
from mogp import volatility
from mogp.volatility.shrinkage import nonlinear_shrinkage


def report(name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    print(f"{name}: relative difference {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.2g}")


def agreement() -> None:
    returns, start = load("exchange")
    returns = returns[:start] - returns[:start].mean()  # pymgarch's BEKK takes out the mean
    for distribution, theirs in (("gaussian", "normal"), ("t", "t")):
        ours = volatility.DCC(distribution).fit(returns).forecast(10).covariance()
        peer = multiarch.DCC(returns, mean="zero", dist=theirs).fit(se=None).forecast(10)["covariance"]
        report(f"DCC, {distribution}, ten steps, multiarch", ours, peer)
    for variant, count in (("scalar", 9), ("diagonal", 3)):
        some = returns.iloc[:, :count]
        ours = volatility.BEKK(variant == "diagonal", distribution="gaussian").fit(some)
        peer = pymgarch.BEKK(variant).fit(some, compute_se=False)
        report(f"{variant} BEKK, pymgarch", ours.forecast(10).covariance(), peer.forecast(10).covariances)
    *_, last = iterated_ewma(returns, 20, 60, clip_at=None)
    ours = volatility.IteratedEWMA(0.5 ** (1 / 20), 0.5 ** (1 / 60), shrinkage=0).fit(returns)
    report("iterated EWMA, cvxcovariance", ours.forecast().covariance()[0], last.covariance.to_numpy())
    for rows in (750, 60):
        X = load("sp100")[0].to_numpy()[:rows]
        report(f"shrinkage, {rows} rows", nonlinear_shrinkage(X.T @ X / rows, rows), nonlinshrink.shrink_cov(X, k=0))


def speed() -> None:
    """multiarch has no update: it filters the whole history again."""
    returns, start = load("sp471")
    returns, begun = returns.to_numpy(), time.process_time()
    fit = multiarch.DCC(returns[:start], mean="zero", estimator="composite", pairs="adjacent").fit(se=None)
    fitted = time.process_time()
    fit.apply(returns[: start + 1]).forecast(1)
    print(f"CPU time: fit {fitted - begun:.1f} s, one more day and a forecast {time.process_time() - fitted:.2f} s")


if __name__ == "__main__":
    agreement()
    speed()
