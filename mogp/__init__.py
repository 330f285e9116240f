"""Multi-output Gaussian processes."""
