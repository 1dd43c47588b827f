"""The shared measurements alone, on functions whose noise and gradient are known."""

import numpy as np
import pytest

from fastopt._input.box import Box
from fastopt._probes import gradient_check, roughness
from tests.driver import answered
from tests.problems import Spy

X, WAY, EPS = np.array([0.3, -1.2, 2.0]), np.array([0.7, -1.0, 0.6]), 2.0**-52


def smooth(x):
    return np.sum(np.cosh(x)), np.sinh(x)


@pytest.mark.parametrize("deviation", [1e-10, 1e-6, 1e-2])
def test_noise_is_measured_to_within_a_small_factor(deviation):
    rng = np.random.default_rng(0)

    def noisy(x):
        return smooth(x)[0] + deviation * rng.normal(), x

    found = [answered(roughness.measure(X, WAY, 1e-8, 7, EPS), noisy) for _ in range(25)]
    assert np.median(found) == pytest.approx(deviation, rel=0.5)


def test_so_is_rounding_which_a_narrow_table_cannot_see():
    found = answered(roughness.measure(X, WAY, 1e-8, 7, EPS), lambda x: (smooth(x)[0].round(6), x))
    assert found == pytest.approx(1e-6 / np.sqrt(12), rel=0.7)


@pytest.mark.parametrize("fun", [smooth, lambda x: (abs(x - X - 1e-7).sum() + 7, x)])
def test_a_smooth_function_or_a_kink_is_neither_noise_nor_a_jump(fun):
    assert answered(roughness.measure(X, WAY, 1e-8, 7, EPS), fun) < 1e-14
    assert answered(roughness.find_jump(X, WAY, 1e-12, EPS, None), fun) == 0


@pytest.mark.parametrize("distance", [1e-7, 1e-3, -1e-3])
def test_a_jump_is_found_with_its_size(distance):
    def stepped(x):
        return smooth(x)[0] + 0.02 * (x[0] > X[0] + distance), x

    found = answered(roughness.find_jump(X, WAY, 1e-12, EPS, None), stepped)
    assert found == pytest.approx(0.02, rel=1e-3)


@pytest.mark.parametrize("factor", [1, -1, 0.5])
def test_the_ratio_of_the_slopes_inside_the_bounds(factor):
    fun = Spy(lambda x: (smooth(x)[0], smooth(x)[1] / factor))
    changes = answered(gradient_check.compare(X, 1e-5 * WAY, Box(X, X + 1)), fun)
    assert changes.ratio == pytest.approx(factor, rel=1e-6)
    assert (changes.excess(1e-14) > 0) == (factor != 1)
    assert (fun.points >= X).all()


@pytest.mark.parametrize("entry", [0, 17, 40])
def test_a_wrong_entry_is_located_and_its_error_persists(entry):
    x, step = np.linspace(1, 2, 41), np.full(41, 1e-6)

    def fun(x):
        return smooth(x)[0], smooth(x)[1] * np.where(np.arange(41) == entry, 2, 1)

    entries, changes = answered(gradient_check.locate(x, step, None, lambda c: c.excess(0)), fun)
    assert entries.tolist() == [entry]
    alone = gradient_check.only(entries, step)
    assert answered(gradient_check.persists(x, alone, None, changes), fun)
