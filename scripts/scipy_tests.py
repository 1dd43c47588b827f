"""Run the installed SciPy's own tests of a function, with fastopt's in its place.

    python scripts/scipy_tests.py {minimize,least_squares,curve_fit} [pytest's options]

docs/from-scipy.md says which kinds of test fail.
"""

import os
import sys
from pathlib import Path

import pytest
import scipy.optimize

import fastopt

MINIMIZE = (
    "optimize slsqp tnc trustregion minimize_constrained constraint_conversion lbfgsb_hessinv "
    "lbfgsb_setulb"
)
# Each function's tests, and the module that defines it.
TESTS = {
    "minimize": ([f"test_{name}.py" for name in MINIMIZE.split()], "_minimize"),
    "least_squares": (["test_least_squares.py"], "_lsq"),
    "curve_fit": (["test_minpack.py::TestCurveFit"], "_minpack_py"),
}

if __name__ == "__main__":
    _, function, *given = sys.argv
    files, module = TESTS[function]
    for owner in scipy.optimize, getattr(scipy.optimize, module):
        setattr(owner, function, getattr(fastopt, function))
    folder = Path(scipy.optimize.__file__).with_name("tests")
    options = ["-c", os.devnull, "-p", "no:cacheprovider", "--rootdir", str(folder), "-q"]
    sys.exit(pytest.main([*options, *(f"{folder}/{file}" for file in files), *given]))
