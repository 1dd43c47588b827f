from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import Objective

class Rowwise(Objective):
    def __init__(self, layout: Layout, feed: Feed, pass_rows: int) -> None: ...
