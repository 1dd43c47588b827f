from fastopt._objective.feeds import Feed
from fastopt._objective.objective import Objective

class Wrapper(Objective):
    inner: Objective
    def __init__(self, inner: Objective, feed: Feed) -> None: ...
    def _price(self) -> None: ...
