"""The stopping criterion alone: its verdicts on points that do not move."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

from fastopt._exact.verdict import Verdict
from tests.driver import beside_a_bowl, certify, rosenbrock

COUNTS = pytest.mark.parametrize("n", [2, 21, 300, 5000])


def power(centre, degree=2):
    return lambda x: ((x - centre) ** degree, degree * (x - centre) ** (degree - 1))


def sigmoid(a):
    return (expit(a) - 0.5) ** 2, 2 * (expit(a) - 0.5) * expit(a) * expit(-a)


def verdict_beside_a_bowl(first, a, n):
    fun, x = beside_a_bowl(first, n), np.r_[a, np.ones(n - 1)]
    run = certify(fun, x, np.r_[a, np.zeros(n - 1)])
    assert_array_equal(run.x, x)
    return run.verdict


@COUNTS
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e6)])
def test_a_near_point_passes_and_a_far_one_is_dismissed_cheaply(n, factor, offset):
    rng = np.random.default_rng(n)
    units, bowl = 10 ** rng.uniform(-4, 4, n), beside_a_bowl(power(1), n)

    def fun(x):
        f, g = bowl(x / units)
        return factor * f + offset, factor * g / units

    error = rng.uniform(-1, 1, n)
    assert certify(fun, units * (1 + 3e-6 * error), 3 * units).verdict == Verdict.CONVERGED
    far = certify(fun, units * (1 + 1e-2 * error), 3 * units)
    assert far.verdict == Verdict.STALLED
    assert len(far.points) <= (n + 10 if n <= 200 else 5)


FAR = {
    "tiny units": (lambda x: ((x / 1.6e-19 - 1) ** 2, 2 * (x / 1.6e-19 - 1) / 1.6e-19), [0], [0]),
    "huge start": (power(1), [599], [1e20]),
    "quartic": (power(1, 4), [1.02], [1e3]),
    "1 beside 1e10": (power(np.array([1e10, 1])), [1e10, 1.01], [0, 0]),
    "curved valley": (rosenbrock, [0.999, 0.999**2], [-120, 1]),
}


@pytest.mark.parametrize(("fun", "x", "x0"), FAR.values(), ids=FAR)
def test_a_great_fall_does_not_hide_what_is_left(fun, x, x0):
    assert certify(fun, x, x0).verdict == Verdict.STALLED


@COUNTS
def test_a_saddle_beside_a_bowl(n):
    def well(a):
        return (a * a - 1) ** 2, 4 * a * (a * a - 1)

    assert verdict_beside_a_bowl(well, 0, n) == Verdict.SADDLE


@COUNTS
def test_a_shallow_saddle_between_two_variables(n):
    bowl = beside_a_bowl(lambda a: (1e-4 * (a * a - 1) ** 2, 4e-4 * a * (a * a - 1)), n)

    def fun(x):
        f, g = bowl(np.r_[x[0] - x[1], x[0] + x[1], x[2:]])
        return f, np.r_[g[0] + g[1], g[1] - g[0], g[2:]]

    assert certify(fun, np.r_[0.5, 0.5, np.ones(n - 2)], np.zeros(n)).verdict == Verdict.SADDLE


@COUNTS
@pytest.mark.parametrize("a", [40, 800])
def test_a_saturated_sigmoid_beside_a_bowl(a, n):
    assert verdict_beside_a_bowl(sigmoid, a, n) == Verdict.PLATEAU


@COUNTS
@pytest.mark.parametrize(
    "first",
    [lambda a: (a**3, 3 * a * a), lambda a: (1e-20 * (a - 5) ** 2, 2e-20 * (a - 5))],
    ids=["inflection", "faint"],
)
def test_no_faint_slope_is_drowned_by_a_bowl(first, n):
    assert verdict_beside_a_bowl(first, 0, n) != Verdict.CONVERGED


@COUNTS
def test_an_unused_variable_is_no_obstacle(n):
    assert verdict_beside_a_bowl(lambda a: (0, 0), 7, n) == Verdict.CONVERGED


@pytest.mark.parametrize("x", [30, 1e6])
def test_an_asymptote_is_told_from_a_hinge(x):
    assert certify(lambda x: (np.exp(-x), -np.exp(-x)), [x], [0]).verdict == Verdict.RUNAWAY
    hinge = certify(lambda x: (np.fmax(1 - x, 0) ** 2, -2 * np.fmax(1 - x, 0)), [1.2], [0])
    assert hinge.verdict == Verdict.CONVERGED


@pytest.mark.parametrize("n", [2, 21, 300])
def test_the_zero_of_a_gradient_with_one_wrong_entry_is_no_minimum(n):
    bowl, x = beside_a_bowl(power(1), n), np.r_[np.ones(n - 1), 1.3]
    run = certify(lambda y: (bowl(y)[0], bowl(y - x + 1)[1]), x, np.zeros(n))
    assert run.verdict != Verdict.CONVERGED


@COUNTS
def test_slopes_that_a_bound_or_l1_holds_do_not_count(n):
    x, x0 = np.zeros(n), np.ones(n)
    for options in ({"lower": x}, {"l1": np.full(n, 3.0)}):
        assert certify(power(-1), x, x0, **options).verdict == Verdict.CONVERGED
    for options in ({"upper": x}, {"l1": x0}):
        assert certify(power(-1), x, -3 * x0, **options).verdict == Verdict.STALLED
