from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.lowlevel import LowLevel
from fastopt._objective.rowwise import Rowwise
from fastopt._objective.trap import Trap

class Native(Rowwise):
    trap: Trap
    def __init__(self, fun: LowLevel, layout: Layout, feed: Feed) -> None: ...
