from fastopt._squares.fit cimport Fit
from fastopt._squares.system cimport System


cdef enum Request:
    TRY      # find the cost at the trial point, and `judge` it
    MEASURE  # find J at x, which is also the trial point, and `review` it
    DONE     # there is a verdict. After a success, the trial point is one last step on.


cdef void begin(Fit* fit, const double* y) noexcept nogil
cdef int review(Fit* fit, System system) except -1 nogil
cdef int judge(Fit* fit, System system, double cost) except -1 nogil
cdef bint is_good(const Fit* fit, double cost) noexcept nogil
cdef bint can_afford(const Fit* fit, long long points) noexcept nogil
