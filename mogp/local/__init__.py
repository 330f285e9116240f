"""Priors whose resolution grows with the data: spectra on evenly spaced rows, and nearest neighbours elsewhere.

The outputs are mixtures of independent latent processes, each a sum of kernels at several scales. Either form gives the
latents' precision as Lᵀ L, with an L that is cheap to apply. `gaps` needs no more to fill a table.
"""
