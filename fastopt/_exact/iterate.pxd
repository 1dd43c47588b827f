cimport cython
from libc.float cimport FLT_EPSILON
from libc.math cimport fabs, sqrt
from libc.stdint cimport uint64_t

from fastopt._exact.storage cimport Stored
from fastopt._kernels.jobs cimport Job, Task, Tasks
from fastopt._kernels.threads cimport Team
from fastopt._objective.rounding cimport DEVIATIONS, ROUNDINGS, level_of


cdef enum:
    SMALL = 200        # up to this many variables, the model and the measured Hessian are dense
    SINGLE_VALUES = 3  # values that must fill a float32 exactly before f is taken for one


cdef struct Values:
    double f, penalty              # at x
    double f_point, penalty_point  # at the point; f_point is infinite if the evaluation failed
    double slope_point             # there, along the direction
    double f0                      # with its penalty, where the whole run began
    double roughness               # the deviation of f's noise, as a share of the height, or 0
    double accuracy                # the relative error of g
    int single_values              # evidence that f is computed in float32, or -1 if it is not


cdef struct Step:
    double slope    # of the penalised objective along it
    double reach    # its largest entry, relative to each variable's `scale`
    double stretch  # the same, relative to each variable's size


cdef struct Secant:
    # Products of a step s, the gradient's change y, the diagonal D, and the slope before it.
    double sy, yDy, sBs, ss, descent
    double fall  # of f over the step


cdef const double* address(const double[::1] vector, Py_ssize_t n) except? NULL


@cython.final
cdef class Iterate(Stored):
    cdef readonly Py_ssize_t n
    cdef double x_precision
    cdef bint differenced
    cdef Values* at
    cdef Job v
    cdef const Tasks* tasks
    cdef Team team
    cdef double* sums
    cdef object limits

    cdef inline void run(self, Task task, int count) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef double l1_penalty(self, const double* x) noexcept nogil
    cdef void load(self, double f, const double* g) noexcept nogil
    cdef void notice_precision(self, double f) noexcept nogil
    cdef void set_roughness(self, double roughness) noexcept nogil
    cdef bint place(self, const double* way, double length) noexcept nogil
    cdef void receive(self, double f, const double* g) noexcept nogil
    cdef Secant accept(self, double* s, double* y) noexcept nogil
    cdef Step aim(self, double* step) noexcept nogil
    cdef double scale(self, Py_ssize_t i) noexcept nogil
    cdef double unit(self, Py_ssize_t i) noexcept nogil
    cdef double probe_length(self, const double* way) noexcept nogil
    cdef object view(self, double* vector)

    cdef inline double value(self) noexcept nogil:
        return self.at.f + self.at.penalty

    cdef inline double value_at_point(self) noexcept nogil:
        return self.at.f_point + self.at.penalty_point

    cdef inline double fallen(self) noexcept nogil:
        return max(self.at.f0 - self.value(), 0)

    cdef inline double level(self) noexcept nogil:
        """What a change in f is compared with."""
        return level_of(self.value(), self.at.f0)

    cdef inline double height(self) noexcept nogil:
        """What the errors of f are a share of."""
        return max(fabs(self.value()), self.level())

    cdef inline bint has_vanished(self) noexcept nogil:
        """Whether f has come down to 0, as an exact fit's loss does."""
        return 0 <= self.value() <= 1e-16 * self.level() < self.at.f0

    cdef inline bint is_single(self) noexcept nogil:
        return self.at.single_values >= SINGLE_VALUES

    cdef inline double precision(self) noexcept nogil:
        """The relative rounding of x and f."""
        return max(self.x_precision, FLT_EPSILON * self.is_single())

    cdef inline double input_precision(self) noexcept nogil:
        """The same for how `fun` reads x. One that is rough may round it to float32."""
        return max(self.precision(), min(self.at.roughness, FLT_EPSILON))

    cdef inline double noise(self) noexcept nogil:
        """The largest change in f that may mean nothing."""
        cdef double rounding = ROUNDINGS * self.precision() * (fabs(self.at.f) + self.at.penalty)
        if not self.at.roughness:
            return rounding
        return max(rounding, min(DEVIATIONS * self.at.roughness * self.height(), self.max_noise()))

    cdef inline double max_noise(self) noexcept nogil:
        """The most that may be put down to noise."""
        return 1e-2 * self.level()

    cdef inline double probe_share(self) noexcept nogil:
        """The share of a variable's unit over which to take a forward difference of g."""
        return sqrt(self.at.accuracy)

    cdef inline double extent(self, Py_ssize_t i) noexcept nogil:
        """How far x[i] might move."""
        return max(self.v.size[i], fabs(self.v.x[i]))

    cdef inline double span(self, Py_ssize_t i) noexcept nogil:
        """The `unit` when all the variables move at once, so that no step can be exact."""
        return max(self.unit(i), fabs(self.v.x[i]))


cdef inline double scatter(Py_ssize_t i, int draw) noexcept nogil:
    """A fixed pseudo-random number of either sign, from ½ to 1 in size (SplitMix64's mixer)."""
    cdef uint64_t z = (<uint64_t>i * 8 + draw + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return (0.5 + <double><int>(z >> 44) / (1 << 21)) * (<int>(z >> 42 & 2) - 1)
