"""Known errors beside scikit-learn, and medical counts beside negative binomial and logistic regression."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.stats import bernoulli, gmean, nbinom
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import mogp
from experiments.tasks import read_table

KINDS = {"visits": "count", "emergency": "count", "hospital": "count", "insurance": "binary"}
INPUTS = ["health", "chronic", "adl", "region", "age", "afam", "gender", "married", "school", "employed"]


def error_ratio(num_outputs: int, num_functions: int, seed: int) -> float:
    """Our root mean squared error over scikit-learn's, from 100 rows of sinusoids with errors of 0.03 and 1."""
    rng = np.random.default_rng(seed)
    X, errors = rng.uniform(size=(400, 1)), rng.choice([0.03, 1.0], (100, num_outputs))
    signal = np.sin(X * rng.uniform(3, 15, num_functions) + rng.uniform(0, 6, num_functions))
    signal = signal @ rng.normal(size=(num_functions, num_outputs)) if num_functions < num_outputs else signal
    Y = signal[:100] + errors * rng.normal(size=errors.shape)
    rivals = (
        GaussianProcessRegressor(1.0 * kernels.RBF(0.3), alpha=e**2, n_restarts_optimizer=2, random_state=0)
        for e in errors.T
    )
    theirs = np.transpose([rival.fit(X[:100], y).predict(X[100:]) for rival, y in zip(rivals, Y.T, strict=True)])
    ours = mogp.GPRN().fit(X[:100], Y, errors=errors).predict(X[100:])
    return np.linalg.norm(ours - signal[100:]) / np.linalg.norm(theirs - signal[100:])


def log_losses(seed: int) -> pd.DataFrame:
    table = read_table("tables/nmes1988.csv.gz").sample(frac=1, random_state=seed)
    X = pd.get_dummies(table[INPUTS], drop_first=True, dtype=float)
    Y = table[list(KINDS)].assign(insurance=table["insurance"] == "yes", income=np.log(table["income"].clip(0.05)))
    (X, X_new), (Y, Y_new) = ((part[:3000], part[3000:]) for part in (X, Y.astype(float)))
    model, losses = mogp.GPRN(output_kinds=KINDS).fit(X, Y), {}
    for name, kind in KINDS.items():
        family = sm.NegativeBinomial if kind == "count" else sm.Logit
        fit = family(Y[name], sm.add_constant(X)).fit(disp=0, maxiter=300)
        mean, size = fit.predict(sm.add_constant(X_new)), 1 / fit.params.iloc[-1]
        rival = nbinom(size, size / (size + mean)) if kind == "count" else bernoulli(mean)
        ours = (model.predict_distribution(X_new, known) for known in (None, Y_new.drop(columns=name)))
        losses[name] = [-rival.logpmf(Y_new[name]).mean(), *(-own.log_density(Y_new[[name]]).mean() for own in ours)]
    return pd.DataFrame(losses, ["regression", "GPRN", "GPRN, given the row"])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    for outputs, functions in (1, 1), (4, 4), (4, 2):
        ratios = [error_ratio(outputs, functions, seed) for seed in range(10)]
        print(f"{outputs} outputs from {functions} functions: {gmean(ratios):.2f}, at worst {max(ratios):.2f}")
    splits = np.array([losses := log_losses(seed) for seed in range(5)])
    print(pd.DataFrame(splits.mean(0), losses.index, losses.columns).round(4))
    print("Splits won, and improved by the row:", *(np.diff(splits, axis=1) < 0).sum(0))
