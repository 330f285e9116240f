"""Reproduce the published experiments. Each writes a page with its table and figures, and a table of every run.

Data that the data folder lacks is downloaded first. --quick takes a few minutes, and a full run far longer.
"""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path

from experiments.download import folder
from experiments.options import positive_integer
from experiments.reproduce.runs import Effort
from mogp.support.files import check_writable

# Name: (the module with a function of that name, the data set). Modules load late, since they import TensorFlow.
EXPERIMENTS = {
    "jura": ("regression", "jura"),
    "gene50": ("regression", "gene"),
    "gene1000": ("regression", "gene"),
    "equity": ("covariances", "equity"),
    "exchange": ("covariances", "exchange"),
    "mauna_loa": ("selection", "co2"),
    "robot_arm": ("selection", "sarcos"),
}
FULL = Effort(seeds=5, sampling=True, draws=None, arm_rows=2000)
QUICK = Effort(seeds=1, sampling=False, draws=None, arm_rows=500)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m experiments.reproduce", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS), help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("reproduction"), help="by default, ./reproduction")
    parser.add_argument("--quick", action="store_true", help="one seed, no sampling, and 500 rows of the robot arm")
    parser.add_argument("--seeds", type=positive_integer, help=f"how many to run; by default {FULL.seeds}")
    parser.add_argument("--draws", type=positive_integer, help="sample with chains of this length, even with --quick")
    parser.add_argument("--arm-rows", type=positive_integer, help=f"to train on; by default {FULL.arm_rows:,}")
    parser.add_argument("--arm-training-file", type=Path, help="sarcos_inv.mat, with the 44,484 training rows")
    folder.add_options(parser)
    return parser


def effort_of(options: argparse.Namespace) -> Effort:
    given = {key: value for key, value in vars(options).items() if key in Effort._fields and value is not None}
    return (QUICK if options.quick else FULL)._replace(**given, sampling=not options.quick or "draws" in given)


def _footer(effort: Effort) -> str:
    chains = f"chains of {effort.draws:,} draws" if effort.draws else "sampling at full length"
    sampling = chains if effort.sampling else "no sampling"
    seeds = "seed 0" if effort.seeds == 1 else f"seeds 0 to {effort.seeds - 1}"
    return f"Written by `python -m experiments.reproduce`, with {seeds} and {sampling}."


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    effort = effort_of(options)
    if effort.arm_training_file and not effort.arm_training_file.is_file():
        parser.error(f"--arm-training-file: there is no file {effort.arm_training_file}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        check_writable(options.out / f"{options.only[0]}.md")
    except OSError as error:
        parser.error(f"--out needs a folder to write in: {error}")
    folder.provide_or_exit([EXPERIMENTS[name][1] for name in options.only], options)
    os.environ["MOGP_DATA_DIR"] = str(options.data)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import_module("gpflow")  # keeps the import out of the first model's time
    for name in dict.fromkeys(options.only):
        print(f"Running {name}", file=sys.stderr)
        page = getattr(import_module(f"experiments.reproduce.{EXPERIMENTS[name][0]}"), name)(effort)
        print(page.write(options.out, name, _footer(effort)), flush=True)
    print(f"The pages, figures and runs are in {options.out}.")


if __name__ == "__main__":
    main()
