"""What keeps the automatic rate from collapsing, from blowing up and from creeping."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit, softmax

from tests.problems import Spy, assert_same_run, descend


@pytest.mark.parametrize("seed", range(2))
def test_the_noise_of_the_steps_is_no_blow_up_where_there_is_little_to_gain(seed):
    players, rng = 1000, np.random.default_rng(0)
    skill, activity = rng.normal(0, 1.5, players), 1 / np.arange(1, players + 1)
    a, b = rng.choice(players, (2, 100_000), p=activity / activity.sum())
    matched = (a != b) & (abs(skill[a] - skill[b]) < 0.5)
    a, b = a[matched], b[matched]
    games = tuple(np.where(rng.random(a.size) < expit(skill[a] - skill[b]), [a, b], [b, a]))
    prior = 0.1 / a.size

    def bradley_terry(x, winner, loser):
        lead = x[winner] - x[loser]
        pull = expit(-lead) / lead.size
        g = np.bincount(loser, pull, players) - np.bincount(winner, pull, players)
        return np.logaddexp(0, -lead).mean() + prior / 2 * x @ x, g + prior * x

    x0 = np.zeros(players)
    least = optimize.minimize(bradley_terry, x0, games, "L-BFGS-B", jac=True, tol=1e-13).fun
    options = {"data": games, "epochs": 100, "rng": seed}
    tuned = descend(bradley_terry, x0, lr=0.03, schedule="linear", **options)
    assert descend(bradley_terry, x0, **options).fun - least < 2 * (tuned.fun - least)


def conditional_value_at_risk(x, returns):
    weights = softmax(x[:-1])
    excess = -returns @ weights - x[-1]
    tail = (excess > 0) / (0.05 * len(returns))
    slopes = -returns.T @ tail
    return x[-1] + excess @ tail, np.r_[weights * (slopes - weights @ slopes), 1 - tail.sum()]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("unit", [0.01, 100, 1e4])
@pytest.mark.parametrize("common", [1, 3])
def test_a_softmax_that_starts_right_is_not_driven_to_a_corner(common, unit, seed):
    def draw(rng):
        return unit * (0.05 + rng.normal(size=(128, 20)) + common * rng.normal(size=(128, 1)))

    res = descend(conditional_value_at_risk, np.zeros(21), batches=draw, maxiter=2000, rng=seed)
    assert_allclose(softmax(res.x[:-1]), 0.05, atol=0.05)
    assert res.x[-1] / unit == pytest.approx(1.645 * common, abs=0.1)


def gates_and_a_far_mean(x, X, y, t):
    gates, miss = expit(x[:-1]), (x[-1] - t) / 100
    r = X @ gates - y
    return np.mean(r**2 + miss**2) / 2, np.r_[gates * (1 - gates) * (r @ X), sum(miss) / 100] / len(
        r
    )


@pytest.mark.parametrize("start", [0, 1.5])
def test_gates_keep_short_steps_as_those_of_a_far_variable_grow(start):
    rng = np.random.default_rng(0)
    X, (noise, t) = rng.normal(size=(4000, 8)), rng.normal(size=(2, 4000))
    options = {"data": (X, X.sum(axis=1) / 2 + noise, 1000 + 100 * t), "maxiter": 400, "rng": 0}
    options["x0"] = np.full(9, float(start))
    whole = descend(gates_and_a_far_mean, **options)
    assert_allclose(expit(whole.x[:-1]), 0.5, atol=0.1)
    assert whole.x[-1] == pytest.approx(1000, abs=10)
    for call in range(10, 300, 13):
        with pytest.raises(KeyboardInterrupt) as caught:
            descend(Spy(gates_and_a_far_mean, call), **options)
        res = descend(gates_and_a_far_mean, state=caught.value.result.state, **options)
        assert_same_run(res, whole, counts=False)


def poisson_equation(p, x):
    """A network of 20 tanh units for u'' = −(2π)² sin 2πx, with u(0) = u(1) = 0."""
    (w, b, v), ends = p[:-1].reshape(3, -1), np.array([0.0, 1.0])
    h, edge = np.tanh(np.outer(x, w) + b), np.tanh(np.outer(ends, w) + b)
    second, third = -2 * h * (1 - h**2), -2 * (1 - h**2) * (1 - 3 * h**2)
    r, u = second @ (v * w**2) + (2 * np.pi) ** 2 * np.sin(2 * np.pi * x), edge @ v + p[-1]
    q, inner, outer = 2 * r / len(x), third * v * w**2, (1 - edge**2) * v
    for_w = q @ second * 2 * v * w + q * x @ inner + 2 * u * ends @ outer
    for_b, for_v = q @ inner + 2 * u @ outer, q @ second * w**2 + 2 * u @ edge
    return r @ r / len(x) + u @ u, np.r_[for_w, for_b, for_v, 2 * u.sum()]


@pytest.mark.parametrize("seed", range(3))
def test_a_lasting_rise_is_taken_back_though_it_is_little_of_the_progress(seed):
    rng = np.random.default_rng(seed)
    p = np.r_[rng.normal(size=40), rng.normal(0, 20**-0.5, 20), 0]
    res = descend(poisson_equation, p, batches=lambda rng: rng.random(32), maxiter=5000, rng=seed)
    assert poisson_equation(res.x, np.linspace(0, 1, 500))[0] < 0.2


@pytest.mark.parametrize("power", [4, 6])
def test_a_run_starts_afresh_once_its_first_gradients_hold_it_back(power):
    def fun(x, noise):
        return np.sum(x**power) + noise @ x, power * x ** (power - 1) + noise

    options = {"batches": lambda rng: rng.normal(0, 0.01, 3), "maxiter": 2000, "rng": 0}
    assert abs(descend(fun, np.full(3, 100.0), **options).x).max() < 0.5
