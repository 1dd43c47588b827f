"""Exact runs where "Converged" is easily false, or a minimum easily missed."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, ndimage, optimize, special
from scipy.sparse.csgraph import connected_components

import fastopt
from fastopt.objectives import Linear
from tests.driver import beside_a_bowl
from tests.problems import TARGET, Spy, bowl, descend, gradient_of, value_of

FINISHED = pytest.mark.parametrize("method", ["adam", "lbfgs"])
WAYS = pytest.mark.parametrize(
    "way",
    [{}, {"method": "lbfgs"}, {"polish": False, "maxiter": 3000}, {"lr": 0.1, "maxiter": 3000}],
    ids=["adam", "lbfgs", "unpolished", "lr"],
)
AUTOMATIC = pytest.mark.parametrize("way", [{}, {"method": "lbfgs"}, {"polish": False}], ids=str)
COUNTS = pytest.mark.parametrize("n", [2, 21, 300])


def separable():
    X = np.random.default_rng(0).normal(size=(100, 4))
    return {"fun": Linear("logistic"), "x0": np.zeros(4), "data": (X, X.sum(axis=1) > 0)}


RUNAWAYS = {
    "exp": {"fun": lambda x: (np.exp(-x), -np.exp(-x)), "x0": [0]},
    "exp, leftwards": {"fun": lambda x: (5 + np.exp(x / 9), np.exp(x / 9) / 9), "x0": [3]},
    "inverse": {"fun": lambda x: (1 / x, -1 / x**2), "x0": [1]},
    "no jac": {"fun": lambda x: 1 / x, "x0": [1], "jac": None},
    "separable": separable(),
    "slope": {"fun": lambda x: (-x.sum(), -np.ones(2)), "x0": [0, 0]},
    "beside a bowl": {
        "fun": beside_a_bowl(lambda a: (np.exp(-a), -np.exp(-a)), 30),
        "x0": [0] * 30,
    },
}


@WAYS
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_no_success(name, way):
    res = descend(**RUNAWAYS[name], **way)
    assert not res.success
    assert "maxiter" in way or "runs away" in res.message, res.message


@WAYS
@COUNTS
def test_a_saddle_is_left_by_the_finish_and_passes_for_no_minimum(n, way):
    res = descend(beside_a_bowl(lambda a: ((a * a - 1) ** 2, 4 * a**3 - 4 * a), n), [0] * n, **way)
    assert res.success == ("maxiter" not in way), res.message
    assert res.reason == ("converged" if res.fun < 1e-8 else "saddle")


@WAYS
@COUNTS
@pytest.mark.parametrize("start", [40, -900])
def test_a_saturated_sigmoid_is_no_minimum(start, n, way):
    def sigmoid(a):
        gap = special.expit(a) - 0.5
        return gap**2, 2 * gap * special.expit(a) * special.expit(-a)

    res = descend(beside_a_bowl(sigmoid, n), [start] + [0] * (n - 1), **way)
    assert res.reason == ("converged" if res.fun < 1e-8 else "plateau")


@FINISHED
@pytest.mark.parametrize("off", [85, 200])
def test_a_peak_off_the_data_is_no_success(off, method):
    rng, t = np.random.default_rng(0), np.linspace(0, 70, 300)
    true = np.r_[rng.uniform(1, 3, 7), np.arange(5, 70, 10), rng.uniform(1, 2, 7)]

    def model(p):
        height, centre, width = p.reshape(3, 7, 1)
        z = (t - centre) / width
        peaks = height * np.exp(-z * z / 2)
        return peaks.sum(axis=0), np.r_[peaks / height, peaks * z / width, peaks * z * z / width]

    def fun(p):
        curve, slopes = model(p)
        return np.sum((curve - y) ** 2), 2 * slopes @ (curve - y)

    y, x0 = model(true)[0] + 0.05 * rng.normal(size=300), true * rng.normal(1, 0.02, 21)
    x0[13] = off
    res = descend(fun, x0, method=method)
    assert res.reason == ("converged" if res.fun <= fun(true)[0] else "plateau")


@FINISHED
@pytest.mark.parametrize("jac", [True, None])
def test_each_coordinate_is_right_to_its_own_scale(jac, method):
    def fun(x):
        return (np.sum((x - [1e10, 1]) ** 2), 2 * (x - [1e10, 1]))[slice(2) if jac else 0]

    res = descend(fun, [0, 0], jac=jac, method=method)
    assert res.success, res.message
    assert_allclose(res.x, [1e10, 1], rtol=1e-4)


@FINISHED
def test_so_is_the_slope_of_a_line_far_from_zero(method):
    X = np.c_[np.ones(50), np.arange(50)]
    y = X @ [1.7e9, 3] + np.random.default_rng(0).normal(size=50)
    res = descend(lambda p: (np.sum((X @ p - y) ** 2), 2 * (X @ p - y) @ X), [0, 0], method=method)
    assert res.success, res.message
    assert_allclose(res.x, np.linalg.lstsq(X, y)[0], rtol=1e-4)


@WAYS
@pytest.mark.parametrize(
    ("unit", "power", "x0"), [(1.6e-19, 2, 0), (1, 2, 1e20), (1, 4, 1000), (3e8, 4, 0)]
)
def test_extreme_scales_give_the_minimum_or_no_success(unit, power, x0, way):
    def fun(x):
        return (x / unit - 1) ** power, power * (x / unit - 1) ** (power - 1) / unit

    res = descend(fun, [x0], **way | ({"lr": 10} if "lr" in way else {}))
    assert res.success or "maxiter" in way, res.message
    right = abs(res.x / unit - 1) < (1e-4 if power == 2 else 2e-2)
    assert res.reason in (["converged"] if right else ["stalled", "budget"])


@pytest.mark.parametrize(
    "way", [{}, {"method": "lbfgs"}, {"polish": False}, {"jac": None}], ids=str
)
@pytest.mark.parametrize("seed", range(8))
def test_noise_in_a_few_calls_never_gives_the_wrong_point(seed, way):
    rng = np.random.default_rng(seed)

    def fun(x):
        shift = rng.normal(size=2) * (rng.random() < 0.05)
        f, g = optimize.rosen(x + shift / 100) + shift[0], optimize.rosen_der(x + shift / 100)
        return f if "jac" in way else (f, g)

    res = descend(fun, [-1.2, 1], maxiter=3000, **way)
    if "Converged" in res.message:
        assert_allclose([*res.x, res.fun], [1, 1, 0], atol=1e-3)
    else:
        assert res.nit == 3000


@FINISHED
def test_a_warm_started_inner_solve_is_not_taken_for_noise(method):
    def fun(x):
        while abs(np.cos(u[0]) / 2 + x[0] - u[0]) > 1e-9:
            u[0] = np.cos(u[0]) / 2 + x[0]
        return (u[0] - 2) ** 2 + (x[1] - x[0]) ** 2 + 1

    u = [0.0]
    res = fastopt.minimize(fun, [0, 0], method=method)
    assert res.nfev < 2000
    assert res.fun == pytest.approx(1, abs=1e-6)


@FINISHED
def test_noise_that_begins_late_makes_the_run_stochastic(method):
    rng = np.random.default_rng(0)
    fun = Spy(lambda x: bowl(x + 0.1 * rng.normal(size=3) * (len(fun.calls) > 6)))
    res = descend(fun, method=method, maxiter=2000, return_all=True)
    assert (res.success, res.nit, len(res.allvecs)) == (True, 2000, 2001), res.message
    assert "noisy" in res.message
    assert_allclose(res.x, TARGET, atol=0.05)


@AUTOMATIC
@pytest.mark.parametrize(
    ("fun", "x0", "answer"),
    [
        (lambda x: optimize.rosen(x / [1e-6, 1]) + 1e4, [-1.2e-6, 1], [1e-6, 1]),
        (lambda x: np.sum((x / [3e-12, 1e5] - 1) ** 2), [1e-12, 2e5], [3e-12, 1e5]),
    ],
)
def test_differences_follow_each_variables_units(fun, x0, answer, way):
    res = fastopt.minimize(fun, x0, **way)
    assert res.success, res.message
    assert_allclose(res.x, answer, rtol=1e-3)


@AUTOMATIC
@pytest.mark.parametrize("jac", [True, None])
@pytest.mark.parametrize("gtol", [None, 1e-2])
def test_a_fun_in_float32_converges_to_its_accuracy(jac, gtol, way):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 5)).astype("f"), rng.normal(size=300).astype("f")

    def fun(w):
        r = X @ w.astype("f") - y
        return (np.mean(r * r), 2 * r @ X / 300)[slice(2) if jac else 0]

    res = descend(fun, np.ones(5), jac=jac, gtol=gtol, **way)
    assert res.success, res.message
    assert_allclose(res.x, np.linalg.lstsq(X, y)[0], atol=1e-2 if gtol else 1e-3)


def log_determinant(p):
    """Least at the identity's entries. Cholesky raises where the matrix is not definite."""
    A = np.array([[p[0], p[1]], [p[1], p[2]]])
    return np.trace(A) - 2 * np.log(np.linalg.cholesky(A).diagonal()).sum()


@AUTOMATIC
@pytest.mark.parametrize(
    ("fun", "x0", "answer"),
    [
        (lambda x: x[0] - math.log(x[0]), [10], [1]),
        (lambda x: -math.log(1 - x[0]) - 3 * math.log(x[0]), [1 - 1e-10], [0.75]),
        (log_determinant, [9, 5, 4], [1, 0, 1]),
    ],
)
def test_an_error_at_a_trial_point_shortens_the_step(fun, x0, answer, way):
    errors = []

    def counting(x):
        try:
            return fun(x)
        except ValueError:
            errors.append(x)
            raise

    spy = Spy(counting)
    res = fastopt.minimize(spy, x0, **way)
    assert (res.success, res.nfev) == (True, len(spy.calls))
    assert_allclose(res.x, answer, atol=1e-4)
    assert not errors or f"at {len(errors)} trial points" in res.message


@pytest.mark.parametrize(
    ("error", "lasting", "lr"),
    [(ValueError, True, None), (KeyError, False, None), (ZeroDivisionError, False, 0.1)],
)
def test_any_other_error_propagates(error, lasting, lr):
    def fun(x):
        if len(spy.calls) == 9 or (lasting and len(spy.calls) > 9):
            raise error
        return bowl(x)

    spy = Spy(fun)
    with pytest.raises(error) as caught:
        descend(spy, lr=lr)
    assert descend(lr=lr, state=caught.value.result.state).success


@FINISHED
@pytest.mark.parametrize("n", [1, 5, 20])
def test_least_absolute_deviations(n, method):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(201, n))
    y = X @ rng.normal(size=n) + rng.laplace(size=201)
    least = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(n), bounds=(-1, 1)).fun
    res = descend(lambda w: (abs(X @ w - y).sum(), np.sign(X @ w - y) @ X), [0] * n, method=method)
    assert res.success, res.message
    assert res.fun == pytest.approx(least, rel=1e-6)


@FINISHED
def test_a_fit_through_an_adaptive_ode_solver(method):
    def path(p):
        def motion(t, u):
            return u[1], -p[0] * u[0] - p[1] * u[1]

        return integrate.solve_ivp(motion, (0, 10), [1, 0], t_eval=np.linspace(0, 10, 30)).y

    y = path([2, 0.3]) + 0.05 * np.random.default_rng(0).normal(size=(2, 30))
    problem = lambda p: np.sum((path(p) - y) ** 2), [1.6, 0.5]
    theirs = optimize.minimize(*problem, method="L-BFGS-B")
    assert fastopt.minimize(*problem, method=method).fun <= 1.001 * theirs.fun


@FINISHED
def test_atoms_do_not_fly_apart(method):
    def energy(x):
        gaps = x[:, None] - x
        squares = np.sum(gaps**2, axis=-1) + np.diag(np.full(13, np.inf))
        sixth = squares**-3
        pull = (24 * sixth - 48 * sixth**2) / squares
        return 2 * np.sum(sixth**2 - sixth), np.sum(pull[..., None] * gaps, axis=1)

    for x0 in np.random.default_rng(0).uniform(-1.1, 1.1, (20, 13, 3)):
        res = descend(energy, x0, method=method)
        assert res.success, res.message
        assert connected_components(np.sum((res.x[:, None] - res.x) ** 2, axis=-1) < 2.5)[0] == 1


def test_smoothed_total_variation_with_bounds():
    def blur(u):
        return ndimage.gaussian_filter(u, 2, mode="wrap")

    def fun(u):
        r, steps = blur(u) - y, [np.roll(u, -1, axis) - u for axis in (0, 1)]
        size = np.sqrt(steps[0] ** 2 + steps[1] ** 2 + 1e-4)
        pull = sum(np.roll(step / size, 1, axis) - step / size for axis, step in enumerate(steps))
        return np.sum(r * r) / 2 + 0.003 * size.sum(), blur(r) + 0.003 * pull

    y = blur(np.pad(np.ones((16, 24)), ((8, 24), (12, 12))))
    y += 0.01 * np.random.default_rng(0).normal(size=y.shape)
    res = descend(fun, y.clip(0), bounds=(0, None))
    assert res.success, res.message
    assert res.nfev < 3000


@AUTOMATIC
@pytest.mark.parametrize("factor", [0, -1])
@pytest.mark.parametrize("n", [3, 400])
def test_the_wrong_entry_of_jac_is_named(n, factor, way):
    def fun(p):
        g = 2 * (p["W"] - 1)
        g[0, n - 2] *= factor
        return np.sum((p["W"] - 1) ** 2) + (p["b"] - 2) ** 2, {"b": 2 * (p["b"] - 2), "W": g}

    res = descend(fun, {"b": 0, "W": np.zeros((1, n))}, **way)
    assert res.status == 2
    assert f"jac['W'][0, {n - 2}] is" in res.message


def sampled(x):
    """A seeded Monte Carlo estimate, which is constant between jumps."""
    return np.mean(np.random.default_rng(0).normal(x - 1, 1, (500, 2)) ** 2 > 1)


@FINISHED
@pytest.mark.parametrize(
    "problem",
    [
        {"fun": lambda x: np.round(bowl(x)[0] + 0.004, 1), "jac": None},
        {"fun": sampled, "x0": [0.2, 0.1], "jac": None},
    ],
    ids=["rounded", "sampled"],
)
def test_steps_in_fun_are_named_and_no_absent_jac_is_blamed(problem, method):
    res = descend(method=method, **problem)
    assert res.status == 2
    assert "steps in fun" in res.message
    assert "jac" not in res.message


@FINISHED
def test_finer_steps_are_followed_down_to_the_lowest(method):
    res = descend(lambda x: np.round(bowl(x)[0] + 0.004, 2), jac=None, method=method)
    assert res.success
    assert res.fun == 0


def test_steps_do_not_get_a_right_jac_blamed():
    res = descend(lambda x: np.floor(value_of(bowl)(x) + 0.9), jac=gradient_of(bowl))
    assert res.success or "steps in fun" in res.message
    assert "jac" not in res.message


def test_shgo_with_constraints():
    res = optimize.shgo(
        lambda x: (x - 3) @ (x - 3),
        [(-4, 4)] * 3,
        constraints={"type": "ineq", "fun": lambda x: 2 - x[2]},
        minimizer_kwargs={"method": fastopt.Adam()},
    )
    np.testing.assert_allclose(res.x, [3, 3, 2], atol=1e-4)


def test_a_caller_that_picks_a_solver_by_name_gets_an_error():
    with pytest.raises(TypeError, match="scalar_minimize"):
        fastopt.Adam().lower().startswith("leasts")
