"""Many independent problems, each with a solver of its own."""
