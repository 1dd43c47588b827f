"""The ways in that belong to none of the three groups."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import optimize

import fastopt

from .. import many
from ..curves import single_calls
from ..peers.steppers import with_fastopt, with_torch
from ..problems import decays
from .contest import Contest


def fixed_costs() -> Iterator[Contest]:
    ours, theirs = (
        partial(
            library.minimize, lambda x: (x @ x, 2 * x), np.zeros(2), jac=True, method="L-BFGS-B"
        )
        for library in (fastopt, optimize)
    )
    yield Contest("A call that starts at its minimum", "2 variables", ours, {"L-BFGS-B": theirs})
    ours, theirs = (
        partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        for name in ("fastopt", "scipy.optimize")
    )
    yield Contest("`import fastopt`", "a new process", ours, {"`import scipy.optimize`": theirs})


def least_squares() -> Iterator[Contest]:
    for points in 30, 30_000:
        ours, theirs = (single_calls(points, library) for library in (fastopt, optimize))
        for name in "curve_fit", "least_squares":
            yield Contest(f"`{name}`", f"{points:,} points", ours[name], {"SciPy's": theirs[name]})


def many_problems() -> Iterator[Contest]:
    """optimistix is compiled before it is timed."""
    for count in 30, 3_000:
        curves = decays.curves(count)
        peers = {"optimistix": many.with_optimistix(curves, "LevenbergMarquardt")}
        for name, ours in many.with_fastopt(curves).items():
            call = f"`minimize_many` ({name.removeprefix('fastopt, ')})"
            yield Contest(call, f"{count:,} fits", ours, peers)


def steps() -> Iterator[Contest]:
    import torch

    rng = np.random.default_rng(0)
    for size in 3_000, 30_000_000:
        x, g = rng.standard_normal((2, size), np.float32)
        ours, theirs = with_fastopt("adam", x, g), with_torch("adam", x.copy(), g)
        yield Contest("An Adam step", f"{size:,}", ours.step, {"PyTorch's fused": theirs.step})
    for side in 48, 512:
        x, g = rng.standard_normal((2, side, side), np.float32)
        matrix = torch.tensor(x, requires_grad=True)
        matrix.grad = torch.tensor(g)
        peer = {"PyTorch's, in bfloat16": torch.optim.Muon([matrix]).step}
        yield Contest("A Muon step", f"{side} × {side}", with_fastopt("muon", x, g).step, peer)
