"""`least_squares`, beside SciPy's solvers and known minima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.sparse.linalg import aslinearoperator

from fastopt import least_squares
from tests.squares.models import TIGHT, T, Y, decay, decay_jac, scipys

pytestmark = pytest.mark.filterwarnings("error")


def misfit(p):
    return decay(T, *p) - Y


def rosenbrock(x):
    return [10 * (x[1] - x[0] ** 2), 1 - x[0]]


@pytest.mark.parametrize("seed", range(30))
def test_a_bounded_linear_problem_has_the_answer_of_bvls(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 3, 8, 40])
    units = 10 ** rng.uniform(-4, 4, n)
    matrix, y = rng.normal(size=(2 * n + 3, n)) + rng.normal(), rng.normal(size=2 * n + 3)
    lower, upper = -rng.uniform(0, 0.3, n), np.where(rng.random(n) < 0.3, np.inf, 0.2)
    expected = optimize.lsq_linear(matrix, y, (lower, upper), "bvls", tol=1e-14)
    bounds = lower * units, upper * units
    res = least_squares(lambda x: matrix @ (x / units) - y, np.zeros(n), bounds=bounds)
    assert res.reason == "converged"
    assert_allclose(res.x / units, expected.x, atol=1e-6)
    assert_array_equal(res.active_mask, expected.active_mask)


@pytest.mark.parametrize("loss", ["linear", "huber", lambda z: [z, 1 + 0 * z, 0 * z]])
def test_the_fields_are_scipys(loss):
    options = {"jac": lambda p: decay_jac(T, *p), "loss": loss, "f_scale": 0.05}
    ours = least_squares(misfit, [1, 1, 1], **options)
    options["loss"] = "linear" if callable(loss) else loss
    theirs = optimize.least_squares(misfit, [1, 1, 1], **options, **TIGHT)
    assert ours.keys() >= theirs.keys()
    for name in "x", "cost", "fun", "jac", "grad", "optimality", "active_mask", "success":
        assert_allclose(ours[name], theirs[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("fun", "x0", "cost"),
    [
        (lambda x: x**2 + 5, [2], 12.5),
        (lambda x: x**2, [1], 0),
        (lambda x: [x @ x - 1], [2, 1, 3], 0),
        (  # Jennrich and Sampson's: J is singular at the minimum
            lambda x: [2 + 2 * i - np.exp(i * x).sum() for i in range(1, 11)],
            [0.3, 0.4],
            124.362182355 / 2,
        ),
        (  # Powell's singular function
            lambda x: [
                x[0] + 10 * x[1],
                5**0.5 * (x[2] - x[3]),
                (x[1] - 2 * x[2]) ** 2,
                10**0.5 * (x[0] - x[3]) ** 2,
            ],
            [3, -1, 0, 1],
            0,
        ),
    ],
)
def test_a_minimum_at_which_the_jacobian_is_singular(fun, x0, cost):
    res = least_squares(fun, x0)
    assert res.reason == "converged"
    assert res.cost == pytest.approx(cost, abs=1e-20, rel=1e-9)


def test_a_cost_that_falls_for_ever_is_no_success():
    res = least_squares(lambda x: [1 + np.exp(-x[0]), 1], [1])
    assert (res.success, res.status) == (False, -3)


def test_a_spent_budget_returns_the_last_point():
    res = least_squares(rosenbrock, [-1.2, 1], max_nfev=4)
    assert (res.reason, res.status, res.nfev) == ("budget", 0, 4)
    assert "max_nfev=4" in res.message
    assert_array_equal(res.fun, rosenbrock(res.x))


@pytest.mark.parametrize(("name", "status"), [("ftol", 2), ("xtol", 3), ("gtol", 1)])
def test_a_loose_tolerance_ends_sooner(name, status):
    res = least_squares(misfit, [1, 1, 1], **{name: 1e-2})
    assert res.status == status
    assert res.nfev < least_squares(misfit, [1, 1, 1]).nfev
    assert_allclose(res.x, scipys()[0], rtol=0.05)


def test_a_callback_sees_each_step_and_may_stop(capsys):
    costs = []

    def callback(intermediate_result):
        costs.append(intermediate_result.cost)
        if len(costs) == 3:
            raise StopIteration

    res = least_squares(rosenbrock, [-1.2, 1], callback=callback, verbose=2)
    assert (res.status, res.nit, res.cost) == (-2, 3, costs[-1])
    assert costs == sorted(costs, reverse=True)
    assert len(capsys.readouterr().out.splitlines()) == 6


@pytest.mark.parametrize("jac", ["2-point", "cs", "autograd", "torch"])
@pytest.mark.parametrize("bounds", [{"rate": (0, 1.2)}, (0, {"rate": 1.2})])
def test_the_parameters_may_be_nested(jac, bounds):
    xp = pytest.importorskip({"autograd": "autograd.numpy", "torch": "torch"}.get(jac, "numpy"))

    def fun(p, t, y):
        return p["linear"][0] * xp.exp(-p["rate"] * t) + p["linear"][1] - y

    res = least_squares(fun, {"linear": np.ones(2, int), "rate": 1}, jac, bounds, args=(T, Y))
    a, b, c = scipys(bounds=(0, [9, 1.2, 9]))[0]
    assert_allclose([*res.x["linear"], *res.x["rate"]], [a, c, b], rtol=1e-6)


def test_fun_may_change_its_argument_and_x0_is_kept():
    x0 = np.ones(3)

    def fun(p):
        r, p[:] = misfit(p), np.nan
        return r

    assert_array_equal(least_squares(fun, x0).x, least_squares(misfit, x0).x)
    assert_array_equal(x0, 1)


def test_workers_change_no_bit():
    sizes = []

    def mapped(function, points):
        sizes.append(len(points))
        return map(function, points)

    res = least_squares(misfit, [1, 1, 1], workers=mapped)
    assert_array_equal(res.x, least_squares(misfit, [1, 1, 1]).x)
    assert sizes == [3] * res.njev


def bratu(n):
    """u″ + exp(u) = 0 on (0, 1), whose peak is 0.140539."""
    second = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
    return lambda u: second @ u + np.exp(u), lambda u: second + sparse.diags_array(np.exp(u))


@pytest.mark.parametrize("n", [101, 3001])
@pytest.mark.parametrize("given", ["jac", "jac_sparsity"])
def test_a_badly_conditioned_sparse_problem(n, given):
    fun, jac = bratu(n)
    res = least_squares(fun, np.zeros(n), **{given: jac if given == "jac" else jac(np.ones(n))})
    assert res.reason == "converged"
    assert res.x.max() == pytest.approx(0.140539, abs=1e-5)
    assert sparse.issparse(res.jac)


@pytest.mark.parametrize("form", [sparse.coo_matrix, sparse.csc_array, aslinearoperator, None])
@pytest.mark.parametrize("loss", ["linear", "soft_l1"])
def test_each_sparse_form_has_the_dense_answer(form, loss):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 40)) * (rng.random((200, 40)) < 0.1)
    y = np.tanh(matrix @ rng.normal(0, 0.3, 40)) + rng.normal(0, 0.05, 200)

    def jac(x):
        return (1 - np.tanh(matrix @ x) ** 2)[:, None] * matrix

    given = {"jac": lambda x: form(jac(x))} if form else {"jac_sparsity": matrix}
    problem = lambda x: np.tanh(matrix @ x) - y, np.zeros(40)
    options = {"bounds": (-0.3, 0.3), "loss": loss, "f_scale": 0.1}
    res = least_squares(*problem, **given, **options)
    assert res.reason == "converged"
    assert_allclose(res.x, optimize.least_squares(*problem, jac, **options, **TIGHT).x, atol=1e-5)


def test_a_wrong_sparsity_is_named():
    res = least_squares(misfit, [1, 1, 1], jac_sparsity=np.tile(np.eye(3), (14, 1))[:40])
    assert res.reason == "wrong_jac"


@pytest.mark.parametrize(
    ("fun", "options", "words"),
    [
        (lambda x: np.outer(x, x), {}, r"1-d array, not shape \(2, 2\)"),
        (lambda x: x[: 1 + (x[0] == 1)], {}, r"\(2,\) at x0, and then shape \(1,\)"),
        (lambda x: x * np.nan, {}, "not finite in the initial point: entry 0"),
        (lambda x: x * 1j, {}, "real and imaginary"),
        (rosenbrock, {"jac": lambda x: np.ones((3, 2))}, r"\(3, 2\).*\(2, 2\)"),
        (rosenbrock, {"jac_sparsity": np.ones((3, 2))}, r"\(3, 2\).*\(2, 2\)"),
        (rosenbrock, {"loss": "hubert"}, "Did you mean 'huber'"),
    ],
)
def test_bad_input_is_named(fun, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        least_squares(fun, [1, 2], **options)


def test_a_dense_jacobian_that_would_not_fit_is_refused_at_once():
    with pytest.raises(ValueError, match="Give jac_sparsity"):
        least_squares(np.negative, np.ones(100_000))


def test_two_variables_that_start_alike_part_under_a_sparse_jacobian():
    def fun(x):
        return [x.sum(), x.sum() + 4 - (x[0] - x[1]) ** 2]

    assert least_squares(fun, [0, 0], jac_sparsity=np.ones((2, 2))).cost < 1e-20


def test_the_complex_step_takes_a_list():
    assert_allclose(least_squares(rosenbrock, [-1.2, 1], "cs").x, 1)


def test_a_callbacks_last_point_is_the_answer():
    points = []
    res = least_squares(misfit, [1, 1, 1], callback=points.append)
    assert_array_equal(points[-1], res.x)
