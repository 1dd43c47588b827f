cdef class Sampler:
    cdef readonly Py_ssize_t batch_size, per_epoch, rows, total, rank
    cdef readonly str sampling
    cdef readonly object seed
    cdef const Py_ssize_t[::1] shards
    cdef Py_ssize_t drawn
    cdef long long began
    cdef object order, spares
    cdef const Py_ssize_t* indices

    cdef Py_ssize_t edge(self, Py_ssize_t position) noexcept nogil
    cdef int shuffle(self, long long step) except -1
    cdef const Py_ssize_t* batch(self, long long step, Py_ssize_t* count) except NULL nogil
