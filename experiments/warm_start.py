"""Add a tenth more rows to a fitted model: a warm start from its file, against a new fit to all the rows."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import mogp
from experiments.options import make_parser

# Name: the model, and the rows, outputs and latents of the simulated table.
CASES: dict[str, tuple[Any, int, int, int]] = {
    "gprn": (mogp.GPRN(), 1000, 200, 3),
    "gprn-given": (mogp.GPRN(3), 1000, 200, 3),
    "gprn-small": (mogp.GPRN(), 150, 5, 2),
    "gprn-wide": (mogp.GPRN(), 300, 5000, 2),
    "independent": (mogp.IndependentGP(), 500, 20, 2),
    "slfm": (mogp.SLFM(2), 400, 20, 2),
    "lmc": (mogp.LMC(2), 400, 20, 2),
    "cmogp": (mogp.CMOGP(2), 200, 4, 2),
    "gp": (mogp.GP(), 600, 1, 1),
}


def timed_fit(model: Any, X: np.ndarray, Y: np.ndarray) -> tuple[float, Any]:
    began = time.process_time()
    model.fit(X, Y)
    return time.process_time() - began, model


def compare(name: str, repeats: int, beyond: bool) -> str:
    model, rows, outputs, latents = CASES[name]
    X, Y, X_test, Y_test = mogp.datasets.simulate(rows, 300, outputs, latents)
    order = np.argsort(X[:, 0]) if beyond else np.arange(rows)
    X, Y, old = X[order], Y[order], round(rows / 1.1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "earlier.mogp")
        clone(model).set_params(warm_start=True).fit(X[:old], Y[:old]).save(path)
        runs = [[timed_fit(own, X, Y) for own in (clone(model), mogp.load(path))] for _ in range(repeats)]
        models = mogp.load(path), *(fitted for _, fitted in runs[0])
    new, warm = np.median([[seconds for seconds, _ in run] for run in runs], 0)
    scores = [own.predict_distribution(X_test).log_density(Y_test).mean() / outputs for own in models]
    cells = [name, f"{rows:,} × {outputs:,}", f"{new:.2f}", f"{warm:.2f}", f"{new / warm:.1f}"]
    return f"| {' | '.join(cells + [f'{score:.3f}' for score in scores])} |"


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--beyond", action="store_true", help="the new rows lie past the old ones, as in a series")
    options = parser.parse_args()
    print("| Case | Table | New fit (CPU s) | Warm (CPU s) | Ratio | Log score before | New fit | Warm |")
    print("|---" * 8 + "|")
    for name in options.cases:
        print(compare(name, options.repeats, options.beyond), flush=True)


if __name__ == "__main__":
    main()
