cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.measurement cimport DenseNewton
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef enum Station:
    NEAR_SIDE
    FAR_SIDE
    VERTEX  # of the parabola through those two and x


cdef struct Trail:
    Py_ssize_t vector  # the eigenvector that is being followed
    Station station
    int corrections
    double stride      # in the variables' sizes
    double band        # changes in f up to this one count as none
    double last        # change in f, before the last correction
    double first       # and on the near side


@cython.final
cdef class Valley(Stored):
    cdef Iterate here
    cdef DenseNewton newton
    cdef Trail* state
    cdef double* offset  # of the point from x
    cdef double* chord   # half the way from the far side to the near side
    cdef double* known   # for each eigenvector, whether its curvature is: 1 yes, 0 not yet, -1 no

    cdef Request begin(self, double band) noexcept nogil
    cdef Request resume(self) noexcept nogil
    cdef Request next_vector(self) noexcept nogil
    cdef Request set_out(self, double stride) noexcept nogil
    cdef Request visit(self, Station station, const double* way, double length) noexcept nogil
    cdef double correct(self) noexcept nogil
    cdef Request weigh(self, double change) noexcept nogil
