"""Rendering, training and evaluation for the circle of Willis."""
