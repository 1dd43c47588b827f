"""Many fits in step. Each round evaluates every live one at its trial point and its probes.

A lane holds one fit, and takes the next row when that ends. The probes go with the trial point,
since most trials succeed. Tiles of lanes are factorised with SIMD, and shared among the threads.
"""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from fastopt._exact.verdict cimport Verdict
from fastopt._kernels.threads cimport Team
from fastopt._kernels.tiles cimport WIDTH, Factorise
from fastopt._squares cimport marquardt, rules, spacing
from fastopt._squares.fit cimport Fit, Rules, Variable
from fastopt._squares.marquardt cimport DONE, MEASURE, TRY
from fastopt._squares.residuals cimport data, subtract, weigh
from fastopt._squares.triangle cimport Triangle

import numpy as np

from fastopt._kernels import isa

cnp.import_array()

cdef Factorise factorise = (<Factorise*>PyCapsule_GetPointer(isa.tiles.FACTORISE, NULL))[0]

cdef enum:
    SHARE = 8 * WIDTH  # lanes that a thread takes at a time
    CLOSE = 3  # a request for one more J, with a robust loss's curvature, for the covariance


cdef struct Lane:
    Fit fit
    int request
    Py_ssize_t row
    Py_ssize_t second  # its place among the lanes that have second probes
    bint began_inert     # whether a variable had no effect at the start
    double freedom     # its points, less its parameters
    double* y
    double* weights    # or NULL


@cython.final
cdef class Lanes:
    """It writes each row's result to the `answers`. Without `absolute`, a covariance is scaled by
    the residuals' variance.
    """

    cdef readonly Py_ssize_t live, finished
    cdef Py_ssize_t admitted
    cdef Py_ssize_t first, stop  # of the rows that are loaded
    cdef const double[:, ::1] y, weights
    cdef const double[:, :] starts, lower, upper
    cdef const double[:] points
    cdef double[:, ::1] popt
    cdef double[:, :, ::1] pcov
    cdef double[::1] costs
    cdef long long[::1] nfev
    cdef signed char[::1] verdicts
    cdef object settings
    cdef list ends
    cdef Rules rules
    cdef bint absolute, robust, failed
    cdef Triangle triangle
    cdef Team team
    cdef cnp.ndarray memory, order, answered
    cdef Lane** lanes  # the live ones first
    cdef const double** values  # of this round: at the trial points, ahead of them, and behind
    cdef const double* given_residuals
    cdef const double* given_weights

    def __init__(
        self, settings, curves, answers, Py_ssize_t most, bint absolute, double precision, threads
    ):
        cdef Py_ssize_t n = curves.n, m = curves.m, count = min(most, curves.count)
        cdef bint weighted = curves.is_weighted
        cdef Py_ssize_t k, room = (n + 1) * (n + 1)
        cdef Py_ssize_t size = sizeof(Lane) + n * sizeof(Variable)
        size += (2 * room + m * (1 + weighted)) * sizeof(double)
        cdef Lane* lane
        self.settings, self.rules = settings, rules.read(settings, n, m, precision)
        self.popt, self.pcov, self.costs, self.nfev, self.verdicts = answers.arrays
        self.absolute, self.robust = absolute, settings.loss is not None
        self.triangle, self.team = Triangle(), Team(threads)
        self.memory, self.order = np.zeros(count * size // 8), np.empty(count, np.intp)
        self.answered = np.empty(2 * n + 1, np.intp)
        self.lanes, self.values = <Lane**>data(self.order), <const double**>data(self.answered)
        for k in range(count):
            lane = self.lanes[k] = <Lane*>(<char*>data(self.memory) + k * size)
            lane.fit.rules, lane.fit.v = &self.rules, <Variable*>(lane + 1)
            lane.fit.factor = <double*>(lane.fit.v + n)
            lane.fit.damped, lane.y = lane.fit.factor + room, lane.fit.factor + 2 * room
            lane.weights = lane.y + m if weighted else NULL

    def load(self, y, weights, points, starts, lower, upper):
        """The next rows, each with its count of `points`. The earlier ones must be admitted."""
        self.y, self.weights, self.points = y, weights, points
        self.starts, self.lower, self.upper = starts, lower, upper
        self.first, self.stop = self.stop, self.stop + len(y)

    def admit(self):
        """Fill the idle lanes. Returns whether more rows are wanted."""
        cdef Py_ssize_t j, row, n = self.rules.n, m = self.rules.m, count = len(self.order)
        cdef const double* scales = data(self.settings.scales)
        cdef Lane* lane
        cdef Variable* v
        while self.live < count and self.admitted < self.stop:
            lane, row = self.lanes[self.live], self.admitted - self.first
            lane.row, lane.request, lane.freedom = self.admitted, MEASURE, self.points[row] - n
            memcpy(lane.y, &self.y[row, 0], m * sizeof(double))
            if lane.weights:
                memcpy(lane.weights, &self.weights[row, 0], m * sizeof(double))
            for j in range(n):
                v = &lane.fit.v[j]
                v.x, v.lower, v.upper = self.starts[row, j], self.lower[row, j], self.upper[row, j]
                v.scale = scales[j] if scales else 0
            marquardt.begin(&lane.fit, lane.y)
            spacing.place(&lane.fit)
            self.nfev[lane.row] = 0
            self.live, self.admitted = self.live + 1, self.admitted + 1
        return self.live < count

    def ask(self):
        """The parameters to evaluate, of shape (n, points, 1), and where each group of points ends.

        The trial points come first, then the probes ahead in each variable, then any behind.
        """
        cdef Py_ssize_t i, j, k, seconds = 0, n = self.rules.n, live = self.live
        cdef Lane* lane
        cdef double* column
        for k in range(live):
            self.lanes[k].second, seconds = seconds, seconds + self.lanes[k].fit.central
        cdef Py_ssize_t firsts = (n + 1) * live, total = firsts + n * seconds
        cdef cnp.ndarray points = np.empty((n, total, 1))
        for j in range(n):
            column = data(points) + j * total
            for k in range(live):
                column[k] = self.lanes[k].fit.v[j].trial
            for i in range(n):
                memcpy(column + (i + 1) * live, column, live * sizeof(double))
            for k in range(live):
                lane = self.lanes[k]
                column[(j + 1) * live + k] = lane.fit.v[j].ahead
                for i in range(n if lane.fit.central else 0):
                    column[firsts + i * seconds + lane.second] = (
                        lane.fit.v[j].behind if i == j else column[k]
                    )
        self.ends = [(i + 1) * live for i in range(n + 1)]
        self.ends += [firsts + (i + 1) * seconds for i in range(n if seconds else 0)]
        return points, self.ends

    def plain(self, cnp.ndarray values):
        """For a robust loss: the residuals, their weights, and which lanes are to `CLOSE`."""
        cdef Py_ssize_t k, m = self.rules.m
        cdef cnp.ndarray r = np.empty((self.live, m)), weights = np.ones((self.live, m))
        cdef unsigned char[::1] closing = np.empty(self.live, np.uint8)
        cdef Lane* lane
        for k in range(self.live):
            lane, closing[k] = self.lanes[k], self.lanes[k].request == CLOSE
            subtract(data(values) + k * m, lane.y, lane.weights, data(r) + k * m, m)
            if lane.weights:
                memcpy(data(weights) + k * m, lane.weights, m * sizeof(double))
        return r, weights, np.asarray(closing).view(bool)

    def tell(self, list values, cnp.ndarray residuals=None, cnp.ndarray weights=None):
        """Take the model's values for what was asked, and with a robust loss what it makes of them.

        All are contiguous float64. Each of the `values` has the rows of one or more whole groups.
        """
        cdef Py_ssize_t k, kept = 0
        cdef Py_ssize_t first = 0, end = 0, m = self.rules.m
        cdef cnp.ndarray array
        arrays = iter(values)
        for k, row in enumerate([0, *self.ends][: len(self.ends)]):
            if row == end:
                array = next(arrays)
                first, end = end, end + len(array)
            self.values[k] = data(array) + (<Py_ssize_t>row - first) * m
        self.given_residuals, self.given_weights = data(residuals), data(weights)
        with nogil:
            self.team.deal(advance_tiles, <void*>self, (self.live + SHARE - 1) // SHARE)
        if self.failed:
            raise MemoryError
        for k in range(self.live):
            if self.lanes[k].request != DONE:
                self.lanes[kept], self.lanes[k] = self.lanes[k], self.lanes[kept]
                kept += 1
            else:
                self.finished += self.verdicts[self.lanes[k].row] != Verdict.UNFINISHED
        self.live = kept

    def abandon(self):
        """Give the unfinished rows their last parameters."""
        cdef Py_ssize_t j, k
        for k in range(self.live):
            for j in range(self.rules.n):
                self.popt[self.lanes[k].row, j] = self.lanes[k].fit.v[j].x

    cdef void advance_tile(self, Py_ssize_t first, double* columns) noexcept nogil:
        cdef Py_ssize_t n = self.rules.n, size = (n + 2) * self.rules.m
        cdef Py_ssize_t i, count = min(WIDTH, self.live - first)
        cdef double* squares = columns + 2 * WIDTH * size
        cdef double* factor = squares + (n + 2) * WIDTH
        for i in range(count):
            self.gather(first + i, columns + i * size)
        memset(columns + count * size, 0, (WIDTH - count) * size * sizeof(double))
        factorise(columns, self.rules.m, n, squares, factor)
        for i in range(count):
            self.advance(self.lanes[first + i], squares + i, factor + i)

    cdef inline void gather(self, Py_ssize_t k, double* columns) noexcept nogil:
        """Write the columns of a lane's J, then its r, then its values."""
        cdef Py_ssize_t j, n = self.rules.n, m = self.rules.m
        cdef Lane* lane = self.lanes[k]
        cdef const double* here = self.values[0] + k * m
        cdef const double* weights = self.given_weights + k * m if self.robust else lane.weights
        cdef const double* behind
        for j in range(n):
            spacing.forward_column(&lane.fit.v[j], here, self.values[1 + j] + k * m, columns, m)
            if lane.fit.central:
                behind = self.values[1 + n + j] + lane.second * m
                spacing.central_column(&lane.fit.v[j], here, behind, weights, columns, m)
            if weights:
                weigh(columns, weights, columns, m)
            columns += m
        if self.robust:
            memcpy(columns, self.given_residuals + k * m, m * sizeof(double))
        else:
            subtract(here, lane.y, weights, columns, m)
        weigh(here, weights, columns + m, m)

    cdef inline void advance(
        self, Lane* lane, const double* squares, const double* factor
    ) noexcept nogil:
        """A trial that succeeds has its J already. A `Triangle` raises no error."""
        cdef Fit* fit = &lane.fit
        cdef Py_ssize_t i, j, n = self.rules.n
        cdef long long nit = fit.nit
        self.nfev[lane.row] += 1 + n * (1 + fit.central)
        if lane.request == TRY:
            lane.request = marquardt.judge(fit, self.triangle, squares[n * WIDTH])
            if fit.nit == nit:
                self.follow(lane)
                return
        fit.cost, fit.squared_values = squares[n * WIDTH], squares[(n + 1) * WIDTH]
        for i in range(n):
            fit.v[i].norm = sqrt(squares[i * WIDTH])
            for j in range(i * (n + 2), (i + 1) * (n + 1)):
                fit.factor[j] = factor[j * WIDTH]
        if lane.request == CLOSE:
            self.finish(lane)
            return
        self.triangle.read_gradient(fit)
        lane.request = marquardt.review(fit, self.triangle)
        if not fit.nit:
            lane.began_inert = count_inert(fit) > 0
        self.follow(lane)

    cdef inline void follow(self, Lane* lane) noexcept nogil:
        if lane.request == DONE and not (self.robust and lane.fit.verdict == Verdict.CONVERGED):
            self.finish(lane)
        else:
            lane.request = CLOSE if lane.request == DONE else lane.request
            spacing.place(&lane.fit)

    cdef void finish(self, Lane* lane) noexcept nogil:
        """After a success, the last step is taken on trust: it is too short to change the cost."""
        cdef Fit* fit = &lane.fit
        cdef Py_ssize_t j, n = self.rules.n
        cdef bint converged = fit.verdict == Verdict.CONVERGED
        cdef double* pcov = &self.pcov[lane.row, 0, 0]
        cdef double variance = 1 if self.absolute else fit.cost / lane.freedom
        cdef bint known = converged and (self.absolute or lane.freedom > 0)
        known = known and self.triangle.write_inverse(fit, pcov)
        for j in range(n * n):
            pcov[j] = pcov[j] * variance if known else INFINITY
        for j in range(n):
            self.popt[lane.row, j] = fit.v[j].trial if converged else fit.v[j].x
        self.costs[lane.row], self.verdicts[lane.row] = fit.cost / 2, fit.verdict
        if not converged and may_succeed_alone(lane):
            self.verdicts[lane.row] = Verdict.UNFINISHED
        lane.request = DONE


cdef inline Py_ssize_t count_inert(const Fit* fit) noexcept nogil:
    cdef Py_ssize_t j, count = 0
    for j in range(fit.rules.n):
        count += fit.v[j].error == INFINITY
    return count


cdef bint may_succeed_alone(const Lane* lane) noexcept nogil:
    """Whether the guess or the differences are to blame for a failure, rather than the data."""
    cdef const Fit* fit = &lane.fit
    cdef Py_ssize_t j
    if fit.verdict == Verdict.BAD_START:
        return False
    for j in range(fit.rules.n if fit.verdict != Verdict.MAXFEV else 0):
        if fit.v[j].x == fit.v[j].guess and fit.v[j].lower < fit.v[j].x < fit.v[j].upper:
            return True
    return lane.began_inert or count_inert(fit) == fit.rules.n


cdef void advance_tiles(void* work, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t tile, n = (<Lanes>work).rules.n, m = (<Lanes>work).rules.m
    cdef char* scratch = <char*>malloc((n + 2) * (2 * m + n + 1) * WIDTH * sizeof(double) + 64)
    if not scratch:
        (<Lanes>work).failed = True
        return
    stop = min(stop * SHARE, (<Lanes>work).live + WIDTH - 1) // WIDTH
    for tile in range(start * SHARE // WIDTH, stop):  # from the start of a cache line
        (<Lanes>work).advance_tile(tile * WIDTH, <double*>(scratch + 64 - <size_t>scratch % 64))
    free(scratch)
