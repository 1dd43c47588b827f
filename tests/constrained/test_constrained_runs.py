"""Budgets, callbacks and checkpoints are those of any run."""

import pickle

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import fastopt
from fastopt import minimize
from tests.constrained import hock_schittkowski as hs

pytestmark = pytest.mark.usefixtures("each_solver")


@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.parametrize(("budget", "count"), [("maxiter", "nit"), ("maxfev", "nfev")])
def test_a_budget_is_hard_and_the_run_resumes_to_the_same_bits(derivatives, budget, count):
    whole = minimize(**hs.problem(derivatives), hess_inv=False)
    for limit in np.linspace(1 if derivatives else 5, whole[count] - 1, 5).astype(int):
        part = minimize(**hs.problem(derivatives), **{budget: limit})
        assert part.status == 1 and part[count] <= limit
        rest = minimize(**hs.problem(derivatives), state=pickle.loads(pickle.dumps(part)).state)
        assert rest.success and np.array_equal(rest.x, whole.x)


def test_an_interrupted_run_resumes_from_its_checkpoint(tmp_path):
    given, calls = hs.problem(), iter(range(1000))
    saving = {"checkpoint": tmp_path / "run.npz", "resume": True}

    def failing(x):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return hs.fun(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        minimize(**given | {"fun": failing}, **saving)
    assert np.array_equal(fastopt.load(saving["checkpoint"]).x, caught.value.result.x)
    for _ in range(2):  # the second finds it finished
        res = minimize(**given, **saving)
        assert res.success and np.array_equal(res.x, minimize(**given).x)


@pytest.mark.parametrize("maxiter", [2, None])
def test_a_state_does_not_vouch_for_other_constraints(maxiter):
    given = hs.problem()
    state = minimize(**given, maxiter=maxiter).state
    given["constraints"][1]["fun"] = lambda x: x @ x - 45
    with pytest.raises(ValueError, match="constraints give another value"):
        minimize(**given, state=state)


def test_a_state_does_not_vouch_for_other_limits():
    given = {"fun": lambda x: x @ x, "x0": [1, 2]}
    state = minimize(**given, constraints=LinearConstraint([1, 1], 1)).state
    with pytest.raises(ValueError, match="another problem"):
        minimize(**given, constraints=LinearConstraint([1, 1], 2), state=state)


def test_a_finished_run_goes_on_once_constraints_are_added_or_dropped():
    given, plane = {"fun": lambda x: x @ x, "x0": [1, 2]}, LinearConstraint([1, 1], 1)
    held = minimize(**given, constraints=plane, state=minimize(**given).state)
    free = minimize(**given, state=held.state)
    assert held.success and held.fun == pytest.approx(0.5)
    assert free.success and free.fun < 1e-9


def test_the_callback_sees_each_step_and_may_stop_the_run():
    seen = []

    def callback(intermediate_result):
        seen.append(intermediate_result)
        if len(seen) == 3:
            raise StopIteration

    res = minimize(**hs.problem(), callback=callback)
    assert [now.nit for now in seen] == [1, 2, 3]
    assert res.status == 99 and np.array_equal(res.x, seen[-1].x) and res.fun == hs.fun(res.x)


def test_an_error_in_a_constraint_at_the_start_is_the_users():
    with pytest.raises(ZeroDivisionError):
        minimize(hs.fun, np.ones(4), constraints={"type": "eq", "fun": lambda x: 1 // 0})
