"""Runs on noisy gradients: their automatic rate and their verdict."""
