cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.measurement cimport DenseNewton
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef enum Kind:  # of an eigenvector
    STIFF
    WAITING
    CURVED  # its profile has given it a curvature
    LEVEL


cdef enum Station:
    NEAR_SIDE
    FAR_SIDE
    VERTEX  # of the parabola through those two and x
    LOWEST  # of all the points, at the end


cdef struct Trail:
    Py_ssize_t vector  # the eigenvector that is being followed,
    Py_ssize_t across  # and the one along which the slope is being taken, or -1
    Station station
    int corrections
    double stride      # in the variables' sizes
    double probe       # along `across`
    double band        # changes in f up to this one count as none
    double ahead       # the change in f at the first probe,
    double floor       # the least at this station,
    double near        # that at the near side,
    double lowest      # and the least of all


@cython.final
cdef class Valley(Stored):
    cdef Iterate here
    cdef DenseNewton newton
    cdef Trail* state
    cdef unsigned char* kinds
    cdef double* offset  # of the point from x,
    cdef double* floor   # of the station's lowest,
    cdef double* lowest  # and of the lowest of all
    cdef double* chord   # half the way from the far side to the near side

    cdef Request begin(self, double band) noexcept nogil
    cdef Py_ssize_t sort(self, double least) noexcept nogil
    cdef Request resume(self) noexcept nogil
    cdef double* vector(self, Py_ssize_t k) noexcept nogil
    cdef Request next_vector(self) noexcept nogil
    cdef Request set_out(self, double stride) noexcept nogil
    cdef Request visit(self, Station station, const double* way, double length) noexcept nogil
    cdef void correct(self) noexcept nogil
    cdef Request next_probe(self) noexcept nogil
    cdef Request take_probe(self, double change) noexcept nogil
    cdef Request leave(self) noexcept nogil
    cdef Request weigh(self) noexcept nogil
