"""Fitted posteriors, on standardised outputs: all that prediction needs."""
