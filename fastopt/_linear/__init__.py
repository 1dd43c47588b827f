"""Linear models in compiled code: the implementation of `fastopt.objectives.Linear`."""
