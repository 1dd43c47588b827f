"""How rough is f? Moré and Wild's (2011) ECnoise, from a table of differences along a line."""

cimport cython
from libc.math cimport copysign, fabs, isfinite, sqrt

from fastopt._exact.iterate cimport ROUNDINGS, scatter
from fastopt._kernels.jobs cimport highest, lowest

cdef double FIRST = 1e-8, LAST = 1e-2, WIDENING = 30  # of the spacing
cdef double ALIKE = 4  # the factor within which two estimates agree
cdef double FAINT = 1e-12  # the share of the level that no difference step need allow for


cdef inline double node(int i) noexcept nogil:
    """Where a value is taken, in spacings. At even ones, a fast ripple may pass for a slow wave."""
    return i + 1 + scatter(i, 5) / 4


cdef double gain(int first, int order) noexcept nogil:
    """The variance of a divided difference of independent values whose own is 1."""
    cdef double product, total = 0
    cdef int i, j
    for i in range(first, first + order + 1):
        product = 1
        for j in range(first, first + order + 1):
            product *= node(i) - node(j) if i != j else 1
        total += 1 / (product * product)
    return total


@cython.final
cdef class Roughness(Stored):
    """Widens the table until two spacings show the same deviation, and gives that to the iterate.

    What a kink or a sharp bend adds to a table grows with the spacing, and a rounded f looks smooth
    until the spacing exceeds its treads. `begin` and `resume` return whether a value is wanted.
    """

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Table*>self.reserve(sizeof(Table), 0)

    cdef bint begin(self, double* way) noexcept nogil:
        """`way` is overwritten, with a line that meets no bound."""
        cdef Table* s = self.state
        cdef double x, above, below
        cdef Py_ssize_t i
        for i in range(self.here.n):
            x = self.here.v.x[i]
            above, below = highest(&self.here.v, i) - x, x - lowest(&self.here.v, i)
            way[i] = min(self.here.v.size[i], max(above, below)) * fabs(scatter(i, 4))
            way[i] = copysign(way[i], x if above == below else above - below)
            way[i] *= not self.here.v.held[i]
        s.count, s.before, s.news = 0, 0, False
        s.spacing = max(FIRST, ROUNDINGS * self.here.at.precision)
        s.top = s.old_top = self.here.height()
        return self.here.place(way, node(0) * s.spacing)

    cdef bint resume(self, const double* way) noexcept nogil:
        cdef Table* s = self.state
        cdef double deviation, least, height = self.here.height()
        cdef double known = max(self.here.precision(), self.here.at.roughness) * height
        if not isfinite(self.here.at.f_point):
            return False
        s.values[s.count] = self.here.at.f_point
        s.count, s.top = s.count + 1, max(s.top, fabs(self.here.at.f_point))
        if s.count == POINTS:
            deviation = self.deviation()
            # A sum of squares is as rough as its residuals are large, so as the root of its value.
            least = deviation * sqrt(s.old_top / s.top)
            if least / ALIKE < s.before < deviation * ALIKE:
                s.news = max(least, s.before) > max(ALIKE * known, FAINT * self.here.level())
            if s.news:
                self.here.at.roughness = min(max(least, s.before) / height, 1)
                return False
            s.count, s.before, s.old_top = 0, deviation, s.top
            s.spacing *= WIDENING
        return s.spacing <= LAST and self.here.place(way, node(s.count) * s.spacing)

    cdef double deviation(self) noexcept nogil:
        """The noise's standard deviation, or 0 if the table shows none. It uses the table up.

        Noise has taken over at the first order whose differences change sign, and agree with those
        of the next two orders.
        """
        cdef double* column = self.state.values
        cdef double[POINTS] estimates
        cdef bint[POINTS] mixed
        cdef double squares, least, most
        cdef int i, order
        for order in range(1, POINTS):
            squares = least = most = 0
            for i in range(POINTS - order):
                column[i] = (column[i + 1] - column[i]) / (node(i + order) - node(i))
                squares += column[i] * column[i] / gain(i, order)
                least, most = min(least, column[i]), max(most, column[i])
            estimates[order] = sqrt(squares / (POINTS - order))
            mixed[order] = least < 0 < most
        for order in range(1, POINTS - 2):
            least = min(estimates[order], estimates[order + 1], estimates[order + 2])
            most = max(estimates[order], estimates[order + 1], estimates[order + 2])
            if mixed[order] and most <= ALIKE * least:
                return estimates[order]
        return 0
