"""The current point and a trial point: their vectors, their feasible region, and their scales."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, fabs, floor, frexp, isfinite, ldexp, sqrt
from libc.string cimport memcpy

from fastopt._exact.storage cimport padded
from fastopt._kernels.jobs cimport PEAKS, is_constrained
from fastopt._kernels.threads cimport GRAIN, PIECES

import numpy as np

from fastopt._kernels import isa

cdef const Tasks* TASKS = <const Tasks*>PyCapsule_GetPointer(isa.streams.TASKS, NULL)

cdef double TAIL = 1e-7  # of the level

# Standard deviations, in octaves, that suggest common units. Normal random numbers have 1.6.
cdef double MAGNITUDES_ALIKE = 7.0 / 3, SLOPES_ALIKE = 4
cdef double LENT = 0.3  # the share of a typical variable's effect on f that each is sized to have
cdef double CHANCE = 16  # the largest factor by which chance may set one variable apart
cdef double UNKNOWN = 1e3  # the largest size that slopes alone may suggest


cdef struct Spread:
    double count, total, squares


cdef inline double tally(Spread* spread, double value) noexcept nogil:
    spread.count += 1
    spread.total += value
    spread.squares += value * value
    return value


cdef inline double centre(Spread spread) noexcept nogil:
    return spread.total / spread.count if spread.count else 0


cdef inline double variance(Spread spread) noexcept nogil:
    return (spread.squares - spread.total * centre(spread)) / max(spread.count - 1, 1)


cdef inline double octaves(double value) noexcept nogil:
    """log₂, linear between powers of two (Mitchell, 1962). Unlike libm's, its bits never vary."""
    cdef int exponent
    cdef double fraction = frexp(value, &exponent)
    return exponent + 2 * fraction - 2


cdef inline double from_octaves(double value) noexcept nogil:
    return ldexp(1 + value - floor(value), <int>floor(value))


cdef const double* address(const double[::1] vector, Py_ssize_t n) except? NULL:
    if vector is None:
        return NULL
    if vector.shape[0] != n:
        raise ValueError(f"expected {n} values, not {vector.shape[0]}")
    return &vector[0]


def _inward(bound, inside):
    """The nearest float32 values on the feasible side of `bound`."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(np.float32)
    outside = rounded < bound if inside > 0 else rounded > bound
    return np.where(outside, np.nextafter(rounded, np.float32(inside)), rounded).astype(float)


@cython.final
cdef class Iterate(Stored):
    """What the line search, the curvature model and the stopping criterion all work on."""

    def __init__(
        self, Py_ssize_t n, lower=None, upper=None, l1=None, int memory=10,
        double precision=DBL_EPSILON, bint narrow=False, Team team=None,
    ):
        if n < 1 or memory < 0:
            raise ValueError("the solver needs at least one variable, and a memory of 0 or more")
        if lower is not None or upper is not None:
            lower = np.full(n, -np.inf) if lower is None else lower
            upper = np.full(n, np.inf) if upper is None else upper
            if narrow:
                lower, upper = _inward(lower, np.inf), _inward(upper, -np.inf)
        self.n, self.tasks, self.team, self.limits = n, TASKS, team or Team(1), (lower, upper, l1)
        self.v.lower, self.v.upper = address(lower, n), address(upper, n)
        self.v.l1, self.v.narrow = address(l1, n), narrow

        cdef Py_ssize_t stride = padded(n), flags = padded(n // 8 + 1)
        cdef Py_ssize_t totals = (PEAKS + 5 + 2 * memory) * (PIECES if n >= 2 * GRAIN else 1)
        cdef int vectors = 7 + is_constrained(&self.v)
        self.at = <Values*>self.reserve(sizeof(Values), vectors * stride + 2 * flags + totals)
        self.v.x, self.v.g, self.v.size = self.take(stride), self.take(stride), self.take(stride)
        self.v.point, self.v.g_point = self.take(stride), self.take(stride)
        self.v.diagonal, self.v.direction = self.take(stride), self.take(stride)
        self.v.slope = self.take(stride) if is_constrained(&self.v) else self.v.g
        self.v.held = <unsigned char*>self.take(flags)
        self.influence = <unsigned char*>self.take(flags)
        self.sums, self.v.stride = self.take(totals), stride
        self.at.precision = self.at.gradient_error = precision

    cdef inline void run(self, Task task, int count) noexcept nogil:
        """Do a task that has `count` sums."""
        self.team.share(task, &self.v, self.n, self.sums, PEAKS + count)

    cdef void load(
        self, const double* x, double f, const double* g, double f0, const double* x0
    ) noexcept nogil:
        """Stand at x, in a run that began at x0. Neither f nor f0 includes the penalty."""
        cdef Py_ssize_t i
        for i in range(self.n):
            self.v.x[i], self.v.g[i] = x[i], g[i]
        memcpy(self.v.point, self.v.x, self.n * sizeof(double))
        self.at.f, self.at.f0, self.at.penalty, self.at.jump = f, f0, 0, 0
        self.at.coarse, self.at.roughness = False, 0
        if self.v.l1:
            for i in range(self.n):
                self.at.penalty += self.v.l1[i] * fabs(x[i])
                self.at.f0 += self.v.l1[i] * fabs(x0[i])
        self.at.penalty_point = self.at.penalty
        if is_constrained(&self.v):
            self.run(self.tasks.project, 0)
        self.notice_precision(f0)
        self.notice_precision(f)
        self.guess_sizes(x0)

    cdef void guess_sizes(self, const double* x0) noexcept nogil:
        """A variable's size is its magnitude, unless that is small by accident.

        One in small units has a steep slope to match. One that merely lies near 0 has not, and is
        lent a share of the size at which it would change f as much as a typical variable does.
        That much is the same in any units. But magnitudes that differ no more than random numbers
        do say nothing of the units, and a common size then serves far better.
        """
        cdef double* size = self.v.size
        cdef Spread magnitudes = Spread(0, 0, 0), slopes = magnitudes, effects = magnitudes
        cdef double mean = 0, magnitude = 0, slope, lent
        cdef Py_ssize_t i
        for i in range(self.n):
            size[i] = max(fabs(self.v.x[i]), fabs(x0[i]))
            if size[i]:
                magnitude = tally(&magnitudes, octaves(size[i]))
                mean += size[i]
            if self.v.slope[i]:
                slope = tally(&slopes, octaves(fabs(self.v.slope[i])))
                if size[i]:
                    tally(&effects, magnitude + slope)
        cdef bint alike = variance(magnitudes) < MAGNITUDES_ALIKE ** 2
        if not magnitudes.count:  # slopes are the weaker evidence: near a wall they differ widely
            alike = variance(slopes) < SLOPES_ALIKE ** 2
        cdef double typical = from_octaves(centre(magnitudes))
        cdef double effect = from_octaves(
            centre(effects) if effects.count else centre(magnitudes) + centre(slopes)
        )
        cdef double steep = min(sqrt(self.n), CHANCE)  # the more slopes, the steeper the steepest
        mean = mean / magnitudes.count if mean else 1 if alike else UNKNOWN
        for i in range(self.n):
            slope = fabs(self.v.slope[i])
            if alike:
                lent = min(mean, steep * effect / slope) if slope else mean
            elif slope:
                lent = min(max(mean, CHANCE * size[i]), LENT * effect / slope)
            else:
                lent = typical
            size[i] = max(size[i], lent) or typical

    cdef void notice_precision(self, double f) noexcept nogil:
        """Values that need most of a float32's digits, and never more, were computed in one."""
        cdef int exponent
        if <float>f != f:
            self.at.single_values = -1
            return
        cdef double leading = ldexp(frexp(f, &exponent), 18)
        if self.at.single_values >= 0 and leading != <int>leading and f != self.at.f_point:
            self.at.single_values += 1

    cdef bint place(self, const double* way, double length) noexcept nogil:
        """Set the point to x + length·way, made feasible. Whether it differs from x."""
        self.v.source, self.v.a = way, length
        self.run(self.tasks.place, 1)
        self.at.penalty_point = self.sums[2]
        return self.sums[0] > 0

    cdef void receive(self, double f, const double* g) noexcept nogil:
        """Take the value and the gradient at the point."""
        self.v.source = g
        self.run(self.tasks.receive, 1)
        self.at.slope_point = self.sums[2]
        if isfinite(f) and not self.sums[0]:
            self.notice_precision(f)
            self.at.f_point = f
        else:
            self.at.f_point = INFINITY

    cdef void revise(self) noexcept nogil:
        """The point is x, evaluated more accurately."""
        memcpy(self.v.g, self.v.g_point, self.n * sizeof(double))
        self.at.f = self.at.f_point
        if is_constrained(&self.v):
            self.run(self.tasks.project, 0)

    cdef Secant accept(self, double* s, double* y) noexcept nogil:
        """Move to the point, and write the step and the gradient's change."""
        self.v.s, self.v.y = s, y
        self.run(self.tasks.accept, 5)
        cdef double fall = self.value() - self.value_at_point()
        self.at.f, self.at.penalty = self.at.f_point, self.at.penalty_point
        return Secant(self.sums[2], self.sums[3], self.sums[4], self.sums[5], self.sums[6], fall)

    cdef Aim aim(self, double* step) noexcept nogil:
        """Clear the entries of a step that are blocked at x, and describe the rest."""
        self.v.target, self.v.a = step, self.level()
        self.run(self.tasks.aim, 1)
        return Aim(self.sums[2], sqrt(self.sums[0]), self.sums[1])

    cdef Py_ssize_t farthest(self, const double* step) noexcept nogil:
        """The variable that a step moves most, for its scale."""
        cdef Py_ssize_t i, k = 0
        cdef double reach, most = 0
        for i in range(self.n):
            reach = fabs(step[i]) / self.scale(i)
            if reach > most:
                k, most = i, reach
        return k

    cdef bint falls_outwards(self) noexcept nogil:
        """Whether f falls as the faint variables all grow in proportion.

        They count together: across a valley, each one's slope may have any sign.
        """
        cdef double slope = 0
        cdef Py_ssize_t i
        for i in range(self.n):
            if self.influence[i] == FAINT:
                slope += self.v.slope[i] * self.v.x[i]
        return slope < 0

    cdef bint is_leaving(self, Py_ssize_t i) noexcept nogil:
        """Whether x[i] is as far out as it has ever been, and f still falls outwards."""
        return fabs(self.v.x[i]) >= self.v.size[i] and self.falls_outwards()

    cdef double tail(self) noexcept nogil:
        """The height below which a loss may be on the tail of an asymptote."""
        return TAIL * self.level()

    cdef bint is_tail(self, double rise, double inwards) noexcept nogil:
        """Whether a `rise`, met this share of the way to 0, is too faint or late for a hinge.

        A hinge comes down to exactly 0 and stays there. A loss that only underflows has a tail.
        """
        return rise <= self.tail() or inwards > 0.75

    cdef double suspicion(self) noexcept nogil:
        """The noise that f would have if a part of it were computed in float32.

        It is capped, or an offset in f would let a wrong gradient pass for that.
        """
        return 2 * FLT_EPSILON * min(fabs(self.at.f), 100 * min(self.fallen(), 1))

    cdef double blur(self) noexcept nogil:
        """The noise to allow for in comparing two values. Unlike `noise`, it excuses nothing."""
        return max(self.noise(), self.suspicion() if self.at.coarse else 0)

    cdef bint meet_jump(self, double jump) noexcept nogil:
        """Take a discontinuity in f for noise, if it is small enough. Whether that is news."""
        if not self.noise() < jump <= self.loudest() / 2:
            return False
        self.at.jump = jump
        return True

    cdef double probe_share(self) noexcept nogil:
        """The share of a variable's unit over which to difference the gradient."""
        return sqrt(max(self.accuracy(), FLT_EPSILON if self.at.coarse else 0))

    cdef double scale(self, Py_ssize_t i) noexcept nogil:
        """What an error in x[i] is compared with: x[i], or near 0 the width of its valley."""
        cdef double width = sqrt(self.level() * self.v.diagonal[i])
        return max(fabs(self.v.x[i]), min(self.v.size[i], width))

    cdef double unit(self, Py_ssize_t i) noexcept nogil:
        """What a difference step in x[i] is a share of.

        Rounding asks for a share of x[i], and truncation for a share of the valley's width.
        Their geometric mean balances the two.
        """
        cdef double x = fabs(self.v.x[i]), size = self.v.size[i]
        cdef double width = min(size, sqrt(self.height() * self.v.diagonal[i]))
        width = max(width, 1e-6 * min(size, 1), 1e-10 * x)  # f may be 0, and its valley unseen
        return sqrt(width) * sqrt(max(x * (self.rounding() / self.accuracy()), width))

    cdef double span(self, Py_ssize_t i) noexcept nogil:
        """The same when all the variables move at once, and no step can be exact."""
        return max(self.unit(i), fabs(self.v.x[i]))

    cdef double probe_length(self, const double* way) noexcept nogil:
        """The multiple of `way` over which to difference the gradient, or 0 if `way` is 0."""
        cdef double longest = 0
        cdef Py_ssize_t i
        for i in range(self.n):
            if way[i]:
                longest = max(longest, fabs(way[i]) / self.span(i))
        return self.probe_share() / longest if longest else 0

    cdef object view(self, double* vector):
        """One of the vectors, as an array that shares its memory."""
        cdef Py_ssize_t start = vector - <double*>self.at
        return self.storage[start:start + self.n]
