# A hint to the cache, where the compiler has one.

cdef extern from *:
    """
    #if defined(__GNUC__)
    /* Without the asm, GCC deletes a function that only prefetches, as having no effect. */
    #define prefetch(p) do { __builtin_prefetch(p); __asm__ volatile(""); } while (0)
    #else
    #define prefetch(p) ((void)0)
    #endif
    """
    void prefetch(const void*) nogil
