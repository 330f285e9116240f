"""Models with constant, point-estimated weights: the SLFM, the LMC and convolution processes."""
