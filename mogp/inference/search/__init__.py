"""What `num_latents="auto"` chooses on held-out cells, and the calibration that follows."""
