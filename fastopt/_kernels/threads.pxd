from fastopt._kernels.governor cimport Governor
from fastopt._kernels.spans cimport Pass, Span, Step


cdef class Team:
    cdef readonly Governor governor
    cdef int cap
    cdef double busy, turn_began

    cdef void run(
        self, Pass work, bint light, const Step* step, const Span* spans, Py_ssize_t count,
        double* sums
    ) noexcept nogil
    cdef void end_turn(self) noexcept nogil
