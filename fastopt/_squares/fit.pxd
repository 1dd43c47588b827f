# The state of one fit. r is the vector of residuals, and J its Jacobian at x.

from fastopt._exact.verdict cimport Verdict
from fastopt._kernels.scalars cimport larger, smaller


cdef enum Hold:  # why the linear system does not solve for a variable
    FREE
    BOUND      # the gradient presses it against a bound
    INERT      # it has no effect on r
    DEPENDENT  # its column of J is a combination of earlier ones, to within its error
    CUT        # its step would cross a bound, and has been cut short


cdef enum Jump:  # a step that the trust region does not judge; see `step.pyx`
    NO_JUMP
    PROJECTION
    SHIFT
    NUDGE


cdef struct Variable:
    double guess, x, trial, lower, upper
    double step
    double work           # an entry of the vector that `System.invert` works on
    double gradient       # of ‖r‖²/2
    double norm           # of its column of J,
    double error          # and that column's relative error
    double max_norm       # the largest `norm`; 0 until it has had an effect
    double scale          # its weight in the trust region's norm
    int hold
    int last_hold         # at the last point, with its x, gradient and Gauss–Newton step
    double last_x, last_gradient, last_step
    # For differences.
    double max_abs        # its largest magnitude so far
    double size           # its magnitude, or more near 0
    double h              # the next difference's step, with a sign
    double ahead, behind  # where it is probed
    double bend           # the norm of r's second derivative, from central differences


cdef struct Rules:  # what the fits of one call share
    Py_ssize_t n, m
    double ftol, xtol, gtol
    bint cosine           # whether `gtol` is on the cosine of r with a column, as in MINPACK
    bint bounded, scaled  # whether the user gave bounds, and the scales
    bint differenced, central
    bint sparse           # whether the rank of J is unknown
    double precision      # the relative rounding of the model's values
    double noise          # the norm of any noise that has been measured in them
    const double* shares  # of each variable, that the user gave as its difference step; or NULL
    long long budget      # of points,
    bint probes_count     # and whether those of differences count


cdef struct Fit:
    const Rules* rules
    Variable* v
    double* factor   # of [J r], in the form that `triangle.pyx` describes,
    double* damped   # and the same with the damping and the holds
    double cost      # ‖r‖²
    double squared_values  # the squared norm of the model's values
    double noise     # the norm of r's error
    double decrement  # the fall in the cost that the Gauss–Newton step predicts
    double full_length, full_fall  # of the undamped step: its length, and the fall that it predicts
    double radius, damping
    double scale_floor  # the least `scale` times `max_abs`
    double length, predicted  # of the trial step, and the fall that it predicts
    double floor     # of `noise`. For data that is all 0 it is -1, until the first J sets it.
    bint central
    Jump jump        # what the trial step is
    int shifts, nudges  # so far
    long long projected  # the `nit` of the last projection
    int repeats      # of the differences at this x
    long long nit, spent
    Verdict verdict


cdef object view(Fit* fit)


cdef inline double inside(const Variable* v, double value) noexcept nogil:
    return smaller(larger(value, v.lower), v.upper)


cdef inline bint is_resolved(double j_error) noexcept nogil:
    """Whether a J with that relative error can show a minimum, and give standard errors."""
    return j_error <= 0.03
