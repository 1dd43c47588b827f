"""SciPy's method names, with the options that it documents for each."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import _minimize, rosen, rosen_der, rosen_hess

from fastopt import minimize
from fastopt._scipy_call import HANDED_BACK, IGNORED

X0 = [-1.2, 1, 0.5]
NOT_OPTIONS = {"fun", "func", "x0", "args", "jac", "grad", "hess", "hessp", "bounds", "constraints"}


def defaults(name):
    """From the signature of SciPy's own solver."""
    squeezed = name.replace("-", "")
    found = vars(_minimize).get(f"_minimize_{squeezed}")
    found = found or vars(_minimize).get(f"_minimize_{name.replace('-', '_')}")
    found = found or getattr(_minimize, "_minimize_trustregion_" + name.partition("-")[2])
    parameters = inspect.signature(found).parameters.values()
    return {
        p.name: p.default
        for p in parameters
        if p.name not in NOT_OPTIONS and p.default is not p.empty
    }


@pytest.mark.parametrize("name", IGNORED)
def test_each_gradient_method_succeeds_with_scipys_own_defaults(name):
    options = {key: value for key, value in defaults(name).items() if key != "callback"}
    res = minimize(rosen, X0, method=name.upper(), jac=rosen_der, options=options)
    assert res.success
    np.testing.assert_allclose(res.x, 1, atol=1e-3)


@pytest.mark.parametrize(
    "name", [name for name in HANDED_BACK if name in _minimize.MINIMIZE_METHODS]
)
def test_a_method_with_no_gradient_is_scipys(name):
    ours = minimize(rosen, X0, method=name, maxiter=20)
    assert np.array_equal(
        ours.x, optimize.minimize(rosen, X0, method=name, options={"maxiter": 20}).x
    )


def test_a_callable_is_called_as_scipy_calls_it():
    def method(fun, x0, args, stride, **rest):
        return optimize.OptimizeResult(x=x0 + stride, fun=fun(x0 + stride))

    assert minimize(rosen, [0, 0], method=method, options={"stride": 1}).fun == 0


def test_options_that_have_a_meaning_take_effect():
    given = {"fun": rosen, "x0": np.zeros(300), "jac": rosen_der}
    theirs = minimize(**given, method="L-BFGS-B", options={"maxfun": 40, "maxcor": 3})
    assert theirs.nfev <= 40
    assert np.array_equal(theirs.x, minimize(**given, method="lbfgs", maxfev=40, memory=3).x)


def test_a_loose_ftol_succeeds_in_fewer_steps():
    loose, tight = (
        minimize(lambda x: rosen(x) + 1, X0, method="L-BFGS-B", ftol=ftol) for ftol in (1e-3, 1e-12)
    )
    assert loose.success and tight.success and loose.nit < tight.nit


def test_a_misspelt_option_raises():
    with pytest.raises(TypeError, match="maxfunn"):
        minimize(rosen, X0, method="TNC", options={"maxfunn": 5})


def test_a_measured_hess_inv_is_an_array_and_an_operator():
    res = pickle.loads(pickle.dumps(minimize(rosen, X0, method="L-BFGS-B", jac=rosen_der)))
    exact = np.linalg.inv(rosen_hess(np.ones(3)))
    for found in res.hess_inv, res.hess_inv.todense(), res.hess_inv.matmat(np.eye(3)):
        np.testing.assert_allclose(found, exact, rtol=1e-2)
    assert "model's estimate" not in res.message


@pytest.mark.parametrize("name", ["BFGS", "L-BFGS-B"])
@pytest.mark.parametrize("size", [30, 300])
def test_an_estimate_of_hess_inv_is_called_one(name, size):
    res = minimize(rosen, np.zeros(size), method=name, jac=rosen_der, maxiter=20)
    dense = pickle.loads(pickle.dumps(res)).hess_inv @ np.eye(size)
    assert "model's estimate" in res.message
    assert np.allclose(dense, dense.T) and np.linalg.eigvalsh(dense)[0] > 0


def test_trust_constrs_callback_gets_a_state_and_stops_the_run_by_its_value():
    ball = optimize.NonlinearConstraint(lambda x: x @ x, 0, 1)
    res = minimize(
        rosen,
        X0,
        method="trust-constr",
        constraints=ball,
        callback=lambda x, state: state.niter == 3,
    )
    assert res.nit == 3 and res.constr[0] == res.x @ res.x
