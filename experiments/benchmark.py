"""Run mogp and its tuned peers, each in a fresh process, and print their scores, times and peak memory.

Fit times include tracing and exclude imports and loading the data. Predict times cover the means,
variances and 95% intervals. Real data is read from the folder named by MOGP_DATA_DIR.
"""

from experiments.harness import measure
from experiments.methods import METHODS
from experiments.options import make_parser, positive_integer
from experiments.report import markdown_table
from experiments.tasks import TASKS, load


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["simulated", "sst_oisst", "jura"])
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=[name for name, method in METHODS.items() if method.by_default],
        help="each runs on those of the tasks that it has settings for",
    )
    parser.add_argument("--outputs", type=positive_integer, default=1000, help="outputs of the simulated task")
    options = parser.parse_args()

    runs = [(task, name) for task in options.tasks for name in options.methods if task in METHODS[name].settings]
    if not runs:
        parser.error("; ".join(f"{name} runs only on {', '.join(METHODS[name].settings)}" for name in options.methods))
    try:
        for task, _ in runs:  # missing data should stop the benchmark before its first run
            load(task, num_simulated_outputs=1)
    except FileNotFoundError as error:
        parser.error(f"{error} Only `--tasks simulated` needs no files.")

    rows = [
        {"task": task, "method": name, **measure(task, name, options.outputs, options.repeats)} for task, name in runs
    ]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
