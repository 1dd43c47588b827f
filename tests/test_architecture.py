"""The package's structure, as docs/internals.md states it."""

import dataclasses
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fastopt
from fastopt._input.options import Memory
from tests.problems import descend

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "fastopt"
SOURCES = [
    path
    for path in sorted(PACKAGE.rglob("*"))
    if path.suffix in (".py", ".pyi", ".pyx", ".pxd", ".tp") and path != PACKAGE / "__init__.py"
]


def unit(path):
    """The folder or top-level module that a source belongs to."""
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def layers():
    """Each unit's row in the manual's table, counted from the top."""
    page = (ROOT / "docs/internals.md").read_text(encoding="utf-8")
    table = page.partition("## Layers")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.M)
    return {name: k for k, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def imported(path):
    """The units that a source imports or cimports, wherever in the file."""
    text = path.read_text(encoding="utf-8")
    assert not re.search(r"^\s*(from \.|import fastopt$)", text, re.M)
    found = re.findall(r"^\s*(?:from|c?import) fastopt\.(\w+)", text, re.M)
    for names in re.findall(r"^\s*from fastopt c?import (.*)", text, re.M):
        found += re.findall(r"\w+", names)
    return set(found)


def test_imports_point_down_the_table_of_layers():
    row = layers()
    assert row.keys() == set(map(unit, SOURCES))
    upward = [
        f"{path.relative_to(ROOT)} imports {other}"
        for path in SOURCES
        for other in imported(path) - {unit(path)}
        if row[other] <= row[unit(path)]
    ]
    assert not upward


def test_the_manual_names_every_file_of_the_exact_solver():
    page = (ROOT / "docs/internals.md").read_text(encoding="utf-8")
    files = [path for path in SOURCES if unit(path) in ("_exact", "_probes")]
    names = {path.name for path in files if path.suffix in (".py", ".pyx")} - {"__init__.py"}
    assert not {name for name in names if not re.search(rf"[`/]{name}`", page)}


def test_only_the_linear_code_knows_of_linear_models():
    knowing = {unit(path) for path in SOURCES if imported(path) & {"_linear", "objectives"}}
    assert knowing == {"_linear", "_stream", "objectives", "sklearn"}


def inside(**options):
    """The problem and the direction of a short run."""
    with mock.patch("fastopt._loop.loop.Snapshots", wraps=fastopt._loop.loop.Snapshots) as spy:
        descend(maxiter=1, **options)
    problem, parts, *_ = spy.call_args.args
    return problem, parts.descent.direction


def test_the_problem_is_frozen():
    problem, _ = inside(bounds=(0, 1))
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.reach = 1
    for mapping in (problem.options, problem.identity):
        with pytest.raises(TypeError):
            mapping["maxiter"] = 2
    with pytest.raises(ValueError, match="read-only"):
        problem.box.lower[0] = -1


def test_a_direction_sees_each_arrays_shape_place_and_rate():
    x0 = {"W": np.ones((2, 3)), "b": np.ones(3)}
    _, direction = inside(fun=lambda p: (0.0, p), x0=x0, lr=0.1)
    seen = [(leaf.shape, leaf.place, leaf.lr) for leaf in direction.parameters.leaves]
    assert seen == [((2, 3), slice(0, 6), 0.1), ((3,), slice(6, 9), 0.1)]


def test_the_regulariser_works_alone():
    _, direction = inside(l1=0.5, weight_decay=2, bounds=(-1, 1))
    regulariser, x, g = direction.regulariser, np.array([-1, 0, 0.5]), np.array([4, 0.25, 1])
    assert regulariser.penalty(x) == 0.5 * 1.5 + 1.25
    assert regulariser.residual(x, g, project=False).tolist() == [1.5, 0, 2.5]
    assert regulariser.residual(x, g).tolist() == [0, 0, 2.5]
    assert regulariser.project(3 * x).tolist() == [-1, 0, 1]


def test_a_methods_new_option_needs_only_its_field():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Heavy(fastopt.SGD):
        friction: Memory = 0.1

        def rule(self):
            return fastopt.SGD(momentum=1 - self.friction).rule()

    res = descend(method=Heavy(), friction=0.5, lr=0.01, maxiter=9)
    assert res.fun == descend(method="sgd", momentum=0.5, lr=0.01, maxiter=9).fun
    with pytest.raises(ValueError, match="friction must be at least 0 and below 1"):
        descend(method=Heavy(), friction=2)
