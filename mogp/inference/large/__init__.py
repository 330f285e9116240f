"""Tables too large for one piece.

A sample of the outputs or rows settles the structure, the kernels and the inducing points, which are few numbers
however large the table is. Sweeps over all of it then solve for what is not: every output's weights, noise and
scale, and the nodes.
"""
