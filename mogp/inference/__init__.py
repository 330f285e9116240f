"""Fitting and prediction on standardised outputs, free of labels and units."""
