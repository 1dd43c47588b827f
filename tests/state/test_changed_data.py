"""A state knows its data: a resumed run never passes off the old answer on new rows."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastopt._input.checksums import of_batch, of_column
from fastopt._input.table import as_column
from fastopt.objectives import Linear
from tests.problems import (
    RATES,
    TARGET,
    Spy,
    assert_same_run,
    bowl,
    descend,
    peak_memory,
    regression,
    squares,
    stop_at,
)

X, Y = regression(2000)
MENDED = Y + 1e-3 * np.isin(np.arange(2000), range(1500, 1510))
CHANGES = pytest.mark.parametrize("changed", [MENDED, -Y], ids=["mended", "negated"])
SEEDS = itertools.count()
STAGES = pytest.mark.parametrize("stop", [50, None], ids=["stopped", "finished"])


def pieces(y):
    return [(X[k : k + 50], y[k : k + 50]) for k in range(0, 2000, 50)]


def draws(y):
    def draw(rng):
        rows = rng.integers(2000, size=200)
        return X[rows], y[rows]

    return draw


class Loader:
    """Shuffles its rows afresh for each pass, and may add noise to them."""

    def __init__(self, y, jitter=0.0):
        self.y, self.jitter, self.rng, self.passes = (
            y,
            jitter,
            np.random.default_rng(next(SEEDS)),
            0,
        )

    def __len__(self):
        return 40

    def __iter__(self):
        self.passes += 1
        for rows in self.rng.permutation(2000).reshape(40, 50):
            yield X[rows] + self.jitter * self.rng.normal(), self.y[rows]


REPLAYABLE = {
    "data": lambda y: {"data": (X, y)},
    "one batch": lambda y: {"data": (X, y), "batch_size": 2000, "tol": 0},
    "sparse": lambda y: {"fun": Linear("squared"), "data": (sparse.csr_array(X), y)},
    "frame": lambda y: {"data": (pd.DataFrame(X), pd.Series(y))},
    "list": lambda y: {"batches": pieces(y)},
    "dicts": lambda y: {
        "fun": lambda w, batch: squares(w, **batch),
        "batches": [{"X": a, "y": b} for a, b in pieces(y)],
    },
    "records": lambda y: {
        "fun": lambda w, batch: squares(w, batch.X, batch.y),
        "batches": [SimpleNamespace(X=a, y=b) for a, b in pieces(y)],
    },
    "function": lambda y: {"batches": draws(y)},
}


def train(**options):
    return descend(**{"fun": squares, "lr": 0.05, "maxiter": 200, "rng": 0, **options})


@RATES
@STAGES
@CHANGES
@pytest.mark.parametrize("kind", REPLAYABLE)
def test_changed_rows_are_refused(kind, changed, stop, lr, tmp_path):
    options = {"checkpoint": tmp_path / "run.npz", "resume": True, "lr": lr}
    train(callback=stop_at(stop), **REPLAYABLE[kind](Y), **options)
    before = options["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=r"run.npz is from another problem.*data"):
        train(**REPLAYABLE[kind](changed), **options)
    assert options["checkpoint"].read_bytes() == before
    res = train(**REPLAYABLE[kind](Y.copy()), **options)
    assert_same_run(res, train(lr=lr, **REPLAYABLE[kind](Y)), counts=stop is not None)


def test_so_are_rows_edited_in_place_and_the_array_is_named():
    y = Y.copy()
    state = train(data=(X, y)).state
    y[1999] = np.nextafter(y[1999], 0)
    with pytest.raises(ValueError, match=r"data\[1\] is not"):
        train(data=(X, y), state=state)


def test_so_is_a_list_that_has_grown():
    state = train(batches=pieces(Y)[:30]).state
    with pytest.raises(ValueError, match="data in batches"):
        train(batches=pieces(Y), state=state)


@CHANGES
def test_so_is_a_finished_run_whose_rows_fun_looks_up(changed):
    def run(y, **more):
        return train(fun=lambda w, k: squares(w, X[k], y[k]), data=np.arange(2000), **more)

    state = run(Y, state=run(Y).state).state
    with pytest.raises(ValueError, match="another value"):
        run(changed, state=state)


@RATES
def test_an_exact_run_on_slightly_changed_args_finds_the_new_minimum(lr):
    state = descend(squares, args=(X, Y), lr=lr, gtol=1e-10).state
    res = descend(squares, args=(X, MENDED), lr=lr, gtol=1e-10, state=state)
    assert res.success
    assert_allclose(res.x, np.linalg.lstsq(X, MENDED)[0], atol=1e-9)


UNREPLAYABLE = {
    "loader": Loader,
    "augmenting loader": lambda y: Loader(y, jitter=0.01),
    "generator": lambda y: (batch for batch in pieces(y) * 5),
    "own randomness": lambda y: lambda _: draws(y)(np.random.default_rng(next(SEEDS))),
}


@RATES
@pytest.mark.parametrize("kind", UNREPLAYABLE)
def test_streams_and_loaders_still_resume(kind, lr):
    for stop in (5, 50):
        state = train(batches=UNREPLAYABLE[kind](Y), lr=lr, callback=stop_at(stop)).state
        res = train(batches=UNREPLAYABLE[kind](Y), lr=lr, state=state)
        assert (res.reason, res.nit) == ("budget", 200)
        assert_allclose(res.x, TARGET, atol=0.1)


@CHANGES
@pytest.mark.parametrize("kind", UNREPLAYABLE)
def test_but_once_finished_they_keep_their_verdict_only_if_verified(kind, changed):
    whole = train(batches=UNREPLAYABLE[kind](Y))
    res = train(batches=UNREPLAYABLE[kind](changed), state=whole.state)
    assert (whole.status, res.status) == (1, 2)
    assert "not verified" in res.message
    res = train(batches=UNREPLAYABLE[kind](Y), state=whole.state)
    assert res.reason == ("budget" if kind in ("loader", "generator") else "unverified")
    assert_array_equal(res.x, whole.x)


def test_nor_do_batches_that_cannot_be_read():
    def hidden(y):
        return [lambda batch=batch: batch for batch in pieces(y)]

    options = {"fun": lambda w, batch: squares(w, *batch())}
    state = train(batches=hidden(Y), **options).state
    assert train(batches=hidden(MENDED), state=state, **options).status == 2


def test_a_function_that_picks_among_few_batches_by_itself_is_not_refused():
    pick = random.Random(0).choice
    options = {"batches": lambda _: pick(pieces(Y)[:2]), "maxiter": 9}
    state = train(callback=stop_at(5), **options).state
    assert [train(state=state, **options).nit for _ in range(20)] == [9] * 20


def test_a_stream_behind_a_function_loses_no_batch_to_the_check():
    stream = itertools.cycle(pieces(Y))
    state, fun = train(batches=lambda _: next(stream), callback=stop_at(7)).state, Spy(squares)
    stream = itertools.cycle(pieces(Y))
    train(fun=fun, batches=lambda _: next(stream), state=state, maxiter=12)
    assert_array_equal([call[2] for call in fun.calls[:5]], Y[:250].reshape(5, 50))


def test_a_finished_run_is_not_verified_by_another_validation():
    options = {"data": (X, Y), "patience": 1, "lr": 0.01}
    state = train(validation=lambda x: abs(x[0] - 0.5), **options).state
    assert train(validation=lambda x: abs(x[0] - 0.5), state=state, **options).success
    assert train(validation=lambda x: abs(x[0] - 1), state=state, **options).status == 2


@pytest.mark.parametrize("lr", [0.5, None])
def test_a_new_rate_that_takes_no_step_is_no_success(lr):
    res = train(data=(X, Y))
    for _ in range(2):
        res = train(data=(X, Y), lr=lr, state=res.state)
        assert (res.status, res.nit) == (1, 200)
        assert "new lr" in res.message


@pytest.mark.parametrize("kind", ["list", "function", "generator"])
def test_a_finished_run_on_batches_is_verified_against_fun_too(kind):
    def run(ridge, **more):
        def fun(w, *batch):
            f, g = squares(w, *batch)
            return f + ridge * w @ w / 2, g + ridge * w

        source = {"batches": UNREPLAYABLE[kind](Y)} if kind == "generator" else REPLAYABLE[kind](Y)
        return train(fun=fun, **source, **more)

    state = run(0.01).state
    assert (run(0.01, state=state).status, run(0, state=state).status) == (1, 2)


def test_an_unchanged_list_is_verified_whatever_its_order():
    options = {"batches": pieces(Y + np.linspace(9, 0, 2000) * (-1) ** np.arange(2000))}
    assert train(state=train(**options).state, **options).reason == "budget"


@pytest.mark.parametrize("source", ["list", "function"])
@pytest.mark.parametrize(("method", "lr"), [("sgd", 3), ("momentum", 5)])
def test_a_run_that_blew_up_is_no_success_at_a_lower_rate(source, method, lr):
    options = {"method": method, **REPLAYABLE[source](Y)}
    part = train(lr=lr, maxiter=60, **options)
    res = train(lr=0.01, maxiter=400, state=part.state, **options)
    assert not (part.success or res.success)


def test_a_spent_iterator_verifies_nothing():
    stream = itertools.islice(itertools.cycle(pieces(Y)), 200)
    assert train(batches=stream, state=train(batches=stream).state).status == 2


@pytest.mark.parametrize("batches", [None, [()]])
def test_a_finished_noisy_run_is_checked_by_its_loss(batches):
    rng = np.random.default_rng(0)

    def noisy(x, shift):
        return bowl(x + shift)[0] + 0.1 * rng.normal(), bowl(x + shift)[1] + rng.normal(size=3)

    state = train(fun=noisy, args=0, batches=batches).state
    assert train(fun=noisy, args=0, batches=batches, state=state).reason == "budget"
    assert train(fun=noisy, args=1, batches=batches, state=state).reason == "unverified"


def test_the_check_reads_one_pass_and_calls_fun_hardly_at_all():
    loader, fun = Loader(Y), Spy(squares)
    seen, state = [], train(batches=Loader(Y), maxiter=80).state

    def count(x):
        seen.append((len(fun.calls), loader.passes))

    train(fun=fun, batches=loader, state=state, maxiter=81, callback=count)
    assert seen == [(1, 3)]  # the check, and finding the place at the end of a pass


@pytest.mark.parametrize("order", "CF")
def test_a_memmap_is_checked_a_block_at_a_time(order, tmp_path):
    np.save(tmp_path / "X.npy", np.ones((4000, 500), np.int16, order=order))
    table = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert peak_memory(of_column, table) < table.nbytes / 20


WHOLE = np.random.default_rng(0).poisson(0.5, (9000, 4))


@pytest.mark.parametrize(
    "convert",
    [np.float32, np.uint8, np.ndarray.tolist, pd.DataFrame, sparse.csr_array, sparse.coo_matrix],
)
def test_a_checksum_follows_the_values_and_not_their_storage(convert, laid_out):
    expected = of_column(laid_out(WHOLE * 1.0))
    assert of_column(as_column(convert(WHOLE), "data")) == expected


@pytest.mark.parametrize("dtype", [float, complex, "U3", object, "datetime64[s]"])
def test_any_edit_changes_it(dtype):
    base = np.arange(1, 25).reshape(4, 3, 2)
    versions = [base, -base, base[::-1], base[:, ::-1]]
    versions += [np.where(base == k, other, base) for k in (1, 9, 24) for other in (0, -k, 2 * k)]
    assert len({of_column(version.astype(dtype)) for version in versions}) == len(versions)


def test_that_of_a_batch_pairs_the_rows_but_ignores_their_order():
    assert of_batch([X[::-1], {"y": Y[::-1]}, None]) == of_batch((X, Y))
    assert of_batch((X, object())) is None
    assert of_batch((X, Y[::-1])) != of_batch((X, Y))
    assert of_batch(["a.png", "b.png"]) != of_batch(["a.png", "c.png"])
