"""Markov chain Monte Carlo for the GPRN, started from a variational fit.

`run` drives the chains, each of which is moved by the sampler of its target: `inducing` for any table,
`dense` for small ones, and `collapsed` for those with few rows. The last two follow `hamiltonian` trajectories.
`posterior` turns the stored draws into predictions.
"""
