"""Kernels, inducing features and linear algebra: pure functions of float64 tensors."""
