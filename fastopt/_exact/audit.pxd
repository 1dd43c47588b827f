from fastopt._exact.iterate cimport Iterate
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef struct Ledger:
    double stride    # in the variables' spans; 0 while x itself is evaluated again
    double mismatch  # at the stride before


cdef class Audit(Stored):
    cdef Iterate here
    cdef Ledger* state

    cdef Request begin(self, double* way, bint repeat) noexcept nogil
    cdef Request resume(self, double* way) noexcept nogil
