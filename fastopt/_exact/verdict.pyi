from enum import IntEnum

class Verdict(IntEnum):
    UNFINISHED = 0
    PROVISIONAL = 1
    CONVERGED = 2
    GTOL = 3
    STALLED = 4
    GTOL_UNMET = 5
    STEPS = 6
    SADDLE = 7
    PLATEAU = 8
    RUNAWAY = 9
    UNEXPLAINED = 10
    MAXITER = 11
    MAXFEV = 12
    BAD_START = 13
