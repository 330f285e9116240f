"""GPyTorch's side of the GPU benchmark. It imports neither TensorFlow nor mogp.

As a command, it fits X.npy and Y.npy in a folder until it scores `--target` on X_test.npy and Y_test.npy there.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.peers.gpytorch_sparse import TorchLMC
from experiments.peers.stopwatch import arrival, follow


def _row(peer: TorchLMC, train: tuple[Any, Any], test: tuple[Any, Any], target: float) -> dict[str, Any]:
    replace(peer, num_steps=2).fit(train[0][:200], train[1][:200, :200])  # loads the device's libraries
    step, arrived = arrival(follow(peer, *train, lambda: peer.log_loss(*test)), target)
    method = f"GPyTorch LMC, {sum(peer.ranks)} latents, {peer.num_inducing} points{'' if arrived else ', at its best'}"
    return {"method": method, "log_loss": step.score, "fit_seconds": step.seconds, "sweeps": step.number}


def race(train: tuple[Any, Any], test: tuple[Any, Any], target: float, device: str) -> list[dict[str, Any]]:
    """On the simulated network, whose nodes' true lengthscale the peer is given."""
    sizes = {"ranks": (32,), "num_inducing": 100}, {"ranks": (64,), "num_inducing": 150}
    peer = TorchLMC(lengthscale=0.6, device=device, latent_dtype=torch.float64)
    return [_row(replace(peer, **size), train, test, target) for size in sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", type=float, required=True, help="a log loss for each cell")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    X, Y, X_test, Y_test = (np.load(options.folder / f"{name}.npy") for name in ("X", "Y", "X_test", "Y_test"))
    print(json.dumps(race((X, Y), (X_test, Y_test), options.target, options.device)))


if __name__ == "__main__":
    main()
