"""Starts real MPI processes, on this machine."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
SECONDS = 600
VARIABLES = {
    "MPIEXEC_TIMEOUT": str(SECONDS),  # mpiexec itself ends the ranks if they hang
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # there may be fewer cores than ranks
    "OPENBLAS_NUM_THREADS": "1",
    "PYTEST_ADDOPTS": "",
}

pytestmark = pytest.mark.skipif(
    not (find_spec("mpi4py") and MPIEXEC), reason="needs mpi4py and mpiexec"
)


def launch(ranks, *arguments):
    return subprocess.run(
        [MPIEXEC, "-n", str(ranks), sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | VARIABLES,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SECONDS + 30,
    )


def test_on_three_ranks():
    done = launch(3, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "tests/on_ranks.py")
    assert done.returncode == 0, done.stdout


def test_an_uncaught_exception_on_one_rank_ends_the_job():
    program = """
import fastopt
from mpi4py import MPI

fastopt.minimize(lambda x: x @ x + 1 / MPI.COMM_WORLD.rank, [1.0], comm=MPI.COMM_WORLD)
"""
    done = launch(2, "-c", program)
    assert done.returncode == 1
    assert "rank 0 raised ZeroDivisionError" in done.stdout


def test_example():
    pytest.importorskip("sklearn")
    done = launch(2, "examples/mpi_training.py")
    assert done.returncode == 0, done.stdout
    (accuracy,) = re.findall(r"test accuracy: ([\d.]+)", done.stdout)
    assert float(accuracy) > 0.95


def test_a_null_communicator_is_named():
    code = "import fastopt; from mpi4py import MPI; fastopt.minimize(abs, 1, comm=MPI.COMM_NULL)"
    assert "ValueError: comm is COMM_NULL" in launch(1, "-c", code).stdout
