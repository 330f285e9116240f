"""Markov chain Monte Carlo for the GPRN, started from a variational fit.

`run` drives the chains, each of which is moved by the sampler of its target: `inducing` for any table, and
`structured` for small ones. `mixture` turns the stored draws into predictions.
"""
