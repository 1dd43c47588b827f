"""What every kind of run is built on: the problem, budgets, records and endings."""
