"""`hess` and `hessp` take the place of differences of the gradient."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.sparse.linalg import aslinearoperator

from fastopt import minimize

FORMS = {
    "dense": {"hess": rosen_hess},
    "sparse": {"hess": lambda x: sparse.csr_array(rosen_hess(x))},
    "operator": {"hess": lambda x: aslinearoperator(rosen_hess(x))},
    "product": {"hessp": rosen_hess_prod},
}


@pytest.mark.parametrize("size", [10, 400])
@pytest.mark.parametrize("form", FORMS)
def test_no_gradient_is_spent_on_curvature(form, size):
    res = minimize(rosen, np.ones(size), jac=rosen_der, hess_inv=size < 20, **FORMS[form])
    assert res.success and res.njev <= 5 and res.nhev > 0
    if size < 20:
        np.testing.assert_allclose(res.hess_inv, np.linalg.inv(rosen_hess(res.x)), rtol=1e-6)


@pytest.mark.parametrize("jac", [rosen_der, None])
@pytest.mark.parametrize("form", FORMS)
def test_from_afar(form, jac):
    res = minimize(rosen, np.zeros(6), method="trust-ncg", jac=jac, **FORMS[form])
    assert res.success
    np.testing.assert_allclose(res.x, 1, atol=1e-4)


@pytest.mark.parametrize("constraints", [(), optimize.LinearConstraint(np.ones(40), 1, 1)])
def test_newtons_steps_solve_a_quadratic_at_once(constraints):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40)))[0]
    H = turn * np.logspace(0, 5, 40) @ turn.T

    def fun(x, H):
        return x @ H @ x / 2 - x.sum(), H @ x - 1

    res = minimize(
        fun, np.ones(40), (H,), "Newton-CG", True, lambda x, H: H, constraints=constraints
    )
    best = np.linalg.solve(H, np.ones(40))
    assert res.success and res.njev < 20
    np.testing.assert_allclose(res.x, best / best.sum() if constraints else best, atol=1e-6)


@pytest.mark.parametrize("factor", [1e-6, 1e6, 1e12, 0, -1, np.nan])
def test_a_wrong_hess_gives_no_false_success(factor):
    res = minimize(
        rosen, [-1.2, 1], method="lbfgs", jac=rosen_der, hess=lambda x: factor * rosen_hess(x)
    )
    assert not res.success or res.fun < 1e-5


def test_nhev_counts_the_calls():
    calls = []
    res = minimize(rosen, [0, 0], jac=rosen_der, hess=lambda x: calls.append(x) or rosen_hess(x))
    assert res.nhev == len(calls) > 0


@pytest.mark.parametrize("hess", ["2-point", optimize.BFGS()])
def test_asking_for_an_estimate_changes_nothing(hess):
    given = {"fun": rosen, "x0": [0, 0], "jac": rosen_der, "method": "trust-constr"}
    assert np.array_equal(minimize(**given, hess=hess).x, minimize(**given).x)


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"hess has shape \(3, 3\), but x has 2"):
        minimize(rosen, [0, 0], jac=rosen_der, hess=lambda x: np.eye(3))


def test_minibatches_say_that_they_do_not_use_it():
    with pytest.warns(RuntimeWarning, match="not used on minibatches"):
        minimize(
            lambda x, y: ((x - y) ** 2).mean(), 0, data=np.arange(500), hess=np.ones_like, epochs=1
        )
