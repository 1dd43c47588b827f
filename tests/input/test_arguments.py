"""Arguments as other libraries, and other habits, bring them."""

import pickle
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from tqdm import tqdm

import fastopt
from fastopt import minimize, schedules
from tests.problems import regression, squares

X, Y = regression(rows=200)
BEST = np.linalg.lstsq(X, Y, rcond=None)[0]
PIECES = [(X[k::10], Y[k::10]) for k in range(10)]


def bowl(x):
    return ((x - 1) ** 2).sum()


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_a_0_d_leaf_keeps_its_shape_and_a_bfloat16_gradient_is_converted(library):
    xp = pytest.importorskip(library)

    def fun(p):
        assert p["b"].shape == ()
        return bowl(p["b"]), {"b": xp.asarray(2 * (float(p["b"]) - 1), dtype=xp.bfloat16)}

    res = minimize(fun, {"b": xp.asarray(0.0)}, jac=True, lr=0.1, maxiter=300)
    assert res.x["b"].shape == ()
    assert res.x["b"] == pytest.approx(1, abs=1e-3)


def test_tensors_that_require_a_gradient():
    torch = pytest.importorskip("torch")
    res = minimize(
        lambda x: bowl(torch.tensor(x, requires_grad=True)), torch.nn.Parameter(torch.zeros(2))
    )
    assert_allclose(res.x, 1, atol=1e-3)


@pytest.mark.parametrize("sized", [True, False])
def test_a_data_loader_and_its_lists(sized):
    torch = pytest.importorskip("torch")
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(rows)

    loader = torch.utils.data.DataLoader(rows if sized else Stream(), batch_size=20)
    options = {"jac": True, "batches": loader, "epochs": 40}
    res = minimize(lambda w, X, y: squares(w, X.numpy(), y.numpy()), np.zeros(3), **options)
    whole = minimize(lambda w, batch: squares(w, *map(np.asarray, batch)), np.zeros(3), **options)
    assert_allclose(res.x, BEST, atol=0.01)
    assert_array_equal(res.x, whole.x)


@pytest.mark.parametrize("total", [None, 400])
def test_a_generator_inside_a_progress_bar(total):
    res = minimize(
        squares, np.zeros(3), jac=True, batches=tqdm((b for b in PIECES * 40), total=total)
    )
    assert (res.nit, res.reason) == (400, "budget")
    assert_allclose(res.x, BEST, atol=0.1)


@pytest.mark.parametrize("x0", [{0: np.zeros(2)}, {"w": np.zeros(2), "empty": {}}], ids=str)
def test_a_result_prints_any_parameters(x0, tmp_path):
    seen, path = [], tmp_path / "run.npz"
    res = minimize(
        lambda p: bowl(next(iter(p.values()))),
        x0,
        callback=lambda intermediate_result: seen.append(intermediate_result),
        checkpoint=path,
    )
    for result in res, pickle.loads(pickle.dumps(res)), seen[0], fastopt.load(path):
        assert isinstance(result, optimize.OptimizeResult)
        assert f"{next(iter(x0))}: [" in str(result)


def test_a_callback_and_a_validation_that_are_falsy_are_called():
    class Log(list):
        def __call__(self, x):
            self.append(x)
            return bowl(x)

    steps, scores = Log(), Log()
    minimize(bowl, [0], lr=0.1, maxiter=5, callback=steps, validation=scores)
    assert (len(steps), len(scores)) == (5, 6)


@pytest.mark.parametrize("solve", [minimize, fastopt.minimize_many])
def test_an_exception_keeps_its_own_result(solve):
    class Found(Exception):
        result = "mine"

    with pytest.raises(Found) as caught:
        solve(mock.Mock(side_effect=Found, spec=bowl), [[0.0]])
    assert caught.value.result == "mine"


def test_methods_are_equal_and_print_alike_only_if_they_run_alike():
    left_out, given = fastopt.AdamW(), fastopt.AdamW(weight_decay=0.01)
    assert minimize(bowl, [0], method=left_out).x != minimize(bowl, [0], method=given).x
    assert left_out != given
    assert fastopt.Adam() != fastopt.Adam(eps=1e-8)
    assert fastopt.AdamW(0.1) == fastopt.AdamW(0.1, weight_decay=0.01)
    for method in left_out, given:
        assert method == eval(f"fastopt.{method!r}") == pickle.loads(pickle.dumps(method))
    assert len({left_out, given, fastopt.AdamW()}) == 2


def test_subclasses_may_have_new_fields(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Tagged(fastopt.Adam):
        label: str = "mine"
        hook: object = print

    @dataclass(frozen=True, kw_only=True)
    class Floored(schedules.linear):
        floor: float = 1.0

        def factors(self, *args):
            return super().factors(*args).clip(self.floor)

    options = {"lr": 0.1, "maxiter": 9}
    path = tmp_path / "run.npz"
    res = minimize(bowl, [0], method=Tagged(), schedule=Floored(), checkpoint=path, **options)
    assert_array_equal(res.x, minimize(bowl, [0], **options).x)


def test_a_callback_whose_annotation_is_never_defined():
    """Python 3.14 evaluates annotations only when they are asked for."""
    seen, source = (
        [],
        "def callback(intermediate_result: Missing): seen.append(intermediate_result)",
    )
    exec(
        source if sys.version_info >= (3, 14) else source.replace("Missing", "'Missing'"),
        scope := {"seen": seen},
    )
    minimize(bowl, [0], callback=scope["callback"])
    assert seen[0].nit == 1


@pytest.mark.parametrize("high", [np.array([3.0]), None])
def test_bounds_made_of_one_element_arrays(high):
    bounds = [(np.array([2.0]), high), (np.array([-1]), np.array([0.5]))]
    expected = optimize.minimize(bowl, [2.5, 0], bounds=bounds).x
    assert_allclose(minimize(bowl, [2.5, 0], bounds=bounds).x, expected, atol=1e-6)


def test_a_frame_of_nullable_integers_stays_integer():
    frame = pd.DataFrame({"user": [0, 2**60 + 1], "item": [1, 2]}, dtype="Int64")
    (batch,) = fastopt.minibatches(frame, sampling="sequential")
    assert (batch.dtype, batch[1, 0]) == (np.int64, 2**60 + 1)


def test_a_random_state_fixes_the_batches():
    first, second = (next(fastopt.minibatches(Y, rng=np.random.RandomState(0))) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize("kind", [list, dict])
@pytest.mark.parametrize("cyclic", [True, False])
def test_parameters_that_are_too_deep_or_hold_themselves(kind, cyclic):
    x0 = inner = [np.zeros(1)] if kind is list else {0: np.zeros(1)}
    for _ in range(5000):
        x0 = [x0] if kind is list else {0: x0}
    if cyclic:
        x0 = inner[0] = inner
    with pytest.raises(ValueError, match="nested over 100 deep"):
        minimize(bowl, x0)


def test_the_callers_errstate_is_honoured_in_fun():
    def fun(x):
        return x[0] - np.log(x[0]), 1 - 1 / x

    with np.errstate(all="raise"):
        with pytest.raises(FloatingPointError):
            minimize(fun, [-1.0], jac=True)
        res = minimize(fun, [30.0], jac=True, method="lbfgs")
    assert res.x == pytest.approx(1)
    assert "where fun raised" in res.message
    assert minimize(fun, [-1.0], jac=True).status == 3  # and a warning would be an error here


def test_a_universal2_build_has_every_instruction_set(monkeypatch):
    pytest.importorskip("Cython")
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr("sysconfig.get_platform", lambda: "macosx-10.13-universal2")
    with mock.patch("setuptools.setup"), mock.patch("Cython.Build.cythonize"):
        built = {extension.name for extension in runpy.run_path("setup.py")["extensions"]}
    assert {f"fastopt._kernels.sweeps_{isa}" for isa in ("baseline", "avx2", "avx512")} <= built
