"""Minimises under constraints: by SQP, or with many variables by an augmented Lagrangian."""
