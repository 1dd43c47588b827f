"""Stochastic runs with no learning rate."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from fastopt.objectives import Linear
from tests.problems import NAMES, TARGET, Spy, bowl, descend, fit, regression, squares, value_of

X, Y = regression(2000, noise=1)
BEST = np.linalg.lstsq(X, Y)[0]
MEAN, SPREAD = np.array([3.0, -1.0]), np.array([0.5, 2.0])


def gap(w):
    """The share of the zero start's excess loss that is left at `w`."""
    return np.sum((X @ (w - BEST)) ** 2) / np.sum((X @ BEST) ** 2)


def train(fun=squares, **options):
    return fit(fun, **{"data": (X, Y), "batch_size": 50, "epochs": 20, **options})


@pytest.mark.parametrize(("x_unit", "f_unit"), [(1, 1), (1e3, 1e-6), (1e-3, 1e6)])
@pytest.mark.parametrize("method", NAMES)
def test_every_method_fits_a_regression_in_any_units(method, x_unit, f_unit):
    root = np.sqrt(f_unit)
    res = train(method=method, data=(X * root / x_unit, Y * root))
    assert res.success, res.message
    assert gap(res.x / x_unit) < 1e-4
    assert res.nfev <= 1.15 * res.nit


@pytest.mark.parametrize("method", NAMES)
def test_the_path_does_not_depend_on_the_units(method):
    res = train(method=method, x0=np.ones(3), epochs=2)
    other = train(method=method, x0=np.full(3, 2.0**12), data=(X / 2**20, Y / 2**8), epochs=2)
    assert_allclose(other.x / 2**12, res.x, rtol=1e-4)


VARIATIONS = {
    "offset": {"fun": lambda *args: (squares(*args)[0] + 1e6, squares(*args)[1])},
    "differences": {"fun": value_of(squares), "jac": None},
    "float32": {"x0": np.zeros(3, np.float32)},
    "tiny": {"x0": np.full(3, 1e-9)},
    "far": {"x0": np.full(3, 1e3)},
    "single": {"batch_size": 1, "epochs": 3},
    "large": {"batch_size": 1500, "epochs": None},
    "random": {"sampling": "random"},
    "ordered": {"sampling": "sequential"},
    "sorted": {"sampling": "sequential", "data": (X[np.argsort(Y)], np.sort(Y))},
    "cosine": {"schedule": "cosine"},
    "clip": {"clip_norm": 0.1},
}


@pytest.mark.parametrize("options", VARIATIONS.values(), ids=VARIATIONS)
def test_the_rate_suits_the_run(options):
    res = train(**options)
    assert res.success, res.message
    assert gap(res.x) < 1e-3


def test_bounds_hold_in_the_probes_too():
    fun = Spy(squares)
    res = train(fun, bounds=[(-1.5, 1.5)] * 3)
    assert res.success
    assert abs(fun.points).max() <= 1.5
    assert_allclose(res.x, optimize.lsq_linear(X, Y, (-1.5, 1.5)).x, atol=0.02)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_it_is_near_the_best_tuned_rate(loss):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(4000, 20)) * np.geomspace(0.05, 1, 20)
    counts = rng.poisson(np.exp(A @ rng.normal(size=20) / 2))
    data, model, w = (A, counts if loss == "poisson" else counts > 0), Linear(loss), np.zeros(20)
    least = optimize.minimize(model, w, data, jac=True, tol=1e-12).fun

    def excess(**options):
        runs = (descend(model, w, data=data, epochs=20, rng=k, **options) for k in range(3))
        return np.median([res.fun for res in runs]) - least

    tuned = min(excess(lr=lr, schedule="linear") for lr in (0.003, 0.01, 0.03, 0.1, 0.3))
    assert excess() < 10 * tuned


@pytest.mark.parametrize("method", ["adam", "sgd", "momentum"])
def test_a_blow_up_restarts_with_a_smaller_rate(method):
    def fun(x, scale):
        return scale.mean() * x[0] - np.log(x[0]), scale.mean() - 1 / x

    scales = np.random.default_rng(0).exponential(size=500)
    res = fit(fun, x0=[30.0], data=scales, method=method)
    assert res.success, res.message
    assert_allclose(res.x, 1 / scales.mean(), rtol=0.02)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_extreme_units_leave_a_finite_point(factor):
    res = train(lambda *args: [factor * part for part in squares(*args)], epochs=5)
    assert np.isfinite([res.fun, *res.x]).all()
    assert gap(res.x) < 1e-3 or not res.success


def test_a_row_of_nan_is_reported():
    res = train(data=(X, np.r_[Y[:-1], np.nan]))
    assert res.status == 3
    assert np.isfinite(res.x).all()


@pytest.mark.parametrize("method", ["adam", "sgd"])
def test_a_gradient_that_points_uphill_is_no_success(method):
    assert not train(lambda *args: (squares(*args)[0], -squares(*args)[1]), method=method).success


def divergence(p, noise):
    """A sampled KL divergence of one Gaussian from another, up to a constant."""
    step = np.exp(p["log_spread"]) * noise
    z = (p["mean"] + step - MEAN) / SPREAD
    grad = {"mean": (z / SPREAD).mean(0), "log_spread": (z / SPREAD * step).mean(0) - 1}
    return np.sum(z**2) / (2 * len(z)) - p["log_spread"].sum(), grad


def draw(rng):
    return rng.normal(size=(8, 2))


@pytest.mark.parametrize("method", ["adam", "sgd", "rmsprop"])
@pytest.mark.parametrize("noise", ["batches", "its own"])
def test_variational_inference(noise, method):
    rng, x0 = np.random.default_rng(0), {"mean": np.zeros(2), "log_spread": np.zeros(2)}
    if noise == "batches":
        res = descend(divergence, x0, method=method, batches=draw, rng=0, maxiter=2000)
    else:
        res = descend(lambda p: divergence(p, draw(rng)), x0, method=method, maxiter=2000)
    assert res.success
    assert "completed" in res.message
    assert_allclose(res.x["mean"], MEAN, atol=0.1)
    assert_allclose(np.exp(res.x["log_spread"]), SPREAD, rtol=0.05)
    assert res.fun == pytest.approx(1 - np.log(SPREAD).sum(), abs=0.1)


@pytest.mark.parametrize(
    ("in_value", "in_gradient", "jac"),
    [(0.1, 0.1, True), (0.1, 0, True), (0, 0.1, True), (1e-6, 1e-6, True), (1e-3, 0, None)],
)
@pytest.mark.parametrize("data", [None, np.zeros(4)], ids=["", "one batch"])
def test_a_noisy_fun_is_treated_as_stochastic(in_value, in_gradient, jac, data):
    rng = np.random.default_rng(0)

    def fun(x, *batch):
        f, g = bowl(x)
        f += in_value * rng.normal()
        return (f, g + in_gradient * rng.normal(size=3)) if jac else f

    res = descend(fun, jac=jac, data=data, maxiter=1000)
    # An exact gradient has no noise for its slope to be lost in.
    assert res.reason == ("budget" if jac and not in_gradient else "converged")
    assert_allclose(res.x, TARGET, atol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_pure_noise_is_never_called_divergence(seed):
    rng = np.random.default_rng(seed)
    res = descend(lambda x: (rng.normal(), rng.normal(size=3)), maxiter=500)
    assert res.reason == "converged"


@pytest.mark.parametrize("method", ["adam", "sgd", "momentum"])
def test_a_deep_relu_net_does_as_well_as_at_a_good_rate(method):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (1024, 2))
    x0 = [rng.normal(0, (2 / a) ** 0.5, (a, b)) for a, b in itertools.pairwise([2, *[24] * 4, 1])]

    def network(layers, inputs, y):
        hidden = [inputs]
        for W in layers[:-1]:
            hidden.append(np.maximum(hidden[-1] @ W, 0))
        r = hidden[-1] @ layers[-1] - y
        back, grads = r / len(y), []
        for W, h in zip(layers[::-1], hidden[::-1], strict=True):
            grads.append(h.T @ back)
            back = back @ W.T * (h > 0)
        return np.mean(r**2) / 2, grads[::-1]

    angle = np.arctan2(*inputs.T)
    data = inputs, (np.hypot(*inputs.T) * np.sin(4 * angle))[:, None]
    options = {"x0": x0, "data": data, "method": method, "batch_size": 32}
    rates = (0.003, 0.01, 0.03) if method == "adam" else (0.01, 0.03, 0.1)
    given = sorted(train(network, lr=lr, schedule="linear", **options).fun for lr in rates)
    assert np.median([train(network, rng=k, **options).fun for k in range(3)]) < given[1]


@pytest.mark.parametrize("seed", range(6))
def test_a_gradient_that_is_mostly_noise_still_gets_a_rate(seed):
    rng = np.random.default_rng(seed)
    res = train(lambda *args: (squares(*args)[0], squares(*args)[1] + 10 * rng.normal(size=3)))
    assert gap(res.x) < 0.15


@pytest.mark.parametrize("batch_size", [None, 32], ids=["exact", "stochastic"])
@pytest.mark.parametrize("seed", range(6))
def test_patience_outlasts_an_error_rate_that_is_slow_to_move(seed, batch_size):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=150)
    flowers = np.array([[5, 3.4, 1.5, 0.2, 1], [5.9, 2.8, 4.3, 1.3, 1], [6.6, 3, 5.6, 2, 1]])
    A = flowers[labels] + rng.normal(size=(150, 5)) * [0.5, 0.3, 0.4, 0.2, 0]

    def errors(w):
        return np.mean((A[110:] @ w).argmax(axis=1) != labels[110:])

    options = {"data": (A[:110], labels[:110]), "batch_size": batch_size, "rng": seed}
    res = descend(Linear("softmax"), np.zeros((5, 3)), validation=errors, patience=5, **options)
    assert res.success, res.message
    assert errors(res.x) < 0.15


def test_the_rate_cools_before_patience_stops_the_run():
    held = regression(500, noise=1, seed=1)
    options = {"validation": lambda w: squares(w, *held)[0], "patience": 5, "epochs": 200}
    res, given = train(**options), train(lr=0.01, **options)
    assert "Stopped early" in res.message
    assert res.history.lr[-1] < 0.07 * res.history.lr.max()
    assert given.history.lr[-1] == 0.01
