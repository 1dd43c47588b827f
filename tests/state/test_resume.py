"""A run that stops, for any reason, continues from its state bit for bit."""

import gc
import pickle
import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import qmc

import fastopt
from bench.problems.mgh import rosenbrock
from fastopt.objectives import Linear
from tests.problems import (
    KINDS,
    NAMES,
    RATES,
    TARGET,
    Spy,
    assert_same_run,
    bowl,
    descend,
    fit,
    gradient_of,
    regression,
    squares,
    stop_at,
    value_of,
)

X, Y = regression()
PIECES = [(X[k::5].copy(), Y[k::5].copy()) for k in range(5)]
ROWS = {"fun": squares, "data": (X, Y), "batch_size": 13}


class Unsized:
    def __iter__(self):
        return iter(PIECES)


def draw(rng):
    rows = rng.integers(50, size=8)
    return X[rows], Y[rows]


def quasi_random(rng):
    rows = (50 * qmc.Sobol(1, seed=rng).random(8)).astype(int).ravel()
    return X[rows], Y[rows]


def by_key(p):
    f, g = bowl(np.r_[p["a"], p["z"].real, p["z"].imag])
    return f, {"a": g[0], "z": g[1] + 1j * g[2]}


RUNS = {
    "exact": {"fun": rosenbrock(3).value_and_grad},
    "unpolished": {"fun": rosenbrock(3).value_and_grad, "polish": False},
    "converging": {
        "fun": lambda x: (8 * (x - 1) @ (x - 1), 16 * (x - 1)),
        "method": "sgd",
        "maxiter": 999,
    },
    "jac": {"fun": value_of(bowl), "jac": gradient_of(bowl), "schedule": "cosine"},
    "float32": {"fun": bowl, "x0": np.zeros(3, np.float32)},
    "dict": {"fun": by_key, "x0": {"a": np.float32(0), "z": 0j}, "l1": {"a": 0.1, "z": 0}},
    "bounded": {"fun": bowl, "bounds": [(0, 0.3)] * 3, "l1": 0.1, "clip_norm": 1, "maxiter": 40},
    "decaying": {"fun": bowl, "method": "adamw", "weight_decay": 0.1},
    "xtol": {"fun": bowl, "method": "sgd", "xtol": 0.02, "ftol": 0.01},
    "validated": {"fun": bowl, "validation": lambda x: abs(x[0] - 0.2), "patience": 9},
    "differences": {"fun": value_of(bowl), "jac": None, "maxiter": 8},
    "sharpening": {
        "fun": lambda x: (x[0] - 0.1) ** 2,
        "x0": [0],
        "jac": None,
        "method": "sgd",
        "maxiter": 40,
    },
    "complex step": {"fun": value_of(bowl), "jac": "cs", "maxiter": 8},
    "shuffle": ROWS,
    "random": {**ROWS, "sampling": "random", "schedule": "linear"},
    "sequential": {**ROWS, "sampling": "sequential"},
    "rows, differences": {**ROWS, "fun": value_of(squares), "jac": None, "maxiter": 8},
    "rows, tolerances": {**ROWS, "gtol": 0.1, "xtol": 1e-3, "ftol": 1e-3, "l1": 0.1},
    "plateau": {
        **ROWS,
        "schedule": fastopt.schedules.plateau(patience=1),
        "validation": lambda x: abs(x[0] - 0.1),
        "patience": 4,
    },
    "list": {"fun": squares, "batches": PIECES},
    "unsized": {"fun": squares, "batches": Unsized()},
    "function": {"fun": squares, "batches": draw},
    "spawning": {"fun": squares, "batches": lambda rng: draw(rng.spawn(2)[1])},
    "Sobol": {"fun": squares, "batches": quasi_random, "maxiter": 9},
}
EACH_RUN = pytest.mark.parametrize("name", RUNS)


def run(name, **options):
    return descend(**{"rng": 0, "maxiter": 24, **RUNS[name], **options})


def interrupt(name, kind=KeyboardInterrupt, **options):
    with pytest.raises(kind) as caught:
        run(name, **options)
    return caught.value.result


@RATES
@pytest.mark.parametrize("name", ["exact", "shuffle"])
@pytest.mark.parametrize("method", NAMES)
def test_every_method_resumes_twice_from_one_state(method, name, lr):
    options = {"method": method, "lr": lr and 1e-3, "maxiter": 24}
    whole, part = run(name, **options), run(name, callback=stop_at(17), **options)
    assert (part.nit, whole.nit) == (17, 24)
    for state in (part.state, part.state, pickle.loads(pickle.dumps(part)).state):
        assert_same_run(run(name, x0=np.ones(3), rng=5, state=state, **options), whole)


@RATES
@EACH_RUN
def test_a_run_may_stop_after_every_step(name, lr):
    whole, res = run(name, lr=lr), None
    for step in range(1, whole.nit + 1):
        res = run(name, lr=lr, state=res and res.state, callback=stop_at(step))
        assert (res.status, res.nit) == (99, step)
    assert_same_run(run(name, lr=lr, state=res.state), whole)


@RATES
@EACH_RUN
def test_a_finished_run_stays_finished(name, lr):
    whole = run(name, lr=lr)
    assert_same_run(run(name, lr=lr, state=whole.state), whole, counts=False)


@RATES
@EACH_RUN
def test_an_exception_at_any_evaluation_carries_a_state_that_resumes(name, lr):
    whole = run(name, lr=lr)
    for call in range(1, whole.nfev + 1):
        kind = (KeyboardInterrupt, ZeroDivisionError if lr else LookupError)[call % 2]
        fun = Spy(RUNS[name]["fun"], call, kind)
        part = interrupt(name, kind, fun=fun, lr=lr)
        assert len(fun.calls) == part.nfev == call
        assert not part.success
        assert_same_run(run(name, lr=lr, state=part.state), whole, counts=False)


@RATES
@pytest.mark.parametrize(
    ("name", "hook", "function"),
    [
        ("jac", "jac", gradient_of(bowl)),
        ("function", "batches", draw),
        *((name, "callback", id) for name in ("exact", "plateau")),
        *((name, "schedule", lambda step: 0.99**step) for name in ("exact", "function", "list")),
        *((name, "validation", RUNS[name]["validation"]) for name in ("validated", "plateau")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_so_does_one_in_any_other_function_of_the_users(name, hook, function, lr):
    spy = Spy(function)
    whole = run(name, lr=lr, **{hook: spy})
    for call in range(1, len(spy.calls) + 1):
        part = interrupt(name, lr=lr, **{hook: Spy(function, call)})
        res = run(name, lr=lr, state=part.state, **{hook: function})
        assert_same_run(res, whole, counts=False)


@contextmanager
def ctrl_c_at(moment):
    """Lists the places where Python would notice a signal in the loop, and sends one there."""
    places = []

    def watch(frame, event, arg):
        inside = frame.f_globals["__name__"].startswith("fastopt.")
        if inside and event in ("call", "c_return") and (places or frame.f_code.co_name == "_loop"):
            places.append((frame.f_code, frame.f_lineno))
            if len(places) == moment:
                signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # it would close an earlier run's generators, and Python ignores a signal there
    sys.setprofile(watch)
    try:
        yield places
    finally:
        sys.setprofile(None)
        gc.enable()
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("name", ["exact", "plateau", "list"])
def test_so_does_ctrl_c_at_any_moment(name):
    with ctrl_c_at(None) as places:
        whole = run(name, maxiter=22)
    end = next(k for k, (code, _) in enumerate(places) if code.co_name == "conclude")
    for moment in {place: k for k, place in enumerate(places[:end], 1)}.values():
        with ctrl_c_at(moment):
            part = interrupt(name, maxiter=22)
        assert_same_run(run(name, maxiter=22, state=part.state), whole, counts=False)


def test_the_result_on_an_exception_is_the_run_so_far():
    points = []
    part = interrupt("exact", fun=Spy(bowl, 20), callback=points.append)
    assert part.nit == len(points) == len(part.history.step)
    assert_array_equal(part.x, points[-1])
    assert part.fun == bowl(part.x)[0]


@pytest.mark.parametrize(
    ("name", "lr"),
    [
        *((name, None) for name in ("exact", "converging", "differences", "sharpening")),
        *((name, 0.02) for name in ("exact", "differences", "shuffle", "list", "function")),
    ],
)
def test_a_larger_budget_continues_a_run_without_decay(name, lr):
    whole = run(name, lr=lr)
    parts = [run(name, lr=lr, maxfev=calls) for calls in range(4, whole.nfev, 3)]
    parts += [run(name, lr=lr, maxiter=steps) for steps in range(0, whole.nit, 5)]
    for part in (*parts, run(name, lr=lr, maxtime=0)):
        assert_same_run(run(name, lr=lr, state=part.state), whole, counts=False)


@RATES
@pytest.mark.parametrize("name", ["exact", "differences", "shuffle", "function"])
def test_maxfev_spans_the_resumes(name, lr):
    options = {"lr": lr, "maxiter": None, "maxfev": 100, "schedule": "linear"}
    part = run(name, callback=stop_at(5), **options)
    assert_same_run(run(name, state=part.state, **options), run(name, **options))


@pytest.mark.parametrize("name", ["shuffle", "list", "function"])
def test_a_search_for_a_rate_that_maxfev_cut_short_is_taken_up_again(name):
    for calls in range(1, 16, 2):
        res = run(name, maxiter=200, state=run(name, maxfev=calls).state)
        assert_allclose(res.x, TARGET, atol=0.1)


def test_budgets_count_from_the_start_and_a_larger_one_stretches_the_decay():
    options = {"lr": 1e-3, "schedule": "linear"}
    part = fit(epochs=2, **options)
    assert fit(epochs=1, state=part.state, **options).nit == 14
    res = fit(epochs=5, state=part.state, **options)
    assert_allclose(res.history.lr[14:], 1e-3 * (1 - np.arange(14, 35) / 35))


def test_more_epochs_improve_a_finished_automatic_run():
    part = fit(epochs=1)
    res = fit(epochs=100, state=part.state)
    assert res.success
    assert_allclose(res.x, np.linalg.lstsq(X, Y)[0], atol=0.01)


@RATES
def test_an_iterator_goes_on_from_where_it_is(lr):
    stream = iter(PIECES * 4)
    part = run("list", lr=lr, batches=stream, callback=stop_at(17))
    res = run("list", lr=lr, batches=stream, state=part.state)
    assert res.nit == 20
    assert_array_equal(res.x, run("list", lr=lr, maxiter=20).x)


def test_a_noisy_fun_resumes_as_a_stochastic_run():
    def noisy(rng):
        return lambda x: (bowl(x)[0] + rng.normal(), bowl(x)[1] + rng.normal(size=3))

    fun = noisy(np.random.default_rng(0))
    part = descend(fun, maxiter=200, callback=stop_at(37))
    whole = descend(noisy(np.random.default_rng(0)), maxiter=200)
    assert_same_run(descend(fun, maxiter=200, state=part.state), whole)


@pytest.mark.parametrize("name", ["exact", "shuffle", "list", "function"])
@pytest.mark.parametrize("method", ["adam", "momentum"])
def test_a_new_rate_applies_from_the_next_step(name, method):
    options = {"method": method, "lr": 2.0**-10}
    part = run(name, callback=stop_at(9), **options)
    res = run(name, state=part.state, method=method, lr=2.0**-12)
    expected = run(name, schedule=lambda step: 1 if step < 9 else 0.25, **options)
    assert_same_run(res, expected, counts=False)


def test_so_it_does_to_a_step_that_awaited_its_evaluation():
    part = interrupt("jac", fun=Spy(value_of(bowl), 10), lr=0.1, schedule=None)
    res = run("jac", state=part.state, lr=0.01, schedule=None)
    expected = run("jac", lr=0.1, schedule=lambda step: 1 if step < part.nit else 0.1)
    assert_allclose(res.x, expected.x, rtol=1e-12)


def test_rates_by_key_may_part():
    options = {"l1": 0.1, "bounds": (-5, 5)}
    part = run("dict", lr=0.1, callback=stop_at(5), **options)
    res = run("dict", lr={"a": 0, "z": 0.1}, state=part.state, **options)
    assert res.x["a"] == part.x["a"]
    assert_allclose(res.x["z"], run("dict", lr=0.1, **options).x["z"])


@pytest.mark.parametrize("name", ["converging", "differences", "shuffle", "list", "decaying"])
@pytest.mark.parametrize(("first", "second"), [(None, 0.02), (0.02, None)])
def test_a_rate_may_be_given_or_left_out_from_then_on(name, first, second):
    part = run(name, lr=first, maxiter=900, callback=stop_at(3))
    res = run(name, lr=second, maxiter=900, state=part.state, return_all=True)
    assert_array_equal(res.allvecs[0], part.x)
    assert_allclose(res.x, run(name, lr=second, maxiter=900).x, rtol=0.1)


@KINDS
@pytest.mark.parametrize("end", [{}, {"xtol": 1e9}, {"validation": np.size, "patience": 1}])
def test_a_run_that_its_rate_ended_goes_on_at_a_lower_one(run, fun, end):
    def fenced(x, *batch):
        return fun(x, *batch) if abs(x).max() < 50 else (np.nan, x)

    part = run(fenced, method="sgd", lr=0.01 if end else 9, **end)
    res = run(fenced, method="sgd", lr=0.005, state=part.state, maxiter=part.nit + 99, **end)
    assert res.nit > part.nit
    assert end or res.fun < part.fun


@KINDS
@pytest.mark.parametrize("first_bad", [1, 12])
def test_a_run_that_nan_ended_goes_on_with_a_healthy_fun(run, fun, first_bad):
    sick = Spy(lambda *args: fun(*args) if len(sick.calls) < first_bad else (np.nan, TARGET))
    part = run(sick, maxiter=1000)
    assert part.status in (2, 3)
    res = run(state=part.state, maxiter=1000)
    assert res.success, res.message
    assert_allclose(res.x, TARGET, atol=0.1)


@pytest.mark.parametrize("name", ["exact", "shuffle", "validated", "plateau"])
def test_changing_a_result_leaves_its_state_alone(name):
    part = run(name, callback=stop_at(9))
    for array in (part.x, part.jac, *part.history.values()):
        array[:] = 0
    assert_same_run(run(name, state=part.state), run(name))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"method": "rmsprop"}, "method"),
        ({"betas": (0.8, 0.999)}, "beta|options"),
        ({"weight_decay": 0.1}, "weight_decay|options"),
        ({"x0": np.zeros((3, 1))}, "shape"),
        ({"x0": np.zeros(3, np.float32)}, "dtype"),
        ({"data": (X[:49], Y[:49])}, "row count"),
        ({"data": (X, Y + 1)}, "data"),
        ({"batch_size": 9}, "batch_size"),
        ({"sampling": "random"}, "sampling"),
        ({"state": fastopt.Optimizer(TARGET.copy(), lr=0.02).state}, "Optimizer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_state_of_another_problem_is_refused(change, words):
    state = run("shuffle", lr=0.02, maxiter=9).state
    with pytest.raises(ValueError, match=f"another problem.*({words})"):
        run("shuffle", **{"lr": 0.02, "state": state, **change})


@pytest.mark.parametrize(
    "change", [{"data": (-X, Y > 0)}, {"data": (X, Y < 0)}, {"fun": Linear("logistic", l2=1)}]
)
def test_so_is_one_whose_loss_at_a_zero_start_is_the_same(change):
    options = {"fun": Linear("logistic"), "data": (X, Y > 0)}
    state = fit(epochs=1, **options).state
    with pytest.raises(ValueError, match="another problem"):
        fit(state=state, **{**options, **change})


SINGLE_ROWS = {**ROWS, "fun": Linear("squared", 0.1), "method": "sgd", "batch_size": 1}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "pair",
    [
        (SINGLE_ROWS, {**SINGLE_ROWS, "data": (sparse.csr_array(X), Y)}),
        ({}, {"fun": value_of(bowl), "jac": None}),
        ({}, {"validation": lambda x: abs(x[0] - 0.1)}),
    ],
    ids=["storage", "jac", "validation"],
)
def test_a_run_set_up_differently_continues_rightly_or_is_refused(pair, order):
    first, second = ({"lr": 0.05, "rng": 0, "maxiter": 40, **more} for more in pair[::order])
    state = descend(callback=stop_at(1 if "validation" in second else 20), **first).state
    try:
        res = descend(state=state, **second)
    except ValueError as error:
        assert "another problem" in str(error)
    else:
        assert_allclose(res.x, descend(**second).x, rtol=1e-5)


@RATES
@pytest.mark.parametrize(
    "options",
    [
        {"fun": bowl, "polish": False, "maxfev": 40},
        {"fun": value_of(bowl), "jac": None, "maxfev": 60},
        {"fun": value_of(bowl), "jac": "spsa", "maxfev": 120},
        {**ROWS, "maxfev": 70},
        {**ROWS, "fun": value_of(squares), "jac": None, "maxfev": 120},
        {"fun": squares, "batches": draw, "maxfev": 70},
    ],
    ids=["exact", "differences", "spsa", "rows", "rows, differences", "function"],
)
def test_calls_that_are_made_again_after_ctrl_c_do_not_count_against_maxfev(options, lr):
    whole = descend(**options, lr=lr, rng=0)
    for call in range(1, whole.nfev + 1, 3):
        with pytest.raises(KeyboardInterrupt) as caught:
            descend(**{**options, "fun": Spy(options["fun"], call)}, lr=lr, rng=0)
        assert_same_run(descend(**options, lr=lr, rng=0, state=caught.value.result.state), whole)
