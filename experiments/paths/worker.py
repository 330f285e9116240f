"""Runs the job that is pickled on standard input, and logs its timings as they come."""

import pickle
import pkgutil
import sys
import warnings


def main() -> None:
    log, job, arguments = pickle.load(sys.stdin.buffer)
    warnings.simplefilter("ignore")
    for timing in pkgutil.resolve_name(job)(*arguments):
        log.append(timing)
        grown = f", 10 × {timing.growth.axis}" if timing.growth else ""
        outcome = timing.note if timing.seconds is None else f"{timing.seconds:.3g} s"
        print(f"{timing.operation} ({timing.case}{grown}) by {timing.by}: {outcome}", file=sys.stderr)


if __name__ == "__main__":
    main()
