"""Where the solver's parts keep their state."""

cimport numpy as cnp
from libc.string cimport memset

cnp.import_array()


cdef class Stored:
    """Keeps all that changes, its struct of scalars and its vectors, in one array of zeros.

    Copying `storage` therefore saves a part at any moment. A struct in it holds no pointer.
    """

    cdef void* reserve(self, size_t state, Py_ssize_t doubles) except NULL:
        """Allocate a struct of `state` bytes, which is returned, and room for `take`."""
        cdef Py_ssize_t head = padded(state // sizeof(double) + 1)
        cdef cnp.npy_intp length = head + doubles + 8
        cdef cnp.ndarray block = cnp.PyArray_ZEROS(1, &length, cnp.NPY_DOUBLE, 0)
        cdef double* start = <double*>cnp.PyArray_DATA(block)
        cdef Py_ssize_t skipped = (64 - <size_t>start % 64) % 64 // sizeof(double)
        self.storage = block[skipped:skipped + head + doubles]
        self.head, self.unused = start + skipped, start + skipped + head
        return self.head

    cdef double* take(self, Py_ssize_t doubles) noexcept:
        self.unused += doubles
        return self.unused - doubles

    cdef object array(self, double* start, Py_ssize_t doubles):
        """A part of the storage, as an array that shares its memory."""
        cdef cnp.npy_intp length = doubles
        part = cnp.PyArray_SimpleNewFromData(1, &length, cnp.NPY_DOUBLE, start)
        cnp.set_array_base(part, self.storage)
        return part

    cdef void wipe(self) noexcept nogil:
        """Return the storage to its first state."""
        memset(self.head, 0, (self.unused - self.head) * sizeof(double))
