from fastopt._objective.objective import Objective
from fastopt._objective.ranks import Ranks
from fastopt._objective.wrapper import Wrapper

class Combined(Wrapper):
    def __init__(self, local: Objective, ranks: Ranks) -> None: ...
