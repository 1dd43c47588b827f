"""A singular Hessian: a success must be a minimum, and a true symmetry must be a success."""

import numpy as np
import pytest
from scipy import optimize, special

import fastopt
from fastopt.objectives import Linear

FINISHED = pytest.mark.parametrize("method", ["adam", "lbfgs"])
JACS = pytest.mark.parametrize("jac", [True, None])
SEEDS = pytest.mark.parametrize("seed", range(3))
NOT_SHOWN = "unverified", "stalled", "runaway", "plateau"


def minimize(fun, x0, jac=True, **options):
    return fastopt.minimize(fun if jac else lambda x: fun(x)[0], x0, jac=jac, **options)


def squares(X, y):
    return lambda w: (np.sum((X @ w - y) ** 2), 2 * (X @ w - y) @ X)


def least_squares(X, y):
    return np.sum((X @ np.linalg.lstsq(X, y)[0] - y) ** 2)


def assert_least_or_not_claimed(res, least, share=1e-3):
    assert res.reason in (
        ("converged", *NOT_SHOWN) if res.fun <= least * (1 + share) else NOT_SHOWN
    )


@FINISHED
@JACS
@SEEDS
@pytest.mark.parametrize(
    ("origin", "gap", "unit"), [(1.7e9, 1, 1), (1.7e12, 500, 1e-9), (6e7, 1, 1e4)]
)
def test_a_line_on_time_stamps(origin, gap, unit, seed, jac, method):
    k = np.arange(12.0)
    y = unit * (20 + 0.5 * k + 0.02 * np.random.default_rng(seed).normal(size=12))
    res = minimize(squares(np.c_[k**0, origin + gap * k], y), [0, 0], jac, method=method)
    assert res.reason in ("converged", *NOT_SHOWN * (not jac)), res.message
    assert res.fun == pytest.approx(least_squares(np.c_[k**0, k], y), rel=1e-3)


@FINISHED
@JACS
@SEEDS
@pytest.mark.parametrize("degree", [2, 3, 4, 5, 6, 8])
def test_a_polynomial_in_years(degree, seed, jac, method):
    years, rng = np.arange(1990, 2021.0), np.random.default_rng(seed)
    centred = np.vander((years - 2005) / 15, degree + 1)
    y = centred @ rng.normal(size=degree + 1) + 0.05 * rng.normal(size=31)
    res = minimize(squares(np.vander(years, degree + 1), y), [0] * (degree + 1), jac, method=method)
    assert_least_or_not_claimed(res, least_squares(centred, y))
    assert res.success or degree > (3 if jac else 2), res.message
    assert "jac is not" not in res.message


@FINISHED
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("noise", "unit"), [(1e-3, 1), (0.02, 1e-9)])
def test_precise_data_far_from_0_leave_a_loss_far_below_its_fall(noise, unit, seed, method):
    k, rng = np.arange(31.0), np.random.default_rng(seed)
    for origin, degree in (1.7e9, 1), (1990, 4):
        centred = np.vander(k / 15 - 1, degree + 1)
        y = unit * (centred @ rng.normal(10, size=degree + 1) + noise * rng.normal(size=31))
        res = minimize(
            squares(np.vander(origin + k, degree + 1), y), [0] * (degree + 1), method=method
        )
        assert_least_or_not_claimed(res, least_squares(centred, y), 3e-3)


def test_a_valley_that_differences_cannot_follow_is_given_up():
    k = np.arange(20.0)
    centred, rng = np.vander(k / 9.5 - 1, 5), np.random.default_rng(1)
    y = centred @ rng.normal(size=5) + 0.05 * rng.normal(size=20)
    res = minimize(squares(np.vander(300 + k, 5), y), [0] * 5, None, maxfev=100_000)
    assert_least_or_not_claimed(res, least_squares(centred, y))


def nearly_equal_columns(columns, gap, seed):
    """Also the same columns with their difference at full size, on which y depends."""
    rng = np.random.default_rng(seed)
    plain = rng.normal(size=(4 * columns, columns))
    y = plain @ np.r_[rng.normal(size=columns - 1), 3] + rng.normal(size=len(plain))
    return np.c_[plain[:, :-1], plain[:, 0] + gap * plain[:, -1]], y, plain


@FINISHED
@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9, 1e-11])
@pytest.mark.parametrize("columns", [10, 100, 250, 600])
@pytest.mark.parametrize("compiled", [False, True])
def test_two_nearly_equal_columns(compiled, columns, gap, method):
    X, y, plain = nearly_equal_columns(columns, gap, columns)
    if compiled:
        res = fastopt.minimize(
            Linear("squared"), np.zeros(columns), data=(X, y), method=method, polish=True
        )
        res.fun = squares(X, y)(res.x)[0]
    else:
        res = minimize(squares(X, y), np.zeros(columns), method=method)
    assert_least_or_not_claimed(res, least_squares(plain, y))


@FINISHED
@JACS
@SEEDS
@pytest.mark.parametrize("power", [-0.3, -0.1, -1])
@pytest.mark.parametrize("noise", [1e-1, 1e-3])
def test_a_power_law_whose_exponent_must_change_its_sign(noise, power, seed, jac, method):
    t = np.geomspace(1, 100, 40)
    y = 2 + 5 * t**power + noise * np.random.default_rng(seed).normal(size=40)

    def fun(p):
        r = p[0] + p[1] * t ** p[2] - y
        return r @ r, 2 * np.array([t**0, t ** p[2], p[1] * t ** p[2] * np.log(t)]) @ r

    res = minimize(fun, [1, 1, 1], jac, method=method)
    assert_least_or_not_claimed(res, optimize.minimize(fun, [2, 5, power], jac=True, tol=1e-12).fun)


@FINISHED
@JACS
@pytest.mark.parametrize("seed", range(8))
def test_a_redundant_variable_neither_drifts_nor_stalls(seed, jac, method):
    rng = np.random.default_rng(seed)
    F = (
        np.c_[rng.normal(size=(30, 2)), np.ones(30)]
        if seed % 2
        else np.eye(3)[rng.integers(3, size=30)]
    )
    K = special.softmax(rng.normal(size=30)) @ F

    def fun(x):
        return np.log(np.sum(np.exp(F @ x))) - K @ x, special.softmax(F @ x) @ F - K

    res = minimize(fun, np.zeros(3), jac, method=method)
    assert res.reason == "converged", res.message
    assert abs(res.x).max() < 100
    assert res.nfev < 1000


@FINISHED
@pytest.mark.parametrize("n", [5, 60, 300])
def test_a_singular_quadratic_form_is_no_runaway(n, method):
    rng = np.random.default_rng(n)
    root = rng.normal(size=(3 * n, n - 2)) @ np.linalg.qr(rng.normal(size=(n, n)))[0][2:]
    A, b = root.T @ root, rng.normal(size=3 * n) @ root
    res = minimize(lambda x: (x @ A @ x / 2 - b @ x, A @ x - b), rng.normal(size=n), method=method)
    assert res.reason == "converged", res.message
    assert abs(res.x).max() < 100


@FINISHED
@pytest.mark.parametrize(("rows", "rank"), [(4, 1), (10, 3), (60, 2)])
@pytest.mark.parametrize("start", [1e-3, 1])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_factorisation_has_curved_symmetries(noise, start, rows, rank, method):
    rng = np.random.default_rng(rows)
    Y = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, rows))
    Y += noise * rng.normal(size=Y.shape)

    def fun(p):
        r = p[0] @ p[1].T - Y
        return np.sum(r**2), 2 * np.stack([r @ p[1], r.T @ p[0]])

    res = minimize(fun, start * rng.normal(size=(2, rows, rank)), method=method)
    assert res.reason == "converged", res.message
    assert res.fun == pytest.approx(np.sum(np.linalg.svd(Y)[1][rank:] ** 2), abs=1e-8)


def gaussian_process(seed, features):
    """Minus the log-likelihood, in log length scales, amplitude and noise. One feature matters."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 5, (25, features))
    y = np.sin(X[:, 0]) + (seed % 3) * 0.05 * rng.normal(size=25)
    gaps = (X[:, None] - X) ** 2

    def fun(p):
        scaled = gaps * np.exp(-2 * p[:-2])
        signal, noise = np.exp(p[-2] - scaled.sum(axis=2) / 2), np.exp(p[-1]) * np.eye(25)
        inverse = np.linalg.inv(K := signal + noise + 1e-6 * np.eye(25))
        pull = (inverse - np.outer(inverse @ y, inverse @ y)) / 2
        g = np.r_[
            np.einsum("ij,ijk", pull * signal, scaled), np.sum(pull * signal), np.sum(pull * noise)
        ]
        return (y @ inverse @ y + np.linalg.slogdet(K)[1]) / 2, g

    return fun


@FINISHED
@JACS
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("limit", [12, 30])
def test_nothing_runs_away_inside_a_box(limit, seed, jac, method):
    fun, bounds = gaussian_process(seed, 3), [(-limit, limit)] * 5
    res = minimize(fun, np.zeros(5), jac, method=method, bounds=bounds)
    assert res.reason == "converged", res.message
    assert res.fun < optimize.minimize(fun, res.x, jac=True, bounds=bounds, tol=0).fun + 1e-3


def test_a_curvature_that_is_only_the_error_of_differences_does_not_stall_a_run():
    """Two length scales end so long that f ignores them, and the inverse of K makes f rough."""
    runs = [
        minimize(gaussian_process(seed, 3), np.zeros(5), None, bounds=(-30, 30), method=method)
        for seed, method in [(19, "lbfgs"), (54, "adam"), (81, "lbfgs"), (87, "lbfgs")]
    ]
    assert [res.reason for res in runs] == ["converged"] * 4


@JACS
@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize("offset", [False, True])
def test_an_empty_voxel_costs_no_more_than_a_real_one(offset, bounds, jac):
    t, rng = np.linspace(0, 4, 16), np.random.default_rng(0)
    y = (
        3 * np.exp(-rng.uniform(0.5, 2, (50, 1)) * t)
        + offset / 2
        + 0.02 * rng.normal(size=(50, 16))
    )
    y[0] = 0

    def fun(x, y):
        decay = np.exp(-x[:, 1:2] * t)
        r = x[:, :1] * decay + x[:, 2:].sum(axis=1, keepdims=True) - y
        slopes = np.stack([r * decay, -r * decay * x[:, :1] * t, r][: 2 + offset], axis=1)
        return ((r**2).sum(axis=1), 2 * slopes.sum(axis=2))[slice(2) if jac else 0]

    x0 = np.tile([1.0, 1.0, 0.0][: 2 + offset], (50, 1))
    res = fastopt.minimize_many(fun, x0, jac=jac, data=y, bounds=bounds)
    assert set(res.reason) == {"converged"}
    assert res.fun[0] < 1e-16
    assert res.nfev[0] <= res.nfev[1:].mean()


@FINISHED
@JACS
@pytest.mark.parametrize("quartic", [0.1, 1, 10])
@pytest.mark.parametrize("centre", [0, 2])
def test_a_loss_that_vanishes_at_an_inflection_goes_on(centre, quartic, jac, method):
    def fun(p):
        a, b = p[0] - centre, p[1]
        return a**3 + quartic * a**4 + b * b, np.array([3 * a * a + 4 * quartic * a**3, 2 * b])

    res = minimize(fun, [centre + 1, 1], jac, method=method)
    assert res.reason == "converged"
    assert res.x[0] == pytest.approx(centre - 0.75 / quartic, rel=1e-4)


@FINISHED
@JACS
def test_a_start_at_a_saddle_in_a_corner(jac, method):
    def fun(p):
        return p @ p - 3 * p[0] * p[1], 2 * p - 3 * p[::-1]

    res = minimize(fun, [0, 0], jac, method=method, bounds=(0, 1))
    assert (res.reason, res.fun) == ("converged", -1)


@FINISHED
@JACS
@pytest.mark.parametrize("bounds", [None, (0, 3)])
@pytest.mark.parametrize("power", [2, 4, 6])
def test_a_start_at_a_minimum_where_the_loss_is_0(power, bounds, jac, method):
    def fun(p):
        return p[0] ** power, power * p ** (power - 1)

    res = minimize(fun, [0], jac, method=method, bounds=bounds)
    assert (res.reason, res.fun) == ("converged", 0)


@FINISHED
@JACS
def test_a_flat_minimum_at_a_bound_is_no_runaway(jac, method):
    def fun(p):
        return p[0] + p[1] ** 6, np.array([1, 6 * p[1] ** 5])

    res = minimize(fun, [1, 2], jac, method=method, bounds=(0, 3))
    assert res.reason == "converged"
    assert res.fun < 1e-20


@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_an_empty_voxel_whose_amplitude_starts_at_0(bounds):
    t = np.linspace(0, 2, 12)
    Y = np.outer([3, 0, 2], np.exp(-1.5 * t))

    def fun(x, y):
        return np.sum((x[:, :1] * np.exp(-x[:, 1:] * t) - y) ** 2, axis=1)

    res = fastopt.minimize_many(fun, np.c_[Y[:, 0], np.ones(3)], data=Y, bounds=bounds)
    assert res.success.all()
    assert res.x[:, 0] == pytest.approx([3, 0, 2])


@pytest.mark.parametrize("method", ["adam", "lbfgs", "bfgs"])
@pytest.mark.parametrize("n", [250, 400])
def test_a_wave_function_of_any_length(n, method):
    t = np.linspace(0, 1, n)
    H = (2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)) * n**2 + np.diag(2e3 * (t - 0.5) ** 2)

    def energy(x):
        e = x @ H @ x / (x @ x)
        return e, 2 * (H @ x - e * x) / (x @ x)

    res = minimize(energy, np.exp(-200 * (t - 0.4) ** 2), method=method)
    assert res.reason == "converged"
    assert res.fun == pytest.approx(np.linalg.eigvalsh(H)[0], rel=1e-9)


@FINISHED
@pytest.mark.parametrize("start", [1e-8, 1e-12, 1e-100])
def test_a_start_that_is_all_but_0_costs_no_more_than_0(start, method):
    data = np.sin(np.linspace(0, 7, 600)) + 0.1 * np.random.default_rng(0).normal(size=600)

    def fun(x):
        rise = np.diff(x)
        return np.sum((x - data) ** 2) / 2 + 8 * rise @ rise, x - data - 16 * np.diff(
            np.r_[0, rise, 0]
        )

    res, plain = (
        minimize(fun, np.full(600, x), method=method, bounds=(0, None)) for x in (start, 0)
    )
    assert res.reason == "converged"
    assert res.fun == pytest.approx(plain.fun, rel=1e-9)
    assert res.nfev < 2 * plain.nfev


@FINISHED
@JACS
def test_a_start_at_a_monkey_saddle(jac, method):
    def fun(p):
        x, y = p
        cubic = np.array([3 * x * x - 3 * y * y, -6 * x * y])
        return x**3 - 3 * x * y * y + (p @ p) ** 2, cubic + 4 * (p @ p) * p

    assert_least_or_not_claimed(minimize(fun, [0, 0], jac, method=method), -27 / 256, -1e-6)
