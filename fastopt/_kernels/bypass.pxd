# A copy that goes past the cache, where the processor has one: it need not read what it overwrites.

cdef extern from *:
    """
    #include <string.h>
    #if defined(__SSE2__) || defined(_M_X64)
    #include <emmintrin.h>
    static inline void copy_past_cache(void* to, const void* from, size_t size) {
        if (((size_t)to | size) % 16)
            memcpy(to, from, size);
        else
            for (size_t i = 0; i < size / 16; i++)
                _mm_stream_si128((__m128i*)to + i, _mm_loadu_si128((const __m128i*)from + i));
    }
    #define publish_copies _mm_sfence
    #else
    #define copy_past_cache memcpy
    #define publish_copies() ((void)0)
    #endif
    """
    void copy_past_cache(void* to, const void* source, size_t size) nogil
    void publish_copies() nogil  # before another thread may read them
