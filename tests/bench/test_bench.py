"""The benchmark's harness: its peers are faithful and its verdicts true. No speed is asserted."""

import json
import sys

import numpy as np
import pytest

import fastopt
from bench.__main__ import main
from bench.convergence.smooth import chase
from bench.interfaces.contest import loosest
from bench.peers import steppers
from bench.peers.rules import RULES
from bench.problems import mgh
from bench.report import Report
from bench.timing import Timing
from fastopt._methods import METHODS


def test_every_peer_is_of_a_method():
    assert set(RULES) <= set(METHODS)


@pytest.mark.parametrize("peer", ["NumPy", "NumPy out="])
@pytest.mark.parametrize("method", RULES)
def test_a_numpy_peer_takes_the_steps_that_fastopt_does(peer, method):
    g = np.empty(9)
    theirs, ours = (steppers.STEPPERS[name](method, np.ones(9), g) for name in (peer, "fastopt"))
    for gradient in np.random.default_rng(1).normal(size=(150, 9)):
        g[:] = gradient
        theirs.step()
        ours.step()
    np.testing.assert_allclose(theirs.x(), ours.x(), rtol=1e-9)


def test_a_peer_with_another_formula_is_refused(monkeypatch):
    monkeypatch.setitem(RULES, "nadam", RULES["adam"])
    with pytest.raises(AssertionError, match="NumPy, nadam"):
        steppers.verify("NumPy", "nadam", "float64")


def test_steps_writes_its_tables_and_names_a_missing_peer(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    main(["--only", "sizes", "--sizes", "1e2", "1e3", "--rounds", "1", "--out", str(tmp_path)])
    assert "Skipped PyTorch: torch is not installed" in capsys.readouterr().out
    rows = json.loads((tmp_path / "steps.json").read_text())["tables"]["One step of adam"]
    assert [row["size"] for row in rows] == ["1e2", "1e3"] * 2
    assert all("NumPy" in row and "PyTorch" not in row for row in rows)
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("section", "part", "name", "source"),
    [("convergence", "nist", "nist", "itl.nist.gov"), ("linear", "curves", "w8a", "libsvmtools")],
)
def test_missing_data_is_skipped_with_its_source(section, part, name, source, tmp_path, capsys):
    main([section, "--only", part, "--data", str(tmp_path)])
    line = capsys.readouterr().out.partition(f"Skipped {name}:")[2].splitlines()[0]
    assert source in line


def test_an_unknown_part_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["runs", "--only", "speed"])
    assert "overhead" in capsys.readouterr().err


def test_verdicts():
    report = Report("test", None)
    for measured, relation in (2, "≥"), (2, ">"), (3, "≤"), (1, "<"), (np.nan, "≤"):
        report.target("figure", measured, relation, 2)
    assert [row["met"] == "yes" for row in report.targets] == [True, False, False, True, False]


def test_a_timing_is_the_median_and_half_the_interquartile_range():
    assert str(Timing.of([0.001, 0.003, 0.004, 0.005, 9.0])) == "4 ms ±25%"


def test_chase_counts_the_evaluations_to_the_goal():
    # A bowl of unit curvature: each step of rate ½ quarters the gap, and 4**-14 < 1e-8 < 4**-13.
    def halving(fun, x0, jac):
        return fastopt.minimize(fun, x0, method="gd", jac=jac, lr=0.5, tol=0)

    assert chase(mgh.quadratic(3, condition=1), halving).evaluations == 15
    assert chase(mgh.quadratic(3, condition=1), halving, budget=14).evaluations == np.inf


def test_curves_compares_its_fits_with_scipys(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optimistix", None)
    main(["curves", "--only", "many", "--sizes", "4", "--rounds", "1", "--out", str(tmp_path)])
    tables = json.loads((tmp_path / "curves.json").read_text())["tables"]
    rows = tables["Of the first 4, beside SciPy's losses and errors"]
    assert [row["higher"] for row in rows[:2]] == [0, 0]


def test_a_peer_gets_its_loosest_accurate_tolerance_or_is_left_out():
    peers = {"good": lambda tol: tol, "poor": lambda tol: 1}
    found = loosest(peers, lambda error: error < 2e-5)
    assert {name: call() for name, call in found.items()} == {"good": 10.0**-5}
