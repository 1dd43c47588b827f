"""How `data` and `batches` reach `fun`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastopt
from tests.problems import (
    TARGET,
    Spy,
    assert_same_run,
    descend,
    fit,
    peak_memory,
    refused,
    regression,
    squares,
)

X, Y = regression()
PIECES = [(X[k : k + 10], Y[k : k + 10]) for k in range(0, 50, 10)]


def mean_of_rows(x, rows):
    return rows.mean(), np.ones(3)


def rows_seen(steps, fun=mean_of_rows, **options):
    """The row numbers in each step's batch, out of ten rows."""
    spy, seen = Spy(fun), []
    options = {"data": np.arange(10), "batch_size": 4, "lr": 0.1, "rng": 0, **options}
    descend(spy, maxiter=steps, callback=lambda x: seen.append(list(spy.calls[-1][1])), **options)
    return seen


def test_shuffling_gives_each_row_once_an_epoch_in_a_new_order():
    seen = rows_seen(12)
    assert [len(batch) for batch in seen] == [4, 4, 2] * 4
    epochs = np.concatenate(seen).reshape(4, 10)
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len(np.unique(epochs, axis=0)) == 4


def test_sequential_sampling_keeps_the_order():
    assert rows_seen(4, sampling="sequential") == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9], [0, 1, 2, 3]]


def test_random_sampling_draws_evenly_with_replacement():
    seen = rows_seen(600, sampling="random")
    assert any(len(set(batch)) < len(batch) for batch in seen)
    counts = np.bincount(np.concatenate(seen))
    assert_allclose(counts / counts.sum(), np.full(10, 0.1), atol=0.03)


@pytest.mark.parametrize("sampling", ["shuffle", "random"])
def test_rng_alone_fixes_the_batches(sampling):
    def meddling(x, rows):
        np.random.random()  # noqa: NPY002
        return mean_of_rows(x, rows)

    expected = rows_seen(9, sampling=sampling, rng=7)
    assert rows_seen(9, meddling, sampling=sampling, rng=7) == expected
    generator = np.random.default_rng(7)
    assert rows_seen(9, sampling=sampling, rng=generator) == expected
    for rng in (generator, 8, None):
        assert rows_seen(9, sampling=sampling, rng=rng) != expected


def test_the_short_last_batch_counts_by_its_rows():
    res = descend(mean_of_rows, data=np.arange(10), batch_size=4, lr=0.1, epochs=1)
    assert (res.nit, res.fun) == (3, 4.5)


@pytest.mark.parametrize("lr", [0.05, None])
@pytest.mark.parametrize("sampling", ["shuffle", "random", "sequential"])
def test_the_result_covers_all_the_rows_in_batches(sampling, lr):
    fun = Spy(squares)
    res = fit(fun, lr=lr, epochs=3, sampling=sampling)
    f, g = squares(res.x, X, Y)
    assert_allclose([res.fun, *res.jac], [f, *g], rtol=1e-11)
    assert max(len(call[2]) for call in fun.calls) == 8


def test_single_rows_give_classic_sgd():
    w = np.zeros(3)
    for row, target in zip(X, Y, strict=True):
        w -= 0.1 * (row @ w - target) * row
    res = fit(method="sgd", lr=0.1, batch_size=1, epochs=1, sampling="sequential")
    assert_allclose(res.x, w, rtol=1e-13)


@pytest.mark.parametrize("options", [{"batch_size": 50}, {"batch_size": 999}, {}])
def test_one_batch_of_every_row_is_an_exact_run(options):
    res = descend(squares, data=(X, Y), **options)
    assert "Converged" in res.message
    assert_same_run(res, descend(squares, args=(X, Y)))


@pytest.mark.parametrize(("method", "size"), [("gd", 300), ("GD", 300), ("sgd", 128)])
def test_the_default_batch_size(method, size):
    fun = Spy(squares)
    descend(fun, method=method, data=regression(300), lr=0.1, epochs=2)
    assert max(len(call[2]) for call in fun.calls) == size


def test_args_follow_the_batch():
    res = fit(lambda w, X, y, factor: squares(w, X, factor * y), args=(2,), epochs=4)
    assert_same_run(res, fit(data=(X, 2 * Y), epochs=4))


def test_only_a_tuple_is_unpacked():
    fun = Spy(mean_of_rows)
    descend(fun, data=[np.ones(5)] * 4, batch_size=2, lr=0.1, epochs=1)
    assert {call[1].shape for call in fun.calls} == {(2, 5)}


def on_disk(folder, array):
    np.save(folder / f"{array.ndim}.npy", array)
    return np.load(folder / f"{array.ndim}.npy", mmap_mode="r")


INDEX = np.random.default_rng(1).permutation(50)
CONTAINERS = {
    "pandas": lambda _: (pd.DataFrame(X, INDEX), pd.Series(Y, INDEX[::-1])),
    "nullable": lambda _: (pd.DataFrame(X, dtype="Float64"), pd.Series(Y, dtype="Float64")),
    "lists": lambda _: (X.tolist(), Y.tolist()),
    "fortran": lambda _: (np.asfortranarray(X), np.repeat(Y, 2)[::2]),
    "memmap": lambda folder: (on_disk(folder, X), on_disk(folder, Y)),
    "csr_matrix": lambda _: (sparse.csr_matrix(X), Y),
    **{
        kind: lambda _, kind=kind: (sparse.coo_array(X).asformat(kind), Y)
        for kind in ("csr", "csc", "coo", "lil", "dok", "bsr")
    },
}


@pytest.mark.parametrize("batch_size", [8, 50])
@pytest.mark.parametrize("container", CONTAINERS)
def test_rows_pair_by_position_in_any_container(container, batch_size, tmp_path):
    options = {"lr": 0.1, "epochs": 3, "batch_size": batch_size}
    res = fit(data=CONTAINERS[container](tmp_path), **options)
    assert_allclose(res.x, fit(**options).x, rtol=1e-12)


@pytest.mark.parametrize("order", "CF")
def test_a_memmap_is_never_loaded_whole(order, tmp_path):
    table = on_disk(tmp_path, np.ones((8000, 200), order=order))
    assert peak_memory(descend, mean_of_rows, data=table, epochs=1) < table.nbytes / 4


@pytest.mark.parametrize("sampling", ["shuffle", "sequential"])
def test_fun_may_overwrite_its_minibatch(sampling):
    def careless(w, X, y):
        answer = squares(w, X, y)
        X[:], y[:] = 0, 0
        return answer

    options = {"epochs": 3, "sampling": sampling}
    assert_same_run(fit(careless, **options), fit(**options))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": (X, Y[:49])}, "50.*49"),
        ({"data": (X[:0], Y[:0])}, "no rows"),
        ({"data": ()}, "data"),
        ({"data": [X, Y]}, "tuple"),
        ({"data": {"X": X, "y": Y[:49]}}, "50.*49"),
        ({"data": (X, Y, 0.1)}, r"data\[2\].*args"),
        ({"data": iter(PIECES)}, "batches"),
        ({"data": (X, Y), "batch_size": 0}, "batch_size"),
        ({"data": (X, Y), "epochs": 0}, "epochs"),
        ({"data": (X, Y), "sampling": "shufle"}, "shufle.*'shuffle'"),
        ({"data": (X, Y), "batches": PIECES}, "not both"),
        ({"batches": []}, "batches is empty"),
        ({"batches": iter([])}, "batches is empty"),
        ({"batches": 8}, "batches must be"),
        ({"batches": iter(PIECES), "epochs": 2}, "iterator"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_named_before_fun_is_called(options, words):
    with refused(words, squares) as fun:
        descend(fun, **options)


class Loader:
    """Has no length, and refills one buffer."""

    def __iter__(self):
        buffers = np.empty((10, 3)), np.empty(10)
        for buffers[0][:], buffers[1][:] in PIECES:
            yield buffers


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"batches": PIECES, "epochs": 4},
        lambda: {"batches": Loader(), "epochs": 4},
        lambda: {"batches": Loader(), "maxiter": 20},
        lambda: {"batches": iter(PIECES * 4)},
        lambda: {"batches": (piece for piece in PIECES * 4)},
        lambda: {"batches": itertools.cycle(PIECES), "maxiter": 20},
    ],
    ids=["list", "unsized", "unsized-maxiter", "iterator", "generator", "endless"],
)
def test_an_iterable_gives_one_step_a_batch(make):
    res = descend(squares, lr=0.2, **make())
    assert (res.nit, res.reason) == (20, "budget")
    assert_array_equal(res.x, fit(lr=0.2, epochs=4, batch_size=10, sampling="sequential").x)


def test_probing_for_a_rate_costs_a_stream_no_batch():
    expected = descend(squares, batches=PIECES, epochs=40)
    assert expected.status <= 1
    assert_allclose(expected.x, np.linalg.lstsq(X, Y)[0], atol=0.02)
    assert_array_equal(descend(squares, batches=Loader(), epochs=40).x, expected.x)
    stream = (batch for _ in range(40) for batch in Loader())
    assert_array_equal(descend(squares, batches=stream, maxiter=200).x, expected.x)


def test_a_function_draws_batches_from_the_seeded_generator():
    def fun(x, sample):
        return np.sum((x - sample) ** 2) / 2, x - sample

    def run(rng):
        return descend(fun, batches=lambda rng: rng.normal(TARGET), maxiter=2000, rng=rng)

    res = run(0)
    assert_same_run(run(0), res)
    assert (run(1).x != res.x).all()
    assert_allclose(res.x, TARGET, atol=0.15)
    assert res.fun == pytest.approx(1.5, abs=0.4)
    assert abs(res.jac).max() < 0.4


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex128])
def test_sparse_batches_are_the_rows_that_scipy_takes(kind, dtype):
    dense = np.random.default_rng(0).poisson(0.4, (50, 7)).astype(dtype)
    matrix = kind(dense)
    matrix, dense = matrix[:, [6, 0, 5, 1, 4, 2, 3]], dense[:, [6, 0, 5, 1, 4, 2, 3]]  # unsorted
    matrix.data = np.repeat(matrix.data, 2)[::2]
    batches = list(fastopt.minibatches((matrix, np.arange(50)), 16, rng=0))
    for batch, rows in batches:
        assert not batch.has_sorted_indices or len(rows) < 16
        batch.check_format()
        assert (type(batch), batch.dtype) == (kind, dtype)
        assert np.array_equal(batch.toarray(), dense[rows])
