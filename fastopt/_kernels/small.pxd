cimport numpy as cnp


cdef bint is_like(array, cnp.ndarray template) noexcept
