from enum import IntEnum

class Request(IntEnum):
    EVALUATE = 0
    MOVED = 1
    SHARPEN = 2
    SEARCH = 3
    CONVERGED = 4
    STALLED = 5
    SADDLE = 6
    PLATEAU = 7
    RUNAWAY = 8
