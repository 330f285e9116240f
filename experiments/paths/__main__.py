"""Time every public operation beside its fastest peer or a floor, and print the tables."""

import re
import sys
import tempfile
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from experiments.options import make_parser
from experiments.paths import results
from experiments.paths.bench import Bench
from experiments.paths.tables import section_tables

SECTIONS = (
    "races",
    "fits",
    "predictions",
    "exact",
    "workflows",
    "volatility",
    "files",
    "commands",
)


def with_tables(page: str, tables: dict[str, str]) -> str:
    """Replaces what stands between `<!-- section -->` and `<!-- end -->`."""
    for section, table in tables.items():
        marked = re.search(rf"<!-- {section} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not marked:
            raise ValueError(f"The page needs the lines <!-- {section} --> and <!-- end -->, to hold that table.")
        page = f"{page[: marked.start(1)]}\n{table}\n\n{page[marked.end(1) :]}"
    return page


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="with no name, report the results file as it is")
    add("--matching", default="", help="run only jobs whose name or arguments contain this text")
    add("--quick", action="store_true", help="tiny sizes, to see that everything runs")
    add("--peer-python", help="an interpreter that has GPyTorch")
    add("--results", type=Path, default=Path("build/paths.jsonl"), help="timings are appended to this file")
    add("--cpu-time", action="store_true", help="report CPU time, not the wall clock")
    add("--write", type=Path, metavar="PAGE", help="put the tables between this page's markers")
    options = parser.parse_args(arguments)

    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    started, failures = datetime.now(UTC).isoformat(), []
    for section in options.only:
        log = results.Log(options.results.resolve(), section, started)
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(log, Path(folder), options.quick, options.peer_python, options.matching, failures)
                import_module(f"experiments.paths.{section}").run(bench)

    latest = results.latest(options.results)
    tables = {
        name: section_tables(latest[name], options.cpu_time) for name in options.only or SECTIONS if name in latest
    }
    for section, table in tables.items():
        print(f"## {section}\n\n{table}\n")
    if failures:
        sys.exit("These jobs failed:\n" + "\n".join(failures))
    if options.write:
        options.write.write_text(with_tables(options.write.read_text("utf-8"), tables), "utf-8")


if __name__ == "__main__":
    main()
