"""Fetches the benchmarks' public data from pinned sources, and converts it to the files that the experiments read."""
