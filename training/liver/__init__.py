"""Training and evaluation of the liver model."""
