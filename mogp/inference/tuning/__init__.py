"""Hyperparameters of one kernel: their optima, their integral and samples of them, for regression and classes alike."""
