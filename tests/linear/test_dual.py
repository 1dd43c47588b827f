"""With more columns than rows, Newton's steps go through the rows' inner products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastopt
from fastopt.objectives import Linear

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 400)) + RNG.normal(size=(60, 3)) @ RNG.normal(size=(3, 400)) + 2
MARGINS = (X[:, :5] - 2) @ RNG.normal(size=5)
WEIGHTS = RNG.integers(3, size=60)
TARGETS = {
    "squared": MARGINS,
    "huber": MARGINS,
    "logistic": MARGINS > 0,
    "squared_hinge": MARGINS > 0,
    "poisson": RNG.poisson(np.exp(MARGINS / 4)),
}


def fit(model, X, *rest, **options):
    x0 = np.zeros(X.shape[1] + model.intercept)
    return fastopt.minimize(model, x0, data=(X, *rest), method="lbfgs", **options)


@pytest.mark.parametrize("order", "CF")
def test_ridge_is_one_step_and_its_check(order):
    res = fit(Linear("squared", 1e-3, True), np.asarray(X, order=order), MARGINS)
    centred = X - X.mean(axis=0)
    w = np.linalg.solve(centred.T @ centred / 60 + 1e-3 * np.eye(400), centred.T @ MARGINS / 60)
    assert (res.reason, res.nit) == ("converged", 2)
    assert_allclose(res.x, [*w, np.mean(MARGINS - X @ w)], atol=1e-9)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", TARGETS)
def test_it_ends_where_conjugate_gradients_on_sparse_rows_do(loss, intercept):
    model = Linear(loss, 0.1, intercept)
    dense, other = (fit(model, A, TARGETS[loss], WEIGHTS) for A in (X, sparse.csr_array(X)))
    assert dense.reason == other.reason == "converged"
    assert dense.nit <= 12
    assert dense.fun == pytest.approx(other.fun, rel=1e-9)
    assert_allclose(dense.x, other.x, atol=1e-5)


@pytest.mark.parametrize("l2", [1e-6, 1e-8, 1e-9, 1e-12])
def test_a_ridge_that_rounding_all_but_hides_gives_no_false_success(l2):
    res = fit(Linear("squared", l2), X, MARGINS)
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    least = Linear("squared", l2)(MARGINS @ u * s / (s**2 + 60 * l2) @ vt, X, MARGINS)[0]
    assert res.reason == "converged"
    assert res.fun == pytest.approx(least, rel=1e-8, abs=1e-20)
