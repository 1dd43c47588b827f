"""What a run evaluates: the user's functions, their batches, finite differences and MPI ranks."""
