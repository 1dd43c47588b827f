cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef struct Ledger:
    double stride    # in the variables' spans; 0 while x itself is evaluated again
    double mismatch  # at the stride before, with its sign
    double inner     # the longest stride that left f as it was,
    double outer     # the shortest that changed it,
    double step      # and by how much
    int halvings
    bint doubtful    # whether f may be rougher than its differences allow for


@cython.final
cdef class Audit(Stored):
    cdef Iterate here
    cdef Ledger* state

    cdef Request begin(self, double* way, bint repeat) noexcept nogil
    cdef Request resume(self, double* way) noexcept nogil
    cdef bint is_blind(self, double slope, double change) noexcept nogil
    cdef Request find_edge(self, double* way, double change) noexcept nogil
