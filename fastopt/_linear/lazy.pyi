from fastopt._kernels.stepper import Stepper
from fastopt._objective.objective import Objective
from fastopt._stochastic.steps import Stochastic

def suits(objective: Objective, stepper: Stepper) -> bool: ...

class LazySGD(Stochastic): ...
