# A linear model on a block of rows: from the weights to the margins, and from slopes back again.

from scipy.linalg.cython_blas cimport dgemm, dgemv, sgemm, sgemv

from fastopt._kernels.scalars cimport real
from fastopt._linear.losses cimport Loss, row_loss
from fastopt._linear.storage cimport Sparse, add_outer, fetch_row, look_ahead, row_times
from fastopt._objective.strided cimport FLOAT32, FLOAT64, Strided, copy_row, item


cdef struct Task:
    Loss loss
    double l2
    double delta
    bint intercept
    Py_ssize_t features
    Py_ssize_t classes
    Sparse sparse      # if `dense.data` is NULL
    Strided dense
    Strided y
    Strided weights    # `data` is NULL without them
    double mean_weight


cdef struct Block:
    const Py_ssize_t* rows  # the batch's, or NULL for all in order
    Py_ssize_t first, count, end  # its place in the batch, and the batch's length


cdef inline Py_ssize_t row_at(Block b, Py_ssize_t i) noexcept nogil:
    return b.rows[b.first + i] if b.rows else b.first + i


cdef inline double weight_of(const Task* p, Py_ssize_t row) noexcept nogil:
    return item(&p.weights, row) / p.mean_weight if p.weights.data else 1


cdef inline void multiply(
    bint back, real* X, int rows, int features, real* w, int classes, real* z
) noexcept nogil:
    """z = X @ w, or with `back`, w += X.T @ z. BLAS sees each array transposed."""
    cdef real one = 1, keep = back
    cdef int step = 1
    cdef real* source = z if back else w
    cdef real* target = w if back else z
    cdef int* wide = &features if back else &rows
    cdef int* inner = &rows if back else &features
    cdef char plain = b"N", of_vector = b"N" if back else b"T", of_matrix = b"T" if back else b"N"
    if real is float:
        gemv, gemm = sgemv, sgemm
    else:
        gemv, gemm = dgemv, dgemm
    if classes == 1:
        gemv(&of_vector, &features, &rows, &one, X, &features, source, &step, &keep, target, &step)
    else:
        gemm(
            &plain, &of_matrix, &classes, wide, inner,
            &one, source, &classes, X, &features, &keep, target, &classes,
        )


cdef inline real* gather(const Task* p, Block b, real* room) noexcept nogil:
    """The dense rows, end to end: where they lie if they are so, and otherwise in `room`."""
    cdef const Strided* X = &p.dense
    cdef Py_ssize_t i
    cdef bint plain = X.kind == (FLOAT32 if sizeof(real) == 4 else FLOAT64) and not b.rows
    if plain and X.column_step == sizeof(real) and X.row_step == p.features * X.column_step:
        return <real*>X.data + b.first * p.features
    for i in range(b.count if X.data else 0):
        if b.rows and b.first + i + 6 < b.end:
            fetch_row(X, &p.y, row_at(b, i + 6), p.features)
        copy_row(X, row_at(b, i), room + i * p.features, p.features)
    return room


cdef inline void forward(const Task* p, Block b, real* X, real* w, real* z) noexcept nogil:
    """z = X @ w, without the intercept. `X` is from `gather`."""
    cdef Py_ssize_t i, k = p.classes
    if p.dense.data:
        multiply(False, X, b.count, p.features, w, k, z)
        return
    for i in range(b.count):
        if b.rows:
            look_ahead(p.sparse, &p.y, b.rows + b.first + i, b.end - b.first - i)
        row_times(p.sparse, row_at(b, i), <const real*>w, k, z + i * k)


cdef inline void backward(const Task* p, Block b, real* X, real* z, real* g) noexcept nogil:
    """g += X.T @ z, with the intercept."""
    cdef Py_ssize_t i, c, k = p.classes
    cdef real total
    if p.dense.data:
        multiply(True, X, b.count, p.features, g, k, z)
    else:
        for i in range(b.count):
            add_outer(p.sparse, row_at(b, i), <const real*>z + i * k, k, g)
    for c in range(k if p.intercept else 0):
        total = g[p.features * k + c]
        for i in range(b.count):
            total += z[i * k + c]
        g[p.features * k + c] = total


cdef inline void add_bias(const Task* p, real* z, const real* bias) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(p.classes if p.intercept else 0):
        z[c] += bias[c]


cdef inline double finish_row(
    const Task* p, Py_ssize_t row, real* z, const real* bias, double share
) noexcept nogil:
    """From z = X[row] @ w to the row's weighted loss, and in z its slopes, each times `share`."""
    cdef Py_ssize_t c
    add_bias(p, z, bias)
    cdef double loss = row_loss(p.loss, z, p.classes, item(&p.y, row), p.delta)
    share *= weight_of(p, row)
    for c in range(p.classes):
        z[c] *= <real>share
    return share * loss
