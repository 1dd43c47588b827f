cdef Py_ssize_t room(int width) noexcept nogil
cdef void update(double* upper, double* block, int rows, int width) noexcept nogil
