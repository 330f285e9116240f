"""What the solvers share: the grouped table, the pilot fit, optimisers and progress reports."""
