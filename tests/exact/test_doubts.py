"""Each doubt's generator alone, at points whose surroundings are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastopt._exact.doubts import flat, kinks, noise
from fastopt._exact.doubts.floor import Line, Valley
from fastopt._exact.doubts.inverse import inverse_hessian
from fastopt._exact.doubts.line_scan import End, scan
from fastopt._exact.doubts.site import Site
from fastopt._exact.verdict import Verdict
from fastopt._input.box import Box
from tests.driver import answered, evaluate

EPS = 2.0**-52
ACROSS, ALONG = np.array([[1.0, -1.0]]) / 8**0.5, np.array([[1.0, 1.0]])


def site(fun, x, **fields):
    """What the certificate would know of a function of order 1."""
    x = np.array(x, float)
    (f, slope), ones = evaluate(fun, x), np.ones(x.size)
    known = dict(x=x, f=f, slope=slope, f0=f + 1, box=None, free=ones > 0, extent=ones, level=1.0)
    known |= dict(noise=10 * EPS, roughness=0.0, precision=EPS, single=False, accuracy=EPS)
    known |= dict(
        differenced=False, has_vanished=False, radius=1e-5, negligible=1e-10, step=0 * x, fall=0.0
    )
    known |= dict(diagonal=ones, stiffness=2 * ones, dead=ones < 0, faint=ones < 0)
    return Site(**known | dict(stiff=np.eye(x.size), flat=np.empty((0, x.size))) | fields)


def trough(floor, slope):
    """A valley along x = y, whose floor is a function of x + y."""
    return lambda x: (
        1 + (x[0] - x[1]) ** 2 + floor(x.sum()),
        2 * (x - x[::-1]) + slope(x.sum()),
    )


FLOORS = {
    "level": (lambda u: 0, lambda u: 0, Verdict.CONVERGED),
    "quartic": (lambda u: (u - 2) ** 4, lambda u: 4 * (u - 2) ** 3, Verdict.CONVERGED),
    "cubic": (lambda u: (u - 2) ** 3, lambda u: 3 * (u - 2) ** 2, Verdict.SADDLE),
    "tail": (lambda u: np.exp(-20 * u), lambda u: -20 * np.exp(-20 * u), Verdict.RUNAWAY),
}


@pytest.mark.parametrize(("floor", "slope", "verdict"), FLOORS.values(), ids=FLOORS)
def test_a_flat_direction_is_explained_by_its_floor(floor, slope, verdict):
    fun = trough(floor, slope)
    here = site(fun, [1, 1], stiff=ACROSS, flat=ALONG)
    finding = answered(flat.explain(here), fun)
    assert finding.verdict == verdict
    assert (verdict != Verdict.SADDLE) or fun(finding.lower)[0] < here.f


@pytest.mark.parametrize(("depth", "verdict"), [(0, Verdict.CONVERGED), (1, Verdict.PLATEAU)])
def test_a_flat_variable_is_unused_or_on_a_plateau(depth, verdict):
    def fun(x):
        return 2 + x[0] ** 2 - depth * np.exp(-(x[1] ** 2)), x * [2, 0]

    here = site(fun, [0, 40], dead=np.array([False, True]), extent=np.array([1, 40.0]))
    assert answered(flat.explain(here), fun).verdict == verdict


def test_the_floor_of_a_curved_valley_is_followed():
    def ring(x):
        gap = np.sum(x**2) - 1
        return 1 + gap**2, 4 * gap * x

    here, way = site(ring, [1, 0]), np.array([0, 0.03])
    assert answered(Line(here).sample(1, way), ring).change == pytest.approx(0.03**4)
    sample = answered(Valley(here, np.array([[8**-0.5, 0]]), way).sample(1, way), ring)
    assert abs(sample.change) <= sample.band < 1e-9


@pytest.mark.parametrize(
    ("values", "box", "end"),
    [
        (lambda u: 1 + max(u - 20, 0), None, End.ROSE),
        (lambda u: 1, None, End.OPEN),
        (lambda u: 1 + max(u - 20, 0), Box(np.zeros(1), np.full(1, 9.0)), End.BOUND),
        (lambda u: 1 if u < 20 else np.nan, None, End.LOST),
    ],
)
def test_a_scan_says_how_its_way_ends(values, box, end):
    def fun(x):
        return values(x[0]), 0 * x

    assert answered(scan(Line(site(fun, [1], box=box)), np.ones(1)), fun).end is end


@pytest.mark.parametrize(("tilt", "surrounded"), [(0, True), (0.9, True), (1.1, False)])
def test_a_kink_is_stationary_if_its_gradients_surround_zero(tilt, surrounded):
    def fun(x):
        return 1 + abs(x - 1).sum() + tilt * x[0], np.where(x < 1, -1, 1) + np.array([tilt, 0])

    assert (answered(kinks.surround_zero(site(fun, [1, 1])), fun) is not None) == surrounded


@pytest.mark.parametrize(("deviation", "known"), [(0, 0), (1e-6, 0), (1e-6, 1e-6)])
def test_only_noise_that_was_not_known_is_reported(deviation, known):
    rng = np.random.default_rng(0)

    def fun(x):
        return 1 + np.sum((x - 1) ** 2) + deviation * rng.normal(), 2 * (x - 1)

    found = answered(noise.measure(site(fun, [1, 1], roughness=known)), fun)
    assert found == pytest.approx(deviation - known, rel=0.7)


@pytest.mark.parametrize(("known", "is_new"), [(0, True), (0.01, False)])
def test_and_only_such_a_jump_however_little_of_it_is_allowed_for(known, is_new):
    def fun(x):
        return 1 + np.sum((x - 1) ** 2) + 0.02 * (abs(x[0] - 1) > 1e-5), 2 * (x - 1)

    assert (answered(noise.measure_jump(site(fun, [1, 1], roughness=known)), fun) > 0) == is_new


@pytest.mark.parametrize("shift", [0, 1e-3])
def test_a_gradient_that_vanishes_beside_the_minimum_is_contradicted(shift):
    def fun(x):
        return 1 + np.sum((x - 1 - shift) ** 2), 2 * (x - 1)

    assert answered(noise.contradicts_gradient(site(fun, [1, 1])), fun) == bool(shift)


def test_the_inverse_is_measured_again_in_the_basis_that_whitens_it():
    hessian = 1 / (1 + np.add.outer(np.arange(6), np.arange(6)))  # Hilbert's: condition 1e7

    def fun(x):
        return 1 + x @ hessian @ x / 2, hessian @ x

    found = answered(inverse_hessian(site(fun, np.zeros(6), extent=np.full(6, 10.0))), fun)
    assert_allclose(found.inverse, np.linalg.inv(hessian), rtol=1e-5)


def test_a_kink_has_no_inverse():
    def fun(x):
        return 1 + abs(x).sum(), np.sign(x)

    assert answered(inverse_hessian(site(fun, [0, 0])), fun).inverse is None
