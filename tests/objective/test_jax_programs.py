"""A second call reuses a compiled program only if it is the same."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastopt

jax = pytest.importorskip("jax")
programs = pytest.importorskip("fastopt._objective.libraries.jax_programs")
STATE = {}


def shifted_rule(x):
    """Its derivative alone reads the state."""
    square = jax.custom_jvp(lambda x: x**2)
    square.defjvp(lambda x, t: (x[0] ** 2, 2 * (x[0] - STATE["centre"]) * t[0]))
    return square(x).sum()


def called_back(x):
    centre = STATE["centre"]
    shape = jax.ShapeDtypeStruct((), np.float32)
    return ((x - jax.pure_callback(lambda: np.float32(centre), shape)) ** 2).sum()


def in_a_branch(x):
    centres = np.full(2, STATE["centre"], np.float32)
    return jax.jit(lambda x: jax.lax.cond(x[0] < 9, lambda: (x - centres) ** 2, lambda: x))(x).sum()


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: ((x - STATE["centre"]) ** 2).sum(),
        lambda x: ((x - np.full(2, STATE["centre"], np.float32)) ** 2).sum(),
        shifted_rule,
        called_back,
        in_a_branch,
    ],
)
def test_a_later_call_follows_what_has_changed(fun):
    for STATE["centre"] in 1.0, 3.0, 3.0000005:
        res = fastopt.minimize(fun, np.zeros(2), jac="jax", method="gd", lr=0.5, maxiter=1)
        assert_allclose(res.x, np.float32(STATE["centre"]), rtol=2e-8)


def test_the_same_program_is_compiled_once_whatever_its_data():
    def fit(y):
        return fastopt.minimize(lambda x: ((x - y) ** 2).sum(), np.zeros(3), jac="jax").x

    fit(np.ones(3, np.float32))
    misses = programs._kept.cache_info().misses
    assert_allclose(fit(np.float32([1, 2, 3])), [1, 2, 3], rtol=1e-4)
    assert programs._kept.cache_info().misses == misses


def test_a_repeated_call_traces_fun_once_and_follows_its_arguments():
    traces = []

    def fun(p, y):
        traces.append(None)
        return ((p["a"] - y) ** 2).sum() + (p["b"] ** 2).sum()

    for centre in 1.0, 2.0, 3.0:
        traces.clear()
        res = fastopt.minimize(fun, {"a": np.zeros(3), "b": 1.0}, np.full(3, centre), jac="jax")
        assert_allclose(res.x["a"], centre, rtol=1e-4)
    assert len(traces) == 1


def test_a_later_call_follows_an_array_that_changed_in_place():
    centres = np.zeros(9, np.float32)
    for centres[4] in 1, 2, 1:
        res = fastopt.minimize(lambda x: ((x - centres) ** 2).sum(), np.ones(9), jac="jax")
        assert_allclose(res.x, centres, atol=1e-4)


def test_the_same_equations_on_leaves_in_another_order_are_another_program():
    for x0 in {"a": 0.0, "b": 0.0}, {"b": 0.0, "a": 0.0}:
        res = fastopt.minimize(lambda p: (p["a"] - 1) ** 2 + (p["b"] - 2) ** 2, x0, jac="jax")
        assert_allclose([res.x["a"], res.x["b"]], [[1], [2]], rtol=1e-4)


@pytest.mark.parametrize("size", range(100, 116))
def test_no_program_keeps_an_array_of_an_earlier_call(size):
    def fit(y):
        return fastopt.minimize(lambda x: ((x - y) ** 2).sum(), np.zeros(size), jac="jax").x

    fit(y := np.ones(size, np.float32))
    y[:] = 5
    assert_allclose(fit(np.ones(size, np.float32)), 1, rtol=1e-4)
    gone = weakref.ref(y)
    del y
    gc.collect()
    assert gone() is None


@pytest.mark.filterwarnings("ignore:From call")
def test_a_fun_that_changes_spoils_no_other():
    centres = itertools.chain([1.5, 1.5], itertools.repeat(7.0))
    fastopt.minimize(lambda x: ((x - next(centres)) ** 2).sum(), np.zeros(2), jac="jax", maxiter=5)
    res = fastopt.minimize(lambda x: ((x - 1.5) ** 2).sum(), np.zeros(2), jac="jax")
    assert_allclose(res.x, 1.5, rtol=1e-4)


def test_a_fun_that_was_steady_only_by_chance_is_found_out():
    def fit(centres):
        return fastopt.minimize(lambda x: ((x - next(centres)) ** 2).sum(), 0, jac="jax", maxiter=9)

    for centre in 2.25, 4.25:
        fit(itertools.repeat(centre))
    with pytest.warns(UserWarning, match="Python state"):
        for _ in range(programs.RECHECKED):
            fit(itertools.cycle([2.25, 4.25]))
    assert not programs.steady


@jax.custom_vjp
def scaled_backwards(x):
    return x


scaled_backwards.defvjp(lambda x: (x, None), lambda _, g: (g * STATE["factor"],))


def add_square(total, x):
    return total + scaled_backwards(x) ** 2, None


def test_a_backward_rule_inside_a_loop_is_followed():
    def fun(x):
        return jax.lax.scan(add_square, 0.0, x)[0]

    for STATE["factor"] in 1, 1, 2:
        res = fastopt.minimize(fun, np.ones(2), jac="jax", method="gd", lr=0.1, maxiter=1, gtol=0)
        assert_allclose(res.x, 1 - 0.2 * STATE["factor"], rtol=1e-6)


def test_mixed_precisions_need_no_promotion():
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        x0 = {"a": np.zeros(2, np.float32), "b": np.zeros(2)}
        res = fastopt.minimize(
            lambda p: ((p["a"].astype(float) - 1) ** 2 + (p["b"] - 2) ** 2).sum(), x0, jac="jax"
        )
    assert_allclose([res.x["a"], res.x["b"]], [[1, 1], [2, 2]], rtol=1e-4)
