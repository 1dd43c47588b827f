"""The current point and a trial point: their vectors, their feasible set, and their scales."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, cbrt, fabs, isfinite, sqrt
from libc.string cimport memcpy

from fastopt._exact.storage cimport padded
from fastopt._kernels.jobs cimport PEAKS, is_constrained
from fastopt._kernels.threads cimport GRAIN, PIECES
from fastopt._objective.rounding cimport is_single

from fastopt._kernels import isa

cdef const Tasks* TASKS = <const Tasks*>PyCapsule_GetPointer(isa.streams.TASKS, NULL)


cdef const double* address(const double[::1] vector, Py_ssize_t n) except? NULL:
    if vector is None:
        return NULL
    if vector.shape[0] != n:
        raise ValueError(f"expected {n} values, not {vector.shape[0]}")
    return &vector[0]


@cython.final
cdef class Iterate(Stored):
    """What the line search, the model and the certificate all work on.

    `precision` is the relative rounding of x. With `narrow`, every point is a float32, as the
    bounds must be. `differenced` says that g comes from differences of f.
    """

    def __init__(
        self, Py_ssize_t n, box=None, l1=None, int memory=10, double precision=DBL_EPSILON,
        bint narrow=False, bint differenced=False, Team team=None,
    ):
        if n < 1 or memory < 0:
            raise ValueError("the solver needs at least one variable, and a memory of 0 or more")
        lower, upper = box or (None, None)
        self.n, self.tasks, self.team, self.limits = n, TASKS, team or Team(1), (lower, upper, l1)
        self.x_precision, self.differenced = precision, differenced
        self.v.lower, self.v.upper = address(lower, n), address(upper, n)
        self.v.l1, self.v.narrow = address(l1, n), narrow

        cdef Py_ssize_t stride = padded(n), flags = padded(n // 8 + 1)
        cdef Py_ssize_t totals = (PEAKS + 5 + 2 * memory) * (PIECES if n >= 2 * GRAIN else 1)
        cdef int vectors = 7 + is_constrained(&self.v)
        self.at = <Values*>self.reserve(sizeof(Values), vectors * stride + flags + totals)
        self.v.x, self.v.g, self.v.size = self.take(stride), self.take(stride), self.take(stride)
        self.v.point, self.v.g_point = self.take(stride), self.take(stride)
        self.v.diagonal, self.v.direction = self.take(stride), self.take(stride)
        self.v.slope = self.take(stride) if is_constrained(&self.v) else self.v.g
        self.v.held = <unsigned char*>self.take(flags)
        self.sums, self.v.stride = self.take(totals), stride
        self.set_roughness(0)

    cdef inline void run(self, Task task, int count) noexcept nogil:
        """Do a task that has `count` sums."""
        self.team.share(task, &self.v, self.n, self.sums, PEAKS + count)

    cdef void clear(self) noexcept nogil:
        """Forget all that was learned of f, before another problem."""
        self.wipe()
        self.set_roughness(0)

    cdef double l1_penalty(self, const double* x) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.n if self.v.l1 else 0):
            total += self.v.l1[i] * fabs(x[i])
        return total

    cdef void load(self, double f, const double* g) noexcept nogil:
        """Take the value and the gradient at x."""
        if g != self.v.g:
            memcpy(self.v.g, g, self.n * sizeof(double))
        self.at.f, self.at.penalty = f, self.l1_penalty(self.v.x)
        if is_constrained(&self.v):
            self.run(self.tasks.project, 0)

    cdef void notice_precision(self, double f) noexcept nogil:
        """One value may fill a float32 by chance, so it takes a few, and none that needs more."""
        if <float>f != f:
            self.at.single_values = -1
        elif self.at.single_values >= 0 and f != self.at.f_point and is_single(f):
            self.at.single_values += 1
        else:
            return
        self.set_roughness(self.at.roughness)

    cdef void set_roughness(self, double roughness) noexcept nogil:
        """Central differences keep two thirds of the digits of f."""
        self.at.roughness, self.at.accuracy = roughness, self.input_precision()
        if self.differenced:
            self.at.accuracy = cbrt(max(self.precision(), roughness)) ** 2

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
        if not isfinite(f) or self.sums[0]:
            f = INFINITY
        elif self.at.single_values >= 0:
            self.notice_precision(f)
        self.at.f_point = f

    cdef Secant accept(self, double* s, double* y) noexcept nogil:
        """Move to the point, and write the step and the gradient's change."""
        self.v.s, self.v.y = s, y
        self.run(self.tasks.accept, 5)
        cdef double fall = self.value() - self.value_at_point()
        self.at.f, self.at.penalty = self.at.f_point, self.at.penalty_point
        return Secant(self.sums[2], self.sums[3], self.sums[4], self.sums[5], self.sums[6], fall)

    cdef Step aim(self, double* step) noexcept nogil:
        """Clear the entries of a step that are blocked at x, and describe the rest."""
        self.v.target, self.v.a = step, self.level()
        self.run(self.tasks.aim, 1)
        return Step(self.sums[2], sqrt(self.sums[0]), self.sums[1])

    cdef double scale(self, Py_ssize_t i) noexcept nogil:
        """What an error in x[i] is compared with: x[i], or near 0 the width of its valley."""
        cdef double width = sqrt(self.level() * self.v.diagonal[i])
        return max(fabs(self.v.x[i]), min(self.v.size[i], width))

    cdef double unit(self, Py_ssize_t i) noexcept nogil:
        """What a difference step in x[i] is a share of.

        Rounding asks for a share of x[i], and truncation for a share of the valley's width.
        Their geometric mean balances the two.
        """
        cdef double x = fabs(self.v.x[i]), extent = self.extent(i)
        cdef double width = min(extent, sqrt(self.height() * self.v.diagonal[i]))
        width = max(width, 1e-6 * min(extent, 1), 1e-10 * x)  # f may be 0, and its valley unseen
        return sqrt(width) * sqrt(max(x * (self.input_precision() / self.at.accuracy), width))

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
        return self.array(vector, self.n)
