cimport cython
from libc.float cimport FLT_EPSILON
from libc.math cimport cbrt, fabs
from libc.stdint cimport uint64_t

from fastopt._exact.storage cimport Stored
from fastopt._kernels.jobs cimport Job, Task, Tasks
from fastopt._kernels.threads cimport Team


cdef enum:
    DEVIATIONS = 4     # the most that noise changes f by
    ROUNDINGS = 8      # the error of a computed f, in units of its last place
    SINGLE_VALUES = 3  # values that must fill a float32 exactly before f is taken for one


cdef enum Influence:
    LIVE
    FAINT  # it changes f by next to nothing, over all its size
    DEAD   # it has neither slope nor curvature


cdef struct Values:
    double f, penalty              # at x
    double f_point, penalty_point  # at the point; f_point is infinite if the evaluation failed
    double slope_point             # there, along the direction
    double f0                      # with its penalty, where the whole run began
    double precision               # the relative rounding of x and f
    double gradient_error          # the relative error of g
    double jump                    # the largest discontinuity that has been seen in f
    double roughness               # the deviation of f's noise, as a share of the height, or 0
    bint coarse                    # whether to probe as if `fun` rounded x to float32
    int single_values              # evidence that f is computed in float32, or -1 if it is not


cdef struct Aim:
    double slope    # of the penalised objective along a step
    double reach    # the step's largest entry, relative to each variable's `scale`
    double stretch  # the same, relative to each variable's size


cdef struct Secant:
    # Products of a step s, the gradient's change y, the diagonal D, and the slope before it.
    double sy, yDy, sBs, ss, descent
    double fall  # of f over the step


cdef const double* address(const double[::1] vector, Py_ssize_t n) except? NULL


@cython.final
cdef class Iterate(Stored):
    cdef readonly Py_ssize_t n
    cdef Values* at
    cdef Job v
    cdef const Tasks* tasks
    cdef Team team
    cdef double* sums
    cdef unsigned char* influence  # of each variable, as last measured
    cdef object limits

    cdef inline void run(self, Task task, int count) noexcept nogil
    cdef void load(
        self, const double* x, double f, const double* g, double f0, const double* x0
    ) noexcept nogil
    cdef void guess_sizes(self, const double* x0) noexcept nogil
    cdef void notice_precision(self, double f) noexcept nogil
    cdef bint place(self, const double* way, double length) noexcept nogil
    cdef void receive(self, double f, const double* g) noexcept nogil
    cdef void revise(self) noexcept nogil
    cdef Secant accept(self, double* s, double* y) noexcept nogil
    cdef Aim aim(self, double* step) noexcept nogil
    cdef Py_ssize_t farthest(self, const double* step) noexcept nogil
    cdef bint falls_outwards(self) noexcept nogil
    cdef bint is_leaving(self, Py_ssize_t i) noexcept nogil
    cdef double tail(self) noexcept nogil
    cdef bint is_tail(self, double rise, double inwards) noexcept nogil
    cdef double suspicion(self) noexcept nogil
    cdef double blur(self) noexcept nogil
    cdef bint meet_jump(self, double jump) noexcept nogil
    cdef double probe_share(self) noexcept nogil
    cdef double scale(self, Py_ssize_t i) noexcept nogil
    cdef double unit(self, Py_ssize_t i) noexcept nogil
    cdef double span(self, Py_ssize_t i) noexcept nogil
    cdef double probe_length(self, const double* way) noexcept nogil
    cdef object view(self, double* vector)

    cdef inline double value(self) noexcept nogil:
        return self.at.f + self.at.penalty

    cdef inline double value_at_point(self) noexcept nogil:
        return self.at.f_point + self.at.penalty_point

    cdef inline double level(self) noexcept nogil:
        """What a change in f is compared with: the fall so far, which ignores an offset in f.

        After a start that was far too high, that would hide all that is left, so it is capped by
        |f|, or by 1 as f vanishes. The units of f can thus make a test stricter, but never looser.
        """
        cdef double f = fabs(self.value())
        return min(max(self.fallen(), 1e-4 * f), max(f, 1))

    cdef inline double precision(self) noexcept nogil:
        if self.at.single_values >= SINGLE_VALUES:
            return max(self.at.precision, FLT_EPSILON)
        return self.at.precision

    cdef inline double noise(self) noexcept nogil:
        """The largest change in f that may mean nothing."""
        cdef double rounding = ROUNDINGS * self.precision() * (fabs(self.at.f) + self.at.penalty)
        return max(rounding, min(max(2 * self.at.jump, self.jitter()), self.loudest()))

    cdef inline double jitter(self) noexcept nogil:
        """The change in f that its measured roughness may cause."""
        return DEVIATIONS * self.at.roughness * self.height() if self.at.roughness else 0

    cdef inline double loudest(self) noexcept nogil:
        """The most that may be put down to noise. A larger jump is a cliff."""
        return 1e-2 * self.level()

    cdef inline double rounding(self) noexcept nogil:
        """The relative precision with which `fun` reads x, which is lower if f is rough."""
        cdef double roughness = self.at.jump / self.height() if self.at.jump else 0
        return max(self.precision(), min(roughness, FLT_EPSILON))

    cdef inline double accuracy(self) noexcept nogil:
        """The relative error of the gradient."""
        cdef double root = cbrt(self.at.roughness) if self.at.roughness else 0
        return max(self.at.gradient_error, self.rounding(), root * root)

    cdef inline double height(self) noexcept nogil:
        return max(fabs(self.value()), self.level())

    cdef inline bint is_dead(self, Py_ssize_t i) noexcept nogil:
        return self.influence[i] == DEAD

    cdef inline bint is_idle(self, Py_ssize_t i) noexcept nogil:
        return self.is_dead(i) or self.v.held[i]

    cdef inline bint is_differenced(self) noexcept nogil:
        return self.at.gradient_error > self.at.precision

    cdef inline double fallen(self) noexcept nogil:
        return max(self.at.f0 - self.value(), 0)


cdef inline double scatter(Py_ssize_t i, int draw) noexcept nogil:
    """A fixed pseudo-random number of either sign, from ½ to 1 in size (SplitMix64's mixer)."""
    cdef uint64_t z = (<uint64_t>i * 8 + draw + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return (0.5 + <double>(z >> 44) / (1 << 21)) * (1 if (z >> 43) & 1 else -1)
