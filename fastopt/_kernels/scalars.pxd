# Arithmetic that stays in the element's own precision and that compilers can vectorise.

from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport fabs, fabsf, sqrt, sqrtf

ctypedef fused real:
    float
    double


cdef inline real root(real a) noexcept nogil:
    if real is float:
        return sqrtf(a)
    else:
        return sqrt(a)


cdef inline real magnitude(real a) noexcept nogil:
    if real is float:
        return fabsf(a)
    else:
        return fabs(a)


cdef inline real larger(real a, real b) noexcept nogil:
    return a if a > b else b


cdef inline real smaller(real a, real b) noexcept nogil:
    return a if a < b else b


cdef inline real sign(real a) noexcept nogil:
    return (<real>1 if a > 0 else <real>0) - (<real>1 if a < 0 else <real>0)


cdef inline real saturated(real a) noexcept nogil:
    """`a`, or the largest finite number if it overflowed."""
    return smaller(<real>(FLT_MAX if sizeof(real) == 4 else DBL_MAX), a)


cdef inline real flushed(real a) noexcept nogil:
    """`a`, or 0 if it is subnormal or soon will be: arithmetic on those is many times slower."""
    cdef real least = <real>(64 * (FLT_MIN if sizeof(real) == 4 else DBL_MIN))
    return <real>0 if magnitude(a) < least else a
