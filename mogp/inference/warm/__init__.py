"""Starts for a fit on a grown table, from an earlier posterior, which is all that a model file holds."""
