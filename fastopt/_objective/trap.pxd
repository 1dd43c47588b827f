cdef class Trap:
    cdef bint armed, sprung, live
    cdef object error, thread, previous

    cdef object take(self)
