"""Keeps a run's state in a file, through crashes, signals and rival runs."""
