"""One benchmark of every public operation, beside the fastest peer or a floor: `python -m experiments.paths`.

A section is a module named in `__main__.SECTIONS`, whose `run(bench)` hands jobs to a `Bench`. A job is a function that
runs in a fresh process, and yields a `Timing` for each block that it has `timed`. Timings with the same operation and
case are compared, whichever jobs they come from: a peer's or a floor's with ours, and a grown one with the usual one.

Arguments are pickled. Section modules import TensorFlow only inside their jobs. `timing` and `cases` need only NumPy,
so a peer's interpreter can import them. Memory is read from /proc, so the benchmark needs Linux.
"""
