"""A `scipy.LowLevelCallable` as `fun`, against the same function in NumPy."""

import ctypes
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable, sparse

import fastopt
from tests.problems import (
    NAMES,
    PROTOTYPE,
    TARGET,
    assert_same_run,
    bowl,
    descend,
    low_level,
    peak_memory,
    regression,
    row_squares,
    squares,
    stop_at,
)

numba = pytest.importorskip("numba")

DOUBLES = numba.types.CPointer(numba.float64)
cfunc = numba.cfunc(numba.float64(numba.intp, DOUBLES, DOUBLES, DOUBLES, numba.types.voidptr))
X, Y = regression(rows=1000)
ROWS = np.c_[X, Y]
SOLUTION = np.linalg.lstsq(X, Y, rcond=None)[0]
SQUARES = LowLevelCallable(cfunc(row_squares).ctypes)
RULES = [name for name in NAMES if name != "lbfgs"]


@cfunc
def bare_bowl(n, x, grad, row, user_data):
    f = 0.0
    for j, curvature in enumerate((1.0, 3.0, 10.0)):
        grad[j] = curvature * (x[j] - TARGET[j])
        f += grad[j] * (x[j] - TARGET[j]) / 2
    return f


BOWL = LowLevelCallable(bare_bowl.ctypes)


def numpy_squares(w, rows):
    return squares(w, rows[:, :-1], rows[:, -1])


def fit(fun=SQUARES, **options):
    return descend(fun, **{"data": ROWS, "batch_size": 16, "epochs": 3, "rng": 0, **options})


def assert_agree(compiled, python, atol=1e-10):
    assert (compiled.nit, compiled.status) == (python.nit, python.status)
    for name in ("x", "fun", "jac"):
        assert_allclose(compiled[name], python[name], rtol=0, atol=atol)


@pytest.mark.parametrize("method", RULES)
@pytest.mark.parametrize("lr", [0.01, None])
def test_minibatch_steps_are_those_of_the_numpy_function(method, lr):
    options = {"method": method, "lr": lr}
    assert_agree(fit(**options), fit(numpy_squares, **options), 1e-8)


@pytest.mark.parametrize("method", RULES)
def test_exact_steps_are_those_of_the_numpy_function(method):
    options = {"method": method, "lr": 0.01, "maxiter": 50}
    assert_agree(descend(BOWL, **options), descend(bowl, **options))


@pytest.mark.parametrize("method", sorted(set(NAMES)))
def test_exact_runs_converge_with_no_rate(method):
    res = fastopt.minimize(BOWL, [0, 0, 0], method=method)
    assert res.success
    assert_allclose(res.x, TARGET, atol=1e-6)
    assert_allclose(res.hess_inv, np.diag([1, 1 / 3, 0.1]), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": [(0, 0.5), (-1, 1), (None, None)]},
        {"l1": 1.5},
        {"weight_decay": 0.1, "clip_norm": 1.0},
        {"schedule": lambda step: 0.99**step},
        {"sampling": "sequential"},
        {"sampling": "random"},
        {"batch_size": 1},
        {"batch_size": 1000, "epochs": 10, "polish": False},
        {"validation": lambda w: squares(w, X, Y)[0], "patience": 2},
        {"tol": 0.5},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("lr", [0.05, None])
def test_options(options, lr):
    assert_agree(fit(lr=lr, **options), fit(numpy_squares, lr=lr, **options), 1e-8)


def test_muon_orthogonalises_a_matrix():
    data = np.random.default_rng(0).normal(size=(200, 7))
    options = {"x0": np.zeros((2, 3)), "data": data, "method": "muon", "lr": 0.02}

    def flat(W, rows):
        f, g = numpy_squares(W.ravel(), rows)
        return f, g.reshape(W.shape)

    assert_agree(fit(**options), fit(flat, **options))


@pytest.mark.parametrize("way", [{"method": "lbfgs"}, {"polish": True}, {"method": "gd"}], ids=str)
def test_the_finish_converges_on_all_the_rows(way):
    res = descend(SQUARES, data=ROWS, rng=0, **way)
    assert "Converged" in res.message
    assert_allclose(res.x, SOLUTION, atol=1e-7)
    assert_allclose(res.fun, squares(res.x, X, Y)[0], rtol=1e-14)


@pytest.mark.parametrize("maxfev", [5, 60, 333, 2000])
@pytest.mark.parametrize("way", [{"lr": 0.01}, {}, {"l1": 0.1}], ids=str)
def test_a_call_is_a_batch_and_maxfev_is_hard(maxfev, way):
    seen = []
    counted = low_level(lambda *args: seen.append(1) or row_squares(*args))
    res = fit(counted, batch_size=2, epochs=None, maxfev=maxfev, **way)
    assert len(seen) == 2 * res.nfev <= 2 * maxfev


def test_nested_parameters_are_laid_end_to_end():
    res = fit(x0={"b": np.zeros(1), "a": [np.zeros((1, 2))]}, lr=0.1)
    assert_array_equal(np.r_[res.x["b"], res.x["a"][0][0]], fit(lr=0.1).x)


@pytest.mark.parametrize("options", [{"lr": 0.1}, {}, {"method": "lbfgs", "epochs": None}], ids=str)
def test_float32_parameters_stay_so(options):
    res = fit(x0=np.zeros(3, np.float32), **options)
    assert res.x.dtype == res.jac.dtype == np.float32
    assert_allclose(res.x, fit(**options).x, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_entry_is_two_doubles(dtype):
    data = np.c_[X[:, :2], X[:, :2] @ [3, -4]]
    res = descend(SQUARES, np.zeros(1, dtype), data=data, polish=True, rng=0)
    assert res.x.dtype == dtype
    assert_allclose(res.x, [3 - 4j], atol=1e-5)


def memmap(path, values, dtype):
    values.astype(dtype).tofile(path / "rows")
    return np.memmap(path / "rows", dtype, "r", shape=values.shape)


def unaligned(values):
    return np.frombuffer(b"." + values.tobytes(), offset=1).reshape(values.shape)


WHOLE = np.random.default_rng(0).integers(10, size=(200, 4)).astype(float)
FORMS = {
    **{kind: lambda a, kind=kind: a.astype(kind) for kind in ("i8", "u1", "u8", "f4", "f2", ">f8")},
    "Fortran": np.asfortranarray,
    "backwards": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "tuple": lambda a: (a,),
    "DataFrame": lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "float32"}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch_size", [16, 200])
def test_any_form_of_data_gives_the_same_bits(form, batch_size):
    options = {"batch_size": batch_size}
    assert_same_run(fit(data=FORMS[form](WHOLE), **options), fit(data=WHOLE, **options))


@pytest.mark.parametrize("dtype", ["f4", ">f4"])
def test_a_memmap_stays_on_disk(tmp_path, dtype):
    values = np.random.default_rng(0).integers(3, size=(2000, 1000))
    data = memmap(tmp_path, values, dtype)
    assert peak_memory(fit, data=data, lr=0.01) < data.nbytes / 8
    assert_same_run(fit(data=data, lr=0.01), fit(data=values, lr=0.01))


def test_a_vector_of_data_has_one_number_in_each_row():
    def location(n, x, grad, row, user_data):
        grad[0] = x[0] - row[0]
        return grad[0] ** 2 / 2

    res = fastopt.minimize(low_level(location), 0, data=Y[:50])
    assert_allclose(res.x, Y[:50].mean(), atol=1e-8)


@pytest.mark.parametrize(
    "source",
    [list, iter, lambda parts: lambda rng: (parts[rng.integers(len(parts))],)],
    ids=["list", "iterator", "function"],
)
@pytest.mark.parametrize("lr", [0.05, None])
def test_batches_are_rows_too(source, lr):
    def run(fun):
        return descend(fun, batches=source(np.array_split(ROWS, 70)), maxiter=60, lr=lr, rng=0)

    assert_agree(run(SQUARES), run(numpy_squares), 1e-8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": (X, Y)}, "one array, but data has 2; join them with np.column_stack"),
        ({"data": sparse.csr_array(ROWS)}, "data is sparse"),
        ({"data": ROWS + 1j}, "real numbers, but data holds complex128"),
        ({"data": pd.DataFrame({"a": ["one", "two"], "b": [1, 2]})}, "data holds object"),
        ({"data": ROWS.reshape(-1, 2, 2)}, r"\(rows, columns\), not \(1000, 2, 2\)"),
        ({"data": ROWS[:, :0]}, r"\(rows, columns\), not \(1000, 0\)"),
        ({"data": ROWS[:0]}, "no rows"),
        ({"batches": [(X, Y)]}, "a batch has 2"),
        ({"batches": [ROWS, X]}, "3 columns, but earlier had 4"),
        ({"batches": [ROWS[:0]]}, "no rows"),
        ({"data": ROWS, "args": (1,)}, "user_data"),
        ({"data": ROWS, "jac": "2-point"}, "its own gradient"),
        ({"data": ROWS, "jac": np.sin}, "its own gradient"),
        ({"data": ROWS, "jac": None, "diff_scheme": "3-point"}, "its own gradient"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        descend(SQUARES, **options)


@pytest.mark.parametrize(
    "integer", ["intptr_t", "intptr_t n", "npy_intp", "Py_ssize_t", "longlong", "long long n"]
)
def test_each_librarys_name_for_n_is_accepted(integer):
    signature = f"double ({integer}, const double *x, double*, double *, void *user_data)"
    assert descend(LowLevelCallable(bare_bowl.ctypes, signature=signature)).success


@pytest.mark.parametrize(
    "signature",
    [
        "double (int, double *, double *, double *, void *)",
        "double (long double, double *, double *, double *, void *)",
        "double (intptr_t, double *, double *, void *)",
        "double (intptr_t, float *, float *, float *, void *)",
        "double (intptr_t, double **, double *, double *, void *)",
        "void (intptr_t, double *, double *, double *, void *)",
    ],
)
def test_a_wrong_signature_is_refused_with_the_right_one(signature):
    with pytest.raises(TypeError) as caught:
        descend(LowLevelCallable(bare_bowl.ctypes, signature=signature))
    right = "double (intptr_t n, double *x, double *grad, double *row, void *user_data)"
    assert f"'{right}', not '{signature}'" in str(caught.value)


@pytest.mark.parametrize(
    ("fun", "advice"),
    [
        (bare_bowl, "fun.ctypes"),
        (bare_bowl.ctypes, "fun"),
        (ctypes.pythonapi["Py_IsNone"], "fun"),
        (numba.cfunc(numba.float64(DOUBLES, DOUBLES))(lambda x, grad: x[0]), "fun.ctypes"),
    ],
)
def test_a_bare_function_is_told_how_to_wrap_itself(fun, advice):
    with pytest.raises(TypeError, match=rf"scipy.LowLevelCallable\({advice}\)"):
        descend(fun)


def test_a_ctypes_function_of_an_array_is_an_ordinary_fun():
    fun = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.py_object)(lambda x: bowl(x)[0])
    assert_allclose(fastopt.minimize(fun, np.zeros(3)).x, TARGET, atol=1e-5)


def test_from_cython(tmp_path, monkeypatch):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    source = """
from libc.stdint cimport intptr_t

cdef api double fun(
    intptr_t n, const double* x, double* grad, double* row, void* user_data
) noexcept nogil:
    grad[0] = x[0] - (<double*>user_data)[0]
    return grad[0] * grad[0] / 2
"""
    (tmp_path / "parabola.pyx").write_text(source)
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3i", "parabola.pyx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path)
    centre = ctypes.cast(ctypes.pointer(ctypes.c_double(7)), ctypes.c_void_p)
    fun = LowLevelCallable.from_cython(import_module("parabola"), "fun", centre)
    assert_allclose(fastopt.minimize(fun, 0).x, 7)


def test_user_data_arrives_and_row_is_null_without_data():
    seen = set()

    def fun(n, x, grad, row, user_data):
        seen.add((n, bool(row), user_data, threading.get_ident()))
        return bare_bowl.ctypes(n, x, grad, row, user_data)

    descend(LowLevelCallable(PROTOTYPE(fun), ctypes.c_void_p(1234)))
    assert seen == {(3, False, 1234, threading.get_ident())}


@pytest.mark.parametrize("batch_size", [16, 1000])
def test_fun_may_scribble_on_all_that_it_gets(batch_size):
    @cfunc
    def careless(n, x, grad, row, user_data):
        r = x[0] * row[0] + x[1] * row[1] + x[2] * row[2] - row[3]
        for j in range(3):  # the fourth entry of grad is never written
            grad[j] += r * row[j]
        for j in range(4):
            x[j] = row[j] = np.nan
        return r * r / 2

    data, options = ROWS.copy(), {"batch_size": batch_size, "lr": 0.1, "tol": 0}
    res = fit(LowLevelCallable(careless.ctypes), x0=[0, 0, 0, 5], data=data, **options)
    assert_allclose(res.x, [*fit(**options).x, 5], rtol=1e-12)
    assert_array_equal(data, ROWS)


@pytest.mark.parametrize("factors", [(1, 1, 0), (0, 0, 0), (1, -1, 1)], ids=str)
@pytest.mark.parametrize("batch_size", [16, 1000])
def test_a_wrong_gradient_is_no_success(factors, batch_size):
    scale = np.array(factors, float)
    right = SQUARES.function

    @cfunc
    def wrong(n, x, grad, row, user_data):
        f = right(n, x, grad, row, user_data)
        for j in range(n):
            grad[j] *= scale[j]
        return f

    assert not fit(LowLevelCallable(wrong.ctypes), batch_size=batch_size, epochs=None).success


def test_a_noisy_fun_is_found_out():
    def noisy(rng):
        def fun(x):
            shift = 0.1 * rng.normal(size=3)
            return bowl(x + shift)

        return fun

    python = noisy(np.random.default_rng(0))

    def fun(n, x, grad, row, user_data):
        f, (grad[0], grad[1], grad[2]) = python(np.array(x[:n]))
        return f

    res = descend(low_level(fun), maxiter=500)
    assert_same_run(res, descend(noisy(np.random.default_rng(0)), maxiter=500))
    assert_allclose(res.x, TARGET, atol=0.05)


def test_a_row_that_is_not_finite_is_no_success():
    data = ROWS.copy()
    data[500, 3] = np.inf
    assert fit(data=data, lr=0.1).status == 3


@cfunc
def reciprocal(n, x, grad, row, user_data):
    grad[0] = 100 - 1 / x[0] ** 2
    return 100 * x[0] + 1 / x[0]


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
def test_numbas_zero_after_an_exception_is_not_taken_for_a_minimum(method):
    res = descend(LowLevelCallable(reciprocal.ctypes), [9.0], bounds=[(0, 10)], method=method)
    assert res.success
    assert_allclose([*res.x, res.fun], [0.1, 20], rtol=1e-6)


def test_an_exception_at_the_start_is_raised():
    hook = sys.unraisablehook
    with pytest.raises(ZeroDivisionError):
        descend(LowLevelCallable(reciprocal.ctypes), [0.0])
    assert sys.unraisablehook is hook


def test_other_unraisable_exceptions_go_where_they_did(monkeypatch):
    class Faulty:
        def __del__(self):
            raise LookupError

    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_type))
    res = descend(BOWL, callback=lambda x: Faulty() and None)
    assert res.success
    assert seen == [LookupError] * res.nit


def test_runs_on_several_threads_keep_their_own_exceptions():
    hook, fun = sys.unraisablehook, LowLevelCallable(reciprocal.ctypes)
    with ThreadPoolExecutor(4) as pool:
        good = [pool.submit(fit, epochs=30) for _ in range(3)]
        bad = [pool.submit(descend, fun, [0.0]) for _ in range(20)]
    assert all(isinstance(run.exception(), ZeroDivisionError) for run in bad)
    for run in good:
        assert_same_run(run.result(), fit(epochs=30))
    assert sys.unraisablehook is hook


def test_the_gil_is_released():
    held = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))

    @cfunc
    def fun(n, x, grad, row, user_data):
        grad[0] = 1
        return np.nan if held() else x[0]

    for options in {}, {"data": ROWS}:
        assert descend(LowLevelCallable(fun.ctypes), lr=0.1, maxiter=30, **options).nit == 30


def test_ctrl_c_ends_an_evaluation_that_would_take_hours():
    interrupt = ctypes.CFUNCTYPE(None)(("PyErr_SetInterrupt", ctypes.pythonapi))

    @cfunc
    def slow(n, x, grad, row, user_data):
        if row[0] == 5:
            interrupt()
        f = 0.0
        for k in range(10**6):
            f = np.cos(f + k)
        return f

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as caught:
        descend(LowLevelCallable(slow.ctypes), data=np.arange(10**6), method="gd")
    signal.signal(signal.SIGINT, before)
    assert caught.value.result.nit == 0


KINDS = [{"lr": 0.05}, {}, {"batch_size": 1000, "epochs": None}, {"polish": True, "epochs": None}]


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_checkpoint_resumes_bit_for_bit(options, tmp_path):
    path = tmp_path / "run.npz"
    assert fit(checkpoint=path, callback=stop_at(5), **options).nit == 5
    assert_same_run(fit(checkpoint=path, resume=True, **options), fit(**options))


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_run_that_fun_interrupted_resumes(options):
    calls = iter(range(2500))

    def fun(*args):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return row_squares(*args)

    with pytest.raises(KeyboardInterrupt) as caught:
        fit(low_level(fun), **options)
    assert_same_run(fit(state=caught.value.result.state, **options), fit(**options), counts=False)


@pytest.mark.parametrize("jac", [None, True])
def test_through_scipy(jac):
    options = {"data": ROWS, "batch_size": 16, "epochs": 3, "rng": 0}
    method = fastopt.Adam()
    res = scipy.optimize.minimize(SQUARES, np.zeros(3), jac=jac, method=method, options=options)
    assert_same_run(res, fit())
