"""Fixtures that several test files share."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest


def _placed(room, array):
    room[...] = array
    return room


def _unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    return _placed(memory[1:].view(array.dtype).reshape(array.shape), array)


LAYOUTS = {
    "C": lambda a: a.copy("C"),
    "Fortran": lambda a: a.copy("F"),
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "permuted": lambda a: np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": _unaligned,
}


@pytest.fixture(scope="module", params=LAYOUTS)
def laid_out(request):
    """A function that copies an array into each memory layout in turn."""
    return LAYOUTS[request.param]


@pytest.fixture(scope="session")
def fresh_python():
    """A function that runs code in a new interpreter, with more variables, and gives its output."""

    def run(code, **variables):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
