"""`minimize_many`, against SciPy and against `minimize` on each problem."""

import ctypes
import signal
import threading
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import LowLevelCallable
from scipy.optimize import Bounds, least_squares

import fastopt
from fastopt import minimize_many

T = np.linspace(0, 4, 16)
FIELDS = "x", "fun", "jac", "status", "nit", "nfev"


def curves(count):
    rng = np.random.default_rng(1)
    a, b, c = rng.uniform([1, 0.5, -0.5], [3, 2, 0.5], (count, 3)).T[..., None]
    signals = a / (1 + b * T) + c + 0.02 * rng.normal(size=(count, T.size))
    return np.tile([1.0, 1.0, 0.0], (count, 1)), signals


def loss(x, y):
    """Only exactly rounded operations, so that a row's bits owe nothing to its place."""
    return sum((x[:, 0] / (1 + x[:, 1] * t) + x[:, 2] - y[:, i]) ** 2 for i, t in enumerate(T))


def slopes(x, y):
    g = np.zeros_like(x)
    for i, t in enumerate(T):
        shape = 1 / (1 + x[:, 1] * t)
        r = 2 * (x[:, 0] * shape + x[:, 2] - y[:, i])
        g += np.column_stack([r * shape, -r * x[:, 0] * t * shape * shape, r])
    return g


def both(x, y):
    return loss(x, y), slopes(x, y)


def bowl(x, centre):
    return ((x - centre) ** 2).sum(axis=1), 2 * (x - centre)


def compiled(function):
    """`function(x, row)` returns a value and a gradient. The row is as long as x."""
    doubles = ctypes.POINTER(ctypes.c_double)

    @ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_ssize_t, *[doubles] * 3, ctypes.c_void_p)
    def fun(n, x, grad, row, user_data):
        f, g = function(np.array([x[:n]]), np.array([row[:n]]))
        np.ctypeslib.as_array(grad, (n,))[:] = g[0]
        return f[0]

    return LowLevelCallable(fun)


@pytest.fixture(params=["NumPy", "compiled"])
def solve(request):
    def solve(function, x0, **options):
        fun = compiled(function) if request.param == "compiled" else function
        return minimize_many(fun, x0, jac=True, **options)

    return solve


def assert_same(first, second, rows=slice(None)):
    for name in FIELDS:
        np.testing.assert_array_equal(first[name][rows], second[name], name)


@pytest.mark.parametrize("jac", [slopes, None, "3-point", "cs"])
def test_the_fits_and_their_covariances_are_least_squares(jac):
    x0, y = curves(20)
    res = minimize_many(loss, x0, jac=jac, data=y, hess_inv=True)
    assert res.success.all()
    for x, inverse, start, row in zip(res.x, res.hess_inv, x0, y, strict=True):
        fit = least_squares(
            lambda p, row=row: p[0] / (1 + p[1] * T) + p[2] - row, start, ftol=1e-14, xtol=1e-14
        )
        assert x == pytest.approx(fit.x, abs=1e-5)
        assert inverse == pytest.approx(np.linalg.inv(2 * fit.jac.T @ fit.jac), rel=0.1, abs=0.02)


@pytest.mark.parametrize("jac", [True, None])
@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": [(0, 2), (0, None), (0, 1)]}, {"l1": 0.1}, {"gtol": 1e-3}, {"maxiter": 4}],
    ids=str,
)
def test_each_problem_takes_the_steps_of_minimize(jac, options):
    x0, y = curves(4)
    res = minimize_many(both if jac else loss, x0, jac=jac, data=y, **options)
    for k in range(len(y)):

        def one(x, row=y[k : k + 1]):
            f, g = both(x[None], row)
            return (f[0], g[0]) if jac else f[0]

        alone = fastopt.minimize(one, x0[k], jac=jac, method="lbfgs", **options)
        assert (res.x[k] == alone.x).all()
        assert (res.nit[k], res.status[k]) == (alone.nit, alone.status)
        assert res.fun[k] == pytest.approx(alone.fun, rel=1e-14)
        assert res.jac[k] == pytest.approx(alone.jac, abs=1e-7)


def kinks(x, centre):
    steps = np.diff(x, axis=1) - centre[:, 1:]
    g = np.sign(x - centre)
    g[:, 1:] += 2 * np.sign(steps)
    g[:, :-1] -= 2 * np.sign(steps)
    return abs(x - centre).sum(axis=1) + 2 * abs(steps).sum(axis=1), g


@pytest.mark.parametrize(("function", "n", "count"), [(kinks, 3, 40), (bowl, 250, 20)])
def test_an_answer_owes_nothing_to_the_others_or_the_threads(solve, function, n, count):
    rng = np.random.default_rng(0)
    x0, centres = rng.normal(size=(2, count, n))
    res = solve(function, x0, data=centres, threads=1)
    assert res.success.mean() > 0.9
    order = rng.permutation(count)[:-5]
    assert_same(res, solve(function, x0[order], data=centres[order], batch_size=3), order)
    assert_same(res, solve(function, x0[-1:], data=centres[-1:]), [-1])


def test_numba_runs_on_threads_to_the_same_bits():
    pytest.importorskip("numba")
    from bench.problems import decays

    y, fun = decays.curves(3000), decays.compiled()
    x0 = np.tile(decays.START, (len(y), 1))
    res = minimize_many(fun, x0, data=y)
    assert res.success.all()
    assert_same(res, minimize_many(fun, x0, data=y, threads=1))
    assert res.fun == pytest.approx(minimize_many(decays.many, x0, jac=True, data=y).fun, rel=1e-9)


def test_bounds_for_each_problem_in_every_form(solve):
    upper = np.arange(1.0, 7).reshape(3, 2)
    for bounds in (
        Bounds(0, upper),
        np.stack([np.zeros_like(upper), upper], axis=-1),
        [(0, upper[:, 0]), (None, upper[:, 1])],
        zip([0, 0], upper.T[..., None], strict=True),
        [[(0, a), (0, b)] for a, b in upper],
    ):
        res = solve(bowl, np.zeros((3, 2)), data=np.full((3, 2), 3.5), bounds=bounds)
        assert res.success.all()
        assert res.x == pytest.approx(np.minimum(upper, 3.5))


def test_float32_is_kept_and_fun_sees_it():
    def fun(x, centre):
        assert x.dtype == np.float32
        return bowl(x, centre)

    centres = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    res = minimize_many(fun, np.ones_like(centres), jac=True, data=centres)
    assert res.success.all()
    assert res.x.dtype == res.jac.dtype == np.float32
    assert res.x == pytest.approx(centres, abs=1e-5)


def test_lists_integers_and_frames_are_as_clean_input(solve):
    centres = np.array([[1, 2], [3, 4], [5, 7]])
    clean = solve(bowl, np.zeros((3, 2)), data=centres.astype(float))
    assert_same(clean, solve(bowl, [[0, 0]] * 3, data=pd.DataFrame(centres)))
    assert_same(clean, solve(bowl, np.zeros((2, 3), int).T, data=centres.tolist()))


def test_no_problems(solve):
    res = solve(bowl, np.zeros((0, 2)), data=np.zeros((0, 2)), bounds=[(0, 1)] * 2)
    assert res.x.shape == (0, 2)
    assert res.success.shape == (0,)


def test_a_failure_stays_with_its_problem(solve):
    def fun(x, centre):
        if (centre == 3).any():
            raise ZeroDivisionError("no such centre")
        return bowl(x, centre)

    x0, centres = np.zeros((6, 1)), np.arange(1.0, 7)[:, None]
    x0[0], centres[4] = np.nan, np.inf
    res = solve(fun, x0, data=centres)
    assert res.status.tolist() == [3, 0, 3, 0, 3, 0]
    assert_same(res, solve(fun, x0[1::2], data=centres[1::2]), slice(1, None, 2))
    assert "no such centre" in res.message


def test_errors_in_all_the_first_problems_do_not_end_the_call(solve):
    def fun(x, centre):
        if not centre.all():
            raise ValueError("background")
        return bowl(x, centre)

    centres = np.array([[0.0], [0], [0], [1]])
    res = solve(fun, np.zeros((4, 1)), data=centres, batch_size=2)
    assert res.status.tolist() == [3, 3, 3, 0]
    with pytest.raises(ValueError, match="background"):
        solve(fun, np.zeros((3, 1)), data=centres[:3])


def test_bounds_that_can_be_read_in_two_ways_are_refused():
    limits = [[(0, 1), (2, 3)], [(4, 5), (6, 7)]]
    solve = partial(minimize_many, bowl, np.zeros((2, 2)), args=9, jac=True)
    assert solve(bounds=np.array(limits)).x.tolist() == [[1, 3], [5, 7]]
    with pytest.raises(ValueError, match="several ways"):
        solve(bounds=limits)


def test_a_runaway_is_no_success(solve):
    res = solve(lambda x, s: (np.exp(s * x)[:, 0], s * np.exp(s * x)), [[0], [0]], data=[[1], [-1]])
    assert not res.success.any()


def test_budgets(solve):
    x0, centres = np.random.default_rng(0).normal(size=(2, 5, 3))
    res = solve(kinks, x0, data=centres, maxfev=7)
    assert (res.status == 1).all()
    assert res.nfev.max() == 7
    assert res.fun == pytest.approx(kinks(res.x, centres)[0])
    assert "maxtime" in solve(kinks, x0, data=centres, maxtime=1e-9).message


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_interrupted_run_keeps_its_finished_problems(solve, kind):
    def fun(x, centre):
        if centre.max() > 20:
            raise kind
        return bowl(x, centre)

    centres = np.arange(1.0, 31)[:, None]
    with pytest.raises(kind) as caught:
        solve(fun, np.zeros((30, 1)), data=centres, batch_size=2, threads=1)
    res = caught.value.result
    assert res.success[:15].all()
    assert res.x[res.success] == pytest.approx(centres[res.success])
    assert (res.status[20:] == 99).all()


def test_ctrl_c_reaches_a_loop_that_holds_no_gil(request):
    pytest.importorskip("numba")
    from bench.problems import decays

    count, fun = 10**6, decays.compiled()
    x0, y = (
        np.broadcast_to(decays.START, (count, 3)),
        np.broadcast_to(decays.curves(1), (count, 16)),
    )
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        minimize_many(fun, x0, data=y, threads=1)
    assert set(caught.value.result.status) == {0, 99}


def test_memory_does_not_grow_with_a_memmap(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (20_000, 500))
    rows[:, 0] = np.arange(len(rows))
    tracemalloc.start()
    res = minimize_many(lambda x, row: bowl(x, row[:, :1]), rows[:, 1:2], jac=True, data=rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert res.x[:, 0] == pytest.approx(rows[:, 0], rel=1e-5, abs=1e-5)
    assert peak < rows.nbytes / 3


def test_the_progress_bar_counts_problems(solve, capsys):
    solve(bowl, np.zeros((7, 1)), data=np.ones((7, 1)), disp=True)
    printed = capsys.readouterr()
    assert "7/7" in printed.err
    assert "7 of 7 problems converged" in printed.out


@pytest.mark.parametrize(
    ("fun", "options", "message"),
    [
        (lambda x: x.sum(), {}, r"shape \(\) .* shape \(3,\)"),
        (lambda x: x, {}, r"shape \(3, 2\) .* shape \(3,\)"),
        (lambda x: (x[:, 0], x.T), {"jac": True}, r"shape \(2, 3\).* shape \(3, 2\)"),
        (lambda x: (x[:, 0], x), {}, "jac=True"),
        (lambda x: x @ np.ones(5), {}, "matmul"),
        (bowl, {"data": np.ones((4, 2))}, "3 rows of x0, but it has 4"),
        (bowl, {"bounds": [(1, 0), (0, 1)]}, "no room"),
        (bowl, {"bounds": (0, np.ones(3))}, r"pass Bounds\(low, high\)"),
        (bowl, {"method": "adam"}, "only method='lbfgs'"),
        (compiled(bowl), {"args": (1,)}, "user_data"),
        (compiled(bowl), {"jac": "3-point"}, "its own gradient"),
        (compiled(bowl), {"data": (np.ones(3), np.ones(3))}, "one array"),
        (LowLevelCallable(ctypes.CFUNCTYPE(ctypes.c_double)(float)), {}, "intptr_t n"),
    ],
)
def test_a_mistake_is_named(fun, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        minimize_many(fun, np.ones((3, 2)), **options)
