"""Download the benchmarks' data from pinned sources, check it against its checksums, and convert it."""

import argparse
import shlex

from experiments.download import folder


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.download", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=folder.DATA_SETS, help="by default, all")
    folder.add_options(parser)
    options = parser.parse_args(arguments)
    folder.provide_or_exit(options.only or folder.DATA_SETS, options)
    print(f"The data is ready. Use it with: export MOGP_DATA_DIR={shlex.quote(str(options.data.resolve()))}")


if __name__ == "__main__":
    main()
