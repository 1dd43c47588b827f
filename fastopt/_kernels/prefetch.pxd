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


cdef inline void prefetch_range(const void* first, Py_ssize_t size) noexcept nogil:
    """Ask for `size` bytes, or the start of them: the hardware follows a long run by itself."""
    cdef size_t line = <size_t>first & ~<size_t>63, end = <size_t>first + min(size, 2048)
    while line < end:
        prefetch(<const void*>line)
        line += 64
