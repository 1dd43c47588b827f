from fastopt._linear.blocks cimport Task
from fastopt._objective.rowwise cimport Rowwise


cdef class Model(Rowwise):
    cdef Task p
    cdef readonly object spec, X
    cdef public object gram
    cdef list held
    cdef Py_ssize_t block
    cdef char* margins
    cdef char* gathered

    cdef int allocate(self) except -1
