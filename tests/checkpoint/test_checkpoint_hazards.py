"""A checkpoint among signals, rival runs, busy files and a lack of memory."""

import faulthandler
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import fastopt
from fastopt.objectives import Linear
from tests.problems import (
    KINDS,
    RATES,
    Spy,
    assert_same_run,
    bowl,
    descend,
    fit,
    stop_at,
    value_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def started(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def exit_code(process):
    process.join(60)
    return process.exitcode


def acting(fun, call, act):
    """`fun`, but it does `act` in one of its calls."""
    spy = Spy(lambda *args: (len(spy.calls) == call and act(), fun(*args))[1])
    return spy


@pytest.fixture
def handle():
    """Sets the handler of SIGTERM for one test."""
    before = signal.getsignal(signal.SIGTERM)
    yield lambda handler: signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGTERM, before)


def terminate():
    signal.raise_signal(signal.SIGTERM)


@posix
@RATES
@KINDS
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_saves_and_then_ends_the_process(run, fun, lr, name, path):
    number, options = signal.Signals[name], {"lr": lr, "maxiter": 50}

    def victim():
        signal.signal(number, signal.SIG_DFL)
        run(acting(fun, 15, lambda: signal.raise_signal(number)), checkpoint=path, **options)

    assert exit_code(started(victim)) == -number
    assert list(path.parent.iterdir()) == [path]
    assert fastopt.load(path).nfev == 15
    assert_same_run(run(checkpoint=path, resume=True, **options), run(**options), counts=False)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGBREAK" if os.name == "nt" else "SIGHUP"])
def test_so_it_does_in_a_new_interpreter_on_any_system(name, path):
    code = f"""if True:
        import signal, sys, fastopt
        def callback(intermediate_result):
            if intermediate_result.nit == 7:
                signal.raise_signal(signal.{name})
        signal.signal(signal.{name}, signal.SIG_DFL)
        fastopt.minimize(lambda x: x @ x, 1, lr=0.01, callback=callback, checkpoint=sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", code, path]).returncode not in (0, 1)
    assert fastopt.load(path).nit == 7


@posix
def test_so_it_does_in_compiled_steps(path):
    options = {"fun": Linear("squared"), "lr": 0.01}

    def victim():
        signal.signal(signal.SIGALRM, lambda *_: terminate())
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        fit(maxtime=50, checkpoint=path, **options)

    assert exit_code(started(victim)) == -signal.SIGTERM
    options["maxiter"] = fastopt.load(path).nit + 5
    assert options["maxiter"] > 5
    assert_array_equal(fit(checkpoint=path, resume=True, **options).x, fit(**options).x)


@RATES
@pytest.mark.parametrize(
    "options",
    [{"fun": bowl}, {"fun": value_of(bowl), "jac": None, "method": "sgd"}],
    ids=["jac", ""],
)
def test_the_users_handler_finds_the_run_saved_and_may_let_it_go_on(options, lr, path, handle):
    options, states = {**options, "lr": lr, "maxiter": 25}, []
    whole = descend(**options)
    handle(lambda *_: path.exists() and states.append(fastopt.load(path).state))
    mine = signal.getsignal(signal.SIGTERM)

    def fun(x):
        terminate()
        return options["fun"](x)

    assert_same_run(descend(**{**options, "fun": fun}, checkpoint=path), whole)
    assert signal.getsignal(signal.SIGTERM) is mine
    assert len(states) > whole.nit
    for state in states:
        assert_same_run(descend(state=state, **options), whole, counts=False)


def test_a_handler_that_exits_carries_the_run_so_far(path, handle):
    handle(lambda *_: sys.exit(3))
    with pytest.raises(SystemExit) as caught:
        descend(acting(bowl, 20, terminate), lr=0.05, checkpoint=path)
    assert caught.value.result.nit == fastopt.load(path).nit > 10


def test_a_signal_during_a_save_waits_for_it(path, handle, monkeypatch):
    seen = []
    handle(lambda *_: seen.append(fastopt.load(path).nit))
    monkeypatch.setattr(os, "fsync", acting(os.fsync, 1, terminate))
    descend(lr=0.05, maxiter=3, checkpoint=path)
    assert seen == [0]


def test_an_ignored_signal_stays_ignored_and_other_runs_set_no_handler(path, handle):
    def look(x):
        seen.add(signal.getsignal(signal.SIGTERM))

    for handler, options in ((signal.SIG_IGN, {"checkpoint": path}), (signal.SIG_DFL, {})):
        seen = set()
        handle(handler)
        descend(maxiter=2, callback=look, **options)
        assert seen == {handler}


def test_a_run_outside_the_main_thread_keeps_a_checkpoint(path):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(descend, checkpoint=path).result().nit == fastopt.load(path).nit


@posix
def test_a_worker_that_fun_forked_dies_without_saving(path, handle):
    def end_a_worker():
        before = path.read_bytes()
        seen.append((exit_code(started(terminate)), path.read_bytes() == before))
        seen.append(path.with_name("run.npz.in-use").exists())

    seen = []
    handle(signal.SIG_DFL)
    descend(acting(bowl, 20, end_a_worker), lr=0.05, maxiter=30, checkpoint=path)
    assert seen == [(-signal.SIGTERM, True), True]


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_run_in_this_process_is_refused_at_its_start(resume, path):
    def rival(x):
        fun = Spy(bowl)
        with pytest.raises(FileExistsError, match=r"run\.npz is in use by another run"):
            descend(fun, checkpoint=path, resume=resume)
        assert not fun.calls

    assert_same_run(descend(maxiter=3, checkpoint=path, callback=rival), descend(maxiter=3))


@posix
def test_so_is_one_in_another_until_the_first_is_killed(path):
    near, far = multiprocessing.get_context("fork").Pipe()

    def wait(x):
        started(far.recv)  # a worker, which outlives the run
        far.send("running")
        signal.pause()

    process = started(lambda: descend(checkpoint=path, callback=wait))
    try:
        assert near.poll(60)
        with pytest.raises(FileExistsError, match="another run"):
            descend(checkpoint=path, resume=True)
        process.kill()
        os.waitpid(process.pid, 0)
        assert_same_run(descend(checkpoint=path, resume=True), descend())
        assert list(path.parent.iterdir()) == [path]
    finally:
        process.kill()
        near.send("done")


def test_bad_input_leaves_the_path_free(path):
    with pytest.raises(ValueError, match="bounds"):
        descend(checkpoint=path, bounds=(1, 0))
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("call", [1, 2])
def test_a_renaming_that_fails_once_is_tried_again(call, path, monkeypatch):
    monkeypatch.setattr(os, "replace", Spy(os.replace, call, PermissionError(13, "in use")))
    assert descend(checkpoint=path, callback=stop_at(9)).nit == fastopt.load(path).nit == 9


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan maps its own memory")
def test_running_out_of_memory_in_the_convergence_test_loses_nothing(path, fresh_python):
    code = f"""
        import resource, numpy as np, fastopt

        def fun(x):
            g = x - 1
            return np.einsum("i,i", g, g) / 2, g

        def tighten(intermediate_result):
            if intermediate_result.nit == 3:  # from here on, nothing more than a step's arrays
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + 2**23, resource.RLIM_INFINITY))

        options = dict(jac=True, method="sgd", lr=0.9, threads=1, checkpoint={str(path)!r})
        try:
            fastopt.minimize(fun, np.zeros(5_000_000), callback=tighten, **options)
        except MemoryError as error:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
            saved = fastopt.load(options["checkpoint"])
            print(saved.nit == error.result.nit > 3, np.array_equal(saved.x, error.result.x))
            print(fastopt.minimize(fun, saved.x, resume=True, **options).success)
    """
    assert fresh_python(code).split() == ["True"] * 3


def refuses_a_rival(path):
    """Whether a run in another process finds the path taken."""

    def rival():
        with pytest.raises(FileExistsError, match="another run"):
            descend(checkpoint=path, resume=True)

    return exit_code(started(rival)) == 0


@posix
@pytest.mark.parametrize("hazard", ["copied", "child exits", "junk"])
def test_the_lock_outlasts(hazard, path, tmp_path_factory):
    def act():
        before = path.read_bytes()
        if hazard == "copied":
            shutil.copytree(path.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        elif hazard == "child exits":
            if not (child := os.fork()):
                sys.exit()
            os.waitpid(child, 0)
        seen.extend([path.read_bytes() == before, refuses_a_rival(path)])

    seen, process = [], os.getpid()
    if hazard == "junk":
        path.with_name("run.npz.in-use").write_text("junk" * 100)
    try:
        descend(acting(bowl, 20, act), lr=0.05, maxiter=30, checkpoint=path)
    finally:
        if os.getpid() != process:
            os._exit(0)
    assert seen == [True, True]
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture
def as_a_user():
    """Gives a folder, and a function that runs work in a process that permissions bind."""

    def run(work):
        return exit_code(started(lambda: (os.geteuid() or os.setuid(65534), work())))

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        descend(checkpoint=Path(folder, "run.npz"), callback=stop_at(3))  # this imports all
        yield Path(folder, "run.npz"), run


@posix
@pytest.mark.parametrize("mode", [0o444, 0])
def test_another_accounts_stale_lock_is_replaced(mode, as_a_user):
    def work():
        seen = []
        fun = acting(bowl, 5, lambda: seen.append(refuses_a_rival(path)))
        assert descend(fun, checkpoint=path, resume=True).success and seen == [True]

    path, run = as_a_user
    path.with_name("run.npz.in-use").touch(mode)
    assert run(work) == 0


@posix
@KINDS
def test_a_read_only_folder_gives_a_finished_run_and_refuses_more(run, fun, as_a_user):
    def work():
        assert_same_run(run(checkpoint=done, resume=True), whole, counts=False)
        with pytest.raises(PermissionError, match="could not write the checkpoint"):
            descend(checkpoint=path, resume=True)

    path, as_user = as_a_user
    whole = run(checkpoint=(done := path.with_name("done.npz")))
    path.parent.chmod(0o555)
    assert as_user(work) == 0


@posix
@pytest.mark.parametrize("first", ["default", "the user's"])
def test_a_handler_that_was_set_during_the_run_still_reaches_the_one_before(first, path):
    def chain():
        before = signal.signal(signal.SIGTERM, lambda *args: before(*args))

    def work():
        signal.signal(
            signal.SIGTERM, signal.SIG_DFL if first == "default" else lambda *_: os._exit(7)
        )
        descend(acting(bowl, 5, chain), checkpoint=path)
        terminate()

    assert exit_code(started(work)) == (-signal.SIGTERM if first == "default" else 7)


@posix
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_handler_in_c_survives(when, path):
    def work():
        with path.with_name("log").open("w") as log:
            register = partial(faulthandler.register, signal.SIGHUP, log)
            hang_up = partial(signal.raise_signal, signal.SIGHUP)
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            fun = acting(bowl, 9, hang_up)
            descend(
                acting(fun, 3, register) if when == "during" else register() or fun, checkpoint=path
            )
            hang_up()
            faulthandler.unregister(signal.SIGHUP)
            hang_up()

    assert exit_code(started(work)) == -signal.SIGHUP
    assert path.with_name("log").read_text().count("most recent call first") == 2
