cdef enum Probe:
    FIRST
    OPPOSITE  # in place of the first, where `fun` is not defined
    ACROSS    # the third point of a parabola,
    HALFWAY   # and the same where only one side can be used


cdef struct Stencil:
    # The caller's.
    Py_ssize_t n
    const double* x
    const double* lower  # with `upper`, or NULL
    const double* upper
    const double* scale  # each variable's own unit if `guided`, or else its size at the start
    double* g
    bint central
    bint narrow          # whether points are rounded to float32
    bint guided          # by a solver, which knows the scales and can take a failed evaluation
    double precision     # the relative rounding of f
    double level         # if guided, what changes in f are compared with
    double noise         # the relative noise in f; if guided, 0 unless it has been measured

    # The value that is wanted is at x, but with x[i] = at.
    Py_ssize_t i
    double at
    Probe probe

    double f, rounding, longest
    double first, h, way  # the usual step, this try's, and the same with a sign and within bounds
    int tries
    double a, slope, change  # the first probe's shift, and what it found


cdef bint begin(Stencil* s, double f) noexcept nogil
cdef bint resume(Stencil* s, double value) noexcept nogil
cdef list first_probes(Stencil s)


cdef inline double with_room(double h, double below, double above) noexcept nogil:
    """A step of at most h: upwards if it fits, or else to the side with more room."""
    return min(h, above) if above >= min(below, h) else -min(h, below)
