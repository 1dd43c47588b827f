cimport numpy as cnp

cdef extern from *:
    """
    #define swap_owners(a, b) do { void* t = (a); (a) = (b); (b) = t; } while (0)
    """
    # Exchanges two attributes. No count of references changes, so it needs no GIL.
    void swap_owners(object, object) nogil
    void swap_arrays "swap_owners"(cnp.ndarray, cnp.ndarray) nogil
