"""A linear model's threaded passes over its rows, in double precision.

The rows are cut into pieces by the problem's shape alone, and each piece has its own sums. So the
thread count changes no bit.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk

from fastopt._exact.linalg cimport add_multiple
from fastopt._kernels.address cimport address
from fastopt._kernels.threads cimport Team
from fastopt._linear.blocks cimport (
    Block, Task, add_bias, backward, forward, gather, row_at, weight_of,
)
from fastopt._linear.losses cimport SOFTMAX, class_of, row_curvature, row_loss
from fastopt._linear.model cimport Model
from fastopt._linear.storage cimport Sparse, column, entry, start
from fastopt._objective.strided cimport copy_row, item, read

import numpy as np

cdef enum:
    BLOCK = 1 << 14  # entries of X at a time, but at least
    FEWEST_ROWS = 32
    MARGINS = 1 << 16  # at a time on sparse rows, where w and its gradient compete for the cache
    PIECES = 16
    PADDING = 16     # doubles after a piece's sums: its loss, and a gap to the next cache line

cdef double GRAIN = 1e5  # the fewest operations that are worth a piece,
cdef double WORTH = 3    # and the fewest products of an entry and a class for each of its sums
cdef double ROUND = 3e8  # operations of a piece between looks for Ctrl-C

cdef enum Mode:
    EVALUATE
    PRODUCT
    MOMENTS
    GRAM


cdef struct Chosen:
    # Some columns: a list of the dense ones, or each sparse one's place or -1. NULL is all.
    const Py_ssize_t* places
    Py_ssize_t width


cdef class Passes:
    """Over `count` rows of a model: those in `rows`, or all. Weights have the given `shape`.

    The rows hold `entries` numbers, and `pairs` pairs of them within a row. A long pass calls
    `between` now and then. With a `shift`, the passes are over X less that row.
    """

    cdef readonly Py_ssize_t count
    cdef readonly tuple shape
    cdef readonly double entries, pairs
    cdef public object between
    cdef Model model
    cdef object held
    cdef const double* shift    # of dense rows
    cdef const double* shifted  # a sparse matrix's entries
    cdef const Py_ssize_t* rows
    cdef Py_ssize_t longest, block
    cdef Team team

    # The pass under way.
    cdef Mode mode
    cdef double* vector
    cdef double* margins
    cdef double* by_row  # slopes, curvatures or weights
    cdef double share
    cdef Chosen chosen
    cdef double* total   # the first piece's sums,
    cdef double* others  # and the rest, in `spare`: new pages would cost as much as a wide pass
    cdef object spare
    cdef Py_ssize_t pieces, length, done, stride
    cdef bint starved

    def __init__(self, Model model, threads, rows=None, shift=None):
        shifted = None
        if shift is not None and not model.p.dense.data:
            shift, shifted = None, model.X.data - shift[model.X.indices[:model.X.data.size]]
        self.model, self.held, self.rows = model, (rows, shift, shifted), <Py_ssize_t*>address(rows)
        self.shift, self.shifted = <double*>address(shift), <double*>address(shifted)
        self.count, self.team = model.total if rows is None else len(rows), Team(threads)
        self.shape = model.p.features + model.p.intercept, model.p.classes
        cdef Py_ssize_t i, row, length = self.shape[0], entries = 0
        cdef double pairs = 0
        for i in range(self.count):
            if not model.p.dense.data:
                row = self.rows[i] if self.rows else i
                length = start(model.p.sparse, row + 1) - start(model.p.sparse, row) + 1
            entries, pairs = entries + length, pairs + 0.5 * length * length
            self.longest = max(self.longest, length)
        self.entries, self.pairs = entries, pairs
        self.block = max(BLOCK * self.count // max(entries, 1) // 4, FEWEST_ROWS)
        if model.p.classes > 1 and not model.p.dense.data:
            self.block = max(self.block, MARGINS // model.p.classes)

    def evaluate(self, w, double share):
        """The loss and its gradient, times `share`; and each row's margins and plain slopes."""
        margins, slopes = np.empty((2, self.count, self.shape[1]))
        self.vector, self.margins = <double*>address(w), <double*>address(margins)
        self.share = share
        sums = self.run(EVALUATE, slopes, w.size, (2 * self.entries + 30 * self.count) * w.shape[1])
        return float(sums[w.size]), sums[:w.size].reshape(self.shape), margins, slopes

    def curvatures(
        self, const double[:, ::1] margins, const double[:, ::1] slopes, double damping,
        double share,
    ):
        """Each row's weighted curvature. For softmax, that of a pair of classes is a product."""
        cdef Task p = self.model.p
        cdef double[:, ::1] out = np.empty((self.count, p.classes))
        cdef Py_ssize_t i, c, row, label
        cdef double y, weight, behind
        for i in range(self.count):
            row = self.rows[i] if self.rows else i
            y, weight = item(&p.y, row), share * weight_of(&p, row)
            if p.loss != SOFTMAX:
                out[i, 0] = weight * row_curvature(
                    p.loss, margins[i, 0], slopes[i, 0], y, p.delta, damping
                )
                continue
            label, weight, behind = class_of(y, p.classes), sqrt(weight), 0
            for c in range(p.classes):
                out[i, c] = weight * slopes[i, c]
                behind = max(behind, margins[i, c] - margins[i, label])
            out[i, label] = weight * max(1 + slopes[i, label], damping / (2 + behind))
        return out.base

    def weights(self, double share):
        cdef double[::1] out = np.empty(self.count)
        cdef Py_ssize_t i
        for i in range(self.count):
            out[i] = share * weight_of(&self.model.p, self.rows[i] if self.rows else i)
        return out.base

    def product(self, curvatures, v):
        """The Hessian times `v`."""
        self.vector = <double*>address(v)
        sums = self.run(PRODUCT, curvatures, v.size, 2 * self.entries * v.shape[1])
        return sums[:v.size].reshape(self.shape)

    def moments(self, weights):
        """Three weighted sums for each column: of its being non-zero, of it, and of its square."""
        cdef Py_ssize_t width = self.shape[0]
        return self.run(MOMENTS, weights, 3 * width, 2 * self.entries)[:3 * width].reshape(3, width)

    def gram(self, weights, kept):
        """X.T @ diag(weights) @ X, over the columns in the mask `kept`. It has any intercept."""
        cdef Py_ssize_t width = self.shape[0] if kept is None else kept.sum()
        cdef bint is_dense = self.model.p.dense.data != NULL
        places = kept
        if kept is not None:
            places = np.flatnonzero(kept) if is_dense else np.where(kept, kept.cumsum() - 1, -1)
        self.chosen = Chosen(<Py_ssize_t*>address(places), width)
        work = self.entries + min(self.pairs, 0.5 * self.count * width * width)
        half = self.run(GRAM, weights, width * width, work)[:width * width].reshape(width, width)
        whole = half + half.T
        if is_dense:
            np.fill_diagonal(whole, half.diagonal())
        return whole

    cdef run(self, Mode mode, by_row, Py_ssize_t size, double work):
        cdef Py_ssize_t k, pieces = 1
        cdef double most = self.entries * self.shape[1]  # sums in all, so memory follows the data
        while pieces < PIECES and 2 * pieces <= min(work / GRAIN, most / (WORTH * size)):
            pieces *= 2
        self.mode, self.by_row, self.done = mode, <double*>address(by_row), 0
        if self.spare is None or self.spare.size < (pieces - 1) * (size + PADDING):
            self.spare = np.empty((pieces - 1) * (size + PADDING))
        total = np.empty(size + PADDING) if self.count else np.zeros(size + PADDING)
        self.total, self.others = <double*>address(total), <double*>address(self.spare)
        self.pieces, self.length = pieces, size + PADDING
        self.stride = max(<Py_ssize_t>(self.count * min(ROUND / max(work, 1), 1)), 1)
        while self.done * pieces < self.count:
            if self.done and self.between is not None:
                self.between()
            with nogil:
                self.team.deal(run_pieces, <void*>self, pieces)
            if self.starved:
                raise MemoryError
            PyErr_CheckSignals()
            self.done += self.stride
        for k in range(pieces - 1):
            add_multiple(self.total, 1, self.others + k * self.length, size + 1)
        return total


cdef void run_pieces(void* passes, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(first, stop):
        run_piece(<Passes>passes, k)


cdef void run_piece(Passes self, Py_ssize_t k) noexcept nogil:
    """This round's rows of one piece."""
    cdef Task p = self.model.p
    cdef Py_ssize_t pieces = self.pieces, block = self.block * (1 + 3 * (self.mode == GRAM))
    cdef Py_ssize_t first = k * self.count // pieces + self.done
    cdef Py_ssize_t stop = min((k + 1) * self.count // pieces, first + self.stride)
    cdef Py_ssize_t gathered = block * self.longest if p.dense.data else 2 * self.longest
    cdef double* room = <double*>malloc((gathered + block * p.classes + 1) * sizeof(double))
    cdef double* sums = self.others + (k - 1) * self.length if k else self.total
    cdef Block b
    if self.shifted:
        p.sparse.values, p.sparse.wide_values = self.shifted, True
    if not self.done:
        memset(sums, 0, self.length * sizeof(double))
    if room == NULL:
        self.starved = True
    while room and first < stop:
        b = Block(self.rows, first, min(block, stop - first), self.count)
        if self.mode == EVALUATE:
            evaluate(self, &p, b, centred(&p, b, self.shift, room), room + gathered, sums)
        elif self.mode == PRODUCT:
            product(self, &p, b, centred(&p, b, self.shift, room), room + gathered, sums)
        elif self.mode == MOMENTS:
            moments(&p, b, centred(&p, b, self.shift, room), self.by_row + first, sums)
        elif p.dense.data:
            dense_gram(&p, b, self.chosen, self.shift, room, self.by_row + first, sums)
        else:
            sparse_gram(
                &p, b, self.chosen, room, <Py_ssize_t*>room + self.longest, self.by_row + first,
                sums,
            )
        first += block
    free(room)


cdef double* centred(const Task* p, Block b, const double* shift, double* room) noexcept nogil:
    cdef double* X = gather(p, b, room)
    cdef Py_ssize_t i, j
    for i in range(b.count if shift else 0):
        for j in range(p.features):
            room[i * p.features + j] = X[i * p.features + j] - shift[j]
    return room if shift else X


cdef void evaluate(
    Passes self, const Task* p, Block b, double* X, double* z, double* sums
) noexcept nogil:
    cdef Py_ssize_t i, c, row, k = p.classes
    cdef double* margins = self.margins + b.first * k
    cdef double* slopes = self.by_row + b.first * k
    cdef double f = 0, weight
    forward(p, b, X, self.vector, margins)
    for i in range(b.count):
        add_bias(p, margins + i * k, self.vector + p.features * k)
    memcpy(slopes, margins, b.count * k * sizeof(double))
    for i in range(b.count):
        row = row_at(b, i)
        weight = self.share * weight_of(p, row)
        f += weight * row_loss(p.loss, slopes + i * k, k, item(&p.y, row), p.delta)
        for c in range(i * k, (i + 1) * k):
            z[c] = weight * slopes[c]
    backward(p, b, X, z, sums)
    sums[(p.features + p.intercept) * k] += f


cdef void product(
    Passes self, const Task* p, Block b, double* X, double* z, double* sums
) noexcept nogil:
    cdef Py_ssize_t i, k = p.classes
    cdef double* curvatures = self.by_row + b.first * k
    forward(p, b, X, self.vector, z)
    for i in range(b.count):
        add_bias(p, z + i * k, self.vector + p.features * k)
        if k == 1:
            z[i] *= curvatures[i]
        else:
            bend(z + i * k, curvatures + i * k, k, class_of(item(&p.y, row_at(b, i)), k))
    backward(p, b, X, z, sums)


cdef inline void bend(double* u, const double* c, Py_ssize_t k, Py_ssize_t label) noexcept nogil:
    """u[i] = Σ c[i]·c[j]·(u[i] − u[j]). Measured from the label's, a sure row does not cancel."""
    cdef double origin = u[label], total = 0, mean = 0
    cdef Py_ssize_t i
    for i in range(k):
        u[i] -= origin
        total += c[i]
        mean += c[i] * u[i]
    for i in range(k):
        u[i] = c[i] * (total * u[i] - mean)


cdef inline void tally(
    double* sums, Py_ssize_t width, Py_ssize_t j, double value, double weight
) noexcept nogil:
    sums[j] += weight if fabs(value) > 0 else 0
    sums[width + j] += weight * value
    sums[2 * width + j] += weight * value * value


cdef void moments(const Task* p, Block b, double* X, double* weights, double* sums) noexcept nogil:
    cdef Py_ssize_t i, j, row, features = p.features, width = features + p.intercept
    cdef Sparse sparse = p.sparse
    cdef double weight
    for i in range(b.count):
        row, weight = row_at(b, i), weights[i]
        if p.dense.data:
            for j in range(features):
                tally(sums, width, j, X[i * features + j], weight)
        else:
            for j in range(start(sparse, row), start(sparse, row + 1)):
                tally(sums, width, column(sparse, j), entry(sparse, j), weight)
        if p.intercept:
            tally(sums, width, features, 1, weight)


cdef void dense_gram(
    const Task* p, Block b, Chosen chosen, const double* shift, double* X, double* weights,
    double* G,
) noexcept nogil:
    cdef int width = chosen.width, rows = b.count
    cdef double one = 1, root
    cdef const char* row
    cdef Py_ssize_t i, j
    for i in range(b.count):
        X[(i + 1) * width - 1], root = 1, sqrt(weights[i])
        if chosen.places:
            row = p.dense.data + row_at(b, i) * p.dense.row_step
            for j in range(width - p.intercept):
                X[i * width + j] = read(row + chosen.places[j] * p.dense.column_step, p.dense.kind)
        else:
            copy_row(&p.dense, row_at(b, i), X + i * width, p.features)
        for j in range(width - p.intercept if shift else 0):
            X[i * width + j] -= shift[chosen.places[j] if chosen.places else j]
        for j in range(i * width, (i + 1) * width):
            X[j] *= root
    dsyrk(b"U", b"N", &width, &rows, &one, X, &width, &one, G, &width)


cdef void sparse_gram(
    const Task* p, Block b, Chosen chosen, double* values, Py_ssize_t* columns,
    double* weights, double* G,
) noexcept nogil:
    """A pair of columns goes to one side of the diagonal, as the row has it: G + G.T is whole."""
    cdef Py_ssize_t i, j, k, n, row, width = chosen.width
    cdef Sparse X = p.sparse
    cdef double* upper
    cdef double* lower
    cdef double s, t, value
    for i in range(b.count):
        if not weights[i]:
            continue
        row, n = row_at(b, i), 0
        for j in range(start(X, row), start(X, row + 1)):
            k = chosen.places[column(X, j)] if chosen.places else column(X, j)
            columns[n], values[n] = k, entry(X, j)
            n += k >= 0
        columns[n], values[n] = width - 1, 1
        n += p.intercept
        if n & 1:
            G[columns[0] * (width + 1)] += weights[i] * values[0] * values[0] / 2
        for j in range(n & 1, n, 2):  # two rows of G at once halve the loops' overhead
            upper, lower = G + columns[j] * width, G + columns[j + 1] * width
            s, t = weights[i] * values[j], weights[i] * values[j + 1]
            for k in range(j):
                value = values[k]
                upper[columns[k]] += s * value
                lower[columns[k]] += t * value
            upper[columns[j]] += s * values[j] / 2
            lower[columns[j]] += t * values[j]
            lower[columns[j + 1]] += t * values[j + 1] / 2
