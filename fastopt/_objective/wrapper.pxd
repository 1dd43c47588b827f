from fastopt._objective.objective cimport Objective


cdef class Wrapper(Objective):
    cdef readonly Objective inner
