"""The value and flat gradient at a flat x, on the current batch."""

cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.string cimport memcpy

from fastopt._kernels.small cimport is_like

from contextlib import nullcontext

import numpy as np

from fastopt._input.arrays import as_loss
from fastopt._input.checks import UNLIMITED
from fastopt._kernels.small import template_of

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT"(PyObject*) nogil


class BudgetSpent(Exception):
    """One more evaluation would pass `maxfev`, or `maxtime` has passed."""


class PassesSpent(BudgetSpent):
    """One more pass over the rows would be more than `most_passes`."""


cdef class Objective:
    """Evaluates into `f` and `gradient`, which no one else holds.

    While there is a `borrower`, `g` may instead point into a `loan`: the user's own array, which
    is good until any of the user's code runs again.
    `cost` is the usual number of calls of `fun` in one evaluation, and `limit` caps `nfev`.
    A pass over the data may give it `bulk` batches at once. One that has `joined` minibatches into
    an exact function counts its `passes` over them, up to `most_passes`.
    It is `noisy` if `fun` has proved so by itself, and `deterministic` if it cannot be.
    Given a `refuge`, a point where `fun` works, a failure of its arithmetic elsewhere counts in
    `errors` and gives NaN, unless it `delegates` that to another objective.
    An evaluation of many calls minds the clock by calling `tick`, if there is one.
    While an evaluation or a measurement is `under_way`, a resumed run would begin it again, and so
    goes back to the counts from before it.
    A subclass in Python, such as finite differences, defines `compute(x, batch)`.
    """

    def __init__(self, layout, feed):
        self.layout, self.feed = layout, feed
        self.cost, self.bulk, self.limit = 1, 1, UNLIMITED
        self.most_passes = np.inf

    def __call__(self, x, batch=None):
        """The value, and a new gradient array."""
        size, dtype = self.layout.size, self.layout.dtype
        cdef cnp.ndarray point = np.ascontiguousarray(x, dtype).reshape(size)
        self.select(batch)
        if self.compiled:
            with nogil:
                self.evaluate(cnp.PyArray_BYTES(point))
        else:
            self.evaluate(cnp.PyArray_BYTES(point))
        return self.f, self.release()

    def value(self, x, batch=None):
        """The value, where the gradient is not needed."""
        return self(x, batch)[0]

    def count_pass(self, double share):
        """Before it is made. A value alone is a `share` of a gradient by differences."""
        if self.passes + share > self.most_passes * (1 + 1e-9):
            raise PassesSpent
        self.passes += share

    cdef bint begin(self) noexcept nogil:
        """Note the counts, unless this is part of something that is under way already."""
        if self.under_way:
            return False
        self.before[0], self.before[1], self.before[2] = self.nfev, self.njev, self.passes
        self.under_way = True
        return True

    def begin_anew(self):
        """`begin`, whatever was under way."""
        self.under_way = False
        self.begin()

    def close(self):
        """Free the working arrays."""
        self.gradient = None

    def save(self):
        counts = {"nfev": self.nfev, "njev": self.njev, "errors": self.errors}
        before = [int(self.before[0]), int(self.before[1]), self.before[2]]
        counts["before"] = before if self.under_way else None
        return {**counts, "passes": self.passes, "noisy": self.noisy}

    def load(self, saved):
        self.nfev, self.njev, self.errors = saved["nfev"], saved["njev"], saved["errors"]
        self.passes, self.under_way = saved.get("passes", 0.0), False
        if saved.get("before"):
            self.nfev, self.njev, self.passes = saved["before"]
        self.noisy, self.refuge = saved["noisy"], None if saved["noisy"] else self.refuge

    def is_stale(self):
        """Whether the latest evaluations were of a compiled copy that `fun` no longer matches."""
        return False

    def own_steps(self, direction):
        """A `Descent` class that takes this direction's stochastic steps faster, if it has one."""
        return None

    def own_finish(self, problem):
        """An objective over all the rows that has `own_parts` for the finish, if it has one."""
        return None

    def own_parts(self, problem, direction, budget, x):
        """The descent and the judge of an exact run, if it has its own."""
        return None

    def own_basis(self, problem):
        """Variables in which minibatch steps do far better, if it knows of some."""
        return None

    # How far its gradient can be trusted. Finite differences override these.

    @property
    def accuracy(self):
        """The gradient's relative error, at its best."""
        return self.layout.precision

    @property
    def is_rough(self):
        """Whether a more accurate gradient is in reserve."""
        return False

    def accurately(self, scales):
        """A context in which the gradient is at its best, and `follow`s any `scales`."""
        return nullcontext()

    def sharpen(self):
        """Give a more accurate gradient from now on."""

    def allow_for(self, noise):
        """Take note that `fun` has this much relative noise."""
        self.noisy = True

    def follow(self, scales):
        """Take each variable's `scale`, and the `level` and `precision` of f, from `scales`."""

    cdef int draw(self, long long step) except -1 nogil:
        with gil:
            return self.select(self.feed.draw(step))

    cdef int select(self, batch) except -1:
        self.batch = batch
        return 0

    cdef int evaluate(self, const char* x) except -1 nogil:
        self.afford()
        cdef bint is_outermost = self.begin()
        with gil:
            try:
                self.call_python(x)
            except (ValueError, ArithmeticError):
                if self.refuge is None or self.delegates:
                    raise
                self.retreat()
        self.under_way = not is_outermost
        return 0

    cdef char* copy_ahead(self, const char* x) noexcept nogil:
        """Where the step that is about to write `x` must copy it for its evaluation, or NULL.

        A NULL `x` says that such a copy may be out of date.
        """
        return NULL

    cdef int retreat(self) except -1:
        """If `fun` fails at the refuge too, the point was not to blame, and that error stands."""
        refuge, self.refuge = self.refuge, None
        try:
            if self.differenced:
                self.value(refuge, self.batch)
            else:
                self(refuge, self.batch)
        finally:
            self.refuge = refuge
        self.errors += 1
        self.f = np.nan
        self.room().fill(np.nan)
        return 0

    cdef int call_python(self, const char* x) except -1:
        cdef cnp.ndarray point = self.room()  # `compute` may use it for the gradient
        memcpy(cnp.PyArray_DATA(point), x, cnp.PyArray_NBYTES(point))
        self.f, gradient = self.compute(point, self.batch)
        return self.hold(gradient)

    cdef int afford(self) except -1 nogil:
        if self.nfev + self.cost > self.limit:
            with gil:
                raise BudgetSpent
        return 0

    cdef int hold(self, cnp.ndarray gradient) except -1:
        self.gradient, self.g = gradient, cnp.PyArray_BYTES(gradient)
        return 0

    cdef cnp.ndarray release(self):
        """Hand the gradient over. The caller may put a spare array in its place."""
        gradient, self.gradient = self.gradient, None
        return gradient if cnp.PyArray_NDIM(gradient) == 1 else gradient.reshape(-1)

    cdef cnp.ndarray room(self):
        """The array to write the gradient into."""
        if self.gradient is None:
            self.gradient = np.empty(self.layout.size, self.layout.dtype)
        self.hold(self.gradient)
        return self.gradient


cdef class Function(Objective):
    """The user's `fun` and `jac`. They get a copy of x, and may keep it or overwrite it.

    One that is `flat` works on the flat vector itself, and not on the user's form.
    """

    def __init__(self, layout, feed, fun, jac, tuple args, bint flat=False):
        super().__init__(layout, feed)
        self.fun, self.jac, self.args = fun, jac, args
        if flat:
            self.template = template_of((layout.size,), layout.dtype)
        elif layout.shape is not None:  # what a gradient that needs no conversion looks like
            self.template = layout.templates[0]
        self.arguments = None if feed.varies else feed.arguments(None) + args

    def value(self, x, batch=None):
        if self.jac is True:
            return self(x, batch)[0]
        self.afford()
        self.select(batch)
        return as_loss(self.call(x))

    def close(self):
        self.gradient = self.copy = None

    cpdef call(self, cnp.ndarray x):
        """Whatever `fun` returns at a flat `x`, which may be complex for a complex step."""
        self.afford()
        self.nfev += 1
        if self.template is None:
            return self.fun(self.layout.export(x), *self.arguments)
        return self.fun(self.shaped(cnp.PyArray_NewCopy(x, cnp.NPY_CORDER)), *self.arguments)

    cdef int select(self, batch) except -1:
        if self.feed.varies:
            self.arguments = self.feed.arguments(batch) + self.args
        return 0

    cdef int call_python(self, const char* x) except -1:
        if self.adopted:
            self.gradient = None
        self.loan = None
        self.nfev += 1
        value = self.fun(self.handout(x), *self.arguments)
        if self.jac is True:
            if not isinstance(value, (tuple, list)) or len(value) != 2:
                raise TypeError("with jac=True, fun must return the pair (value, gradient)")
            value, gradient = value
        self.f = value if isinstance(value, float) else as_loss(value)
        if self.jac is not True:
            if self.f - self.f != 0:  # jac may not be defined where fun is not finite
                self.room().fill(np.nan)
                return 0
            gradient = self.jac(self.handout(x), *self.arguments)
        self.njev += 1
        # If no one else can reach the user's array, it need not be copied.
        self.adopted = references(<PyObject*>gradient) == 1 and self.clean(gradient) and (
            cnp.PyArray_CHKFLAGS(gradient, cnp.NPY_ARRAY_OWNDATA | cnp.NPY_ARRAY_WRITEABLE)
        )
        if self.adopted:
            return self.hold(gradient)
        if not self.clean(gradient):
            self.layout.flatten(gradient, "the gradient", self.room().reshape(-1))
        elif self.borrower is not None:
            self.loan, self.g = gradient, cnp.PyArray_BYTES(gradient)
        else:
            self.room()
            memcpy(self.g, cnp.PyArray_DATA(gradient), cnp.PyArray_NBYTES(self.gradient))
        return 0

    cdef bint clean(self, gradient) except -1:
        return self.template is not None and is_like(gradient, self.template)

    cdef bint is_free(self) noexcept nogil:
        """Whether there is a copy that the user has not kept. Steps on `fun` hold the GIL."""
        return self.copy is not None and references(<PyObject*>self.copy) == 1

    cdef char* copy_ahead(self, const char* x) noexcept nogil:
        self.copied = x if self.is_free() else NULL
        return cnp.PyArray_BYTES(self.copy) if self.copied else NULL

    cdef object handout(self, const char* x):
        """A copy of x in the user's form. Its memory is reused unless the user kept it."""
        if not self.is_free():
            self.copy, self.copied = np.empty(self.layout.size, self.layout.dtype), NULL
        if x != self.copied and self.borrower is not None:
            self.borrower.copy(x, cnp.PyArray_BYTES(self.copy))
        elif x != self.copied:
            memcpy(cnp.PyArray_DATA(self.copy), x, cnp.PyArray_NBYTES(self.copy))
        self.copied = NULL
        if self.template is None:
            return self.layout.unflatten(self.copy)
        return self.shaped(self.copy)

    cdef object shaped(self, cnp.ndarray flat):
        cdef cnp.PyArray_Dims shape
        shape.ptr, shape.len = cnp.PyArray_DIMS(self.template), cnp.PyArray_NDIM(self.template)
        return cnp.PyArray_Newshape(flat, &shape, cnp.NPY_CORDER)
