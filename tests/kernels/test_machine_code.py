"""The instruction sets and threads: the same bits on each, and real vector code in the build."""

import contextlib
import functools
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fastopt
from fastopt._kernels import isa
from fastopt._step.parameters import Parameters
from tests.reference import CASES, DEFAULT_CASES, normal

SIZE = 70_001  # enough for four threads
EXTRAS = {"clip_norm": 30.0, "l1": 0.01, "bounds": (-1.0, 1.5)}
REGISTERS = {"baseline": "xmm", "avx2": "ymm", "avx512": "zmm"}


@contextlib.contextmanager
def eager_threads():
    """Inside this context, each new optimizer uses threads for its first few hundred steps."""

    def eager(*args):
        built = Parameters(*args)
        while not built.team.governor.parallel:
            built.team.governor.record(1e6, 1e6)  # any real step will seem a gain on these
        return built

    with (
        mock.patch("fastopt._optimizer.Parameters", eager),
        mock.patch("fastopt._loop.assembly.Parameters", eager),
    ):
        yield


def os_threads():
    """How many threads this process has, where the system tells."""
    return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else None


def outcomes(dtype):
    """Names and results of steps and runs that reach every compiled pass."""
    rng = np.random.default_rng(0)
    x0, *gradients = normal(rng, (4, SIZE), dtype)
    rows = fastopt.Rows(rng.integers(SIZE // 7, size=SIZE // 7), x0[:-1].reshape(-1, 7))
    for case in CASES:
        x = x0.copy()
        opt = fastopt.Optimizer(x, case.method, **case.options)
        for g in gradients * 2:
            opt.step(g)
        yield f"{case}", x
    for case in DEFAULT_CASES:
        x = [x0.copy(), x0[:-1].reshape(-1, 7).copy()]
        opt = fastopt.Optimizer(x, case.method, **case.options, **EXTRAS)
        for g in gradients:
            opt.step([g, rows])
        yield f"{case} with options and rows", np.append(*x)

    weights = 0.1 + abs(gradients[2])

    def fun(x, batch=(0,)):
        residual = x - gradients[batch[0]]
        g = weights * residual
        return np.sum(g * residual, dtype=float) / 2, g

    runs = {
        "given rate": {"lr": 0.1, "ftol": 1e-12, "xtol": 1e-12},
        "automatic rate": {},
        "automatic rate on batches": {"data": np.arange(2), "batch_size": 1, "rng": 0},
    }
    for name, options in runs.items():
        for method, extras in [("adam", {}), ("momentum", EXTRAS)]:
            res = fastopt.minimize(fun, x0, (), method, True, maxiter=25, **options, **extras)
            yield f"{method}, {name}", np.r_[res.x, res.fun, res.history["lr"], res.nfev]


def digests():
    with eager_threads():
        return {
            f"{name}, {dtype}": hashlib.sha256(result).hexdigest()
            for dtype in ("float32", "float64")
            for name, result in outcomes(dtype)
        }


@pytest.fixture(scope="module")
def survey(fresh_python):
    """A function of the instruction set and threads: a new process's config, threads and bits."""
    code = """
        import json, fastopt
        from tests.kernels.test_machine_code import digests, os_threads
        before, bits = os_threads(), digests()
        started = before and os_threads() - before
        print(json.dumps([fastopt.show_config("dicts"), started, bits]))
    """

    @functools.cache
    def run(name, threads):
        limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        return json.loads(fresh_python(code, FASTOPT_ISA=name, OMP_WAIT_POLICY="passive", **limits))

    return run


@pytest.mark.parametrize("name, threads", [("baseline", 2), ("avx2", 3), ("avx512", 4)])
def test_the_same_bits_on_every_instruction_set_and_thread_count(name, threads, survey):
    config, started, bits = survey(name, threads)
    assert config["isa"] == (name if name in isa.AVAILABLE else isa.AVAILABLE[-1])
    assert config["threads"] == (threads if config["openmp"] else 1)
    assert started in (config["threads"] - 1, None)
    assert bits == survey("baseline", 1)[2]


@pytest.mark.parametrize("name", REGISTERS)
def test_every_rule_is_built_into_packed_arithmetic(name):
    module = find_spec(f"fastopt._kernels.sweeps_{name}")
    if not (module and shutil.which("objdump") and platform.machine() == "x86_64"):
        pytest.skip("needs objdump and an x86-64 build")
    command = ["objdump", "-d", "--no-show-raw-insn", module.origin]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if re.search("__asan_|__ubsan_|__tsan_", listing) or os.environ.get("FASTOPT_BOUNDSCHECK"):
        pytest.skip("checks keep the loops from being vectorised")
    bodies = dict(re.findall(rf"<\w*sweeps_{name}_(\w+)>:\n(.*?)\n\n", listing, re.DOTALL))
    if not bodies:
        pytest.skip("the build has no symbols")

    table = (Path(__file__).parents[2] / "fastopt/_kernels/sweeps.pyx.tp").read_text("utf-8")
    updates = dict(re.findall(r'"(\w+)": \("(\w+)"', table))  # two rules may share one
    for rule, (_, _, has_root) in isa.sweeps.RULES.items():
        for real, suffix in [("float", "ps"), ("double", "pd")]:
            body = bodies[f"{updates[rule]}_{real}"]
            packed = set(re.findall(rf"\bv?([a-z]+){suffix}\s.*%{REGISTERS[name]}", body))
            assert packed >= {"mul", "sub", *["sqrt", "div"] * has_root}, (rule, real)
            assert real == "double" or not re.search("cvtps2pd|sqrtpd", body), rule
    assert not re.search(r"\bvfn?m(add|sub)|ldmxcsr", listing)  # fused products; a change of mode


def test_show_config_prints_what_it_returns(capsys):
    config = fastopt.show_config(mode="dicts")
    assert list(config) == ["isa", "openmp", "threads"]
    assert not capsys.readouterr().out
    assert fastopt.show_config() is None
    shown = rf"{config['isa']}.*OpenMP: {'yes' if config['openmp'] else 'no'}.*{config['threads']}"
    assert re.search(shown, capsys.readouterr().out, re.DOTALL)
    with pytest.raises(ValueError, match="'dicts'"):
        fastopt.show_config(mode="dict")


@pytest.mark.parametrize(
    "cap, chosen", [("", "avx2"), ("avx512", "avx2"), ("BASELINE", "baseline")]
)
def test_the_widest_instruction_set_under_the_cap_is_chosen(cap, chosen, monkeypatch):
    monkeypatch.setattr(isa, "AVAILABLE", ["baseline", "avx2"])
    monkeypatch.setenv("FASTOPT_ISA", cap)
    assert isa._choose() == chosen


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("FASTOPT_ISA", "avx")
    with pytest.raises(ValueError, match=r"FASTOPT_ISA.*baseline, avx2, avx512"):
        isa._choose()
