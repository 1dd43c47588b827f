"""The manual's code runs and prints what it says, and the manual names all that there is."""

import doctest
import inspect
import os
import pkgutil
import re
import subprocess
import sys
from ast import literal_eval
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import fastopt
from fastopt._input.options import ManyOptions, MethodOptions, OptimizerOptions, Options
from fastopt._methods import METHODS
from fastopt._run.endings import Ending

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md"]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(fastopt.__path__, "fastopt.")
    # This CPU may lack their instructions, and this environment their libraries.
    if not re.search(r"_avx|\.with_|\.jax_", module.name)
]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", read(page), re.M | re.S))


def examples(name):
    found = doctest.DocTestFinder().find(import_module(name))
    return [docstring for docstring in found if docstring.examples]


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path):
    script = code(page)
    for optional in ("mpi4py", "numba", "jax", "torch"):
        if re.search(rf"^(import|from) {optional}", script, re.M):
            pytest.importorskip(optional)
    run = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", script],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    if shown := re.findall(r"# -> (.*)", script):
        assert run.stdout.splitlines() == shown


@pytest.mark.parametrize(
    "docstring", [d for name in MODULES for d in examples(name)], ids=lambda d: d.name
)
def test_a_docstring_example_gives_what_it_shows(docstring):
    matplotlib.use("agg")
    failed = doctest.DocTestRunner(verbose=False).run(docstring).failed
    pyplot.close("all")
    assert not failed


def entries(function):
    """The names that have an entry in its docstring."""
    heads = re.findall(r"^(?:    )?(\w+(?:, \w+)*)(?: :.*)?\n +\S", inspect.getdoc(function), re.M)
    return {name for head in heads for name in head.split(", ")}


def test_every_option_and_field_has_an_entry_in_its_docstring():
    names = {*Options.__annotations__, *inspect.signature(fastopt.minimize).parameters} - {"more"}
    assert not (names | fastopt.minimize(lambda x: x @ x, 1.0).keys()) - entries(fastopt.minimize)
    own = OptimizerOptions.__annotations__.keys() - MethodOptions.__annotations__.keys()
    assert not own - entries(fastopt.Optimizer)
    assert not ManyOptions.__annotations__.keys() - {"options"} - entries(fastopt.minimize_many)


def test_the_reference_has_every_public_name_status_and_reason():
    page = read("docs/reference.md")
    assert not set(fastopt.__all__) - set(re.findall(r":: fastopt\.(\w+)", page))
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", page, re.M)
    stated = {(int(status), word) for status, words in rows for word in re.findall(r"\w+", words)}
    assert stated == {(ending.status, ending.reason) for ending in Ending}


@pytest.mark.parametrize("name", METHODS)
def test_the_table_of_methods_gives_the_true_class_and_defaults(name):
    method = METHODS[name]
    row = re.search(rf"^\| `{name}` \| `(\w+)` \|(.*?)\|(.*?)\|", read("docs/methods.md"), re.M)
    assert row[1] == type(method).__name__
    assert float(row[3]) == method.published_lr
    stated = {key: literal_eval(value) for key, value in re.findall(r"`(\w+)=(.*?)`", row[2])}
    assert vars(type(method)(**stated)) == vars(method)
    if name == row[1].lower() and "As `" not in row[2]:
        assert stated.keys() == {field.name for field in fields(method)} - {"lr", "weight_decay"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", read(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"{page.name})" not in read("README.md")]
