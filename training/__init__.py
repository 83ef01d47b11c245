"""Data sets, synthesis, losses, the training loop and evaluation."""
