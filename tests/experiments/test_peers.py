"""The peers and their stopwatch. Set MOGP_PEER_PYTHON to a Python that has GPyTorch to try those too."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from experiments.peers.stopwatch import MARGIN, Step, arrival, follow

FIT = """
import pkgutil, sys
import numpy as np
from mogp import metrics

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (160, 2))
Y = np.sin(2 * X) @ rng.normal(size=(2, 5))
Y = 7 + Y / Y.std(0) + 0.2 * rng.normal(size=Y.shape)
for name, settings in eval(sys.argv[1]):
    peer = pkgutil.resolve_name("experiments.peers." + name)(kernel="SquaredExponential", **settings)
    mean, variance = peer.fit(X[:80], Y[:80]).predict_distribution(X[80:])
    print(metrics.msll(Y[80:], mean, variance, Y[:80]))
assert not {"tensorflow", "torch"} <= set(sys.modules)
"""
PEERS = [
    ("independent:SharedKernelGP", {}),
    ("independent:SharedKernelGP", {"max_exact_rows": 10, "num_inducing": 40, "most_outputs": 3}),
    ("independent:OwnLevelsGP", {}),
    ("exact:ExactLMC", {"ranks": (1, 1), "max_iterations": 30}),
]
SPARSE = {"ranks": (2,), "num_inducing": 40, "num_steps": 5}


@pytest.mark.parametrize(
    ("python", "library", "own"),
    [
        (sys.executable, "gpflow", ["SparseLMC"]),
        (os.environ.get("MOGP_PEER_PYTHON"), "gpytorch", ["TorchLMC", "LibraryLMC"]),
    ],
    ids=["gpflow", "gpytorch"],
)
def test_each_peer_scores_near_the_truth(python, library, own):
    if not python:
        pytest.skip("MOGP_PEER_PYTHON does not name a Python that has GPyTorch")
    peers = [(f"{library}_{name}", settings) for name, settings in PEERS + [(f"sparse:{name}", SPARSE) for name in own]]
    scores = subprocess.check_output([python, "-c", FIT, repr(peers)], cwd=Path(__file__).parents[2]).split()
    assert len(scores) == len(peers)
    np.testing.assert_allclose(np.array(scores, float), np.log(0.2), atol=0.5)


class Endless:
    def fit(self, X, Y, after_step):
        while True:
            after_step()

    def finish(self):
        pass


def test_a_peer_is_stopped_once_it_no_longer_improves():
    scores = iter([3.0, np.nan, 1.0, *[1.0] * 100])
    steps = follow(Endless(), None, None, lambda: next(scores), patience=4)
    assert [step.score for step in steps] == [3, np.inf, 1, 1, 1, 1, 1]


def test_arrival_is_at_the_target_or_else_near_the_best():
    steps = [Step(number, 0, 0, score) for number, score in enumerate([3, 2 + MARGIN / 2, 1 + MARGIN / 2, 1, 1.5])]
    assert arrival(steps, 2.0) == (steps[1], True)
    assert arrival(steps, 0.5) == (steps[2], False)
