"""Gradients by finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, rosen, rosen_der

from fastopt import minimize
from tests.problems import TARGET, Spy, assert_same_run, bowl, fit, squares, value_of

ACCURACY = {None: 1e-5, False: 1e-5, "2-point": 1e-5, "3-point": 1e-8, "cs": 1e-13}
SCHEMES = pytest.mark.parametrize("scheme", [None, "3-point", "cs"])


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("scheme", ACCURACY)
def test_each_scheme_has_its_accuracy_in_any_units(scheme, unit):
    x = np.array([-1.2, 0.0, 0.7, 2.0])
    res = minimize(lambda v: rosen(v / unit), x * unit, jac=scheme, maxiter=0)
    assert_allclose(res.jac * unit, rosen_der(x), rtol=ACCURACY[scheme])


@pytest.mark.parametrize("scheme", ["2-point", "3-point", "cs"])
def test_diff_scheme_is_another_name_for_it(scheme):
    res = minimize(rosen, [-1.2, 1], diff_scheme=scheme, maxiter=20)
    assert_same_run(res, minimize(rosen, [-1.2, 1], jac=scheme, maxiter=20))


@SCHEMES
@pytest.mark.parametrize("lr", [0.05, None])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_run_converges_with_true_counts(dtype, lr, scheme):
    fun = Spy(lambda x: np.sum((x - TARGET.astype(dtype)) ** 2))
    res = minimize(fun, np.zeros(3, dtype), jac=scheme, lr=lr)
    assert res.success, res.message
    assert res.x.dtype == res.jac.dtype == dtype
    assert_allclose(res.x, TARGET, atol=2e-3 if dtype is np.float32 else 1e-4)
    assert res.nfev == len(fun.calls) >= 4 * res.njev > 0


@SCHEMES
@pytest.mark.parametrize(
    ("low", "high"),
    [(0, 2), ([0, -1, 1], [0.5, 0, 1]), (0.5, 0.5 + 1e-9), (-9, 9)],
    ids=["box", "one-fixed", "narrow", "start-in-a-corner"],
)
def test_differences_stay_inside_the_bounds(low, high, scheme):
    fun = Spy(value_of(bowl))
    res = minimize(fun, [-9, 9, 9], jac=scheme, bounds=Bounds(low, high))
    assert ((fun.points.real >= low) & (fun.points.real <= high)).all()
    assert res.success, res.message
    assert_allclose(res.x, np.clip(TARGET, low, high), atol=1e-4)


@SCHEMES
def test_differences_use_one_batch_at_a_time(scheme):
    options = {"method": "sgd", "lr": 0.1, "epochs": 3}
    res, expected = fit(value_of(squares), jac=scheme, **options), fit(**options)
    assert_allclose([*res.x, *res.jac], [*expected.x, *expected.jac], atol=ACCURACY[scheme])


@pytest.mark.parametrize("scheme", [None, "3-point"])
def test_differences_follow_a_dict_with_complex_entries(scheme):
    def fun(p):
        return np.sum((p["W"] - np.eye(2)) ** 2) + abs(p["z"][0] - (1 - 2j)) ** 2

    res = minimize(fun, {"W": np.zeros((2, 2)), "z": 0j}, jac=scheme)
    assert res.success
    assert_allclose(res.x["W"], np.eye(2), atol=1e-4)
    assert_allclose(res.x["z"], [1 - 2j], atol=1e-4)


@pytest.mark.parametrize(
    ("x0", "words"), [([1j], "real parameters"), ([1.0], "imaginary part")], ids=["x0", "fun"]
)
def test_the_complex_step_says_when_it_cannot_work(x0, words):
    with pytest.raises((TypeError, ValueError), match=words):
        minimize(lambda x: abs(x[0]), x0, jac="cs")


@SCHEMES
def test_fun_may_overwrite_its_argument(scheme):
    def careless(x):
        x -= TARGET
        return np.sum(x * x)

    res = minimize(careless, np.zeros(3), jac=scheme)
    assert_array_equal(res.x, minimize(lambda x: careless(x.copy()), np.zeros(3), jac=scheme).x)


@SCHEMES
def test_maxfev_counts_every_call(scheme):
    for maxfev in range(7, 120, 3):
        fun = Spy(value_of(bowl))
        res = minimize(fun, np.zeros(3), jac=scheme, maxfev=maxfev)
        assert res.nfev == len(fun.calls) <= maxfev
        assert res.fun == bowl(res.x)[0]


def test_a_maxfev_below_one_gradient_is_refused():
    with pytest.raises(ValueError, match=r"maxfev=3.*4 calls"):
        minimize(rosen, np.zeros(3), maxfev=3)
