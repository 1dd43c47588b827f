# What the SIMD loops, which are compiled once per instruction set, share with their callers.

from fastopt._kernels.rules cimport Rule

cdef enum:
    MAX_SLOTS = 3  # state arrays of one rule
    SUMS = 4       # totals that one pass may return:
    ADDED = 2      # this many sums, then maxima


cdef struct Span:
    # A contiguous run of parameters that share a type and their options.
    Py_ssize_t offset  # elements in the spans before this one
    Py_ssize_t size
    bint wide          # float64, not float32
    char* x
    char* out          # where the step goes: `x` itself, or memory apart from it
    char* g
    char* g_out        # the gradient at `out`
    char* out_copy     # where a step also copies `out`, or NULL
    char* g_copy       # and `g`
    char* slots[MAX_SLOTS]
    char* lower        # with `upper`, or NULL
    char* upper
    char* scale        # each coordinate's unit relative to the largest, or NULL
    double lr
    double weight_decay
    double l1


cdef struct Affine:
    # The rule sees gain·g + pull·x, and x moves to keep·x - rate·d.
    double gain
    double pull
    double keep
    double rate


# Arguments: x (NULL to step `out` in place), out, g, the three slots, the length.
ctypedef void (*Sweep)(
    const Rule*, const Affine*, void*, void*, void*, void*, void*, void*, Py_ssize_t
) noexcept nogil


cdef struct Kernel:
    void (*prepare)(Rule*, double) noexcept nogil
    Sweep sweep[2]  # indexed by `wide`


cdef struct Step:
    Rule rule
    const Kernel* kernel
    double rate     # multiplies each span's lr
    double clip     # multiplies the gradient
    double unit     # multiplies the penalised gradient, to free it of the units of f
    double length   # with a span's `scale`, what a step's length is measured against
    double limit[2]  # for the passes that compare with one; indexed by `wide`
    bint decoupled
    bint flush      # whether this step also clears values that are about to go subnormal
    bint spares     # whether the norm leaves out a span whose lr is 0
    bint project    # whether the rule sees a gradient of 0 where a bound blocks it


# Works on elements [start, stop) of a span, and adds to the totals.
ctypedef void (*Pass)(const Step*, const Span*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil


cdef struct Passes:
    Pass update
    Pass exceeds
    Pass squares
    Pass residual
    Pass steep
    Pass penalty
    Pass moved
    Pass slopes


cdef inline Py_ssize_t width(const Span* span) noexcept nogil:
    return 8 if span.wide else 4
