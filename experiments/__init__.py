"""Benchmarks of mogp against tuned peers. Run them from the repository root: `python -m experiments.benchmark`."""
