"""Wrote this folder's files, once: `PYTHONPATH=tests python tests/sampled_files/write.py`."""

from pathlib import Path

import numpy as np
from saved_models import answers, table

import mogp

FOLDER = Path(__file__).parent
SHORT = {"inference": "ess", "num_chains": 2, "num_draws": 10, "max_draws": 10, "stored_draws": 2}

if __name__ == "__main__":
    X, Y = table()
    models = {
        "short": mogp.GPRN(1, noise="shared", **SHORT).fit(X, Y),
        "outliers": mogp.GPRN(1, degrees_of_freedom=4, **SHORT).fit(X, Y.assign(a=Y.a + 20 * (Y.index % 6 == 1))),
    }
    for name, model in models.items():
        model.save(FOLDER / f"{name}.mogp")
    np.savez(FOLDER / "answers.npz", **{name: answers(model) for name, model in models.items()})
