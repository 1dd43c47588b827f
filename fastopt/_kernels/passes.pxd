# The serial passes over a span. All are inlined into each instruction set's module.
#
# Options beyond the plain rule (bounds, l1, units) work on one block at a time, which stays in
# the first-level cache, so a step is still one pass over memory. Sums run in a fixed number of
# lanes, so that they round alike on every instruction set.

from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy, memset

from fastopt._kernels.bypass cimport copy_past_cache, publish_copies
from fastopt._kernels.prefetch cimport prefetch_range
from fastopt._kernels.scalars cimport flushed, larger, magnitude, real, sign, smaller
from fastopt._kernels.spans cimport MAX_SLOTS, Affine, Span, Step

ctypedef fused bits:
    int32_t
    int64_t

cdef enum:
    BLOCK = 512
    LANES = 16
    # In bytes:
    UNCACHED = 6 << 20  # from here on, the six or more arrays of a run's step outgrow a cache
    BURST = 256         # to copy at once: few enough that the stores drain during the arithmetic
    LEAD = 2048         # how far ahead to ask for memory


cdef inline real pulled(const Affine* a, real x, real g) noexcept nogil:
    return <real>a.gain * g + <real>a.pull * x


cdef inline real stepped(const Affine* a, real x, real d) noexcept nogil:
    return <real>a.keep * x - <real>a.rate * d


cdef inline Affine affine(const Step* step, const Span* span, double clip) noexcept nogil:
    cdef double rate = step.rate * span.lr
    if step.decoupled:
        return Affine(clip, 0, 1 - rate * span.weight_decay, rate)
    # As in PyTorch, decay is added after clipping; but a controlled step must lead downhill.
    return Affine(clip, span.weight_decay * (clip if step.project else 1), 1, rate)


cdef inline void sweep(
    const Step* step, const Span* span, const Affine* a, real* x, real* out, real* g,
    Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    """Run the rule on the state from element `start` on."""
    cdef real* slots[MAX_SLOTS]
    cdef int k
    for k in range(MAX_SLOTS):
        slots[k] = <real*>span.slots[k] + start if span.slots[k] else NULL
    step.kernel.sweep[span.wide](
        &step.rule, a, NULL if x == out else x, out, g, slots[0], slots[1], slots[2], n
    )


cdef inline void penalise(
    const Span* span, const Affine* a, real* x, real* g, real* result, bint project,
    Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    """Write the slope of the penalised objective. `x` and `g` point at element `start`.

    At x = 0 the l1 term contributes the subgradient that leaves the least slope. It is
    clipped along with the gradient, so that clipping does not move the minimum.
    """
    cdef real l1 = <real>(a.gain * span.l1), slope, low, high, here
    cdef Affine local = a[0]
    cdef Py_ssize_t i
    for i in range(n):
        result[i] = pulled(&local, x[i], g[i])
    if l1 > 0:
        for i in range(n):
            slope, here = result[i], x[i]
            low = l1 if here > 0 else -l1
            high = -l1 if here < 0 else l1
            result[i] = slope + smaller(high, larger(low, -slope))
    if project and span.lower:
        for i in range(n):
            low, high = (<real*>span.lower)[start + i], (<real*>span.upper)[start + i]
            slope, here = result[i], x[i]
            slope = smaller(<real>0, slope) if here <= low else slope
            result[i] = larger(<real>0, slope) if here >= high else slope


cdef inline void shaped_block(
    const Step* step, const Span* span, real* x, real* out, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    """One block of a step with l1 or per-coordinate units."""
    cdef real slope[BLOCK]
    cdef real move[BLOCK]
    cdef real* scale = <real*>span.scale + start if span.scale else NULL
    cdef Affine a = affine(step, span, step.clip)
    cdef Affine bare = Affine(step.unit, 0, 0, -1)  # leaves the direction in `move`
    cdef real new, side
    cdef Py_ssize_t i
    penalise(span, &a, x, <real*>span.g + start, &slope[0], step.project, start, n)
    if scale:
        for i in range(n):
            slope[i] *= scale[i]
    memset(move, 0, n * sizeof(real))
    sweep(step, span, &bare, &move[0], &move[0], &slope[0], start, n)
    if scale:
        for i in range(n):
            move[i] *= scale[i]
    for i in range(n):
        move[i] = stepped(&a, x[i], move[i])
    if span.l1 > 0:  # stay in the orthant: a coordinate that would change sign stops at 0
        for i in range(n):
            new, side = move[i], -slope[i]
            side = sign(side if x[i] == 0 else x[i])
            move[i] = new if new * side > 0 else <real>0
    for i in range(n):
        out[i] = move[i]


cdef inline void update(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Step from `x` to `out`, and make the span's copies on the way.

    The copy of `out` is read next, so it is the one that the rule writes, into the cache.
    """
    cdef real* out = <real*>(span.out_copy if span.out_copy else span.out)
    cdef bint copies = span.out_copy != NULL or span.g_copy != NULL
    cdef bint uncached = copies and span.size * sizeof(real) >= UNCACHED
    cdef bint shaped = span.l1 > 0 or span.scale != NULL or (step.project and span.lower != NULL)
    # Coupled decay feeds the state ever smaller gradients, so that needs flushing at every step.
    cdef bint flushes = step.flush or (span.weight_decay > 0 and not step.decoupled)
    cdef Py_ssize_t n, block = BLOCK if shaped or span.lower or flushes or copies else stop
    cdef Affine a = affine(step, span, step.clip)
    a.gain *= step.unit
    a.pull *= step.unit
    if uncached:
        block = BURST // sizeof(real)
    while start < stop:
        n = min(block, stop - start)
        if uncached:
            fetch(span, out, start * sizeof(real) + LEAD)
        if shaped:
            shaped_block(step, span, x + start, out + start, start, n)
        else:
            sweep(step, span, &a, x + start, out + start, <real*>span.g + start, start, n)
        if flushes:
            flush(span, out, start, n)
        if span.lower:
            confine(out + start, <real*>span.lower + start, <real*>span.upper + start, n)
        if span.out_copy:
            copy(<real*>span.out + start, out + start, n, uncached)
        if span.g_copy:
            copy(<real*>span.g_copy + start, <real*>span.g + start, n, uncached)
        start += n
    if uncached:
        publish_copies()


cdef inline void fetch(const Span* span, void* out, Py_ssize_t skip) noexcept nogil:
    """Ask for a burst of each array that the rule reads or writes, `skip` bytes in."""
    cdef int k
    prefetch_range(span.x + skip, BURST)
    prefetch_range(span.g + skip, BURST)
    prefetch_range(<char*>out + skip, BURST)
    for k in range(MAX_SLOTS):
        if span.slots[k]:
            prefetch_range(span.slots[k] + skip, BURST)


cdef inline void copy(real* to, real* source, Py_ssize_t n, bint uncached) noexcept nogil:
    if uncached:
        copy_past_cache(to, source, n * sizeof(real))
    else:
        memcpy(to, source, n * sizeof(real))


cdef inline void flush(const Span* span, real* out, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    """Without a gradient the state decays, as x does under weight decay, and sticks subnormal."""
    cdef real* values
    cdef Py_ssize_t i, k
    for k in range(MAX_SLOTS + (span.weight_decay > 0)):
        values = <real*>span.slots[k] if k < MAX_SLOTS else out
        if values:
            for i in range(start, start + n):
                values[i] = flushed(values[i])


cdef inline void confine(real* x, real* lower, real* upper, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] = smaller(upper[i], larger(lower[i], x[i]))


cdef inline bint bits_above(bits* values, Py_ssize_t n, bits bound, bits no_sign) noexcept nogil:
    """It reads four stretches at once: the work is so light that the loop's own would dominate."""
    cdef Py_ssize_t i, k, quarter = n // 4
    cdef bits signs = 0
    for i in range(quarter):
        for k in range(4):
            signs |= bound - (values[k * quarter + i] & no_sign)
    for i in range(4 * quarter, n):
        signs |= bound - (values[i] & no_sign)
    return signs < 0


cdef inline bint above(real* values, Py_ssize_t n, double limit) noexcept nogil:
    """Whether any value is NaN or larger in size than `limit`.

    The sizes of floats order as their bits do, with NaN last, and integer loops vectorise.
    """
    cdef real bound = <real>limit
    if real is float:
        return bits_above(<int32_t*>values, n, (<int32_t*>&bound)[0], <int32_t>INT32_MAX)
    else:
        return bits_above(<int64_t*>values, n, (<int64_t*>&bound)[0], <int64_t>INT64_MAX)


cdef inline void exceeds(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Add 1 if the gradient passes the step's limit."""
    sums[0] += above(<real*>span.g + start, stop - start, step.limit[span.wide])


cdef inline double dot(real* a, real* b, Py_ssize_t n, double factor) noexcept nogil:
    """The sum of (factor·a)·(factor·b), in double."""
    cdef double lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t i = 0, k
    if n >= LANES:
        memset(lanes, 0, sizeof(lanes))
        while i + LANES <= n:
            for k in range(LANES):
                lanes[k] += (factor * a[i + k]) * (factor * b[i + k])
            i += LANES
        for k in range(LANES):
            total += lanes[k]
    for k in range(i, n):
        total += (factor * a[k]) * (factor * b[k])
    return total


cdef inline void squares(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Add the squared norm of the gradient, as clipped."""
    cdef real* g = <real*>span.g + start
    if span.lr or not step.spares:
        sums[0] += dot(g, g, stop - start, step.clip)


cdef inline void residual(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Write the projected, penalised gradient to `out`."""
    cdef Affine a = affine(step, span, 1)
    penalise(
        span, &a, x + start, <real*>span.g + start, <real*>span.out + start, step.project,
        start, stop - start,
    )


cdef inline void steep(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Add 1, at the first sight of it, if the projected, penalised gradient passes the limit."""
    cdef real slope[BLOCK]
    cdef Affine a = affine(step, span, 1)
    cdef Py_ssize_t n
    while start < stop and sums[0] == 0:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        penalise(span, &a, x + start, <real*>span.g + start, &slope[0], True, start, n)
        sums[0] += above(&slope[0], n, step.limit[span.wide])
        start += n


cdef inline void penalty(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Add l1·|x|₁, and weight_decay/2·|x|² unless the decay is decoupled."""
    cdef real weight[BLOCK]
    cdef real l1 = <real>span.l1, half = <real>(affine(step, span, 1).pull / 2)
    cdef Py_ssize_t i, n
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        for i in range(n):
            weight[i] = l1 * sign(x[start + i]) + half * x[start + i]
        sums[0] += dot(&weight[0], x + start, n, 1)
        start += n


cdef inline void moved(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Add |out - x|² and |out|²."""
    cdef real move[BLOCK]
    cdef real* out = <real*>span.out
    cdef Py_ssize_t i, n
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        for i in range(n):
            move[i] = out[start + i] - x[start + i]
        sums[0] += dot(&move[0], &move[0], n, 1)
        sums[1] += dot(out + start, out + start, n, 1)
        start += n


cdef inline double peak(real* sizes, Py_ssize_t n) noexcept nogil:
    """The largest of some values that are at least 0, compared as integers as in `above`."""
    cdef int32_t narrow = 0
    cdef int64_t wide = 0
    cdef Py_ssize_t i
    if real is float:
        for i in range(n):
            narrow = max(narrow, (<int32_t*>sizes)[i])
        return (<float*>&narrow)[0]
    else:
        for i in range(n):
            wide = max(wide, (<int64_t*>sizes)[i])
        return (<double*>&wide)[0]


cdef inline void slopes(
    const Step* step, const Span* span, real* x, Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Describe the step from `x` to `out`.

    The totals are the slope along it at each end, its largest entry in the coordinates' units,
    and the same relative to x where x is the larger.
    """
    cdef real move[BLOCK]
    cdef real work[BLOCK]
    cdef real* out = <real*>span.out
    cdef real* scale = <real*>span.scale
    cdef real length = <real>step.length
    cdef Affine a = affine(step, span, 1)
    cdef Py_ssize_t i, n
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        for i in range(n):
            move[i] = out[start + i] - x[start + i]
        penalise(span, &a, x + start, <real*>span.g + start, &work[0], True, start, n)
        sums[0] += dot(&work[0], &move[0], n, 1)
        penalise(span, &a, out + start, <real*>span.g_out + start, &work[0], True, start, n)
        sums[1] += dot(&work[0], &move[0], n, 1)
        for i in range(n):
            move[i], work[i] = magnitude(move[i]), magnitude(x[start + i])
        if scale:
            for i in range(n):
                move[i], work[i] = move[i] / scale[start + i], work[i] / scale[start + i]
        sums[2] = max(sums[2], peak(&move[0], n) / length)
        for i in range(n):
            move[i] /= larger(length, work[i])
        sums[3] = max(sums[3], peak(&move[0], n))
        start += n
