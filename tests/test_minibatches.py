"""`minibatches`: which rows come when, from every kind of data."""

import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse, stats

import fastopt
from fastopt import minibatches

X = np.arange(30.0).reshape(10, 3)
y = np.arange(10)
SHUFFLED_INDEX = [7, 2, 9, 0, 4, 1, 8, 3, 6, 5]
each_sampling = pytest.mark.parametrize("sampling", ["shuffle", "random", "sequential"])


def listed(*args, **options):
    return [batch.tolist() for batch in minibatches(*args, **options)]


def test_sequential_batches_end_in_a_short_one():
    assert listed(y, 4, 2, sampling="sequential") == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] * 2


@pytest.mark.parametrize("batch_size", [1, 3, 5, 9, 10, 11, 1e9])
def test_a_shuffled_epoch_holds_each_row_once(batch_size):
    batches = listed(y, batch_size, 4, rng=0)
    sizes = [len(part) for part in np.split(y, np.arange(batch_size, 10, batch_size, dtype=int))]
    assert [len(batch) for batch in batches] == sizes * 4
    epochs = np.concatenate(batches).reshape(4, 10)
    assert_array_equal(np.sort(epochs), [y] * 4)
    assert len(np.unique(epochs, axis=0)) == 4


def test_every_row_is_equally_likely_in_every_place():
    epochs = np.array(listed(y, 10, 500, rng=0))
    counts = [np.bincount(place, minlength=10) for place in epochs.T]
    assert stats.chisquare(np.ravel(counts)).pvalue > 1e-3


def test_random_batches_are_full_and_drawn_evenly_with_replacement():
    batches = np.array(listed(y, 4, 200, sampling="random", rng=0))
    assert batches.shape == (600, 4)
    assert any(len(set(batch)) < 4 for batch in batches)
    assert stats.chisquare(np.bincount(batches.ravel(), minlength=10)).pvalue > 1e-3


def test_the_defaults_are_one_epoch_of_128_rows_a_batch():
    assert [len(batch) for batch in minibatches(np.arange(300))] == [128, 128, 44]


def test_len_counts_the_batches_left():
    batches = minibatches(y, 4, 2)
    assert [len(batches), *(len(batches) for _ in batches)] == [6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("make", [int, np.random.default_rng, np.random.SeedSequence])
def test_rng_fixes_the_batches(make):
    assert listed(y, 3, rng=make(1)) == listed(y, 3, rng=make(1)) != listed(y, 3, rng=make(2))


def test_a_generator_or_none_gives_new_batches_each_time():
    for rng in (np.random.default_rng(0), None):
        assert listed(np.arange(50), rng=rng) != listed(np.arange(50), rng=rng)


@each_sampling
@pytest.mark.parametrize("make", [int, np.random.default_rng])
def test_they_are_the_batches_of_minimize_whatever_else_draws_numbers(sampling, make):
    seen, stepped = [], []

    def fun(x, rows):
        np.random.seed(random.randrange(1000))  # noqa: NPY002
        seen.append(rows.tolist())
        return x @ x, 2 * x

    options = {"data": y, "batch_size": 4, "epochs": 3, "sampling": sampling}
    fastopt.minimize(
        fun,
        1,
        jac=True,
        lr=0.1,
        callback=lambda x: stepped.append(seen[-1]),
        rng=make(5),
        **options,
    )
    assert stepped == listed(rng=make(5), **options)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.coo_array,
        sparse.lil_array,
        lambda X: pd.DataFrame(X, index=SHUFFLED_INDEX),
        lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32"}),
    ],
)
def test_rows_pair_by_position_in_every_kind_of_data(convert):
    data = convert(X), pd.Series(y, index=SHUFFLED_INDEX[::-1]), y.astype(str)
    batches = [
        (rows.toarray() if sparse.issparse(rows) else rows, labels, names.astype(int))
        for rows, labels, names in minibatches(data, 4, rng=0)
    ]
    assert_equal(batches, [(X[rows], rows, rows) for rows in minibatches(y, 4, rng=0)])


def test_only_a_tuple_gives_tuples():
    assert_equal(next(minibatches((y,), 2, sampling="sequential")), ([0, 1],))
    assert_array_equal(next(minibatches([y, y], 1)), [y])


@each_sampling
@pytest.mark.parametrize("batch_size", [4, 10])
def test_a_batch_is_a_copy_in_any_layout(laid_out, sampling, batch_size):
    data = laid_out(X)
    for batch, rows in minibatches((data, y), batch_size, 2, sampling=sampling, rng=0):
        assert_array_equal(batch, X[rows])
        batch[...] = -1
    assert_array_equal(data, X)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[:, :-1]])
def test_a_memmap_is_never_loaded_whole(view, tmp_path):
    data = view(np.memmap(tmp_path / "data", float, "w+", shape=(1000, 1000)))
    tracemalloc.start()
    rows = sum(len(batch) for batch in minibatches(data, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 1000
    assert peak < data.nbytes / 10


def csr(indices):
    """Two rows and three columns, with indices that SciPy has not checked."""
    matrix = sparse.csr_array(([1.0, 2, 4, 8], [0, 1, 2, 0], [0, 3, 4]), shape=(2, 3))
    matrix.indices, matrix.indptr = np.array(indices, np.int64), matrix.indptr.astype(np.int64)
    return matrix


def test_unsorted_and_repeated_sparse_indices_are_summed():
    (batch,) = minibatches(csr([2, 0, 2, 1]), sampling="sequential")
    assert_array_equal(batch.toarray(), [[2, 0, 5], [0, 8, 0]])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"data": (X, y[:7])}, "10.*7"),
        ({"data": X[:0]}, "no rows"),
        ({"data": ()}, "data"),
        ({"data": 5}, "data"),
        ({"data": {}}, "data"),
        ({"data": iter(y)}, "data"),
        ({"data": [X, y]}, "tuple"),
        ({"data": csr([0, 1, 3, 0])}, "indices"),
        ({"data": csr([0, 1, -1, 0])}, "indices"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"sampling": "shufle"}, "shufle.*'shuffle'"),
        ({"rng": "seed"}, "rng"),
    ],
)
def test_bad_input_is_refused_before_the_first_batch(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        minibatches(**{"data": X, **options})


def test_endless_epochs():
    batches = minibatches(y, 2, np.inf, sampling="sequential")
    assert len(batches) > 10**9
    assert [next(batches)[0] for _ in range(7)] == [0, 2, 4, 6, 8, 0, 2]
