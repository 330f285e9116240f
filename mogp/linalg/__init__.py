"""Linear algebra on NumPy arrays and TensorFlow tensors alike."""
