from fastopt._kernels.scalars cimport real
from fastopt._linear.losses cimport Loss, row_loss
from fastopt._linear.storage cimport Sparse
from fastopt._objective.rowwise cimport Rowwise
from fastopt._objective.strided cimport Strided, item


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


cdef class Model(Rowwise):
    cdef Task p
    cdef readonly bint is_sparse
    cdef list held
    cdef Py_ssize_t block
    cdef char* margins
    cdef char* gathered


cdef inline double finish_row(
    const Task* p, Py_ssize_t row, real* z, const real* bias, double share
) noexcept nogil:
    """From z = X[row] @ w to the row's weighted loss, and in z its slopes, each times `share`."""
    cdef Py_ssize_t c
    if p.intercept:
        for c in range(p.classes):
            z[c] += bias[c]
    cdef double loss = row_loss(p.loss, z, p.classes, item(&p.y, row), p.delta)
    if p.weights.data:
        share *= item(&p.weights, row)
    for c in range(p.classes):
        z[c] *= <real>share
    return share * loss
