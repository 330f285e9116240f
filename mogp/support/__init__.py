"""Checks on settings, safe writing, late imports, others' arrays and wording. Nothing here needs TensorFlow."""
