"""Conditions a fitted posterior on more rows, without the old ones and with its hyperparameters as they are."""
