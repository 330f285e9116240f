"""Model files and SavedModels."""
