from fastopt._kernels.spans cimport Span


cdef struct Watch:
    # The sample of one leaf: every `stride`-th entry, kept from position `first` on.
    Py_ssize_t start  # of the leaf, in a flat vector
    Py_ssize_t size
    Py_ssize_t stride
    Py_ssize_t first
    double weight_decay
    double l1
    bint frozen


cdef class Distance:
    cdef readonly double rate, cap, estimate, first_rate, highest
    cdef double gain, norm, moved, pushed, last_rate
    cdef double step_rate
    cdef double most, first_slope, slope, inward
    cdef Py_ssize_t trials
    cdef Watch* watches
    cdef Py_ssize_t leaves
    cdef object table
    cdef double* entries

    cdef void begin_step(self, double factor) noexcept nogil
    cdef void observe(self, Py_ssize_t k, const Span* span, Py_ssize_t entry) noexcept nogil
    cdef void observe_flat(self, char* x, char* g, bint wide, bint penalised) noexcept nogil
    cdef void end_step(self) noexcept nogil
    cdef void lengthen(self) noexcept nogil
