# A linear model's passes over the user's arrays, where they lie.

from libc.stdint cimport int32_t, int64_t

from fastopt._kernels.prefetch cimport prefetch, prefetch_range
from fastopt._kernels.scalars cimport real
from fastopt._objective.strided cimport Strided, fetch


cdef struct Sparse:
    # A CSR matrix.
    const void* values
    const void* columns
    const void* starts
    Py_ssize_t entries
    bint wide_values
    bint wide_indices


cdef inline void fetch_row(
    const Strided* X, const Strided* y, Py_ssize_t row, Py_ssize_t n
) noexcept nogil:
    """Ask early for a dense row, and for its label."""
    prefetch(y.data + row * y.row_step)
    fetch(X, row, n)


cdef inline Py_ssize_t index(const void* array, bint wide, Py_ssize_t k) noexcept nogil:
    return (<const int64_t*>array)[k] if wide else (<const int32_t*>array)[k]


cdef inline Py_ssize_t start(Sparse X, Py_ssize_t row) noexcept nogil:
    return index(X.starts, X.wide_indices, row)


cdef inline Py_ssize_t column(Sparse X, Py_ssize_t k) noexcept nogil:
    return index(X.columns, X.wide_indices, k)


cdef inline double entry(Sparse X, Py_ssize_t k) noexcept nogil:
    return (<const double*>X.values)[k] if X.wide_values else (<const float*>X.values)[k]


cdef inline void look_ahead(
    Sparse X, const Strided* y, const Py_ssize_t* rows, Py_ssize_t left
) noexcept nogil:
    """Shuffled rows miss the cache, so ask early for some of the `left` that follow."""
    cdef Py_ssize_t first, count, index_size = 4 << X.wide_indices, size = 4 << X.wide_values
    if left > 8:
        prefetch(<const char*>X.starts + rows[8] * index_size)
        prefetch(y.data + rows[8] * y.row_step)
        first = start(X, rows[3])
        count = start(X, rows[3] + 1) - first
        prefetch_range(<const char*>X.columns + first * index_size, count * index_size)
        prefetch_range(<const char*>X.values + first * size, count * size)


cdef inline void fetch_weights(
    Sparse X, Py_ssize_t k, const real* w, Py_ssize_t classes
) noexcept nogil:
    """With many classes `w` outgrows the cache, so ask early for a later entry's row of it."""
    if k + 16 < X.entries:
        prefetch_range(<const char*>(w + column(X, k + 16) * classes), classes * sizeof(real))


cdef inline void row_times(
    Sparse X, Py_ssize_t row, const real* w, Py_ssize_t classes, real* z
) noexcept nogil:
    """z = X[row] @ w."""
    cdef Py_ssize_t k, c, first = start(X, row), last = start(X, row + 1)
    cdef double even = 0, odd = 0  # two sums, so that neither waits for the other
    cdef real value
    cdef const real* weights
    if classes == 1:
        if (last - first) & 1:
            odd = entry(X, last - 1) * w[column(X, last - 1)]
        for k in range(first, last - 1, 2):
            even += entry(X, k) * w[column(X, k)]
            odd += entry(X, k + 1) * w[column(X, k + 1)]
        z[0] = <real>(even + odd)
        return
    for c in range(classes):
        z[c] = 0
    for k in range(first, last):
        fetch_weights(X, k, w, classes)
        value, weights = <real>entry(X, k), w + column(X, k) * classes
        for c in range(classes):
            z[c] += value * weights[c]


cdef inline void add_outer(
    Sparse X, Py_ssize_t row, const real* z, Py_ssize_t classes, real* g
) noexcept nogil:
    """g += outer(X[row], z)."""
    cdef Py_ssize_t k, c, first = start(X, row), last = start(X, row + 1)
    cdef real value, slope = z[0]
    cdef real* target
    if classes == 1:
        for k in range(first, last):
            g[column(X, k)] += <real>entry(X, k) * slope
        return
    for k in range(first, last):
        fetch_weights(X, k, <const real*>g, classes)
        value, target = <real>entry(X, k), g + column(X, k) * classes
        for c in range(classes):
            target[c] += value * z[c]
