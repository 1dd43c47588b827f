"""NumPy broadcasts slowly over a few classes, and needs a temporary to do it."""


def add_product(out, const double[:, ::1] a, const double[:, ::1] b):
    """out += a * b, which it returns. `a` may be one column, and `b` one row."""
    cdef double[:, ::1] target = out
    cdef Py_ssize_t i, c, row, classes = target.shape[1]
    for i in range(target.shape[0]):
        row = i if b.shape[0] > 1 else 0
        if a.shape[1] > 1:
            for c in range(classes):
                target[i, c] += a[i, c] * b[row, c]
        else:
            for c in range(classes):
                target[i, c] += a[i, 0] * b[row, c]
    return out
