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
    ported = _ported()
    folder.mkdir(parents=True, exist_ok=True)
    for name in missing(folder):
        _save(ported[name], folder / f"{name}.npz")


def _ported() -> dict[str, Any]:
    """sif2jax 0.0.8's problems by name. Its two outer packages are left empty in this process,
    because they spend minutes on building the constrained problems."""
    for package in "sif2jax", "sif2jax.cutest":
        if not (spec := util.find_spec(package)):
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        sys.modules.setdefault(package, util.module_from_spec(spec))
    _jax()  # before sif2jax makes its arrays
    return {
        problem.name: problem
        for kind in ("unconstrained_minimisation", "bounded_minimisation")
        for problem in getattr(import_module(f"sif2jax.cutest._{kind}"), f"{kind}_problems")
    }


def _save(ported: Any, path: Path) -> None:
    jax, args = _jax(), ported.args

    def packed(x: Any) -> Any:  # one array comes back sooner than two
        value, grad = jax.value_and_grad(ported.objective)(x, args)
        return jax.numpy.append(grad, value)

    x0 = np.asarray(ported.y0, np.float64)
    bounds = np.tile([-np.inf, np.inf], (x0.size, 1))
    if (sides := getattr(ported, "bounds", None)) is not None:
        bounds[:, 0], bounds[:, 1] = sides
    code = np.frombuffer(jax.export.export(jax.jit(packed))(x0).serialize(), np.uint8)
    np.savez_compressed(draft := path.with_suffix(".draft.npz"), code=code, x0=x0, bounds=bounds)
    draft.replace(path)


def load(folder: Path, name: str) -> Problem:
    """Compile one problem. Its start is moved inside its bounds."""
    if missing(folder, [name]):
        export(folder)
    jax = _jax()
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with np.load(folder / f"{name}.npz") as saved:
        code, x0, bounds = saved["code"], saved["x0"], saved["bounds"]
    packed = jax.jit(jax.export.deserialize(bytearray(code)).call)

    def value_and_grad(x: Array) -> tuple[float, Array]:
        both = np.array(packed(x))
        return float(both[-1]), both[:-1]

    x0 = np.clip(x0, *bounds.T)
    return Problem(
        name, value_and_grad, x0, LOWEST[name], bounds if np.isfinite(bounds).any() else None
    )
