cpdef enum Verdict:  # all but the first two are the names of an `Ending`
    UNFINISHED
    PROVISIONAL  # x is worth a test, but the caller's function is only an approximation
    CONVERGED
    GTOL
    STALLED
    GTOL_UNMET
    STEPS
    SADDLE
    PLATEAU
    RUNAWAY
    UNEXPLAINED
    MAXITER
    MAXFEV
    BAD_START
