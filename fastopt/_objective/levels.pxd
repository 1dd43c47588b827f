cpdef double rounding(double precision) noexcept nogil
cpdef double level(double f, double f0) noexcept nogil
cpdef double audible(double f, double f0, double precision) noexcept nogil
