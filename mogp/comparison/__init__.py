"""Several models on the same folds, and by their evidence."""
