"""One benchmark of every public operation, beside the fastest peer or a floor: `python -m experiments.paths`.

A section is a module of this package, named in `__main__.SECTIONS`. Its `run(bench)` hands jobs to a `Bench`.
A job is a function that runs in a fresh process and yields `Timing`s:

    def run(bench):
        shape = Shape(rows=60, outputs=3) if bench.quick else Shape(rows=2000, outputs=100, kernel="matern32")
        ours, _ = bench.run(fit, shape)  # what the job yielded, or [] if it failed
        bench.run_peer("experiments.torch_jobs:fit", shape, ours.score)  # under --peer-python

    def fit(shape):
        split, model = simulate(shape), mogp.LMC()  # imports and data stay outside the timing
        with timed("`LMC.fit`", shape) as timing:
            model.fit(split.X, split.Y)
        yield timing.scored("MSLL", ...)
        split = simulate(shape.grown("N"))
        with timed("`LMC.fit`", shape, growth=Growth("N", cost="N P", time=10, memory=10)) as timing:
            model.fit(split.X, split.Y)
        yield timing

Timings with the same operation and case make one row, whichever jobs they come from. Ours have no `by`. Each of the
others is a peer's, or a floor's if `is_floor`; a peer that was stopped early sets `is_lower_bound`. A timing with a
`growth` goes to the growth table, beside ours of the same operation and case. `Timing` can also be built directly.

Arguments are pickled. Section modules import TensorFlow only inside their jobs. `timing` and `cases` need only NumPy,
so a peer's interpreter can import them. Memory is read from /proc, so the benchmark needs Linux.
"""
