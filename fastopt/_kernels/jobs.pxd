# What the quasi-Newton solver shares with its SIMD loops, and the rules for one coordinate.

from libc.math cimport INFINITY

from fastopt._kernels.scalars cimport larger, smaller

cdef enum:
    PEAKS = 2  # a task's first totals are maxima, and the rest are sums


cdef struct Job:
    double* x
    double* g
    double* slope        # of the penalised objective, and 0 where held; `g` itself if none can be
    double* size         # the largest that each variable has been, or was guessed to be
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


cdef inline double tilt(const Job* job, Py_ssize_t i) noexcept nogil:
    """The penalty's slope in that orthant."""
    if job.l1 == NULL:
        return 0
    return job.l1[i] if (job.x[i] > 0) | ((job.x[i] == 0) & (job.g[i] < 0)) else -job.l1[i]
