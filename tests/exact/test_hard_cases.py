"""Problems on which a looser test would claim success, or a simpler control would lose its way."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastopt import minimize
from fastopt.objectives import Linear
from tests.problems import regression, squares


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_large_variable_does_not_hide_many_small_ones(dtype):
    size = np.r_[1e7, np.full(29, 1e-3)].astype(dtype)
    x0 = 2 * size
    x0[0] = size[0]
    res = minimize(lambda x: (((x / size - 1) ** 2).sum(), 2 * (x / size - 1) / size), x0, jac=True)
    assert res.success
    assert_allclose(res.x, size, rtol=1e-4)


def test_a_start_that_is_close_only_relative_to_x_is_not_the_end():
    res = minimize(lambda x: ((x[0] - 1.7e9) ** 2, 2 * (x - 1.7e9)), 1.7e9 + 1, jac=True)
    assert res.success
    assert res.fun < 1e-6


@pytest.mark.parametrize(("centre", "width"), [(5000, 0.1), (1.7e9, 5), (2460000.5, 0.002)])
@pytest.mark.parametrize("polish", [True, False])
def test_differences_resolve_a_narrow_peak_or_claim_nothing(centre, width, polish):
    t = centre + width * np.linspace(-6, 6, 200)

    def peak(p):
        return p[0] * np.exp(-0.5 * ((t - p[1]) / p[2]) ** 2)

    y = peak([3, centre, width]) + 0.01 * np.random.default_rng(0).normal(size=200)
    x0 = [2, centre + width / 2, 1.5 * width]
    res = minimize(lambda p: ((peak(p) - y) ** 2).sum(), x0, maxiter=1500, polish=polish)
    right = res.fun <= ((peak([3, centre, width]) - y) ** 2).sum()
    assert res.reason in ["converged"] * int(right) + ["stalled"] * (not polish)


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (lambda x: (x[0] - 1) ** 2 + (x[1] / 1e12 - 1) ** 2, [0, 0]),
        (lambda x: (x[0] * x[1] * x[2] - 1) ** 2 + (x[3] - 1) ** 2, [0, 0, 0, 0]),
        (lambda x: (x[0] - 1) ** 2 + (np.exp(-x[1]) - 0.5) ** 2, [0, 1e4]),
    ],
)
def test_a_plateau_in_some_variables_is_no_minimum(fun, x0):
    res = minimize(fun, x0)
    assert res.reason == ("converged" if res.fun < 1e-8 else "plateau")


def test_a_gradient_of_zero_on_every_batch_is_no_minimum():
    res = minimize(
        lambda w, X, y: (squares(w, X, y)[0], 0 * w), np.zeros(3), jac=True, data=regression()
    )
    assert res.status == 2


@pytest.mark.parametrize("epochs", [1, 20])
def test_easier_batches_coming_later_are_no_progress(epochs):
    X, y = regression()
    order = np.argsort(-abs(y))
    batches = [(X[rows], y[rows]) for rows in np.split(order[:100], 25)]
    res = minimize(squares, np.zeros(3), jac=True, batches=batches, epochs=epochs, lr=1e-12)
    assert res.reason == "budget"


@pytest.mark.parametrize("offset", [0, 1e6])
def test_an_offset_changes_no_verdict(offset):
    def shifted(w, X, y):
        f, g = squares(w, X, y)
        return f + offset, g

    options = {"data": regression(2000), "epochs": 10, "lr": 0.003, "rng": 0}
    assert minimize(shifted, np.zeros(3), jac=True, **options).reason == "budget"
    res = minimize(
        lambda x: (x @ x + offset, 2 * x), 1.0, method="gd", jac=True, lr=1.1, maxiter=20
    )
    assert res.status == 3


def test_the_gradient_of_the_sum_with_the_mean_loss_still_finds_a_rate():
    def summed(w, X, y):
        f, g = squares(w, X, y)
        return f, g * len(y)

    X, y = regression()
    res = minimize(summed, np.zeros(3), jac=True, data=(X[:96], y[:96]), batch_size=16, rng=0)
    assert_allclose(res.x, np.linalg.lstsq(X[:96], y[:96], rcond=None)[0], atol=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_outliers_do_not_collapse_the_rate(seed):
    rng = np.random.default_rng(103)
    X = rng.normal(size=(5000, 20))
    data, huber = (X, X @ rng.normal(size=20) + rng.standard_cauchy(5000)), Linear("huber")
    best = minimize(huber, np.zeros(20), data=data, batch_size=5000)
    assert minimize(huber, np.zeros(20), data=data, rng=seed).fun < best.fun + 1e-2


def test_a_stream_of_unknown_length_follows_a_shift():
    rng = np.random.default_rng(0)
    stream = (rng.normal(5 if step < 2000 else -5, 1, size=2) for step in range(6000))
    res = minimize(
        lambda x, z: (((x - z) ** 2).sum(), 2 * (x - z)), [0, 0], jac=True, batches=stream
    )
    assert_allclose(res.x, -5, atol=0.5)


def test_an_endless_iterable_is_not_counted_for_ever():
    class Endless:
        def __iter__(self):
            return itertools.repeat(np.ones(2))

    res = minimize(
        lambda x, z: (((x - z) ** 2).sum(), 2 * (x - z)),
        [0, 0],
        jac=True,
        batches=Endless(),
        validation=lambda x: x @ x,
        maxiter=50,
    )
    assert res.nit == 50


def test_a_validation_that_is_never_finite_is_no_success():
    res = minimize(lambda x: (x @ x, 2 * x), 1.0, jac=True, validation=lambda x: np.nan)
    assert res.status == 3
