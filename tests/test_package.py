"""What the installed package declares and holds."""

import re
from importlib import import_module, resources
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import fastopt

FOLDER = Path(fastopt.__file__).parent
STUBS = sorted(FOLDER.rglob("*.pyi"))


def test_it_runs_without_any_extra(fresh_python):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["matplotlib", "mpi4py", "pandas", "sklearn", "Cython"]))
        import fastopt
        print(fastopt.minimize(lambda x: (x - 2) @ (x - 2), [0.0]).x.round(3))
    """
    assert fresh_python(code).strip() == "[2.]"


def test_it_is_marked_as_typed():
    assert resources.files(fastopt).joinpath("py.typed").is_file()
    assert STUBS


@pytest.mark.parametrize("stub", STUBS, ids=lambda stub: f"{stub.parent.name}.{stub.stem}")
def test_a_stub_names_only_what_its_compiled_module_has(stub):
    module = import_module(".".join(stub.relative_to(FOLDER.parent).with_suffix("").parts))
    assert module.__file__.endswith(tuple(EXTENSION_SUFFIXES))
    names = re.findall(r"^(?:class|def) ([^_]\w*)", stub.read_text(encoding="utf-8"), re.MULTILINE)
    assert set(names) <= set(dir(module))
