"""Run the installed SciPy's own tests of `minimize`, with fastopt's in its place.

    python scripts/scipy_tests.py [pytest's options]

docs/from-scipy.md says which kinds of test fail.
"""

import os
import sys
from pathlib import Path

import pytest
import scipy.optimize

import fastopt

FILES = (
    "optimize slsqp tnc trustregion minimize_constrained constraint_conversion lbfgsb_hessinv "
    "lbfgsb_setulb"
)

if __name__ == "__main__":
    folder = Path(scipy.optimize.__file__).with_name("tests")
    scipy.optimize.minimize = scipy.optimize._minimize.minimize = fastopt.minimize
    paths = [str(folder / f"test_{name}.py") for name in FILES.split()]
    options = ["-c", os.devnull, "-p", "no:cacheprovider", "--rootdir", str(folder), "-q"]
    sys.exit(pytest.main([*options, *paths, *sys.argv[1:]]))
