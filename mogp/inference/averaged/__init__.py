"""Exact regressions with many kernels, averaged by their leave-one-out errors. They are the GPRN's nested models."""
