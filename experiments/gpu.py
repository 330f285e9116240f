"""Fit a simulated wide table on TensorFlow's GPU, and time a plain matrix product and GPyTorch's LMC on the same card.

Where TensorFlow has no GPU, use `experiments.gpu_export` and `experiments.gpu_replay`. Y takes 4 bytes a cell in memory
and in a temporary folder.
"""

import argparse
import json
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from experiments.gpu_report import SQUARE, fastest, log_loss, print_report
from experiments.options import positive_integer

TEST_ROWS = 100


def size_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name, default in (("rows", 10_000), ("outputs", 100_000), ("latents", 4)):
        parser.add_argument(f"--{name}", type=positive_integer, default=default)
    parser.add_argument("--precision", choices=["float32", "float64"], default="float32")
    return parser


def _write(folder: Path, rows: int, outputs: int) -> None:
    from experiments.large_data import Network

    network = Network(outputs)
    for suffix, count in (("", rows), ("_test", TEST_ROWS)):
        np.save(folder / f"X{suffix}", X := network.inputs(count))
        np.save(folder / f"Y{suffix}", network.table(X).astype(np.float32))


def _measure(folder: Path, options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    import tensorflow as tf

    from mogp import GPRN

    cards = tf.config.list_physical_devices("GPU")
    if not cards and not options.cpu:
        raise SystemExit("TensorFlow sees no GPU. Use experiments.gpu_export, or try this script with --cpu.")
    _write(folder, options.rows, options.outputs)
    X, Y, X_test, Y_test = (np.load(folder / f"{name}.npy") for name in ("X", "Y", "X_test", "Y_test"))
    start = time.perf_counter()
    model = GPRN(options.latents, precision=options.precision).fit(X, Y)
    fitted = time.perf_counter()
    prediction = model.predict_distribution(X_test)
    mean, variance, sweeps = prediction.mean, prediction.variance, model.history_.query("not is_trial")["seconds"]
    row = {"method": "mogp", "fit_seconds": fitted - start, "predict_seconds": time.perf_counter() - fitted}
    row |= {"log_loss": log_loss(Y_test, mean, variance), "sweeps": len(sweeps), "sweep_seconds": sweeps.min()}

    def timed(product: Any, *shapes: tuple[int, int]) -> float:
        parts = [tf.random.normal(shape, dtype=options.precision) for shape in shapes]
        return fastest(lambda: product(*parts)[0, 0].numpy())

    size, side = sum(model._fitted.posterior.prior.sizes), min(SQUARE, options.rows)
    two_products = lambda Y, design: tf.matmul(Y, tf.matmul(Y, design, transpose_a=True))  # noqa: E731
    row["product_seconds"] = timed(two_products, Y.shape, (len(Y), size))
    device = tf.config.experimental.get_device_details(cards[0]).get("device_name", "a GPU") if cards else "the CPU"
    square_seconds = timed(tf.matmul, (side, side), (side, side))
    return row, {"device": device, "shape": (*Y.shape, size), "side": side, "square_seconds": square_seconds}


def main() -> None:
    parser = size_options(__doc__)
    parser.add_argument("--cpu", action="store_true", help="run even if TensorFlow sees no GPU")
    parser.add_argument("--peer-python", help="a Python that has GPyTorch; without it the peer is not run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # TensorFlow keeps the card's memory until its process ends.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row, facts = pool.submit(_measure, Path(folder), options).result()
        peers = []
        if options.peer_python:
            command = [
                options.peer_python,
                "-m",
                "experiments.peers.gpytorch_race",
                folder,
                f"--target={row['log_loss']}",
            ]
            peers = json.loads(subprocess.check_output([*command, "--device", "cpu" if options.cpu else "cuda"]))
    print_report([row, *peers], **facts)


if __name__ == "__main__":
    main()
