"""Markov chain Monte Carlo for the GPRN, started from a variational fit.

The model is linear in its weights given its nodes, and in its nodes given its weights. So every sweep does the same:
hyperparameters and one factor follow a `hamiltonian` trajectory with the other factor integrated out, which is then
drawn exactly. `inducing` does that with the sparse solver's priors, and `dense` with the dense solver's.
`run` drives the chains, and `posterior` turns the stored draws into predictions.
"""
