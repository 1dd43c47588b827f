"""The forms that `minimize` takes for x0, gradients, bounds, callbacks and options."""

import copy
import typing
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.optimize import Bounds

import fastopt
from fastopt._input.options import Options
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
    refused,
    stop_at,
    value_of,
)

Layer = namedtuple("Layer", "W b")
W, B = np.arange(6.0).reshape(2, 3), np.array([-1.0, 4.0])


def tree_map(function, tree):
    if isinstance(tree, dict):
        return {key: tree_map(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))([tree_map(function, item) for item in tree])
    return function(tree)


def outline(tree):
    return repr(tree_map(lambda leaf: f"{type(leaf).__name__} {leaf.dtype} {leaf.shape}", tree))


def flat(tree):
    leaves = []
    tree_map(lambda leaf: leaves.append(np.ravel(leaf)), tree)
    return np.concatenate(leaves)


def towards_two(x):
    return np.sum(abs(flat(x) - 2) ** 2) / 2, tree_map(lambda leaf: leaf - 2, x)


@RATES
@pytest.mark.parametrize(
    ("x0", "seen"),
    [
        (3, np.array([3.0])),
        (np.float32(3), np.float32([3])),
        (np.array(3.0), np.array([3.0])),
        (1 + 1j, np.array([1 + 1j])),
        ([-1, 4.0], B),
        ((-1, 4), B),
        (range(2), np.array([0.0, 1.0])),
        ([np.float64(-1), np.float64(4)], B),
        (pd.Series(B, index=[1, 0]), B),
        (W.tolist(), W),
        (W.astype(np.int32), W),
        (W.astype(">f8"), W),
        (np.asfortranarray(W), W),
        (W[:, ::-2], W[:, ::-2]),
        (np.broadcast_to(1.0, (2, 1, 2)), np.ones((2, 1, 2))),
        *((x0, x0) for x0 in (W.astype("f4"), W * 1j, (W * 1j).astype("c8"))),
        *((x0, x0) for x0 in ([W, B], (W, B), [B, B + 1], Layer(W, B), {"W": W, "b": B})),
        ({"b": [-1, 4], "scale": 3}, {"b": B, "scale": np.array([3.0])}),
        *(({"z": W.astype("f4"), "a": [B * 1j, (B, np.ones(0))]},) * 2,),
    ],
    ids=lambda x: type(x).__name__,
)
def test_everything_sees_the_form_of_x0(x0, seen, lr):
    before = copy.deepcopy(x0)
    fun, jac, callback = Spy(value_of(towards_two)), Spy(gradient_of(towards_two)), Spy(id)
    res = fastopt.minimize(fun, x0, jac=jac, callback=callback, lr=lr, return_all=True)
    shown = [spy.calls[k][0] for spy in (fun, jac, callback) for k in (0, -1)]
    assert {outline(x) for x in (*shown, res.x, res.jac, res.allvecs[1])} == {outline(seen)}
    assert_equal(fun.calls[0][0], seen)
    assert res.success, res.message
    assert_allclose(flat(res.x), 2, atol=2e-3)
    assert_equal(np.array(x0) if isinstance(x0, pd.Series) else x0, before)


def test_complex_parts_are_separate_parameters():
    def on_parts(v):
        return np.sum(v**4) / 4, v**3

    def on_complex(z):
        f, g = on_parts(z.view(float))
        return f, g.view(complex)

    z0 = np.array([1 + 2j, -3 + 0.5j])
    whole = descend(on_complex, z0, lr=0.1, maxiter=20)
    assert_array_equal(whole.x.view(float), descend(on_parts, z0.view(float), lr=0.1, maxiter=20).x)


def test_a_gradient_dict_pairs_by_key():
    def fun(p):
        f, g = bowl(np.r_[p["a"], p["b"], p["c"]])
        return f, {"c": g[2], "a": g[0], "b": g[1]}

    assert_allclose(flat(descend(fun, dict.fromkeys("abc", 0.0)).x), TARGET, atol=1e-4)


def test_a_number_among_arrays_of_numbers_stays_apart():
    res = descend(towards_two, [W, 0.5])
    assert [leaf.shape for leaf in res.x] == [(2, 3), (1,)]


def read_only(array):
    array.flags.writeable = False
    return array


DISGUISES = {
    "strided": lambda g: np.repeat(g, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda g: g.astype(">f8"),
    "list": np.ndarray.tolist,
    "float32": lambda g: g.astype(np.float32),
    "longdouble": lambda g: g.astype(np.longdouble),
    "column": lambda g: g[..., None],
    "frame": pd.DataFrame,
}


@RATES
@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_an_unusual_gradient_acts_like_a_clean_one_and_is_not_written_to(disguise, lr):
    given = []

    def clean(x):
        return ((x - 2) ** 3).astype(np.float32).astype(float)

    def jac(x):
        given.append((disguise(clean(x)), clean(x)))
        return given[-1][0]

    def run(jac):
        return descend(lambda x: np.sum((x - 2) ** 4) / 4, W, jac=jac, lr=lr, maxiter=30, l1=0.01)

    assert_same_run(run(jac), run(clean))
    for kept, original in given:
        assert_array_equal(np.reshape(kept, W.shape), original)


@pytest.mark.parametrize(
    ("x0", "gradient", "words"),
    [
        (np.ones(3), np.ones(1), r"\(1,\).*\(3,\)"),
        (np.ones(3), np.ones((3, 3)), r"\(3, 3\).*\(3,\)"),
        (np.ones(3), 1.0, r"\(\).*\(3,\)"),
        (W, W.T, r"\(3, 2\).*\(2, 3\)"),
        (np.ones(3), None, "gradient.*None"),
        (np.ones(3), np.ones(3) * 1j, "complex"),
        ({"W": W, "b": B}, {"W": W}, "'b'"),
        ({"W": W, "b": B}, {"W": W, "b": B, "c": B}, "'c'"),
        ({"W": W, "b": B}, {"W": W, "b": W}, r"'b'.*\(2, 3\).*\(2,\)"),
        ({"W": W, "b": B}, [W, B], "dict"),
        ([W, B], [W], "2 arrays"),
    ],
)
def test_a_gradient_of_the_wrong_form_is_named(x0, gradient, words):
    with pytest.raises((TypeError, ValueError), match=words):
        descend(lambda x: (1.0, gradient), x0)


@RATES
@pytest.mark.parametrize("method", ["sgd", "adam"])
def test_jac_may_return_x_itself_or_reuse_a_buffer(method, lr):
    buffer = np.empty(3)

    def run(jac):
        return descend(lambda x: x @ x / 2, TARGET, jac=jac, method=method, lr=lr, maxiter=60)

    expected = run(np.copy)
    for jac in (lambda x: x, lambda x: x[:], lambda x: np.positive(x, out=buffer)):
        res = run(jac)
        buffer[:] = np.nan
        assert_same_run(res, expected)


@RATES
@KINDS
@pytest.mark.parametrize("overwrites", [False, True])
def test_user_code_may_keep_or_overwrite_x(run, fun, overwrites, lr):
    kept = []

    def careless(function):
        def wrapper(x, *batch):
            answer = function(x, *batch)
            if overwrites:
                x[:] = np.nan
            else:
                kept.append((x[1:], x[1:].copy()))
            return answer

        return wrapper

    def go(wrap):
        hooks = {"callback": wrap(np.sum), "validation": wrap(value_of(bowl))}
        return run(wrap(value_of(fun)), jac=wrap(gradient_of(fun)), lr=lr, maxiter=40, **hooks)

    assert_same_run(go(careless), go(lambda function: function))
    for now, then in kept:
        assert_array_equal(now, then)


@pytest.mark.parametrize("wrap", [np.array, np.atleast_1d, np.atleast_2d, lambda f: [f]])
def test_fun_may_return_one_number_in_an_array(wrap):
    res = descend(lambda x: wrap(bowl(x)[0]), jac=gradient_of(bowl))
    assert isinstance(res.fun, float)
    assert_same_run(res, descend(value_of(bowl), jac=gradient_of(bowl)))


@pytest.mark.parametrize(
    ("fun", "jac", "words"),
    [
        (bowl, None, "jac=True"),
        (bowl, gradient_of(bowl), "jac=True"),
        (value_of(bowl), True, "pair"),
        (gradient_of(bowl), None, r"one number.*\(3,\)"),
        (lambda x: None, None, "fun.*None"),
        (lambda x: 1j, None, "real"),
    ],
)
def test_a_wrong_return_value_is_explained(fun, jac, words):
    with pytest.raises((TypeError, ValueError), match=words):
        descend(fun, jac=jac)


@pytest.mark.parametrize("args", [(TARGET,), TARGET])
def test_args_reach_fun_and_jac(args):
    res = fastopt.minimize(lambda x, c: (x - c) @ (x - c) / 2, np.zeros(3), args, jac=np.subtract)
    assert_allclose(res.x, TARGET, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"learning_rate": 0.1}, "learning_rate.*'lr'"),
        ({"options": {"maxitre": 5}}, "maxitre.*'maxiter'"),
        ({"method": "adma"}, "adma.*'adam'"),
        ({"method": "SLSQQ"}, "SLSQQ"),
        ({"method": fastopt.Adam}, r"Adam\(\)"),
        ({"momentum": 0.9}, "Adam.*momentum"),
        ({"betas": (1, 0.9)}, "betas"),
        ({"lr": -1}, "lr"),
        ({"lr": np.nan}, "lr"),
        ({"lr": "0.1"}, "lr"),
        ({"lr": 0.1, "options": {"lr": 0.2}}, "lr"),
        ({"lr": {"W": 0.1}}, "lr.*dict"),
        ({"epochs": 3}, "epochs.*data"),
        ({"batch_size": 3}, "batch_size.*data"),
        ({"patience": 3}, "patience.*validation"),
        ({"resume": True}, "resume.*checkpoint"),
        ({"maxiter": 2.5}, "maxiter"),
        ({"maxiter": -1}, "maxiter"),
        ({"maxfev": 0}, "maxfev"),
        ({"maxtime": -1}, "maxtime"),
        ({"tol": -1}, "tol"),
        ({"l1": -1}, "l1"),
        ({"clip_norm": 0}, "clip_norm"),
        ({"threads": 0}, "threads"),
        ({"rng": "seed"}, "rng"),
        ({"schedule": "cosin"}, "cosin.*'cosine'"),
        ({"jac": "2point"}, "2point.*'2-point'"),
        ({"callback": 3}, "callback"),
        ({"state": {}}, "state"),
        ({"constraints": {"type": "eq"}}, "constraints"),
        ({"x0": [0, np.nan, 0]}, "x0.*NaN"),
        ({"x0": {"W": W, "b": [np.inf]}}, "x0.*'b'"),
        ({"x0": []}, "x0.*empty"),
        ({"x0": None}, "x0"),
        ({"x0": ["a"]}, "x0"),
        ({"x0": [[1, 2], [3]]}, "x0"),
        ({"bounds": [(0, 1)] * 2}, "bounds.*2.*3"),
        ({"bounds": [(0, 1), (1, 0), (0, 1)]}, "bounds.*entry 1"),
        ({"bounds": [(0, np.nan)] * 3}, "bounds"),
        ({"bounds": ([0, 0, 0], [1, 1, 1])}, "bounds.*pairs"),
        ({"bounds": [(0, 1), (0, 1), (0,)]}, "bounds"),
        ({"bounds": 1}, "bounds"),
        ({"x0": {"W": W}, "bounds": {"w": (0, 1)}}, "bounds.*'w'"),
    ],
    ids=str,
)
def test_a_bad_argument_is_named_before_fun_is_called(options, words):
    with refused(words) as fun:
        descend(fun, **options)


def test_options_travel_as_keywords_or_in_a_dict_and_override_the_instance():
    options = {"lr": 0.1, "betas": (0.5, 0.9), "maxiter": 9}
    expected = descend(method=fastopt.Adam(lr=0.1, betas=(0.5, 0.9)), maxiter=9)
    assert_same_run(descend(**options), expected)
    assert_same_run(descend(method="ADAM", options=options), expected)
    assert_same_run(descend(method=fastopt.Adam(lr=5, betas=(0, 0)), options=options), expected)
    assert options == {"lr": 0.1, "betas": (0.5, 0.9), "maxiter": 9}


def test_editors_and_help_show_every_option():
    assert typing.get_args(typing.get_type_hints(fastopt.minimize)["more"]) == (Options,)
    assert [name for name in Options.__annotations__ if name not in fastopt.minimize.__doc__] == []


@pytest.mark.parametrize("method", NAMES)
def test_with_a_rate_the_steps_are_those_of_optimizer(method):
    x = np.zeros(3)
    optimizer = fastopt.Optimizer(x, method, lr=0.01, weight_decay=0.1)
    for _ in range(40):
        optimizer.step(bowl(x)[1])
    assert_array_equal(descend(method=method, lr=0.01, weight_decay=0.1, maxiter=40).x, x)


LOW, HIGH = np.array([-np.inf, -1, -5]), np.array([0.5, np.inf, 5])


@RATES
@pytest.mark.parametrize(
    "bounds",
    [
        [(None, 0.5), (-1, None), (-5, 5)],
        np.column_stack([LOW, HIGH]),
        Bounds(LOW, HIGH),
        lambda: zip(LOW, HIGH, strict=True),
    ],
    ids=["pairs", "array", "Bounds", "zip"],
)
def test_bounds_hold_at_every_evaluation_and_clip_the_start(bounds, lr):
    fun = Spy(bowl)
    res = descend(fun, [9, 0, -9], bounds=bounds() if callable(bounds) else bounds, lr=lr)
    assert_array_equal(fun.points[0], [0.5, 0, -5])
    assert ((fun.points >= LOW) & (fun.points <= HIGH)).all()
    assert res.success
    assert_allclose(res.x, [0.5, -1, 3], atol=1e-3)


@pytest.mark.parametrize(
    ("x0", "bounds", "expected"),
    [
        (W, Bounds(0, 1), [1] * 6),
        (W, Bounds(W, 9), [2, 2, 2, 3, 4, 5]),
        (np.asfortranarray(W), [(low, None) for low in range(6)], [2, 2, 2, 3, 4, 5]),
        ([W, B], [(None, None)] * 6 + [(3, 4), (0, 0)], [2] * 6 + [3, 0]),
        ({"b": B, "W": W}, [(3, 4), (0, 0)] + [(None, None)] * 6, [3, 0] + [2] * 6),
        ({"W": W, "b": B}, {"b": (3, None)}, [2] * 6 + [3, 3]),
        ({"W": W, "b": B}, {"b": [(3, 4), (0, 1)], "W": Bounds(0, 1)}, [1] * 6 + [3, 1]),
        (B, [(1, 1), (5, 5)], [1, 5]),
    ],
)
def test_bounds_follow_the_flattened_order_or_the_keys(x0, bounds, expected):
    res = descend(towards_two, x0, bounds=bounds)
    assert res.success
    assert_allclose(flat(res.x), expected, atol=1e-3)


def test_float32_stays_inside_bounds_that_it_cannot_represent():
    fun = Spy(bowl)
    descend(fun, np.zeros(3, np.float32), bounds=Bounds(-0.1, 0.1))
    assert 0.0999 < abs(fun.points.astype(float)).max() <= 0.1


@RATES
@KINDS
def test_both_callback_forms_follow_each_step(run, fun, lr):
    points, reports = [], []
    res = run(lr=lr, maxiter=12, callback=points.append, return_all=True)
    run(lr=lr, maxiter=12, callback=lambda intermediate_result: reports.append(intermediate_result))
    assert [report.nit for report in reports] == list(range(1, 13))
    assert_array_equal(points, [report.x for report in reports])
    assert_array_equal(res.allvecs, [np.zeros(3), *points])
    assert_array_equal(points[-1], res.x)
    assert_array_equal([report.fun for report in reports], res.history.fun)
    assert_same_run(res, run(lr=lr, maxiter=12))
    if fun is bowl:
        assert [report.fun for report in reports] == [bowl(x)[0] for x in points]
    else:
        assert [report.epoch for report in reports] == [step // 7 for step in range(1, 13)]


@RATES
@KINDS
def test_stop_iteration_ends_the_run(run, fun, lr):
    for callback in (stop_at(5), Spy(id, 5, StopIteration)):
        res = run(lr=lr, callback=callback)
        assert (res.status, res.success, res.nit) == (99, False, 5)


def test_disp_shows_a_bar_and_a_summary_and_is_off_by_default(capsys):
    quiet = fit(epochs=3)
    assert capsys.readouterr() == ("", "")
    assert "allvecs" not in quiet
    assert_same_run(fit(epochs=3, disp=True), quiet)
    out, err = capsys.readouterr()
    assert "21/21" in err
    assert quiet.message in out
