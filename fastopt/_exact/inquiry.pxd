cimport cython

from fastopt._exact.certificate cimport Certificate
from fastopt._exact.evaluation cimport Evaluation
from fastopt._exact.iterate cimport Iterate


@cython.final
cdef class Inquiry:
    cdef Iterate here
    cdef Evaluation evaluation
    cdef object generator

    cdef object site(self, Certificate certificate, int doubts)
    cdef object advance(self, bint first)


cdef int go_to(Iterate here, point) except -1
