# A tile is one small matrix from each of several fits, with their entries side by side.

cdef enum:
    WIDTH = 8  # fits in a tile

# See `tiles.pyx.tp`.
ctypedef void (*Factorise)(
    double* matrices, Py_ssize_t m, Py_ssize_t n, double* squares, double* factor
) noexcept nogil


cdef inline bint is_negligible(double square) noexcept nogil:
    """Whether a column's squared norm is so near underflow that the column must count as 0."""
    return square < 1e-290
