"""GPflow kernels compiled to closed forms, for arrays and for traced inputs.

Untraced, GPflow spends milliseconds on each call in bijectors and shape checks, and its tape holds a dozen
matrices. Here a gradient is two thin matrix products, whatever the number of inputs.
"""
