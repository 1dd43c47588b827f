"""Measurements of `fun` that every kind of run shares. Each is a generator: see protocol.py."""
