"""Variational Bayes for small tables: q(W) q(f̂) on the full kernels, with the mean processes integrated out exactly.

With few outputs, a node and the mean processes can explain the same data. A family that factorises over them switches
one off and is then overconfident. This one is mean field only between weights and nodes, and gives each output's mean
process a variance and lengthscales of its own. The objective is in `elbo`. A step costs O(P N³ + (Q N)³).
"""
