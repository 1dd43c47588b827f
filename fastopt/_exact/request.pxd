cpdef enum Request:
    EVALUATE   # tell the value and the gradient at the point
    MOVED      # a step was taken
    SHARPEN    # tell them at x again, by central differences
    SEARCH     # the criterion's word to the solver that a step may help; `ask` never gives it
    CONVERGED  # from here on, the verdicts
    STALLED
    SADDLE
    PLATEAU
    RUNAWAY
