"""What modelling correlations buys: varying against constant weights, and conditioning on a few outputs."""

import numpy as np

import mogp
from experiments import tasks

_SHOWN = 0.1  # of each held-out month's cells


def varying_against_constant(task: str, num_latents: int) -> None:
    """Five-fold cross-validation on the task's training table."""
    X, Y, _, _ = tasks.load(task)
    models = {kind: mogp.GPRN(num_latents, weights=kind) for kind in ("varying", "constant")}
    table = mogp.compare(models, X, Y)
    print(f"{task}, {num_latents} nodes\n{table.filter(like='joint').round(3)}\n")


def conditioning() -> None:
    X, Y, X_test, Y_test = tasks.load("sst_oisst")
    shown = np.random.default_rng(0).random(Y_test.shape) < _SHOWN
    print(f"sst_oisst: squared error (°C²) on the rest of a held-out month, given {_SHOWN:.0%} of its cells")
    for model in (mogp.GPRN(), mogp.SLFM(), mogp.IndependentGP()):
        prediction = model.fit(X, Y).predict_distribution(X_test, observed=np.where(shown, Y_test, np.nan))
        coverage = mogp.metrics.coverage(np.where(shown, np.nan, Y_test), *prediction.interval())
        print(
            f"{type(model).__name__:14} {np.mean((prediction.mean - Y_test)[~shown] ** 2):.4f}, coverage {coverage:.3f}"
        )


def main() -> None:
    for task, num_latents in (("motorcycle", 1), ("heat", 4), ("sst_oisst", 3)):
        varying_against_constant(task, num_latents)
    conditioning()


if __name__ == "__main__":
    main()
