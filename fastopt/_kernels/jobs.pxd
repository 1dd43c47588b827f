# What the quasi-Newton solver shares with its SIMD loops, and the rules for one coordinate.

from libc.math cimport INFINITY, copysign, fabs

from fastopt._kernels.scalars cimport larger, smaller

cdef enum:
    PEAKS = 2  # a task's first totals are maxima, and the rest are sums


cdef struct Job:
    double* x
    double* g
    double* slope        # of the penalised objective, and 0 where held; `g` itself if none can be
    double* size         # how far each variable may move in one step
    double* diagonal     # of the model's inverse Hessian
    double* direction
    double* point        # where an evaluation is wanted
    double* g_point
    unsigned char* held  # by a bound, or at 0 by l1
    const double* lower  # with `upper`, or NULL
    const double* upper
    const double* l1     # or NULL
    bint narrow          # whether points are rounded to float32

    # The arguments of one task.
    const double* source
    double* target
    double* s            # a step, and the gradient's change along it
    double* y
    double a, b, c
    double* pairs        # a ring of `slots` pairs (s, y), `stride` elements from vector to vector
    Py_ssize_t stride
    int slots, oldest, count
    double* weights      # one for each pair, oldest first


# Works on elements [start, stop), and adds to the totals.
ctypedef void (*Task)(const Job*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil


# These take a symmetric matrix, whose lower triangle is packed by rows.
ctypedef void (*Product)(const double*, const double*, double*, Py_ssize_t) noexcept nogil
ctypedef void (*Update)(double*, double, const double*, const double*, Py_ssize_t) noexcept nogil


cdef struct Tasks:
    Task place
    Task receive
    Task accept
    Task project
    Task aim
    Task rescale
    Task overlap
    Task precondition
    Task correct
    Product multiply
    Update update


cdef inline bint is_constrained(const Job* job) noexcept nogil:
    return job.lower != NULL or job.l1 != NULL


cdef inline double* pair(const Job* job, int k) noexcept nogil:
    """The step of the k-th oldest pair. Its y follows at `stride`."""
    return job.pairs + 2 * job.stride * ((job.oldest + k) % job.slots)


# As in OWL-QN (Andrew and Gao, 2007), l1 confines a step to one orthant, where it is linear.
# A variable at 0 may enter the side on which the penalised objective falls.

cdef inline double lowest(const Job* job, Py_ssize_t i) noexcept nogil:
    cdef double bound = job.lower[i] if job.lower else -INFINITY
    if job.l1 == NULL:
        return bound
    cdef bint negative = (job.x[i] < 0) | ((job.x[i] == 0) & (job.g[i] > job.l1[i]))
    return bound if negative | (job.l1[i] == 0) else larger(bound, 0.0)


cdef inline double highest(const Job* job, Py_ssize_t i) noexcept nogil:
    cdef double bound = job.upper[i] if job.lower else INFINITY
    if job.l1 == NULL:
        return bound
    cdef bint positive = (job.x[i] > 0) | ((job.x[i] == 0) & (job.g[i] < -job.l1[i]))
    return bound if positive | (job.l1[i] == 0) else smaller(bound, 0.0)


cdef inline double room(const Job* job, Py_ssize_t i) noexcept nogil:
    """How far x[i] can move both ways."""
    return smaller(job.x[i] - lowest(job, i), highest(job, i) - job.x[i])


cdef inline double inward(const Job* job, Py_ssize_t i, double shift) noexcept nogil:
    """A shift of x[i], turned to the side with more room if it does not fit both ways."""
    if not is_constrained(job) or room(job, i) >= fabs(shift):
        return shift
    return copysign(shift, (highest(job, i) - job.x[i]) - (job.x[i] - lowest(job, i)))


cdef inline double l1_slope(const Job* job, Py_ssize_t i) noexcept nogil:
    """The penalty's slope in that orthant."""
    if job.l1 == NULL:
        return 0
    return job.l1[i] if (job.x[i] > 0) | ((job.x[i] == 0) & (job.g[i] < 0)) else -job.l1[i]
