"""Priors over functions as whitened features of inducing points."""
