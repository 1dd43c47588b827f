"""The score test, where the method takes every step: on rows, and on streams."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from tests.problems import descend, squares
from tests.rows.fits import collinear, linear_rows, network, standard_errors, train

X, Y = linear_rows()


def judged(x, *data, **options):
    """The verdict on a point, which a tiny rate does not move."""
    return train(*data, x0=x, lr=1e-15, maxiter=5, **options)


def off_by(errors, X, y, seed):
    """A point so many standard errors from the least squares fit."""
    best = np.linalg.lstsq(X, y)[0]
    way = np.linalg.lstsq(X, np.random.default_rng(seed).normal(size=len(y)))[0]
    return best + way * errors / standard_errors(best + way, X, y)


DESIGNS = {
    "plain": (X, Y),
    "few rows": linear_rows(600, 30),
    "collinear": collinear(10, 1e-4),
    "sorted and raw": ((X * [1e-3, 1, 1e3, 1, 1] + [0, 0, 0, 50, 0])[np.argsort(Y)], np.sort(Y)),
    "redundant": (np.c_[X, np.eye(4)[np.arange(4000) % 4], 1 + 0 * Y], Y),
}


@pytest.mark.parametrize("errors", [0.4, 3.5, 20])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_distance_is_the_least_squares_fits(design, errors):
    for seed in range(3):
        res = judged(off_by(errors, *DESIGNS[design], seed), *DESIGNS[design], rng=seed)
        assert errors / 2.5 < res.distance < 2.5 * errors
        assert res.reason == ("converged" if errors < 1 else "budget")


def test_a_diagonal_gives_a_distance_but_no_success():
    A = linear_rows(3000, 520)[0]
    y = np.random.default_rng(1).normal(size=3000)
    res = judged(np.linalg.solve(A.T @ A, A.T @ y) + 0.1 / np.sqrt(3000 * 520), A, y)
    assert (res.reason, "at least" in res.message) == ("budget", True)
    assert 0.03 < res.distance < 0.3


@pytest.mark.parametrize("inside", [True, False])
def test_a_ridge_holds_a_direction_that_no_row_does(inside):
    def ridge(w, *rows):
        f, g = squares(w, *rows)
        return f + 0.005 * w @ w, g + 0.01 * w

    A, y = DESIGNS["redundant"]
    options = {"fun": ridge} if inside else {"weight_decay": 0.01}
    best = np.linalg.solve(A.T @ A / 4000 + 0.01 * np.eye(10), A.T @ y / 4000)
    null = np.r_[np.zeros(5), np.ones(4), -1] / np.sqrt(5 * 0.01 * 4000)  # one standard error
    assert judged(best + 0.3 * null, A, y, **options).reason == "converged"
    assert judged(best + 4 * null, A, y, **options).reason == "budget"


def test_a_penalty_on_one_variable_excuses_no_other():
    def fun(w, X, y):
        f, g = squares(w[1:], X, y)
        return f + w[0] ** 2, np.r_[2 * w[0], g]

    x = np.r_[1e-4, off_by(10, X / 1e3, Y, 0)]
    assert judged(x, X / 1e3, Y, fun=fun).distance > 5


def test_noise_may_keep_a_variable_just_off_its_bound_or_its_zero():
    best = np.r_[np.linalg.lstsq(X[:, :4], Y - 3 * X[:, 4])[0], 3]
    bounds = [(None, None)] * 4 + [(None, 3)]
    assert judged(best - [0, 0, 0, 0, 1e-6], X, Y, bounds=bounds).reason == "converged"
    assert judged(best - [0, 0, 0, 0, 1e-2], X, Y, bounds=bounds).reason == "budget"
    best = Lasso(1.5, fit_intercept=False, tol=1e-12).fit(X, Y).coef_
    assert judged(best + 1e-6 * (best == 0), X, Y, l1=1.5).reason == "converged"


@pytest.mark.parametrize("start", [0.0, 0.1])
def test_a_saddle_of_units_that_stay_alike_is_no_success(start):
    y = np.tanh(2 * X[:, 0]) - np.tanh(2 * X[:, 1])
    x0 = {"in": np.full((5, 2), start), "out": np.full(2, start), "bias": 0.0}
    res = train(X, y, network, x0=x0, lr=0.01, schedule="linear", epochs=100)
    assert (res.reason, np.isnan(res.distance)) == ("budget", True)


def test_a_sorted_list_does_not_pass_for_noisy():
    order = np.argsort(Y - X @ np.arange(5))
    A, y = np.c_[X, 1 + 0 * Y][order], Y[order]
    x = np.linalg.lstsq(A, y)[0] + np.r_[np.zeros(5), 5 / np.sqrt(4000)]
    batches = list(zip(np.split(A, 40), np.split(y, 40), strict=True))
    assert judged(x, A, y, data=None, batches=batches).reason == "budget"


def test_rows_that_fit_exactly_succeed_once_the_loss_has_vanished():
    y = X @ np.arange(5.0)
    assert train(X, y, epochs=30).reason == "converged"
    assert train(X, y, epochs=1).reason == "budget"


@pytest.mark.parametrize(("batches", "reason"), [(2000, "converged"), (10, "budget")])
def test_a_stream_passes_if_x_is_as_good_as_a_fit_to_a_hundred_batches(batches, reason):
    def draw(rng):
        A = rng.normal(size=(16, 5))
        return A, rng.normal(size=16)

    x = np.full(5, (16 * batches) ** -0.5)
    assert descend(squares, x, batches=draw, lr=1e-15, maxiter=3000, rng=0).reason == reason
    assert descend(squares, x, batches=draw, lr=1e-15, maxiter=300, rng=0).reason == "budget"


def test_a_full_rank_variational_fit_is_finished_on_fixed_draws():
    design = np.vander(np.linspace(0, 2, 40), 4)
    precision, below = design.T @ design / 0.09 + np.eye(4) / 100, np.tril_indices(4, -1)

    def factor(p):
        root = np.diag(np.exp(p[4:8]))
        root[below] = p[8:]
        return root

    def divergence(p, noise):
        offset = p[:4] + factor(p) @ noise - 1
        pull = precision @ offset
        slopes = pull, pull * noise * np.exp(p[4:8]) - 1, np.outer(pull, noise)[below]
        return offset @ pull / 2 - p[4:8].sum(), np.concatenate(slopes)

    res = descend(divergence, np.zeros(14), batches=lambda rng: rng.normal(size=4), rng=0)
    spread = precision @ factor(res.x) @ factor(res.x).T
    nats = (res.x[:4] - 1) @ precision @ (res.x[:4] - 1) + np.trace(spread) - 4
    assert (nats - np.linalg.slogdet(spread)[1]) / 2 < 0.1
    assert (res.reason, res.nit) == ("converged", 20_000)
    assert res.nfev <= 2.1 * res.nit


@pytest.mark.parametrize("rows", [1, 6])
def test_a_few_rows_that_fit_badly_do_not_pass_for_noise(rows):
    A = np.c_[X, np.arange(4000) < rows]
    y = Y + 100 * A[:, -1]
    assert judged(np.r_[np.linalg.lstsq(X, Y)[0], 1], A, y).reason == "budget"
