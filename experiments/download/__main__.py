"""Download the benchmarks' data from pinned sources, check it against its checksums, and convert it."""

import argparse
import shlex

from experiments.download import folder
from experiments.download.catalogue import DATA_SETS


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.download", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=DATA_SETS, default=list(DATA_SETS), help="by default, all")
    folder.add_options(parser)
    options = parser.parse_args(arguments)
    folder.provide_or_exit(options.only, options)
    print(f"The data is ready. Use it with: export MOGP_DATA_DIR={shlex.quote(str(options.data.resolve()))}")


if __name__ == "__main__":
    main()
