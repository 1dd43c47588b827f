# A hint to the cache, where the compiler has one.

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch(p) __builtin_prefetch(p)
    #else
    #define prefetch(p) ((void)0)
    #endif
    """
    void prefetch(const void*) nogil
