"""The parameters as the kernels see them: spans of memory, and the threads that pass over them."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport sqrt
from libc.string cimport memcpy

from fastopt._kernels.address cimport address, shifted
from fastopt._kernels.spans cimport width

from fastopt._kernels.isa import sweeps


cdef void duplicate(
    const Step* step, const Span* span, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    cdef Py_ssize_t size = width(span)
    if start < stop:
        memcpy(span.out + start * size, span.x + start * size, (stop - start) * size)


cdef class Parameters:
    """The `leaves` lie in one flat `vector`, or if that is None, each in an array of its own.

    `arrays` describes that memory in either case. A span is a leaf, or the whole vector if all
    its leaves have the same options and may `merge`.
    """

    def __init__(self, leaves, vector, threads, bint merge=True):
        self.leaves, self.vector = list(leaves), vector
        self.arrays = self.leaves if vector is None else [vector]
        self.team = Team(threads)
        self.passes = <Passes*>PyCapsule_GetPointer(sweeps.PASSES, NULL)
        options = {(leaf.lr, leaf.weight_decay, leaf.l1) for leaf in leaves}
        if vector is not None and len(options) == 1 and merge:
            leaves = [leaves[0]._replace(place=vector.place)]
        self.spans = self.own = <Span*>PyMem_Calloc(len(leaves), sizeof(Span))
        if self.own == NULL:
            raise MemoryError
        self.count = self.own_count = len(leaves)
        lower, upper = [[array.box and array.box[k] for array in self.arrays] for k in (0, 1)]
        cdef Span* span
        for k, leaf in enumerate(leaves):
            span = &self.own[k]
            span.offset, span.size = leaf.place.start, leaf.place.stop - leaf.place.start
            span.wide = (leaf if vector is None else vector).dtype.char in "dD"
            span.lr, span.weight_decay, span.l1 = leaf.lr, leaf.weight_decay, leaf.l1
            span.lower, span.upper = self.memory(k, lower), self.memory(k, upper)

    def __dealloc__(self):
        PyMem_Free(self.own)

    cdef char* memory(self, Py_ssize_t k, list arrays) except? NULL:
        """Where span `k` begins, in memory that is laid out as `self.arrays` says."""
        if self.vector is None:
            return address(arrays[k])
        return shifted(self.whole(arrays[0]), self.own[k].offset * width(&self.own[k]))

    cdef char* whole(self, array) except? NULL:
        """The address of a flat array with an entry for each parameter."""
        if array is not None and array.nbytes != self.vector.place.stop * width(self.own):
            raise ValueError(f"an array of {array.size} {array.dtype} does not fit the parameters")
        return address(array)

    cdef void aim(self, char* x, char* out, char* g, char* g_out=NULL) noexcept nogil:
        """Point the spans into flat arrays."""
        cdef Py_ssize_t k, skip
        for k in range(self.count):
            skip = self.spans[k].offset * width(&self.spans[k])
            self.spans[k].x, self.spans[k].out = shifted(x, skip), shifted(out, skip)
            self.spans[k].g, self.spans[k].g_out = shifted(g, skip), shifted(g_out, skip)

    cdef void ask_copies(self, char* out_copy, char* g_copy) noexcept nogil:
        """Have steps copy their new point and their gradient to these flat arrays, unless NULL."""
        cdef Py_ssize_t k, skip
        for k in range(self.count):
            skip = self.spans[k].offset * width(&self.spans[k])
            self.spans[k].out_copy = shifted(out_copy, skip)
            self.spans[k].g_copy = shifted(g_copy, skip)

    cdef void copy(self, const char* x, char* out) noexcept nogil:
        """Copy a flat array, on the step's threads."""
        self.aim(<char*>x, out, NULL)
        self.run(duplicate, NULL)

    cdef double run(self, Pass work, const Step* step) noexcept nogil:
        """Do a pass and return the first of its `sums`."""
        self.team.run(work, work != self.passes.update, step, self.spans, self.count, self.sums)
        return self.sums[0]

    cdef bint is_partly_frozen(self) noexcept nogil:
        cdef Py_ssize_t k, frozen = 0
        for k in range(self.own_count):
            frozen += self.own[k].lr == 0
        return 0 < frozen < self.own_count

    cdef bint finite(self) noexcept nogil:
        """Whether the gradient that the spans point at is finite."""
        cdef Step step
        step.limit[0], step.limit[1] = FLT_MAX, DBL_MAX
        return self.run(self.passes.exceeds, &step) == 0

    cdef bint is_finite(self, char* g) noexcept nogil:
        self.aim(NULL, NULL, g)
        return self.finite()

    cdef bint is_near(self, char* x, char* out, double share) noexcept nogil:
        """Whether the distance from `x` to `out` is within a share of the length of `out`."""
        self.aim(x, out, NULL)
        self.run(self.passes.moved, NULL)
        return sqrt(self.sums[0]) <= share * sqrt(self.sums[1])
