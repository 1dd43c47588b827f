from fastopt._squares.fit cimport Rules


cdef Rules read(settings, Py_ssize_t n, Py_ssize_t m, double precision) except *
