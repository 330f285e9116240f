"""One worker pinned to one core, against several that are pinned to a core each, on a simulated wide table.

The workers run in a network namespace with only loopback, which needs Linux. Y takes 8 bytes a cell in a temporary
folder. Times exclude imports and the cluster's start. "Chief's CPU" is the processor time of the first worker, which
has the most to do; unlike the other times, it holds on a busy machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.options import make_parser, positive_integer
from experiments.workers import become_worker, isolated, why_not_isolated


def _write(folder: Path, rows: int, outputs: int) -> None:
    from experiments.large_data import Network

    network = Network(outputs)
    np.save(folder / "X.npy", X := network.inputs(rows))
    network.table(X, folder / "Y.npy")


def _work(folder: Path, index: int, count: int, latents: int) -> tuple[dict[str, float], np.ndarray]:
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[index]})
    import tensorflow as tf

    from mogp import GPRN

    become_worker(index, count)
    strategy = tf.distribute.MultiWorkerMirroredStrategy() if count > 1 else None
    wall, processor = time.perf_counter(), time.process_time()
    model = GPRN(latents).fit(folder / "X.npy", folder / "Y.npy", strategy=strategy)
    times = {"Fit (s)": time.perf_counter() - wall, "Chief's CPU (s)": time.process_time() - processor}
    sample, sweeps = (model.history_.query(which)["seconds"] for which in ("is_trial", "not is_trial"))
    times |= {"Sample (s)": sample.sum(), "Sweeps (s)": sweeps.sum(), "Last sweep (s)": sweeps.iloc[-1]}
    prediction = model.predict_distribution(np.load(folder / "X.npy")[:10] + 0.01)
    return times, np.array([prediction.mean, prediction.variance])


def _run(folder: Path, count: int, latents: int) -> tuple[dict[str, float], np.ndarray]:
    with ProcessPoolExecutor(count, get_context("spawn"), max_tasks_per_child=1) as pool:
        workers = [pool.submit(_work, folder, index, count, latents) for index in range(count)]
        return [worker.result() for worker in workers][0]  # noqa: RUF015 (any worker's error counts)


def main() -> None:
    parser = make_parser(__doc__)
    for name, default in (("rows", 2000), ("outputs", 200_000), ("latents", 4), ("workers", 2)):
        parser.add_argument(f"--{name}", type=positive_integer, default=default)
    parser.add_argument("--isolated", action="store_true", help="this is the namespace already")
    options = parser.parse_args()
    if not options.isolated:
        sys.exit(why_not_isolated() or subprocess.call(isolated([sys.executable, *sys.orig_argv[1:], "--isolated"])))
    if not 2 <= options.workers <= len(os.sched_getaffinity(0)):
        parser.error("--workers must be at least 2, and at most the number of cores")
    times, answers = {}, []
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder), options.rows, options.outputs)
        for count in (1, options.workers):
            runs = [_run(Path(folder), count, options.latents) for _ in range(options.repeats)]
            times[f"{count} worker{'s' * (count > 1)}"] = pd.DataFrame([own for own, _ in runs]).median()
            answers.append(runs[0][1])
    table = pd.DataFrame(times)
    print(table.assign(ratio=table.iloc[:, 0] / table.iloc[:, 1]).round(2).to_string())
    print(f"Largest difference in the predicted means and variances: {np.abs(answers[0] - answers[1]).max():.1e}")


if __name__ == "__main__":
    main()
