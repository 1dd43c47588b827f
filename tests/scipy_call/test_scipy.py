"""The method classes inside SciPy's own drivers."""

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import optimize

import fastopt
from fastopt._methods import METHODS
from tests.problems import (
    Spy,
    assert_same_run,
    bowl,
    descend,
    fit,
    gradient_of,
    regression,
    squares,
    stop_at,
    value_of,
)

CLASSES = sorted({type(method).__name__ for method in METHODS.values()})
BOX = [(-3, 3)] * 2
SCIPY = tuple(map(int, scipy.__version__.split(".")[:2]))


def wells(x):
    """A well near each whole number; the deepest, of 0, is at (1, 1)."""
    d = x - 1
    return np.sum(d**2 + 3 - 3 * np.cos(2 * np.pi * d)), 2 * d + 6 * np.pi * np.sin(2 * np.pi * d)


def through_scipy(fun=bowl, **more):
    return optimize.minimize(fun, np.zeros(3), **{"method": fastopt.Adam(), "jac": True, **more})


@pytest.mark.parametrize("lr", [0.01, None])
@pytest.mark.parametrize("name", CLASSES)
def test_each_class_gives_the_same_bits_through_scipy(name, lr):
    method = getattr(fastopt, name)(lr=lr)
    res = through_scipy(method=method, options={"maxiter": 50})
    assert_same_run(res, descend(method=name, lr=lr, maxiter=50))


@pytest.mark.parametrize("lr", [0.0, 0.05, None])
def test_scipys_gradient_cache_does_not_mix_up_batches(lr):
    options = {"data": regression(), "batch_size": 8, "rng": 0, "epochs": 5, "lr": lr}
    assert_same_run(through_scipy(squares, options=options), fit(**options))


@pytest.mark.parametrize(
    "more",
    [
        {"tol": 1e-2},
        {"bounds": [(0, 0.5), (None, 1), (-1, None)]},
        {"bounds": optimize.Bounds(-1, 1)},
        {"callback": stop_at(7)},
        {"fun": value_of(bowl), "jac": gradient_of(bowl)},
        {"fun": value_of(bowl), "jac": None},
        {"fun": value_of(bowl), "jac": None, "options": {"diff_scheme": "cs"}},
        {"fun": squares, "args": regression()},
        {"options": {"a_future_scipy_keyword": None, "disp": False}},
    ],
    ids=lambda more: "-".join(more),
)
def test_scipys_arguments_keep_their_meaning(more):
    assert_same_run(through_scipy(**more), descend(**more))


def test_the_plain_callback_may_stop_it():
    callback = Spy(id, 4, StopIteration)
    res = through_scipy(callback=callback)
    assert (res.status, res.nit, callback.points.shape) == (99, 4, (4, 3))


def test_mistakes_are_still_reported():
    with pytest.raises(TypeError, match=r"learning_rate.*'lr'"):
        through_scipy(options={"learning_rate": 0.1})
    with pytest.raises(ValueError, match="constraints"):
        through_scipy(constraints=optimize.LinearConstraint(np.ones(4), 0, 1))


def test_a_method_carries_nothing_from_run_to_run():
    method = fastopt.Adam()
    first = through_scipy(method=method)
    through_scipy(wells, method=method, options={"lr": 0.3, "maxiter": 5})
    assert_same_run(through_scipy(method=method), first)


def test_a_compiled_objective_and_a_state_travel_through_scipy():
    model = fastopt.objectives.Linear("squared")
    options = {"data": regression(), "batch_size": 8, "rng": 0, "epochs": 5}
    part = through_scipy(model, jac=None, options=options, callback=stop_at(9))
    res = through_scipy(model, jac=None, options={**options, "state": part.state})
    assert_same_run(res, fit(model, **options))


def assert_deepest(res):
    assert_allclose(res.x, [1, 1], atol=1e-4)
    assert res.fun < 1e-7


@pytest.mark.parametrize("jac", [gradient_of(wells), None], ids=["jac", "differences"])
def test_basinhopping(jac):
    local = {"method": fastopt.Adam(), "jac": jac}
    res = optimize.basinhopping(value_of(wells), [-2, 3], 25, 1, 1, local, seed=0)
    assert_deepest(res)
    assert res.minimization_failures == 0


def test_dual_annealing():
    local = {"method": fastopt.Adam(), "jac": gradient_of(wells), "bounds": BOX}
    res = optimize.dual_annealing(value_of(wells), BOX, (), 60, local, seed=0)
    assert_deepest(res)


@pytest.mark.skipif(SCIPY < (1, 17), reason="polish takes a function from SciPy 1.17")
def test_differential_evolution():
    def polish(fun, x0, **more):
        return fastopt.minimize(fun, x0, **more)

    for polisher in (polish, fastopt.Adam()):
        res = optimize.differential_evolution(
            value_of(wells), BOX, maxiter=15, polish=polisher, seed=0
        )
        assert_deepest(res)


def test_shgo():
    local = {"method": fastopt.Adam()}
    box = [(-0.3, 2.6)] * 2
    res = optimize.shgo(value_of(wells), box, n=64, sampling_method="sobol", minimizer_kwargs=local)
    assert_deepest(res)
