"""What any released version saved still opens and resumes, and `load` reads it alone."""

import collections
import dataclasses
import enum
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastopt
from fastopt._state import FORMAT
from tests.data import make_format1, released, released_exact
from tests.data.released import FOLDER, RUNS, SAME_LIBM, STOP, run
from tests.problems import Spy, assert_same_run, bowl, descend, fit, squares, stop_at

FORMATS = pytest.mark.parametrize("number", range(1, FORMAT + 1))
Layer = collections.namedtuple("Layer", "W b")


def kept(number):
    return pickle.loads((FOLDER / f"format{number}.pickle").read_bytes())


def copy_of(name, folder):
    return shutil.copy(FOLDER / name, folder)


@FORMATS
@pytest.mark.parametrize("name", [name for name in RUNS if "lr" in RUNS[name]])
def test_a_pickled_state_with_an_lr_resumes_to_rounding_on_any_system(name, number):
    resumed, whole = run(name, state=kept(number)[name].state), run(name)
    assert_allclose(resumed.history.fun, whole.history.fun, rtol=1e-5)


@SAME_LIBM
@FORMATS
@pytest.mark.parametrize("name", [name for name in RUNS if "lr" in RUNS[name]])
def test_a_pickled_state_with_an_lr_resumes_bit_for_bit(name, number):
    state = kept(number)[name].state
    for again in (state, pickle.loads(pickle.dumps(state))):
        assert_same_run(run(name, state=again), run(name), counts=name != "interrupted")


def assert_goes_on_from(part, name, state):
    res = run(name, state=state, return_all=True)
    assert res.success, res.message
    assert_array_equal(res.allvecs[0], part.x)
    assert len(res.allvecs) == 1 + res.nit - part.nit
    assert res.nfev >= part.nfev
    assert_array_equal(res.history.fun[: part.nit], part.history.fun)
    assert_allclose(res.x, run(name).x, rtol=0.02)


@FORMATS
@pytest.mark.parametrize("name", [name for name in RUNS if "lr" not in RUNS[name]])
def test_one_without_goes_on_from_the_same_place(name, number):
    part = kept(number)[name]
    assert_goes_on_from(part, name, part.state)


@pytest.mark.parametrize("name", released_exact.RUNS)
def test_a_run_that_stopped_inside_format_2s_finish_converges(name):
    part = pickle.loads((FOLDER / "format2-exact.pickle").read_bytes())[name]
    res = released_exact.run(name, state=part.state, return_all=True)
    assert res.reason == "converged"
    assert_array_equal(res.allvecs[0], part.x)
    assert_array_equal(res.history.fun[: part.nit], part.history.fun)
    assert_allclose(res.x, 1, rtol=1e-3)


def test_so_does_a_file_saved_under_the_name_bfgs(tmp_path):
    path = copy_of("format2-bfgs.npz", tmp_path)
    res = released_exact.run("BFGS", checkpoint=path, resume=True, return_all=True)
    assert (res.reason, res.nit + 1 - len(res.allvecs)) == ("converged", released_exact.STOP)
    assert_allclose(res.x, 1, rtol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_controller_of_another_version_restarts(name):
    part = released.stopped(name)
    core = {key: saved for key, saved in part.state.parts.items() if key not in part.state.versions}
    state = dataclasses.replace(part.state, parts=core, versions=dict.fromkeys(part.state.versions))
    if "lr" in RUNS[name]:  # the core holds all that its iterates depend on
        assert_equal(run(name, state=state).x, run(name).x)
    else:
        assert_goes_on_from(part, name, state)


def test_a_restarted_controller_keeps_the_place_in_the_epoch():
    whole, resumed = Spy(squares), Spy(squares)
    state = fit(epochs=3, callback=stop_at(9)).state
    seen = {whole: [], resumed: []}
    for fun, more in ((whole, {}), (resumed, {"state": dataclasses.replace(state, versions={})})):
        fit(fun, epochs=3, callback=lambda x, fun=fun: seen[fun].append(fun.calls[-1][2]), **more)
    assert_equal(seen[resumed], seen[whole][9:])


@SAME_LIBM
@FORMATS
def test_a_pickled_optimizer_or_its_state_continues_bit_for_bit(number):
    saved, (expected, twin) = kept(number), released.optimizer()
    params, opt = saved["Optimizer"]
    copies = {key: array.copy() for key, array in params.items()}
    other = fastopt.Optimizer(copies, state=saved["Optimizer's state"], **released.OPTIMIZER)
    for pair in ((expected, twin), (params, opt), (copies, other)):
        released.step(*pair)
        assert_equal(pair[0], expected)
        assert pair[1].lr == twin.lr


@SAME_LIBM
@FORMATS
def test_a_file_resumes_and_loads(number, tmp_path):
    path, part = copy_of(f"format{number}-by-key.npz", tmp_path), released.stopped("by key")
    loaded = fastopt.load(path)
    assert_equal(loaded.x, part.x)
    assert (type(loaded.x["w"]), loaded.x[7].dtype, loaded.nit) == (list, np.float32, STOP)
    assert_equal(dict(loaded.history), dict(part.history))
    assert_same_run(run("by key", state=loaded.state), run("by key"))
    assert_same_run(run("by key", checkpoint=path, resume=True), run("by key"))


def test_lazy_weights_in_format_1_are_read_as_x(tmp_path):
    x = fastopt.load(copy_of("format1-lazy.npz", tmp_path)).x
    assert_array_equal(x, make_format1.run("lazy", callback=stop_at(STOP)).x)
    part = kept(1)["lazy"]  # this one has an intercept, which is not scaled
    assert_array_equal(part.state.parts["descent"]["x"], part.x)


@pytest.mark.parametrize("name", ["by key", "intercept"])
def test_format_1s_bounds_are_still_checked(name):
    with pytest.raises(ValueError, match=r"another problem.*bounds"):
        run(name, state=kept(1)[name].state, bounds=(-5, 5))


def test_a_pickle_from_a_newer_version_is_named(monkeypatch):
    state = descend(maxiter=1).state
    with monkeypatch.context() as patch:
        patch.setattr("fastopt._state.FORMAT", FORMAT + 1)
        newer = pickle.dumps(state)
    with pytest.raises(ValueError, match="newer fastopt"):
        pickle.loads(newer)


@pytest.mark.parametrize(
    "x0",
    [
        1.0,
        np.ones((2, 1, 2), np.complex64),
        [np.ones(2), np.ones(())],
        (np.ones(2, np.float32), {}, np.ones((0, 2))),
        {0: np.ones(1), (1, "a]["): Layer(np.ones((2, 2)), [1j]), np.str_("k"): 2},
    ],
    ids=["number", "array", "list", "tuple", "nested"],
)
def test_load_gives_x_in_the_form_of_x0(x0, tmp_path):
    res = descend(lambda x: (1.0, x), x0, lr=0.1, maxiter=3, checkpoint=tmp_path / "run.npz")
    loaded = fastopt.load(tmp_path / "run.npz")
    assert repr(loaded.x) == repr(res.x).replace("np.str_('k')", "'k'")
    assert (loaded.nit, loaded.history.step.tolist()) == (3, [1, 2, 3])


def test_a_key_that_is_no_literal_loads_as_its_repr(tmp_path):
    key = enum.Enum("Part", "BIAS").BIAS
    descend(lambda x: (1.0, x), {key: 1.0}, lr=0.1, maxiter=1, checkpoint=tmp_path / "run.npz")
    assert list(fastopt.load(tmp_path / "run.npz").x) == [repr(key)]


def test_load_gives_the_best_validated_x_and_reads_a_live_run(tmp_path):
    path, seen = tmp_path / "run.npz", []
    res = descend(
        lr=0.05,
        maxiter=20,
        validation=lambda x: abs(x[0] - 0.2),
        callback=lambda x: seen.append(fastopt.load(path).nit),
        checkpoint=path,
        checkpoint_every=0,
    )
    assert seen == list(range(20))
    assert_array_equal(fastopt.load(path).x, res.x)
    assert bowl(res.x)[0] > res.history.fun[-1]


def test_load_names_a_missing_or_foreign_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        fastopt.load(tmp_path / "run.npz")
    np.savez(tmp_path / "run.npz", x=np.ones(3))
    with pytest.raises(ValueError, match="not a fastopt checkpoint"):
        fastopt.load(tmp_path / "run.npz")
