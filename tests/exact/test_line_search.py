"""The line search alone, against the Wolfe conditions."""

import math

import pytest

from fastopt._exact.line_search import LineSearch

SHAPES = {
    "parabola": lambda t: ((t - 3) ** 2, 2 * (t - 3)),
    "Moré–Thuente 1": lambda t: (-t / (t * t + 2), (t * t - 2) / (t * t + 2) ** 2),
    "Moré–Thuente 2": lambda t: (
        (t + 0.004) ** 5 - 2 * (t + 0.004) ** 4,
        5 * (t + 0.004) ** 4 - 8 * (t + 0.004) ** 3,
    ),
    "kink": lambda t: (abs(t - 0.7), math.copysign(1, t - 0.7)),
    "wall": lambda t: (math.exp(t) - 9 * t, math.exp(t) - 9) if t < 700 else (math.inf, 0),
    "hole": lambda t: ((t - 1) ** 2, 2 * (t - 1)) if t < 1.5 else (math.nan, math.nan),
}


def search(fun, *args, **options):
    steps = []

    def spy(t):
        steps.append(t)
        return fun(t)

    return *LineSearch().search(spy, *args, **options), len(steps) - 1


@pytest.mark.parametrize("first", [1e-9, 1e-3, 1, 1e3, 1e9])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_step_meets_the_wolfe_conditions(shape, first):
    step, _, _ = search(shape, first)
    (f0, slope0), (f, slope) = shape(0), shape(step)
    assert f <= f0 + 1e-4 * step * slope0
    assert slope >= 0.9 * slope0


def test_a_good_first_step_is_taken_at_once():
    assert search(SHAPES["parabola"], 2) == (2, 0, 1)


def test_one_interpolation_finds_a_parabolas_minimum():
    step, _, trials = search(SHAPES["parabola"], 100)
    assert (step, trials) == (pytest.approx(3), 2)


def test_slopes_decide_where_the_values_are_lost_in_rounding():
    step, _, _ = search(lambda t: (1e20 + (t - 3) ** 2, 2 * (t - 3)), 50, noise=1e5)
    assert step == pytest.approx(3)


def test_a_wrong_slope_fails_within_the_budget_and_is_not_taken_for_a_jump():
    step, jump, trials = search(lambda t: (t, -1), budget=12)
    assert (step, jump) == (None, 0)
    assert trials <= 12


def test_it_stops_short_of_a_jump_and_measures_it():
    step, jump, _ = search(lambda t: (5 * (t > 0.3) - t, -1), budget=60)
    assert 0.29 < step <= 0.3
    assert jump == pytest.approx(5, rel=1e-2)


def test_an_endless_slope_gives_the_longest_step_tried():
    step, _, trials = search(lambda t: (-t, -1))
    assert step > 1e30
    assert trials == 30
