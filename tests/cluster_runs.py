"""The processes that test_cluster.py examines. Run in a network namespace; each leaves what it saw in the folder.

TensorFlow is imported once and never started here, so each process can be a fork that starts its own.
"""

import json
import multiprocessing
import os
import re
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
from large_tables import count_as_wide

import mogp
from experiments.workers import become_worker
from mogp.cli import main, stored
from mogp.data.sources import ArraySource
from mogp.inference.large import cluster, wide
from mogp.inference.shared.progress import TrialSweep
from mogp.models.monitor import Monitor

SETTINGS = {"num_latents": 2, "num_inducing": 12, "tolerance": 5e-3}
SLOW = SETTINGS | {"tolerance": 1e-12, "max_sweeps": 5, "precision": "float64"}
EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parent.parent / "docs/clusters.md").read_text(), re.S)
COMMAND = "fit rows.npy --inputs 0,1 --latents 1 --inducing 8"


class Watched(ArraySource):
    def __init__(self, values):
        super().__init__(values)
        self.read = set()

    def columns(self, positions):
        self.read.update(np.arange(self.shape[1])[positions].tolist())
        return super().columns(positions)


def answers(model):
    """What must not depend on the number of workers."""
    X, Y = np.load("X.npy"), np.load("gaps.npy")
    new, filled = model.predict_distribution(np.load("new.npy")), model.impute(X, Y)
    parts = new.mean, new.variance, filled.mean, filled.variance, model.history_["bound"] / Y.size
    return np.concatenate([np.ravel(part) for part in parts]).tolist()


def at_sweep(patch, number, act):
    """Acts as that sweep over the whole table is about to be recorded."""
    record, seen = Monitor.record, []

    def acting(monitor, sweep):
        seen.extend([sweep] * (not isinstance(sweep, TrialSweep)))
        if len(seen) == number:
            act()
        record(monitor, sweep)

    patch.setattr(Monitor, "record", acting)


def ending(act):
    try:
        act()
    except (Exception, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def command(line, seen, name):
    with open(f"log-{os.getpid()}", "w+") as log, redirect_stdout(log), redirect_stderr(log):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        log.seek(0)
        seen[name] = [stop.value.code, log.read()]


def ports():
    return [own.laddr.port for own in psutil.Process().net_connections() if own.status == psutil.CONN_LISTEN]


def first_start(index, seen):
    strategy, X, Y = tf.distribute.MultiWorkerMirroredStrategy(), np.load("X.npy"), np.load("Y.npy")

    def fit(model, outputs=Y, **options):
        return model.fit(X, outputs, strategy=strategy, **options)

    source, seen["ports"] = Watched(np.load("gaps.npy")), ports()
    seen["complete"] = answers(fit(mogp.GPRN(**SETTINGS)))
    seen["gaps"], seen["read"] = answers(fit(mogp.GPRN(**SETTINGS), source, log_dir="logs")), sorted(source.read)
    seen["idle"] = answers(fit(mogp.GPRN(**SETTINGS, solver={"batch_size": 500}), checkpoint_dir="idle"))
    seen["validation"] = ending(lambda: fit(mogp.GPRN(**SETTINGS), validation=(X, Y)))
    spoiled = np.where(np.arange(Y.shape[1]) == 100, np.inf, Y)
    seen["bad cell"] = ending(lambda: fit(mogp.GPRN(**SETTINGS), spoiled))
    seen["other table"] = ending(lambda: fit(mogp.GPRN(**SETTINGS), Y[:, index:]))
    seen["other settings"] = ending(lambda: fit(mogp.GPRN(**SETTINGS, max_sweeps=5 + index)))
    seen["other checkpoint"] = ending(lambda: fit(mogp.GPRN(**SETTINGS, seed=1), checkpoint_dir="idle"))
    with pytest.MonkeyPatch.context() as patch:
        at_sweep(patch, 2, lambda: 1 / (1 - index))
        seen["crash"] = ending(lambda: fit(mogp.GPRN(**SLOW)))
    for name, number, stop in (("ctrl-c", 1, signal.SIGINT), ("kill", 3, signal.SIGKILL)):
        model = mogp.GPRN(**SLOW)
        with pytest.MonkeyPatch.context() as patch:
            at_sweep(patch, number, partial(os.kill, os.getpid(), stop * index))  # the signal 0 does nothing
            Path(f"first_start-{index}.json").write_text(json.dumps(seen))
            seen[name] = ending(partial(fit, model, checkpoint_dir=name))
        if name == "ctrl-c":
            seen["interrupted"] = model.score(X, Y), int((~model.history_["is_trial"]).sum())


def restart(index, seen):
    strategy, sweeps, weight_half = tf.distribute.MultiWorkerMirroredStrategy(), [], wide.weight_half
    wide.weight_half = lambda *arguments: sweeps.append(1) or weight_half(*arguments)
    mogp.models.network_fit.fit_whole = None  # the sample must not be fitted again
    model = mogp.GPRN(**SLOW | {"max_sweeps": 3}).fit("X.npy", "Y.npy", checkpoint_dir="kill", strategy=strategy)
    seen["answers"], seen["sweeps"] = answers(model), len(sweeps)


def command_line(index, seen):
    command(f"{COMMAND} --distribute workers --out worker-{index}.mogp", seen, "fit")
    caught = int(re.search(r"SigCgt:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
    seen["survives SIGTERM"] = bool(caught >> (signal.SIGTERM - 1) & 1)


def manual(index, seen):
    exec(EXAMPLES[1], {})


def alone(index, seen):
    """TF_CONFIG is set, and nothing asks for it."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    command(f"{COMMAND} --out plain.mogp", seen, "plain")
    command(f"{COMMAND} --out devices.mogp --distribute devices", seen, "devices")
    strategy, devices, of = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"]), set(), wide.Chunk.of
    wide.Chunk.of = lambda *arguments: devices.add((chunk := of(*arguments)).Y.device) or chunk
    for name, path in (("complete", "Y.npy"), ("gaps", "gaps.npy")):
        seen[name] = answers(mogp.GPRN(**SETTINGS).fit("X.npy", path, strategy=strategy))
    seen["used"] = sorted(device[-5:] for device in devices)
    del os.environ["TF_CONFIG"]
    exec(EXAMPLES[0], {})
    seen["ports"] = ports()


def work(scene, index):
    become_worker(index, 2)
    seen = {}
    scene(index, seen)
    Path(f"{scene.__name__}-{index}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    count_as_wide(pytest.MonkeyPatch())
    stored.LOADED_COLUMNS, cluster._ROUND_BYTES = 50, 4000  # so that some gathers take several rounds
    codes = {}
    for scene, count in ((first_start, 2), (restart, 2), (command_line, 2), (manual, 2), (alone, 1)):
        processes = [multiprocessing.get_context("fork").Process(target=work, args=(scene, k)) for k in range(count)]
        for process in processes:
            process.start()
        codes[scene.__name__] = [process.join() or process.exitcode for process in processes]
    Path("codes.json").write_text(json.dumps(codes))
