"""Tests that need three MPI ranks. test_mpi.py starts them, as

    mpiexec -n 3 python -m pytest tests/on_ranks.py

Every rank asserts on what all of them got, so a failed test leaves none waiting.
"""

import shutil
import signal
import time
from collections import Counter

import numpy as np
import pytest
import scipy.optimize
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastopt
from fastopt.objectives import Linear
from tests.problems import (
    Spy,
    assert_same_run,
    bowl,
    descend,
    low_level,
    regression,
    row_squares,
    squares,
    stop_at,
    value_of,
)

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
X, Y = regression(rows=50)
SOLUTION = np.linalg.lstsq(X, Y, rcond=None)[0]
UNEQUAL = (7, 30, 13)
SHARDS = [UNEQUAL, (0, 49, 1), (50, 0, 0)]
OBJECTIVES = {
    "gradient": {},
    "linear": {"fun": Linear("squared")},
    "differences": {"fun": value_of(squares), "jac": None},
}
each_rank = pytest.mark.parametrize("odd", range(3))
each_rate = pytest.mark.parametrize("lr", [0.1, None])
each_batching = pytest.mark.parametrize("batch_size", [8, 50])


def shard(sizes, *arrays):
    start = sum(sizes[:RANK])
    return tuple(array[start : start + sizes[RANK]] for array in arrays or (X, Y))


def outcomes(odd=None, changes=None, *, shards=UNEQUAL, **options):
    """Each rank's result or exception. Rank `odd` makes `changes` to the options."""
    defaults = {"fun": squares, "data": shard(shards), "batch_size": 8, "epochs": 4, "rng": 0}
    try:
        mine = descend(**{"comm": WORLD, **defaults, **options, **(changes if odd == RANK else {})})
    except BaseException as error:
        mine = error
    return WORLD.allgather(mine)


def agreed(*args, **options):
    """The result, which must be the same on every rank, bit for bit."""
    results = outcomes(*args, **options)
    for result in results:
        if isinstance(result, BaseException):
            raise result
        assert_same_run(result, results[0])
    return results[0]


def assert_ends_all(errors, odd, kind, words):
    """The rank at fault has its own exception, and the others name it and repeat its message."""
    assert isinstance(errors[odd], kind), errors
    assert words in str(errors[odd])
    for error in errors[:odd] + errors[odd + 1 :]:
        assert isinstance(error, RuntimeError), errors
        assert f"rank {odd} raised {type(errors[odd]).__name__}: {errors[odd]}" in str(error)


@pytest.fixture
def checkpoint(tmp_path):
    """A file of each rank's own, as on machines that share no disk."""
    return tmp_path / "run.npz"


@pytest.mark.parametrize("shards", [(50,), (11, 39), (0, 50), *SHARDS], ids=str)
@pytest.mark.parametrize("objective", ["gradient", "linear"])
@pytest.mark.parametrize("method", ["adam", "nesterov"])
@each_rate
def test_full_batch_runs_match_one_process(shards, objective, method, lr):
    options = {"method": method, "lr": lr, "batch_size": 50, "epochs": 20, "tol": 0}
    options |= OBJECTIVES[objective]
    alone = agreed(**options, data=(X, Y), comm=None)
    comm = WORLD.Split(len(shards) > RANK)
    data = shard(shards) if len(shards) > RANK else (X, Y)
    for result in outcomes(**options, data=data, comm=comm)[: len(shards)]:
        assert result.nit == alone.nit
        for name in ("x", "fun", "jac"):
            assert_allclose(result[name], alone[name], rtol=0, atol=1e-10)
    comm.Free()


@pytest.mark.parametrize("shards", SHARDS, ids=str)
def test_raw_features_are_whitened_alike(shards):
    raw = np.c_[np.ones(50), 2000 + 10 * X]
    result = agreed(data=shard(shards, raw, Y), x0=np.zeros(4), epochs=60)
    assert result.success
    assert_allclose(10 * result.x[1:], SOLUTION, atol=0.03)


@pytest.mark.parametrize("shards", SHARDS[:2], ids=str)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_full_batch_runs_converge(shards, objective):
    result = agreed(shards=shards, batch_size=50, epochs=None, **OBJECTIVES[objective])
    assert result.success
    assert_allclose(result.x, SOLUTION, atol=1e-4)


@pytest.mark.parametrize("shards", SHARDS, ids=str)
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("batch_size", [2, 8])
def test_the_default_call_is_finished_on_all_the_rows(shards, objective, batch_size):
    result = agreed(shards=shards, epochs=None, batch_size=batch_size, **OBJECTIVES[objective])
    assert (result.reason, result.nit - result.npolish) == ("converged", 200)
    assert_allclose(result.x, SOLUTION, atol=3e-3)


@pytest.mark.parametrize("shards", SHARDS, ids=str)
@pytest.mark.parametrize("objective", OBJECTIVES)
@each_rate
def test_minibatch_runs_fit_all_the_rows(shards, objective, lr):
    result = agreed(shards=shards, lr=lr, epochs=30, **OBJECTIVES[objective])
    assert result.status <= 1
    assert_allclose(result.x, SOLUTION, atol=0.05)
    f, g = squares(result.x, X, Y)
    assert_allclose(result.fun, f, rtol=1e-12)
    assert_allclose(result.jac, g, atol=1e-6)


@pytest.mark.parametrize("shards", SHARDS, ids=str)
@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("sampling", ["shuffle", "sequential"])
def test_each_row_comes_once_an_epoch_and_counts_alike(shards, batch_size, sampling):
    pending, mine = [], []

    def fun(w, rows):
        pending.extend(rows)
        return squares(w, X[rows], Y[rows])

    def end_step(w):
        mine.append(pending.copy())
        pending.clear()

    options = {"method": "sgd", "lr": 0.05, "batch_size": batch_size, "sampling": sampling}
    options |= {"fun": fun, "data": shard(shards, np.arange(50))}
    state = agreed(maxiter=0, **options).state  # this has surveyed x0
    pending.clear()
    result = agreed(epochs=2, callback=end_step, state=state, **options)
    steps = [
        np.concatenate(parts).astype(int) for parts in zip(*WORLD.allgather(mine), strict=True)
    ]
    half = len(steps) // 2
    for epoch in (steps[:half], steps[half:]):
        assert sorted(np.concatenate(epoch)) == list(range(50))
        assert {len(rows) for rows in epoch[:-1]} == {batch_size}
    w = np.zeros(3)
    for rows in steps:
        w -= 0.05 * squares(w, X[rows], Y[rows])[1]
    assert_allclose(result.x, w, rtol=1e-12)


@pytest.mark.parametrize("shards", SHARDS[:2], ids=str)
@pytest.mark.parametrize("sampling", ["shuffle", "random"])
def test_linear_on_sparse_rows_matches_the_python_objective(shards, sampling):
    options = {"shards": shards, "method": "sgd", "lr": 0.1, "sampling": sampling}
    data = shard(shards, sparse.csr_array(X), Y)
    compiled = agreed(fun=Linear("squared"), data=data, **options)
    assert_allclose(compiled.x, agreed(**options).x, rtol=1e-12)


@pytest.mark.parametrize("shards", SHARDS[:2], ids=str)
@pytest.mark.parametrize(("width", "l1"), [(5, 0), (4000, 0), (4000, 0.05)])
def test_linear_divides_the_weights_by_their_mean_over_all_ranks(shards, width, l1):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(50, width)), rng.integers(3, size=50), np.geomspace(1e-3, 1, 50)
    options = {"fun": Linear("softmax", 0.1), "x0": np.zeros((width, 3)), "l1": l1}
    options |= {"method": "lbfgs", "epochs": None}
    result = agreed(data=shard(shards, *data), **options)
    assert result.success
    assert_allclose(result.x, agreed(data=data, comm=None, **options).x, atol=1e-5)


@pytest.mark.parametrize("shards", SHARDS[:2], ids=str)
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("way", [{"method": "lbfgs"}, {"polish": True}], ids=str)
def test_the_finish_converges_on_every_ranks_rows(shards, objective, way):
    tall = regression(rows=2000)
    data = shard(40 * np.array(shards), *tall)
    result = agreed(data=data, batch_size=200, epochs=None, **OBJECTIVES[objective], **way)
    assert "Converged" in result.message
    assert_allclose(result.x, np.linalg.lstsq(*tall, rcond=None)[0], atol=1e-6)


@each_rank
@pytest.mark.parametrize("batch_size", [8, 50])
def test_an_error_at_one_ranks_trial_point_shortens_everyones_step(odd, batch_size):
    failing = Spy(squares, 10 if batch_size == 50 else 40, ZeroDivisionError)
    result = agreed(odd, {"fun": failing}, method="lbfgs", batch_size=batch_size, epochs=None)
    assert result.success
    assert "at 1 trial points" in result.message


@pytest.mark.parametrize("shards", SHARDS[:2], ids=str)
@pytest.mark.parametrize("way", [{"lr": 0.1}, {}, {"method": "lbfgs", "epochs": None}], ids=str)
@each_batching
def test_a_compiled_fun_matches_the_python_one(shards, way, batch_size):
    options = {"shards": shards, "batch_size": batch_size, **way}
    compiled = agreed(fun=low_level(row_squares), data=shard(shards, np.c_[X, Y]), **options)
    assert_allclose(compiled.x, agreed(**options).x, atol=1e-8)


def test_an_exception_in_one_ranks_compiled_fun_ends_all():
    failing = {"fun": low_level(Spy(row_squares, 150, LookupError("no such row")))}
    errors = outcomes(1, failing, fun=low_level(row_squares), data=shard(UNEQUAL, np.c_[X, Y]))
    assert_ends_all(errors, 1, LookupError, "no such row")


HOLDS = {  # what `fun` returns of a new gradient, and what it keeps
    "the array": lambda f, g: ((f, g), g),
    "the pair": lambda f, g: ((f, g),) * 2,
    "its base": lambda f, g: ((f, g[:]), g),
    "a view": lambda f, g: ((f, g), g[:]),
    "a buffer": lambda f, g: ((f, g), memoryview(g)),
}


@pytest.mark.parametrize("hold", HOLDS)
@each_rate
@each_batching
def test_the_mean_never_overwrites_what_fun_kept(hold, lr, batch_size):
    kept, copies = [], []

    def fun(w, X, y):
        answer, held = HOLDS[hold](*squares(w, X, y))
        kept.append((w, held))
        copies.append((w.copy(), answer[1].copy()))
        return answer

    options = {"lr": lr, "batch_size": batch_size}
    assert_same_run(agreed(fun=fun, **options), agreed(**options))
    now = [(w, held[1] if isinstance(held, tuple) else np.asarray(held)) for w, held in kept]
    assert all(WORLD.allgather(np.array_equal(now, copies)))


def test_float32_parameters_keep_their_form():
    def fun(w, X, y):
        f, g = squares(w["w"], X, y)
        return f, {"w": g}

    result = agreed(fun=fun, x0={"w": np.zeros(3, np.float32)}, lr=0.1)
    assert result.x["w"].dtype == np.float32
    assert_allclose(result.x["w"], agreed(lr=0.1).x, atol=1e-5)


def test_complex_parameters():
    def fun(z, rows):
        return np.mean(abs(z - rows) ** 2), 2 * (z - rows.mean())

    points = X[:, 0] + 1j * Y
    data = shard(UNEQUAL, points)
    result = agreed(fun=fun, x0=[0j], data=data, batch_size=50, epochs=None)
    assert_allclose(result.x, points.mean(), atol=1e-5)


def test_without_data_the_ranks_count_alike():
    options = {"data": None, "batch_size": None, "epochs": None}
    result = agreed(fun=lambda x: bowl(x - RANK), **options)
    assert_allclose(result.x, descend().x + 1, atol=1e-4)


def test_through_scipy():
    options = {"data": shard(UNEQUAL), "batch_size": 8, "epochs": 4, "rng": 0, "comm": WORLD}
    method = fastopt.Adam()
    mine = scipy.optimize.minimize(squares, np.zeros(3), jac=True, method=method, options=options)
    expected = agreed()
    for result in WORLD.allgather(mine):
        assert_same_run(result, expected)


@each_rate
@each_batching
def test_rank_0_gives_the_start_and_the_seed(lr, batch_size):
    options = {"lr": lr, "batch_size": batch_size}
    assert_same_run(agreed(x0=np.full(3, 1e3 * RANK), rng=RANK, **options), agreed(**options))


@each_rate
@each_batching
def test_rank_0_gives_the_schedules_factors(lr, batch_size):
    options = {"lr": lr, "batch_size": batch_size, "epochs": 30}
    result = agreed(schedule=lambda step: (1 + RANK) * 0.99**step, **options)
    assert_same_run(result, agreed(schedule=lambda step: 0.99**step, **options))
    errors = outcomes(schedule=lambda step: 1 / (step - 9) ** 2, **options)
    assert_ends_all(errors, 0, ZeroDivisionError, "by zero")


def test_large_arrays_travel_in_several_messages(monkeypatch):
    def run(**more):
        x0, options = np.full(20_000, RANK + 1.0), {"lr": 0.1, "batch_size": 50, "tol": 0}
        return agreed(fun=lambda w, X, y: (w @ w / 2, w), x0=x0, **options, **more)

    whole = run()
    monkeypatch.setattr("fastopt._objective.ranks.MESSAGE", 50_000)
    resumed = run(state=run(epochs=2).state)
    assert_allclose(resumed.x, whole.x, rtol=1e-12)
    assert 0.5 < resumed.x.min() <= resumed.x.max() < 1


@pytest.mark.parametrize("shards", SHARDS[:2], ids=str)
@each_batching
def test_a_long_gradient_travels_in_pieces(monkeypatch, shards, batch_size):
    options = {"shards": shards, "batch_size": batch_size, "lr": 0.1}
    whole = agreed(**options)
    monkeypatch.setattr("fastopt._objective.ranks.PIECE", 2)
    assert_allclose(agreed(**options).x, whole.x, rtol=1e-12)


def test_float32_pieces_are_summed_as_doubles(monkeypatch):
    def fun(x):
        return 0.0, np.full(3, [2**24, 1, -(2**24)][RANK] * 3, np.float32)

    monkeypatch.setattr("fastopt._objective.ranks.PIECE", 1)
    options = {"data": None, "batch_size": None, "epochs": None, "lr": 0.1, "maxiter": 0}
    assert_allclose(agreed(fun=fun, x0=np.zeros(3, np.float32), **options).jac, 1, rtol=1e-6)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@each_rank
def test_ctrl_c_between_two_pieces_ends_all(monkeypatch, odd):
    def interrupt(*args):
        raise KeyboardInterrupt("now")

    def fun(x, *batch):
        if odd == RANK and not x.any():
            signal.setitimer(signal.ITIMER_REAL, 2e-4)  # it rings during the 200 pieces
        return x.sum(), np.ones_like(x)

    monkeypatch.setattr("fastopt._objective.ranks.PIECE", 1)
    before = signal.signal(signal.SIGALRM, interrupt)
    errors = outcomes(fun=fun, x0=np.zeros(200), lr=0.1, epochs=10**6)
    signal.signal(signal.SIGALRM, before)
    assert_ends_all(errors, odd, KeyboardInterrupt, "now")


def test_unseeded_ranks_agree():
    assert agreed(rng=None).fun < squares(np.zeros(3), X, Y)[0]


class Counting:
    """A communicator that counts the uses of each method."""

    def __init__(self):
        self.uses = Counter()

    def __getattr__(self, name):
        self.uses[name] += 1
        return getattr(WORLD, name)


@pytest.mark.parametrize("objective", OBJECTIVES)
@each_batching
def test_a_step_is_one_allreduce(objective, batch_size):
    def uses(steps):
        comm = Counting()
        options = {"lr": 1e-3, "tol": 0, "batch_size": batch_size, **OBJECTIVES[objective]}
        agreed(comm=comm, epochs=None, maxiter=steps, **options)
        return WORLD.bcast(comm.uses)

    extra = uses(300) - uses(100)
    assert extra.keys() == {"Allreduce"}
    assert 190 < extra["Allreduce"] < 390  # the ranks also compare clocks, between stretches


@each_rank
@each_batching
def test_one_ranks_callback_stops_all(odd, batch_size):
    result = agreed(odd, {"callback": stop_at(3)}, batch_size=batch_size)
    assert (result.status, result.nit) == (99, 3)


@each_rate
@each_batching
def test_one_slow_rank_spends_everyones_time(lr, batch_size):
    def slow(*args):
        time.sleep(0.002)
        return squares(*args)

    options = {"lr": lr, "batch_size": batch_size, "epochs": None, "tol": 0}
    result = agreed(1, {"fun": slow}, maxtime=0.05, **options)
    assert result.status == 1
    assert "maxtime" in result.message


def test_validation_is_the_mean_over_the_ranks():
    def validation(*losses):
        values = iter(losses)
        return lambda w: next(values)

    # Only rank 2 sees the second epoch as the best, but by so much that the mean does too.
    changes = {"validation": validation(9, 9, 0, 9, 9)}
    result = agreed(2, changes, validation=validation(5, 4, 3, 2, 1), patience=2, epochs=9, lr=0.1)
    assert result.nit == 4 * 7
    assert_array_equal(result.x, agreed(epochs=2, lr=0.1).x)


@each_rank
@each_batching
def test_nan_on_one_rank_ends_all_alike(odd, batch_size):
    def fun(w, X, y):
        f, g = squares(w, X, y)
        return f if w[2] < 0.25 else np.nan, g

    result = agreed(odd, {"fun": fun}, lr=0.1, batch_size=batch_size)
    assert result.status == 3
    assert np.isfinite(result.x).all()


def test_only_rank_0_prints(capsys):
    agreed(disp=True)
    assert WORLD.allgather(any(capsys.readouterr())) == [True, False, False]


@each_rate
@each_batching
@pytest.mark.parametrize("objective", ["gradient", "differences"])
def test_an_exception_in_any_call_of_fun_ends_all(lr, batch_size, objective):
    options = {"fun": squares, "lr": lr, "batch_size": batch_size, **OBJECTIVES[objective]}
    spy = Spy(options["fun"])
    agreed(1, {"fun": spy}, **options)
    calls = WORLD.bcast(len(spy.calls), root=1)
    for call in {1, 2, 3, calls // 2, calls - 1, calls}:
        failing = Spy(options["fun"], call, LookupError("no such row"))
        assert_ends_all(outcomes(1, {"fun": failing}, **options), 1, LookupError, "no such row")


@each_rank
@pytest.mark.parametrize("name", ["callback", "validation"])
@pytest.mark.parametrize("call", [1, 4])
@pytest.mark.parametrize("kind", [OSError, KeyboardInterrupt, SystemExit])
def test_an_exception_between_steps_ends_all(odd, name, call, kind):
    failing = Spy(np.sum, call, kind("gone"))
    errors = outcomes(odd, {name: failing}, **{name: np.sum}, lr=0.1)
    assert_ends_all(errors, odd, kind, "gone")
    for error in errors:
        assert_array_equal(error.result.x, errors[0].result.x)


def test_exceptions_on_all_ranks_stay_their_own():
    errors = outcomes(fun=Spy(squares, 1, ValueError(RANK)), batch_size=50)
    assert [error.args for error in errors] == [(0,), (1,), (2,)]


@pytest.mark.parametrize("odd", [0, 2])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lr": -1}, "lr"),
        ({"method": "adma"}, "adma"),
        ({"learning_rate": 1}, "learning_rate"),
        ({"options": {"epochs": 5}}, "epochs"),
        ({"tol": -1}, "tol"),
        ({"x0": [np.nan, 0, 0]}, "x0"),
        ({"data": (X, Y[1:])}, "equally many rows"),
        ({"bounds": [(1, 0)] * 3}, "bound"),
        ({"fun": lambda w, X, y: (1.0, np.ones(4))}, "shape"),
        ({"jac": "4-point"}, "jac"),
    ],
)
def test_bad_input_on_one_rank_ends_all(odd, changes, words):
    assert_ends_all(outcomes(odd, changes), odd, (TypeError, ValueError), words)


@each_rank
def test_bad_labels_on_one_rank_end_all(odd):
    errors = outcomes(odd, {"fun": Linear("logistic")}, fun=Linear("squared"))
    assert_ends_all(errors, odd, ValueError, "labels")


@pytest.mark.parametrize(
    "changes",
    [
        {"x0": np.zeros(4)},
        {"x0": np.zeros(3, np.float32)},
        {"method": "lion"},
        {"lr": 0.2},
        {"lr": None},
        {"betas": (0.5, 0.9)},
        {"weight_decay": 0.1},
        {"l1": 0.1},
        {"clip_norm": 0.1},
        {"bounds": [(0, 1)] * 3},
        {"batch_size": 9},
        {"sampling": "random"},
        {"epochs": 5},
        {"maxtime": 100},
        {"tol": 1e-3},
        {"schedule": "cosine"},
        {"schedule": lambda step: 0.5},
        {"validation": np.sum},
        {"data": None, "batch_size": None, "epochs": None},
        OBJECTIVES["linear"],
        OBJECTIVES["differences"],
    ],
    ids=lambda changes: "-".join(changes),
)
def test_ranks_that_differ_are_refused(changes):
    errors = outcomes(1, changes, lr=0.1)
    assert all(isinstance(error, ValueError | RuntimeError) for error in errors)
    assert all("rank" in str(error) for error in errors)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shards": (0, 0, 0)}, "no rows"),
        ({"data": None, "batch_size": None, "batches": [(X, Y)]}, "not with batches"),
        ({"comm": "world"}, "communicator"),
    ],
)
def test_bad_input_on_all_ranks(options, words):
    assert all(words in str(error) for error in outcomes(**options))


@each_rate
@each_batching
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_rank_0s_checkpoint_resumes_all(lr, batch_size, objective, checkpoint):
    options = {"lr": lr, "batch_size": batch_size, "epochs": 8, **OBJECTIVES[objective]}
    agreed(checkpoint=checkpoint, callback=stop_at(5), **options)
    assert WORLD.allgather(checkpoint.exists()) == [True, False, False]
    assert_same_run(agreed(checkpoint=checkpoint, resume=True, **options), agreed(**options))


@each_rank
@each_rate
@each_batching
def test_a_run_that_one_rank_ended_resumes(odd, lr, batch_size, checkpoint):
    options = {"lr": lr, "batch_size": batch_size, "epochs": 20}
    failing = Spy(squares, 15, MemoryError("full"))
    errors = outcomes(odd, {"fun": failing}, checkpoint=checkpoint, **options)
    assert_ends_all(errors, odd, MemoryError, "full")
    resumed = agreed(checkpoint=checkpoint, resume=True, **options)
    assert_same_run(resumed, agreed(**options), counts=False)


def test_a_state_resumes():
    assert_same_run(agreed(state=agreed(callback=stop_at(9)).state), agreed())


def test_a_checkpoint_needs_the_same_shards(checkpoint):
    agreed(checkpoint=checkpoint)
    errors = outcomes(checkpoint=checkpoint, resume=True, shards=SHARDS[1])
    assert all("row count" in str(error) for error in errors)


def test_one_ranks_changed_rows_end_all(checkpoint):
    agreed(checkpoint=checkpoint)
    errors = outcomes(2, {"data": shard(UNEQUAL, X, -Y)}, checkpoint=checkpoint, resume=True)
    assert all("data[1] on rank 2" in str(error) for error in errors)


@each_rank
def test_a_signal_to_one_rank_has_rank_0_save_before_it_takes_effect(odd, checkpoint):
    def send(intermediate_result):
        if intermediate_result.nit == 9:
            signal.raise_signal(signal.SIGTERM)

    path, seen = WORLD.bcast(checkpoint), []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(fastopt.load(path).nit))
    result = agreed(odd, {"callback": send}, checkpoint=checkpoint, epochs=40)
    signal.signal(signal.SIGTERM, before)
    assert WORLD.bcast(seen, root=odd) == [9]
    assert_same_run(result, agreed(epochs=40))


def test_a_damaged_checkpoint_ends_all(checkpoint):
    checkpoint.write_bytes(b"not an archive")
    assert_ends_all(outcomes(checkpoint=checkpoint, resume=True), 0, ValueError, "damaged")


@pytest.mark.parametrize("every", [1e-9, 60])
def test_a_checkpoint_that_cannot_be_written_ends_all(checkpoint, every):
    def remove_folder(w):
        shutil.rmtree(checkpoint.parent, ignore_errors=True)

    errors = outcomes(checkpoint=checkpoint, checkpoint_every=every, callback=remove_folder)
    assert_ends_all(errors, 0, OSError, "could not write the checkpoint")


@each_batching
def test_spsa_finds_the_minimum(batch_size):
    options = {"lr": None, "batch_size": batch_size, "epochs": 300, "tol": None}
    res = agreed(fun=value_of(squares), jac="spsa", **options)
    assert res.status <= 1, res.message
    assert_allclose(res.x, SOLUTION, atol=0.05)


@each_rank
def test_a_step_search_that_leaves_the_domain_on_one_rank(odd):
    rng = np.random.default_rng(RANK)

    def fun(w, X, y):
        if odd == RANK and w[0] < -0.01:
            raise ValueError("outside")
        return squares(w, X, y)[0] + 0.05 * rng.normal()

    assert agreed(fun=fun, jac=None, lr=None, batch_size=50, epochs=50, tol=None).nit == 50
