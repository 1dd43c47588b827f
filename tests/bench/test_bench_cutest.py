"""The benchmark's judge of exact runs, and its problems. It needs neither sif2jax nor data."""

import json
import math
import sys

import numpy as np
import pytest
from scipy.optimize import OptimizeResult, approx_fprime

from bench import runs
from bench.__main__ import main
from bench.convergence import profiles
from bench.convergence.attempts import DENSE, Attempt, Totals, attempt, suits, target
from bench.problems import clusters, cutest
from bench.problems.problem import Problem


def bowl(bounds=None):
    """Least at (1, 1), where it is 2."""
    return Problem("bowl", lambda x: ((x - 1) @ (x - 1) + 2, 2 * (x - 1)), np.zeros(2), 2, bounds)


def visiting(*points, success=True):
    """A solver that evaluates the points, returns the last, and lies about its value and cost."""

    def solver(fun, x0, jac, bounds):
        for point in points:
            fun(np.array(point, float))
        return OptimizeResult(x=np.array(points[-1], float), fun=-1, nfev=0, success=success)

    return solver


def test_the_list_of_problems():
    assert (len(cutest.SMALL), len(cutest.LARGE)) == (188, 61)
    assert np.isfinite(list(cutest.LOWEST.values())).all()


def test_each_variable_takes_its_own_unit():
    problem = bowl(np.array([[0, 3], [-np.inf, 5]])).rescaled(np.array([10, 0.5]), 4, 1)
    np.testing.assert_array_equal(problem.bounds, [[0, 30], [-np.inf, 2.5]])
    value, grad = problem.value_and_grad(np.array([20, 1.5]))
    assert (value, problem.minimum, *grad) == pytest.approx((29, 9, 0.8, 32))


def test_the_target_tightens_when_the_start_is_nearly_as_low():
    assert target(bowl()) - 2 == pytest.approx(2e-5 + 1e-7)
    assert target(Problem("flat", lambda x: (1e-3, x), np.zeros(1))) == pytest.approx(1e-10)


def test_an_attempt_is_counted_and_valued_from_outside():
    solver = visiting([0, 0], [1, 1], [5, 5], [1, 1])
    assert attempt(bowl(), solver) == Attempt(2, 2, 4, success=True, false=False)


def test_an_attempt_is_judged_in_the_problems_own_units():
    units = {"x_factor": np.array([10, 0.5]), "f_factor": 1e-9, "offset": 1e4}
    assert attempt(bowl(), visiting([1, 1], [10, 0.5]), **units).to_target == 2


@pytest.mark.parametrize(
    ("end", "success", "false"),
    [([0, 0], True, True), ([0, 0], False, False), ([1, 1.1], True, False), ([np.nan, 1], 1, 1)],
)
def test_a_success_is_false_when_scipy_gains_over_one_percent(end, success, false):
    outcome = attempt(bowl(), visiting([1, 1], end, success=success))
    assert (outcome.solved, outcome.false) == (False, false)


def test_a_minimum_on_a_bound_is_no_false_success():
    problem = bowl(np.array([[-1.0, 0], [-1, 0]]))
    assert not suits(DENSE, problem)
    assert not attempt(problem, visiting([0, 0])).false


def test_ratios_are_geometric_means_where_both_solve():
    failure = Attempt(1, math.inf, 7, True, True)
    ours = [Attempt(0, 10, 20, True, False), Attempt(0, 40, 90, False, False), failure]
    theirs = [Attempt(0, 10, 10, True, False)] * 3
    assert Totals.of(ours, theirs) == pytest.approx((3, 2, 1, 1, 2, 18**0.5))
    assert math.isnan(Totals.of(ours, [failure] * 3).in_all)


def test_a_profile_counts_no_failure_even_where_all_fail():
    costs = {"a": [10, 30, math.inf, math.inf], "b": [20, 10, 5, math.inf]}
    shares = profiles.profile(costs, np.array([1, 2, 3]))
    assert (4 * shares["a"]).tolist() == [1, 1, 2]
    assert (4 * shares["b"]).tolist() == [2, 3, 3]


def test_the_parts_write_their_tables_and_the_profile(tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "SETS", {"small": ["a", "b"], "large": ["c"]})
    monkeypatch.setattr(profiles, "missing", lambda folder, names: [])
    monkeypatch.setattr(profiles, "load", lambda folder, name: bowl())
    monkeypatch.setattr(profiles, "on_all_cores", lambda run, jobs: [run(*job) for job in jobs])
    parts = ["--only", "cutest", "invariance"]
    main(["convergence", *parts, "--methods", "adam", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "convergence.json").read_text())["tables"]
    assert [row["solved"] for row in tables["CUTEst, small: totals"]] == [2] * 4
    assert any("f·1e6" in row["figure"] for row in tables["Targets"])
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_sif2jax_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sif2jax", None)
    with pytest.raises(ModuleNotFoundError) as caught:
        cutest.load(tmp_path, "ROSENBR")
    assert caught.value.name == "sif2jax"


def test_lbfgs_is_refused_where_a_rule_is_needed(capsys):
    with pytest.raises(SystemExit):
        main(["steps", "--methods", "lbfgs"])
    assert "runs --only lbfgs" in capsys.readouterr().err


@pytest.mark.parametrize(("fun", "size"), [(clusters.energy, 9), (runs.chain, 5), (runs.banana, 2)])
def test_a_gradient_matches_differences(fun, size):
    x = np.linspace(0, 2, size) ** 1.2
    np.testing.assert_allclose(fun(x)[1], approx_fprime(x, lambda x: fun(x)[0]), 1e-4, 1e-5)


def test_a_pair_of_atoms_rests_at_an_energy_of_minus_one():
    pair = np.array([0, 0, 0, 2 ** (1 / 6), 0, 0])
    assert clusters.energy(pair)[0] == pytest.approx(-1)
    assert clusters.pieces(pair) == 1
    assert clusters.pieces(np.append(pair, [0, 3, 0])) == 2
