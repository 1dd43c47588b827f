cimport numpy as cnp


cdef inline char* address(cnp.ndarray array) except? NULL:
    """The first byte of a contiguous array, or NULL for None or an empty one."""
    if array is None or (<object>array).size == 0:
        return NULL
    if not cnp.PyArray_ISONESEGMENT(array):
        raise ValueError("the kernels need a contiguous array")
    return cnp.PyArray_BYTES(array)


cdef inline char* shifted(char* pointer, Py_ssize_t skip) noexcept nogil:
    return pointer + skip if pointer else NULL
