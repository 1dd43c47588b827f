"""Runs on exact gradients: their steps, step-length control and convergence test."""
