"""Regression with one kernel and Gaussian noise, in the user's units: exact, or through inducing points."""
