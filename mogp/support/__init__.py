"""Checks on settings, safe writing, late imports and wording. Nothing here needs TensorFlow."""
