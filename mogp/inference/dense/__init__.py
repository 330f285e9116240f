"""Variational Bayes for small tables: q(W) q(f̂) on the full kernels, with the mean processes integrated out exactly.

With few outputs, a node and the outputs' own processes can explain the same data. A family that factorises over
them switches one off and is then overconfident. This one stays mean field only between weights and nodes, and
lets each output's process have its own variance and lengthscales. A step costs O(P N³ + (Q N)³).
"""
