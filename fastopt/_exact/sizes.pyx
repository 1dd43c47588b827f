"""Each variable's size: how far it may move in one step. The model starts diagonal in these.

A small entry of x0 may be in small units, as in a fit, or merely small, as in an image. Only the
curvature can tell. So there are two candidates, each variable's own magnitude and one common size,
and a gradient is spent on each. The one that makes the Hessian's rows the more alike is kept.
"""

cimport cython
from libc.math cimport fabs, floor, frexp, isfinite, ldexp, sqrt
from libc.string cimport memset

from fastopt._exact.iterate cimport scatter
from fastopt._kernels.jobs cimport inward

cdef double LENT = 0.3  # the share of a typical variable's effect on f that each is sized to have
cdef double CHANCE = 16  # the largest factor by which chance may set one variable apart
cdef double UNKNOWN = 1e3  # the largest size that slopes alone may suggest
cdef double CRAMPED = 100  # a size is too small if one that is larger gains so many times more
cdef double TINY = 1e4  # a common size is too small if Newton's steps are so many times longer
cdef double WIDTHS = 8  # of its valley, in a variable's size
cdef double ALIKE = 4  # the factor within which two sizes, or two rows, are as good as the same
cdef double EVEN = 0.8  # no other candidate could do much better than this evenness
cdef double LUCK = 4  # the standard errors by which the common size must be the more even
cdef double[2] RANDOM = [1.15, 2]  # the mean over the geometric mean of random magnitudes,
cdef int MANY = 10  # given so many
cdef double LEAST_FALL = 1e-4  # of the height, for a start that is all but stationary
cdef double PROBE = 10  # in the usual steps of a difference,
cdef double LONGEST_PROBE = 0.1  # but at most this share of a size, however rough f is


cdef struct Mean:  # a geometric one
    double count, octaves


cdef inline void tally(Mean* mean, double value) noexcept nogil:
    """log₂ is taken as linear between powers of two (Mitchell, 1962), so its bits never vary."""
    cdef int exponent
    if value:
        mean.octaves += 2 * frexp(value, &exponent) - 2
        mean.octaves += exponent
        mean.count += 1


cdef inline double typical(Mean mean) noexcept nogil:
    """It is 1 if there were only zeros."""
    cdef double octaves = mean.octaves / mean.count if mean.count else 0
    return ldexp(1 + octaves - floor(octaves), <int>floor(octaves))


@cython.final
cdef class Sizes(Stored):
    """It uses `diagonal` and `direction` up."""

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Candidates*>self.reserve(sizeof(Candidates), 0)

    cdef void set_magnitudes(self, const double* x0) noexcept nogil:
        """All that is known before f has been evaluated: |x0|, or its largest entry for a 0."""
        cdef double largest = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            largest = max(largest, fabs(x0[i]))
        for i in range(self.here.n):
            self.here.v.size[i] = fabs(x0[i]) or largest or 1

    cdef void begin(self, const double* x0) noexcept nogil:
        """At an evaluated x, in a run that began at x0. It wants an evaluation at the point."""
        self.state.own, self.state.shared = Trial(0, 0, 0, False), not self.guess(x0)
        self.probe()

    cdef bint resume(self) noexcept nogil:
        """Whether another is wanted. With few variables, chance has a large part in evenness."""
        cdef Candidates* s = self.state
        cdef double margin = 1 + LUCK / sqrt(self.here.n)
        cdef Trial common
        cdef Py_ssize_t i
        if not s.shared:
            s.own = self.weigh(self.here.v.diagonal)
            s.shared = s.own.cramped or margin * s.own.evenness < EVEN
            if s.shared:
                self.probe()
                return True
        else:
            common = self.weigh(self.here.v.direction)
            if common.stretch > TINY and s.common < 1:  # such a start is as good as 0
                s.common = min(s.common * common.stretch, 1)
                self.probe()
                return True
            s.shared = common.evenness >= margin * s.own.evenness
            s.shared |= common.promised > CRAMPED * s.own.promised
        if not s.shared:
            self.narrow(self.here.v.diagonal, s.own.promised)
            return False
        for i in range(self.here.n):
            self.here.v.size[i] = s.common
        self.narrow(self.here.v.direction, common.promised)
        return False

    cdef bint guess(self, const double* x0) noexcept nogil:
        """Find both candidates, and say whether they differ.

        A variable in small units has a steep slope to match. One that merely lies near 0 has not,
        and is lent a share of the size at which it would change f as much as a typical one does.
        A variable at 0 has no magnitude to go by, and is lent the whole.
        """
        cdef double* size = self.here.v.size
        cdef Mean magnitudes = Mean(0, 0), slopes = magnitudes, effects = magnitudes
        cdef double total = 0, slope, lent
        cdef double noise = self.here.noise()
        cdef bint differ = False
        cdef Py_ssize_t i
        for i in range(self.here.n):
            size[i], slope = max(fabs(self.here.v.x[i]), fabs(x0[i])), fabs(self.here.v.slope[i])
            total += size[i]
            tally(&magnitudes, size[i])
            tally(&slopes, slope)
            tally(&effects, size[i] * slope if size[i] * slope > noise else 0)
        cdef double mean = total / magnitudes.count if total else UNKNOWN
        cdef double effect = typical(effects)
        if not effects.count:
            effect = typical(magnitudes) * typical(slopes)
        self.state.common = mean if total else 1
        for i in range(self.here.n):
            slope = fabs(self.here.v.slope[i])
            lent = typical(magnitudes)
            if slope:
                lent = min(max(mean, CHANCE * size[i]), (LENT if size[i] else 1) * effect / slope)
            size[i] = max(size[i], lent) or self.state.common
            differ |= not self.state.common / ALIKE < size[i] < self.state.common * ALIKE
        # Magnitudes that are spread just as random numbers' are say nothing of units.
        cdef double spread = mean / typical(magnitudes)
        return differ and not (magnitudes.count >= MANY and RANDOM[0] < spread < RANDOM[1])

    cdef double on_trial(self, Py_ssize_t i) noexcept nogil:
        return self.state.common if self.state.shared else self.here.v.size[i]

    cdef double share(self) noexcept nogil:
        return min(PROBE * self.here.probe_share(), LONGEST_PROBE)

    cdef void probe(self) noexcept nogil:
        """Move every variable by a small share of its size, with a random sign."""
        cdef double* way = self.here.v.direction
        cdef double share = self.share()
        cdef Py_ssize_t i
        for i in range(self.here.n):
            way[i] = inward(&self.here.v, i, share * self.on_trial(i) * scatter(i, 0))
        self.here.place(way, 1)

    cdef Trial weigh(self, double* bends) noexcept nogil:
        """Write how far f bends over each variable's size: its row of the scaled Hessian."""
        cdef double share = self.share(), total = 0, squares = 0, largest = 0, bend = 0
        cdef double effect
        cdef Trial trial = Trial(0, 0, 0, False)
        cdef Py_ssize_t i
        if not isfinite(self.here.at.f_point):
            memset(bends, 0, self.here.n * sizeof(double))
            return trial
        for i in range(self.here.n):
            bends[i] = fabs(self.here.v.g_point[i] - self.here.v.g[i]) * self.on_trial(i) / share
            effect = fabs(self.here.v.slope[i]) * self.on_trial(i)
            trial.promised += effect * (effect / bends[i]) if bends[i] > effect else effect
            trial.cramped |= effect > CRAMPED * bends[i]
            trial.stretch, bend = trial.stretch + effect, bend + bends[i]
            largest = max(largest, bends[i])
        trial.stretch /= bend
        for i in range(self.here.n if largest else 0):
            total += bends[i] / largest
            squares += (bends[i] / largest) ** 2
        trial.evenness = total * total / squares / self.here.n if squares > 0 else 0
        return trial

    cdef void narrow(self, const double* bends, double promised) noexcept nogil:
        """Cut each size to a few widths of its valley, so that no first step leaves the basin.

        The width is the move that would undo all the `promised` fall. A row that is large or small
        only by chance is no reason to treat its variable differently.
        """
        cdef double* size = self.here.v.size
        cdef double most = WIDTHS * WIDTHS * max(promised, LEAST_FALL * self.here.height())
        cdef Mean mean = Mean(0, 0)
        cdef Py_ssize_t i
        for i in range(self.here.n):
            tally(&mean, bends[i])
        cdef double usual = min(ALIKE, sqrt(self.here.n)) * typical(mean)
        for i in range(self.here.n if mean.count else 0):
            if most and max(bends[i], usual) > most:
                size[i] *= sqrt(most / max(bends[i], usual))
