"""Peers written on GPflow and on GPyTorch, and tuned in their own favour.

Only the `gpflow_` modules import TensorFlow, and only the `gpytorch_` ones PyTorch. A kernel is named by its GPflow
family, as in "Matern32", or as a sum over two scales, as in "Matern32 + Matern32".
"""
