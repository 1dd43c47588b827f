"""Nonlinear least squares, by Levenberg–Marquardt: one fit, or many."""
