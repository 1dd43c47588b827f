"""fastopt as a guest in a process: imports, forks, other thread pools, Python threads, memory."""

import gc
import multiprocessing
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastopt
from tests.kernels.test_machine_code import SIZE, eager_threads, os_threads
from tests.reference import DEFAULT_CASES, Reference

FOUR_THREADS = {"OMP_NUM_THREADS": "4", "OMP_WAIT_POLICY": "passive"}

needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)


def descend(start, **options):
    """A few steps that are large enough for threads, both ways; the sums of where they end."""
    x = np.linspace(start, 5, SIZE)
    opt = fastopt.Optimizer(x, lr=0.1, clip_norm=1.0, **options)
    for _ in range(5):
        opt.step(2 * x)
    res = fastopt.minimize(lambda x: (np.sum(x * x), 2 * x), x, jac=True, maxiter=5, **options)
    return x.sum(), res.x.sum()


def threaded(start, **options):
    with eager_threads():
        return descend(start, **options)


def test_importing_and_stepping_change_nothing_in_the_process(fresh_python):
    code = """
        import logging, os, signal, sys, threading, warnings
        import numpy as np, scipy.optimize

        def snapshot():
            small = np.full(40, 1e-38, np.float32)
            return {
                "subnormals and rounding": (small / 3 * 2).tobytes(),
                "NumPy's settings": (np.geterr(), np.get_printoptions()),
                "NumPy's seed": np.random.get_state()[1].tobytes(),
                "variables": dict(os.environ),
                "signals": [signal.getsignal(n) for n in signal.valid_signals()],
                "warnings": list(warnings.filters),
                "logging": list(logging.root.handlers),
                "threads": threading.active_count(),
                "extras": {"matplotlib", "mpi4py", "pandas", "sklearn"} & set(sys.modules),
            }

        before = snapshot()
        import fastopt
        after_import = snapshot()
        x = np.ones(100_000, np.float32)
        opt = fastopt.Optimizer(x)
        for _ in range(20):
            opt.step(x)
        fastopt.minimize(lambda x: x @ x, [1.0, 2.0])
        for after in (after_import, snapshot()):
            print([name for name in before if after[name] != before[name]])
    """
    assert fresh_python(code, **FOUR_THREADS).split() == ["[]", "[]"]


@needs_fork
def test_pools_of_processes_finish_after_a_threaded_step(fresh_python):
    code = """
        import multiprocessing, joblib
        from tests.test_process import threaded

        print([threaded(start) for start in range(3)])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(threaded, range(3)).get(timeout=60))
        print(joblib.Parallel(2, timeout=60)(joblib.delayed(threaded)(k) for k in range(3)))
    """
    expected = str([descend(start, threads=1) for start in range(3)])
    assert fresh_python(code, **FOUR_THREADS).splitlines() == [expected] * 3


@needs_fork
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_runs_in_a_child_forked_after_a_threaded_step(fresh_python):
    code = """
        import multiprocessing, torch
        from tests.test_process import threaded

        def work():
            return torch.ones(10**6).exp().sum().item() > 0

        threaded(0)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(work).get(timeout=30))
    """
    assert fresh_python(code, **FOUR_THREADS).strip() == "True"


@pytest.mark.skipif(
    not (os_threads() and fastopt.show_config("dicts")["openmp"]), reason="needs OpenMP and /proc"
)
def test_limits_on_threads_are_honoured(fresh_python):
    code = """
        import fastopt
        from threadpoolctl import threadpool_limits
        from tests.test_process import os_threads, threaded

        before = os_threads()
        for limit, option in [(1, None), (4, 1), (2, 3), (4, 3), (None, 100)]:
            with threadpool_limits(limit, "openmp"):
                threaded(0, threads=option)
                print(fastopt.show_config("dicts")["threads"], 1 + os_threads() - before)
    """
    lines = fresh_python(code, **FOUR_THREADS).splitlines()
    assert lines == ["1 1", "4 1", "2 2", "4 3", "4 4"]


PEERS = ["from sklearn.cluster import KMeans; KMeans(2).fit([[k] for k in range(2000)])"]
if find_spec("torch"):
    PEERS.append("import torch; assert torch.ones(10**6).exp().sum() > 0")


@pytest.mark.parametrize("first", [True, False], ids=["first", "last"])
def test_other_users_of_openmp_may_be_imported(first, fresh_python):
    step = "from tests.test_process import threaded; print(threaded(0))"
    code = "\n".join([*PEERS[::-1] * first, step, *PEERS, step])
    assert fresh_python(code, **FOUR_THREADS).splitlines() == [str(descend(0, threads=1))] * 2


@needs_fork
@pytest.mark.skipif(not find_library("gomp"), reason="needs GNU OpenMP")
def test_a_forked_child_may_be_the_first_to_import_fastopt(fresh_python):
    code = f"""
        import ctypes, multiprocessing

        def work():
            from tests.test_process import threaded
            return threaded(0)

        # An empty parallel region, as PyTorch would run one in the OpenMP library that both use.
        nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
        ctypes.CDLL({find_library("gomp")!r}).GOMP_parallel(nothing, None, 4, 0)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(work).get(timeout=30))
    """
    assert fresh_python(code, **FOUR_THREADS).strip() == str(descend(0, threads=1))


def test_runs_in_python_threads_are_independent():
    expected = [descend(start, threads=1) for start in range(6)]
    with eager_threads(), ThreadPoolExecutor(3) as pool:
        assert descend(0) == expected[0]
        assert list(pool.map(descend, range(6))) == expected


def test_a_large_step_releases_the_gil_and_refuses_a_second_caller():
    x, g = np.zeros(10**6), np.ones(10**6)
    opt = fastopt.Optimizer(x, "sgd", lr=1)
    go = threading.Event()
    interval = sys.getswitchinterval()
    with ThreadPoolExecutor(1) as pool:
        sys.setswitchinterval(1000)  # now the other thread runs only if this one lets it
        try:
            intruder = pool.submit(lambda: go.wait() and opt.step(g))
            go.set()
            steps = 0
            while steps < 2000 and not intruder.done():
                opt.step(g)
                steps += 1
            assert intruder.done()
        finally:
            sys.setswitchinterval(interval)
    assert "another thread" in str(intruder.exception())
    assert_array_equal(x, -steps)


@pytest.fixture
def traced():
    """A function that calls another, and gives the bytes that it kept and its peak."""

    def measure(work):
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        result = work()
        return *np.subtract(tracemalloc.get_traced_memory(), before), result

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


@pytest.mark.parametrize("case", DEFAULT_CASES, ids=str)
def test_an_optimizer_holds_its_state_and_no_more(case, traced):
    x = np.zeros((500, 500), np.float32)
    kept, peak, _ = traced(lambda: fastopt.Optimizer({"W": x.T}, case.method))
    reference = Reference(np.zeros(1), case)
    reference.step(np.ones(1))
    assert (kept / x.nbytes, peak / x.nbytes) == pytest.approx([len(reference.state)] * 2, abs=0.05)


@pytest.mark.parametrize("case", DEFAULT_CASES, ids=str)
@pytest.mark.parametrize("options", [{}, {"clip_norm": 1.0, "l1": 0.1, "bounds": (-1, 1)}])
def test_a_step_allocates_nothing_of_the_size_of_x(case, options, traced):
    params = [np.zeros((300, 300), "f"), np.zeros((300, 300), "D", order="F")]
    grads = [x + 1 for x in params]
    opt = fastopt.Optimizer(params, case.method, **options)
    assert traced(lambda: opt.step(grads))[1] < params[0].size / 10


def step_often(steps):
    x, g = np.zeros((2, 2)), np.ones((2, 2))
    opt = fastopt.Optimizer(x, schedule="cosine", maxiter=steps)
    for _ in range(steps // 1000):
        for other in (g.T, g.tolist(), fastopt.Rows([1, 1], g), *[g] * 997):
            opt.step(other)
        with pytest.raises(FloatingPointError):
            opt.step(g * np.nan)
    return opt


def minimize_long(steps, **options):
    g = np.ones(2)
    res = fastopt.minimize(
        lambda x, *batch: (x[0], g), [0.0, 0.0], jac=True, lr=1e-3, tol=0, maxiter=steps, **options
    )
    assert res.nit == steps
    return res


def minimize_long_on_batches(steps):
    return minimize_long(steps, data=np.zeros(1000), batch_size=1, rng=0)


@pytest.mark.parametrize("work", [step_often, minimize_long, minimize_long_on_batches])
def test_a_million_steps_leak_nothing(work):
    kept, blocks = [], []
    for steps in (10**4, 10**6):
        kept.append(work(steps))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 500


@pytest.mark.parametrize("work", [step_often, minimize_long, minimize_long_on_batches])
def test_a_long_run_peaks_no_higher_than_a_short_one(work, traced):
    short, long = (traced(lambda steps=steps: work(steps))[1] for steps in (30_000, 100_000))
    assert long < short + 500_000  # under 8 bytes a step; a table of factors may come and go


def test_a_finished_optimizer_or_run_frees_its_memory_at_once(traced):
    descend(0)
    gc.disable()
    try:
        assert traced(lambda: descend(0))[0] < SIZE
    finally:
        gc.enable()
