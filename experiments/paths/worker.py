"""Runs the job that is pickled on standard input, and pickles its timings to a file."""

import pickle
import pkgutil
import sys
import warnings

if __name__ == "__main__":
    file, job, arguments = pickle.load(sys.stdin.buffer)
    warnings.simplefilter("ignore")
    timings = []
    for timing in pkgutil.resolve_name(job)(*arguments):
        timings.append(timing)
        print(f"{timing.operation} ({timing.case}) by {timing.by}: {timing.seconds:.3g} s", file=sys.stderr)
    file.write_bytes(pickle.dumps(timings))
