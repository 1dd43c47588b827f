"""Checkpoint files: they survive crashes, and a bad one is named."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.data import make_format1
from tests.problems import (
    KINDS,
    RATES,
    Spy,
    assert_same_run,
    bowl,
    descend,
    fit,
    regression,
    squares,
    stop_at,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.fixture
def saved(path):
    """The checkpoint of a five-epoch run, stopped in its second epoch."""
    fit(epochs=5, checkpoint=path, callback=stop_at(9))
    return path


@RATES
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"x0": np.zeros(3, np.float32), "method": "nadam", "l1": 0.1},
        {"fun": lambda x: bowl(x)[0], "jac": None},
        {"fun": squares, "data": regression(), "batch_size": 8, "validation": np.sum},
        {"fun": squares, "batches": [regression(8, seed=k) for k in range(5)]},
        {"fun": squares, "batches": lambda rng: regression(8, seed=rng)},
    ],
    ids=["exact", "float32", "differences", "data", "list", "function"],
)
def test_one_call_both_starts_and_resumes(options, lr, path):
    options = {"lr": lr, "maxiter": 60, "rng": 0, **options}
    for step in (1, 17, 37, None):
        res = descend(checkpoint=str(path), resume=True, callback=stop_at(step), **options)
    assert_same_run(res, descend(**options))
    assert list(path.parent.iterdir()) == [path]


@KINDS
@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, LookupError])
def test_it_is_saved_when_an_exception_ends_the_run(run, fun, error, path):
    with pytest.raises(error):
        run(Spy(fun, 20, error), maxiter=50, checkpoint=path)
    spy = Spy(fun)
    res = run(spy, maxiter=50, checkpoint=path, resume=True)
    assert_same_run(res, run(maxiter=50), counts=False)
    assert len(spy.calls) < res.nfev - 15


@pytest.mark.parametrize(("every", "steps"), [(None, 60), (25, 25)])
def test_it_is_saved_every_so_many_seconds(every, steps, path, monkeypatch):
    seen = []
    monkeypatch.setattr(time, "perf_counter", lambda: len(seen))

    def look(x):
        seen.append(path.read_bytes() if path.exists() else None)

    fit(lr=0.01, maxiter=130, checkpoint=path, checkpoint_every=every, callback=look)
    changes = [k for k in range(1, 130) if seen[k] != seen[k - 1]]
    assert changes == list(range(steps, 130, steps))


def test_an_existing_file_is_not_overwritten(saved):
    before, fun = saved.read_bytes(), Spy(squares)
    with pytest.raises(FileExistsError, match="resume=True"):
        fit(fun, epochs=5, checkpoint=saved)
    assert (saved.read_bytes(), fun.calls) == (before, [])


def test_the_name_is_used_as_given_whatever_folder_fun_moves_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    fit(epochs=1, checkpoint="run", callback=lambda x: os.chdir(tmp_path / "elsewhere"))
    assert (tmp_path / "run").is_file()


@pytest.mark.parametrize("name", ["missing/run.npz", "."])
def test_a_path_that_cannot_be_written_is_refused_at_once(name, tmp_path):
    fun = Spy(bowl)
    with pytest.raises((ValueError, OSError), match="checkpoint"):
        descend(fun, checkpoint=tmp_path / name)
    assert not fun.calls


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_killed_at_100_random_moments_resumes_to_the_same_bits(path):
    rng, processes = np.random.default_rng(0), multiprocessing.get_context("fork")
    runs = [(run, lr, run(lr=lr, maxiter=30)) for run in (descend, fit) for lr in (0.02, None)]
    for k in range(100):
        run, lr, whole = runs[k % 4]
        options = {"lr": lr, "maxiter": 30, "checkpoint": path, "resume": True}
        step, delay = rng.integers(1, 4), rng.uniform(0, 0.004)
        if k % 8 > 3:  # the victim is itself a resumed run
            run(callback=stop_at(rng.integers(1, 10)), **options)
        near, far = processes.Pipe()

        def victim(run=run, options=options, step=step, far=far):
            calls = Spy(lambda x: len(calls.calls) == step and far.send("running"))
            run(callback=calls, checkpoint_every=0, **options)
            far.recv()

        process = processes.Process(target=victim, daemon=True)
        process.start()
        assert near.poll(60)
        time.sleep(delay)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert_same_run(run(**options), whole)
        assert list(path.parent.iterdir()) == [path]
        path.unlink()


def test_a_full_disk_leaves_the_last_good_file_and_the_run_so_far(saved, monkeypatch):
    def fill(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = saved.read_bytes()
    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"checkpoint.*space") as caught,
    ):
        patch.setattr(np, "savez", fill)
        fit(epochs=5, checkpoint=saved, resume=True)
    assert caught.value.errno == errno.ENOSPC
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
    assert_same_run(fit(epochs=5, state=caught.value.result.state), fit(epochs=5))


def assert_refused(path, words, **options):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=words) as caught:
        fit(epochs=5, checkpoint=path, resume=True, **options)
    assert path.name in str(caught.value)
    assert path.read_bytes() == before


def test_a_cut_off_file_is_named(saved):
    whole = saved.read_bytes()
    for size in (0, 3, 100, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:size])
        assert_refused(saved, "cut off")


def test_a_flipped_bit_is_named_or_harmless(saved):
    whole, expected, refusals = saved.read_bytes(), fit(epochs=5), 0
    for place in np.random.default_rng(0).integers(len(whole), size=40):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert_same_run(fit(epochs=5, checkpoint=saved, resume=True), expected)
        except ValueError as error:
            assert "damaged" in str(error) or "not a fastopt checkpoint" in str(error)
            refusals += 1
    assert refusals > 10


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"some notes\n"),
        lambda file: np.save(file, np.ones(3)),
        lambda file: np.savez(file, weights=np.ones(3)),
        lambda file: np.savez(file, fastopt=np.array([{"format": 1}])),
    ],
    ids=["text", "npy", "npz", "pickle"],
)
def test_a_foreign_file_is_named(write, path):
    with path.open("wb") as file:
        write(file)
    assert_refused(path, "not a fastopt checkpoint")


def contents(path):
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("fastopt").tobytes()), arrays


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda header: header.update(format=header["format"] + 1), "newer"),
        (lambda header: header["arrays"].append("descent.lost"), "damaged"),
        (lambda header: header["values"].pop("budget"), "damaged"),
        (lambda header: header["values"]["descent"].pop("nit"), "damaged"),
    ],
    ids=["newer", "array", "part", "value"],
)
def test_a_newer_or_incomplete_file_is_named(change, words, saved):
    header, arrays = contents(saved)
    change(header)
    np.savez(saved, fastopt=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    assert_refused(saved, words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "lion"}, "method"),
        ({"x0": np.zeros(4)}, "shape"),
        ({"data": regression(51)}, "row count"),
        ({"data": regression(seed=1)}, "data"),
    ],
)
def test_another_problems_file_is_named(options, words, saved):
    assert_refused(saved, f"another problem.*{words}", **options)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("exact", 1e-4), ("stochastic", 1e-2), ("lazy", 1e-9)]
)
def test_a_format_1_file_opens_and_resumes(name, tolerance, path):
    """The automatic rate may be tuned after a file is written, so its path there is not fixed."""
    shutil.copy(Path(make_format1.__file__).with_name(f"format1-{name}.npz"), path)
    header, arrays = contents(path)
    assert (header["format"], header["arrays"]) == (1, list(arrays))
    steps = []
    res = make_format1.run(name, checkpoint=path, resume=True, callback=steps.append)
    assert res.reason == make_format1.run(name).reason
    assert len(steps) == res.nit - make_format1.STOP
    assert_allclose(res.x, make_format1.run(name).x, rtol=tolerance)
