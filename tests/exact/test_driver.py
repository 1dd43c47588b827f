"""The quasi-Newton solver, driven by its requests."""

import hashlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from bench.problems import mgh
from fastopt._exact.verdict import Verdict
from fastopt._input.tolerances import Tolerances
from fastopt._kernels.threads import Team
from tests.driver import (
    beside_a_bowl,
    least_squares,
    new_driver,
    rosenbrock,
    solve,
    solve_with_breaks,
    started,
)
from tests.problems import TARGET, bowl

SIZES = pytest.mark.parametrize("n", [8, 250])  # one for each model


def regression(n, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(3 * n + 20, n))
    return A, A @ rng.normal(size=n) + rng.laplace(size=len(A))


def absolute_errors(A, b):
    return lambda x: (abs(A @ x - b).sum(), np.sign(A @ x - b) @ A)


def double_well(a):
    return (a * a - 1) ** 2, 4 * a * (a * a - 1)


def lennard_jones(x):
    apart = x.reshape(-1, 1, 3) - x.reshape(-1, 3)
    square = (apart**2).sum(2) + np.diag(np.full(len(apart), np.inf))
    sixth = square**-3
    forces = ((24 * sixth - 48 * sixth**2) / square)[..., None] * apart
    return 2 * (sixth**2 - sixth).sum(), forces.sum(1).ravel()


@pytest.mark.parametrize("units", [(1, 1, 0), (1e3, 1e-6, 0), (1e-3, 1e6, 0), (1, 1, 1e4)], ids=str)
@pytest.mark.parametrize("problem", mgh.classics(), ids=lambda problem: problem.name)
def test_the_classics_in_any_units(problem, units):
    posed = problem.rescaled(*units)
    run = solve(posed.value_and_grad, posed.x0)
    assert run.verdict == Verdict.CONVERGED
    assert problem.value_and_grad(run.x / units[0])[0] - problem.minimum < 1e-8


def test_a_start_at_the_minimum_succeeds_after_a_few_evaluations():
    for fun, x0 in ((bowl, TARGET), (rosenbrock, [1, 1]), (lambda x: (x @ x, 2 * x), [0, 0])):
        run = solve(fun, x0)
        assert run.verdict == Verdict.CONVERGED
        assert len(run.points) < 15
        assert_array_equal(run.x, x0)


@pytest.mark.parametrize(
    ("centre", "x0"), [([1e10, 1], [0, 0]), ([1], [1e20]), ([1.6e-19], [0]), ([1, 2], [1e-12, 5])]
)
def test_each_coordinate_is_right_to_its_own_scale(centre, x0):
    run = solve(lambda x: ((x - centre) ** 2, 2 * (x - centre)), x0)
    assert run.verdict == Verdict.CONVERGED
    assert_allclose(run.x, centre, rtol=1e-9)


@pytest.mark.parametrize("n", [2, 21, 300, 5000])
@pytest.mark.parametrize("depth", [1, 1e-2, 1e-4])
def test_it_leaves_a_saddle(depth, n):
    run = solve(beside_a_bowl(lambda a: np.multiply(depth, double_well(a)), n), np.zeros(n))
    assert run.verdict == Verdict.CONVERGED
    assert_allclose(abs(run.x), 1, rtol=1e-4)


def separable(w):
    X, _ = regression(5)
    margins = np.sign(X.sum(1))[:, None] * X
    return np.logaddexp(0, -margins @ w).sum(), -expit(-margins @ w) @ margins


HOPELESS = {
    "slope": (lambda x: (-x.sum(), -np.ones(2)), [0, 0], Verdict.RUNAWAY),
    "maximum": (lambda x: (-x @ x, -2 * x), [0, 0], Verdict.RUNAWAY),
    "log": (lambda x: (-np.log(x), -1 / x), [1], Verdict.RUNAWAY),
    "exp": (lambda x: (np.exp(-x), -np.exp(-x)), [0], Verdict.RUNAWAY),
    "1/x": (beside_a_bowl(lambda a: (1 / a, -1 / a**2), 300), np.full(300, 2), Verdict.RUNAWAY),
    "separable": (separable, np.zeros(5), Verdict.RUNAWAY),
    "plateau": (lambda x: (-np.exp(-x @ x), 2 * x * np.exp(-x @ x)), [50, 50], Verdict.PLATEAU),
    "uphill": (lambda x: (bowl(x)[0], -bowl(x)[1]), [0, 0, 0], Verdict.STALLED),
    "shifted": (lambda x: (bowl(x)[0], bowl(x + 1)[1]), [0, 0, 0], Verdict.STALLED),
    "forgotten": (lambda x: (bowl(x)[0], bowl(x)[1] * [1, 0, 1]), [0, 0, 0], Verdict.STALLED),
    "NaN around": (lambda x: (np.nan if x.any() else 1, x + 1), [0, 0], Verdict.STALLED),
}


@pytest.mark.parametrize(("fun", "x0", "verdict"), HOPELESS.values(), ids=HOPELESS)
def test_no_success_without_a_minimum_or_with_a_wrong_gradient(fun, x0, verdict):
    run = solve(fun, x0)
    assert run.verdict == verdict
    assert np.isfinite(run.points).all()


@pytest.mark.parametrize("seed", range(10))
def test_random_noise_is_no_success(seed):
    rng = np.random.default_rng(seed)
    run = solve(lambda x: [part + rng.normal(0, 0.01) for part in bowl(x)], [0, 0, 0])
    assert run.verdict != Verdict.CONVERGED


@pytest.mark.parametrize("stray", [90, 150])
def test_a_peak_off_the_data_is_no_success(stray):
    rng, t = np.random.default_rng(0), np.linspace(0, 70, 300)

    def model(p):
        height, centre, width = p.reshape(3, 7, 1)
        z = (t - centre) / width
        shape = np.exp(-z * z / 2)
        slope = height * shape * z / width
        return (height * shape).sum(0), np.r_[shape, slope, slope * z]

    x0 = np.r_[rng.uniform(1, 3, 7), np.arange(5, 70, 10), rng.uniform(1, 2, 7)]
    y = model(x0)[0] + 0.05 * rng.normal(size=t.size)
    x0[13] = stray
    run = solve(lambda p: ((model(p)[0] - y) ** 2, 2 * model(p)[1] @ (model(p)[0] - y)), x0)
    on_the_data = run.x[13] <= t[-1]  # a spike on one noisy point is a true minimum
    assert run.verdict in (
        [Verdict.CONVERGED] if on_the_data else [Verdict.PLATEAU, Verdict.RUNAWAY]
    )


@SIZES
def test_bounds_hold_at_every_point(n):
    A, b = regression(n)
    lower, upper = np.zeros(n), np.ones(n)
    run = solve(least_squares(A, b), np.full(n, 0.5), lower=lower, upper=upper)
    assert run.verdict == Verdict.CONVERGED
    assert_array_equal(np.clip(run.points, 0, 1), run.points)
    assert_allclose(run.x, optimize.lsq_linear(A, b, (0, 1), "bvls").x, atol=1e-5)


@SIZES
def test_l1_gives_exact_zeros(n):
    fun, l1 = least_squares(*regression(n)), np.r_[0, np.full(n - 1, 3.0 * n)]
    run = solve(fun, np.ones(n), l1=l1)
    g, zero = fun(run.x)[1], run.x == 0
    assert run.verdict == Verdict.CONVERGED
    assert 0 < zero.sum() < n - 1
    assert (abs(g[zero]) <= l1[zero]).all()
    assert_allclose(g[~zero], -(l1 * np.sign(run.x))[~zero], atol=1e-4 * n)


@SIZES
@pytest.mark.parametrize("told", [True, False], ids=["narrow", "unannounced"])
def test_float32_converges_to_its_own_precision(n, told):
    A, b = regression(n)
    single = least_squares(A.astype(np.float32), b.astype(np.float32))
    options = {"narrow": True, "precision": 2.0**-23} if told else {}
    run = solve(lambda x: single(x.astype(np.float32)), np.zeros(n), **options)
    assert (run.verdict, run.driver.precision) == (Verdict.CONVERGED, 2.0**-23)
    assert_allclose(run.x, np.linalg.lstsq(A, b)[0], atol=1e-3)
    assert not told or (np.float32(run.points) == run.points).all()


@SIZES
@pytest.mark.parametrize("seed", range(3))
def test_float32_noise_is_found_under_a_float64_penalty(n, seed):
    A, b = regression(n, seed)
    single = least_squares(A.astype(np.float32), b.astype(np.float32))

    def fun(x):
        f, g = single(x.astype(np.float32))
        return f + x @ x / 2, g + x

    run = solve(fun, np.zeros(n))
    assert run.verdict == Verdict.CONVERGED
    assert_allclose(run.x, np.linalg.solve(A.T @ A + np.eye(n), b @ A), atol=1e-3)


@pytest.mark.parametrize("n", [1, 3, 12, 60])
def test_a_sum_of_absolute_errors(n):
    A, b = regression(n)
    run = solve(absolute_errors(A, b), np.zeros(n))
    least = -optimize.linprog(-b, A_eq=A.T, b_eq=np.zeros(n), bounds=(-1, 1)).fun
    assert run.verdict == Verdict.CONVERGED
    assert run.driver.f == pytest.approx(least, rel=1e-7)


def test_a_cluster_of_atoms_stays_whole():
    for x0 in np.random.default_rng(0).uniform(-1.1, 1.1, (20, 39)):
        run = solve(lennard_jones, x0)
        atoms = run.x.reshape(-1, 1, 3)
        assert run.verdict == Verdict.CONVERGED
        assert connected_components(((atoms - atoms[:, 0]) ** 2).sum(2) < 2.5)[0] == 1


def test_with_gtol_it_goes_on_until_it_is_stuck():
    run = solve(rosenbrock, [-1.2, 1], tolerances=Tolerances(gtol=0))
    assert run.verdict in (Verdict.GTOL, Verdict.CONVERGED)
    assert abs(rosenbrock(run.x)[1]).max() < 1e-12


def test_differences_turn_central_before_any_verdict():
    run = solve(rosenbrock, [-1.2, 1], differences="2-point")
    assert run.verdict == Verdict.CONVERGED
    assert_allclose(run.x, 1, rtol=1e-7)


def test_the_inverse_hessian_of_a_badly_scaled_logistic_fit():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(500), rng.uniform(1990, 2020, 500), 1e-6 * rng.normal(size=500)]
    y = rng.random(500) < expit(X @ [-200.5, 0.1, 1e6])
    run = solve(lambda w: (np.logaddexp(0, X @ w) - y * (X @ w), (expit(X @ w) - y) @ X), [0, 0, 0])
    p = expit(X @ run.x)
    assert_allclose(run.inverse(), np.linalg.inv(X.T * p * (1 - p) @ X), rtol=1e-3)


@SIZES
def test_the_inverse_hessian_has_zeros_for_held_variables(n):
    A, b = regression(n)
    fun = least_squares(A, b)
    run = solve(fun, np.ones(n), lower=np.zeros(n))
    inverse, free, expected = run.inverse(), run.x > 0, np.zeros((n, n))
    expected[np.ix_(free, free)] = np.linalg.inv(A[:, free].T @ A[:, free])
    assert run.verdict == Verdict.CONVERGED
    assert_allclose(inverse, expected, atol=1e-4 * expected.max())
    assert not inverse[~free].any()


@pytest.mark.parametrize("x0", [[3, 0.1], [1, 2], [-5, -7]])
def test_a_singular_hessian_has_no_inverse(x0):
    run = solve(lambda x: ((x.prod() - 1) ** 2, 2 * (x.prod() - 1) * x[::-1]), x0)
    assert (run.verdict, run.inverse()) == (Verdict.CONVERGED, None)


@pytest.mark.parametrize(
    ("fun", "n", "options"),
    [
        (rosenbrock, 3, {"upper": np.array([2, 0.5, 2])}),
        (absolute_errors(*regression(3)), 3, {}),
        (beside_a_bowl(double_well, 250), 250, {"memory": 3, "l1": np.full(250, 0.1)}),
    ],
    ids=["dense", "kinked", "limited"],
)
def test_it_resumes_bit_for_bit_from_any_request(fun, n, options):
    whole, broken = (way(fun, np.zeros(n), **options) for way in (solve, solve_with_breaks))
    assert broken.verdict == whole.verdict
    assert_array_equal(broken.points, whole.points)


def test_misuse_is_refused():
    driver = started(rosenbrock, [0, 0]).driver
    with pytest.raises(ValueError, match="expected 2"):
        driver.serve(lambda x: (0, np.zeros(3)))
    with pytest.raises(ValueError, match="another solver"):
        new_driver(30).load(driver.save())


def digest():
    """The bits of a short run that reaches every pass, on threads, and of a dense one."""
    n, team = 70_001, Team(None)
    while not team.governor.parallel:
        team.governor.record(1e6, 1e6)
    centre, weights = np.random.default_rng(0).uniform([[-2], [1]], 2, (2, n))
    options = {"lower": np.full(n, -1.0), "l1": np.full(n, 0.1), "team": team}
    large = solve(
        lambda x: (weights * (x - centre) ** 2, 2 * weights * (x - centre)), np.zeros(n), **options
    )
    return hashlib.sha256(np.r_[large.x, solve(rosenbrock, np.zeros(40)).x]).hexdigest()


@pytest.mark.parametrize(("isa", "threads"), [("baseline", "3"), ("avx2", "2")])
def test_the_same_bits_on_every_instruction_set_and_thread_count(isa, threads, fresh_python):
    code = "from tests.exact.test_driver import digest; print(digest())"
    limits = {"FASTOPT_ISA": isa, "OMP_NUM_THREADS": threads, "OMP_WAIT_POLICY": "passive"}
    assert fresh_python(code, **limits).strip() == digest()
