"""CUTEst's unconstrained and bounded problems (Gould, Orban and Toint), as ported in sif2jax.

``cutest.csv`` lists those that take under 0.3 ms a call, each with the lowest value that any
solver reached. `export` traces each problem's value and gradient into a folder, once; after that,
only JAX and flatbuffers are needed. Delete the folder if a later JAX cannot read it.
"""

import csv
import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module, util
from pathlib import Path
from typing import Any

import numpy as np

from .problem import Array, Problem

with Path(__file__).with_suffix(".csv").open() as _lines:
    _ROWS = list(csv.DictReader(_lines))
LOWEST = {row["name"]: float(row["lowest"]) for row in _ROWS}
SMALL = [row["name"] for row in _ROWS if int(row["variables"]) <= 200]
LARGE = [name for name in LOWEST if name not in SMALL]


@cache
def _jax() -> Any:
    """JAX in float64 on the calling thread. This holds for the rest of the process."""
    os.environ.setdefault("PJRT_NPROC", "1")
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def missing(folder: Path, names: Iterable[str] = LOWEST) -> list[str]:
    """The problems that are not yet in ``folder``."""
    return [name for name in names if not (folder / f"{name}.npz").exists()]


def export(folder: Path) -> None:
    """Write the missing problems to ``folder``."""
    problems = ported("unconstrained_minimisation", "bounded_minimisation")
    folder.mkdir(parents=True, exist_ok=True)
    for name in missing(folder):
        _save(problems[name], folder / f"{name}.npz")


def ported(*kinds: str) -> dict[str, Any]:
    """sif2jax 0.0.8's problems of these kinds, by name. Its two outer packages are left empty in
    this process, because they spend minutes on building every kind."""
    for package in "sif2jax", "sif2jax.cutest":
        if not (spec := util.find_spec(package)):
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        sys.modules.setdefault(package, util.module_from_spec(spec))
    _jax()  # before sif2jax makes its arrays
    vars(sys.modules["sif2jax"]).update(_bases())
    modules = {kind: import_module(f"sif2jax.cutest._{kind}") for kind in kinds}
    return {
        problem.name: problem
        for kind, module in modules.items()
        for problem in getattr(module, kind.removesuffix("_problems") + "_problems")
    }


def _bases() -> dict[str, Any]:
    """Some problems import these from the outer package."""
    return {k: v for k, v in vars(import_module("sif2jax._problem")).items() if "Abstract" in k}


def _save(problem: Any, path: Path) -> None:
    jax, args = _jax(), problem.args

    def packed(x: Any) -> Any:  # one array comes back sooner than two
        value, grad = jax.value_and_grad(problem.objective)(x, args)
        return jax.numpy.append(grad, value)

    write(problem, packed, path)


def write(problem: Any, packed: Any, path: Path, **more: Any) -> None:
    """Save a function of x, with the problem's start and bounds."""
    jax, x0 = _jax(), np.asarray(problem.y0, np.float64)
    bounds = np.tile([-np.inf, np.inf], (x0.size, 1))
    if (sides := getattr(problem, "bounds", None)) is not None:
        bounds[:, 0], bounds[:, 1] = sides
    code = np.frombuffer(jax.export.export(jax.jit(packed))(x0).serialize(), np.uint8)
    draft = path.with_suffix(".draft.npz")
    np.savez_compressed(draft, code=code, x0=x0, bounds=bounds, **more)
    draft.replace(path)


def read(folder: Path, name: str) -> tuple[Any, dict[str, Array]]:
    """The function that `write` saved, compiled, and its arrays."""
    jax = _jax()
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with np.load(folder / f"{name}.npz") as saved:
        return jax.jit(jax.export.deserialize(bytearray(saved["code"])).call), dict(saved)


def load(folder: Path, name: str) -> Problem:
    """Compile one problem. Its start is moved inside its bounds."""
    if missing(folder, [name]):
        export(folder)
    packed, saved = read(folder, name)
    x0, bounds = saved["x0"], saved["bounds"]

    def value_and_grad(x: Array) -> tuple[float, Array]:
        both = np.array(packed(x))
        return float(both[-1]), both[:-1]

    x0 = np.clip(x0, *bounds.T)
    return Problem(
        name, value_and_grad, x0, LOWEST[name], bounds if np.isfinite(bounds).any() else None
    )
