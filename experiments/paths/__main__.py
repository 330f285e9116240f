"""Time every public operation beside its fastest peer or a floor. Fails if time or memory grows beyond its limit."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from experiments.options import make_parser
from experiments.paths.bench import Bench
from experiments.paths.results import KEY, compared
from experiments.report import replace_rows

SECTIONS = "trials", "races", "fits", "predictions", "exact", "workflows", "volatility", "files", "commands"


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    add("--matching", default="", help="run only jobs whose name or arguments contain this text")
    add("--quick", action="store_true", help="tiny sizes, to see that everything runs")
    add("--peer-python", help="an interpreter that has GPyTorch")
    add("--results", type=Path, default=Path("build/speed.csv"), help="whose rows are replaced or added to")
    add("--cpu-time", action="store_true", help="compare CPU times, not the wall clock's")
    options, failures = parser.parse_args(arguments), []
    for section in options.only:
        timings = []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(Path(folder), options.quick, options.peer_python, options.matching, failures, timings)
                import_module(f"experiments.paths.{section}").run(bench)
        if timings:
            table = compared(timings, "cpu_seconds" if options.cpu_time else "seconds")
            replace_rows(options.results, table.assign(section=section).to_dict("records"), KEY)
            print(table.to_csv(index=False, float_format="%.4g"), flush=True)
            failures += [f"{row.operation}: {row.by}" for row in table[table["in_excess"]].itertuples()]
    if failures:
        sys.exit("These failed, or grew beyond their limits:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
