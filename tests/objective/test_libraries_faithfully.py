"""No library rounds, densifies or ignores anything of the user's in silence."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastopt
from fastopt._input.precision import survives_float32
from tests.objective.test_libraries import X, Y, jax, library, torch  # noqa: F401

# ruff: noqa: F811

TIMES = 1.7e9 + np.arange(200.0)
LINE = 0.5 * np.arange(200.0)


def line(p, t, y):
    t = t["t"] if isinstance(t, dict) else t
    return ((p[0] * (t - 1.7e9) - y) ** 2).mean()


@pytest.mark.parametrize("name", ["jax", "torch"])
@pytest.mark.parametrize(
    ("given", "culprit"),
    [
        ({"args": (TIMES, LINE)}, r"args\[0\]"),
        ({"args": ({"t": pd.Series(TIMES)}, LINE)}, r"args\[0\]\['t'\]"),
        ({"args": (TIMES.astype(int), LINE)}, r"args\[0\]"),
        ({"args": (TIMES - 1.7e9, 1e300 * LINE)}, r"args\[1\]"),
        ({"args": (np.stack([TIMES, LINE]), 0)}, r"args\[0\]"),
        ({"args": (TIMES.tolist(), LINE)}, r"args\[0\]"),
        ({"batches": lambda rng: (rng.choice(TIMES, 5), LINE[:5])}, r"batch\[0\]"),
        ({"data": (TIMES, LINE), "batch_size": 1}, r"data\[0\]"),
        ({"data": (sparse.csr_array(TIMES[:, None]), LINE)}, None),
        ({"batches": [(TIMES[k::50], LINE[k::50]) for k in range(50)]}, r"batch\[0\]"),
    ],
)
def test_what_float32_would_spoil_is_named(name, given, culprit):
    pytest.importorskip(name)
    with pytest.raises(ValueError, match=f"{culprit or 'data'}.* would lose its detail in float32"):
        fastopt.minimize(line, np.zeros(1, np.float32), jac=name, **given)


def test_each_remedy_gives_the_right_slope(jax, torch):
    with jax.enable_x64(True):
        assert_allclose(fastopt.minimize(line, [0.0], (TIMES, LINE), jac="jax").x, 0.5)
    assert_allclose(fastopt.minimize(line, [0.0], (TIMES, LINE), jac="torch").x, 0.5)


@pytest.mark.parametrize(
    ("array", "survives"),
    [
        (np.c_[np.arange(1990.1, 2020), np.full(30, 1e6 + 0.1)], True),
        (1.7e9 + 1e5 * np.arange(100.0), True),
        (2.0**30 + 128 * np.arange(9.0), True),
        (np.array([np.nan, np.inf, 0.1, 0.2]), True),
        (np.c_[np.arange(30.0), 1e6 + np.arange(30) / 7], False),
        (np.diff(np.linspace(0, 10, 1001)), True),
        (TIMES[None], False),
        (1j * TIMES, False),
        (1e-50 * LINE, False),
    ],
)
def test_float32_may_lose_a_thousandth_of_a_columns_spread(array, survives):
    assert survives_float32(array) == survives


@pytest.mark.filterwarnings("ignore:From call")
@pytest.mark.parametrize("step", [1400, 1995])
def test_jax_reports_a_closure_that_changed_late(jax, step):
    seen = []
    options = {"method": "sgd", "lr": 0.1, "maxiter": 2000, "gtol": 0, "callback": seen.append}
    res = fastopt.minimize(
        lambda x: ((x - (len(seen) > step)) ** 2).sum(), 5.0, jac="jax", **options
    )
    assert res.reason == "unverified" and "Python state that changed" in res.message


@pytest.mark.parametrize("options", [{}, {"lr": 0.1, "maxiter": 50}])
def test_jax_is_never_called_outside_the_bounds(jax, options):
    seen = []

    def fun(x):
        jax.debug.callback(lambda x: seen.append(np.array(x, float)), x)
        return x[0] - x[1]

    res = fastopt.minimize(fun, [1.0, 0], jac="jax", bounds=[(0.7, 2), (-1, 0.3)], **options)
    jax.effects_barrier()
    assert np.min(seen, axis=0)[0] >= 0.7 and np.max(seen, axis=0)[1] <= 0.3
    assert_array_equal(res.x, [0.7, 0.3])


def test_autograd_keeps_a_sparse_matrix_and_its_product():
    pytest.importorskip("autograd")
    A, w = sparse.csr_matrix(np.triu(np.ones((3, 3)))), np.arange(3.0)
    for fun in (
        lambda x, A: ((A * x - A.dot(w)) ** 2).sum(),
        lambda x, A: ((A.T @ (x - w)) ** 2).sum(),
    ):
        assert_allclose(fastopt.minimize(fun, np.ones(3), (A,), jac="autograd").x, w, atol=1e-6)
    for fun in lambda x, A: (A * x).sum(), lambda x, A: (x @ A).sum():
        with pytest.raises(TypeError, match=r"sparse matrix A in args.*A\.toarray"):
            fastopt.minimize(fun, np.ones(3), (sparse.csr_array(A),), jac="autograd")
    huge = sparse.eye_array(10**6, 3, format="csr") @ sparse.eye_array(3, 10**5)
    res = fastopt.minimize(
        lambda x, A: (A @ x).sum(), np.ones(10**5), (huge,), jac="autograd", maxiter=0
    )
    assert res.jac.sum() == 3


def test_a_dict_as_data_is_one_argument(library):
    def by_name(w, batch, y):
        return by_place(w, batch["X"], batch["more"]["scale"], y)

    def by_place(w, X, scale, y):
        return ((X @ w * scale - y) ** 2).mean()

    options, ones = {"jac": library, "rng": 0, "epochs": 3}, np.ones(len(Y))
    named = fastopt.minimize(
        by_name, np.zeros(3), data=({"X": X, "more": {"scale": ones}}, Y), **options
    )
    assert_array_equal(
        named.x, fastopt.minimize(by_place, np.zeros(3), data=(X, ones, Y), **options).x
    )


@pytest.mark.parametrize("size", [32, 256])
def test_jax_s_typed_keys_are_rows_of_data(jax, size):
    keys = jax.random.split(jax.random.key(0), 256)
    draws = jax.vmap(jax.random.normal)
    fun = lambda m, keys: ((m - draws(keys)) ** 2).mean()  # noqa: E731
    res = fastopt.minimize(fun, 1.0, jac="jax", data=keys, batch_size=size, rng=0)
    assert res.success and res.x == pytest.approx(float(draws(keys).mean()), abs=5e-3)


def test_a_registered_dataclass_as_x0(jax, tmp_path):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Model:
        w: object
        b: object
        name: str = dataclasses.field(metadata={"static": True})

    def fun(p, X, y):
        assert p[0].name == "line"
        return ((X @ p[0].w + p[0].b - y) ** 2).mean()

    x0, path = [Model(np.zeros(3), np.array(0.5), "line")], tmp_path / "run.npz"
    options = {"lr": [{"w": None, "b": 0}], "validation": lambda p: fun(p, X, Y), "rng": 0}
    (model,) = fastopt.minimize(fun, x0, jac="jax", data=(X, Y), checkpoint=path, **options).x
    assert (type(model), model.name, model.b) == (Model, "line", 0.5)
    assert_allclose(model.w, [3, -1, 2], atol=0.02)
    assert_array_equal(fastopt.load(path).x[0]["w"], model.w)


@pytest.mark.parametrize("given", ["parameters", "named_parameters"])
def test_an_optimizer_steps_a_modules_parameters_as_pytorchs_does(torch, given):
    modules = [torch.nn.Linear(3, 1).double() for _ in range(2)]
    modules[1].load_state_dict(modules[0].state_dict())
    ours = fastopt.Optimizer(getattr(modules[0], given)(), lr=0.1)
    for module, opt in zip(
        modules, (ours, torch.optim.Adam(modules[1].parameters(), 0.1)), strict=True
    ):
        for step in range(6):
            module.zero_grad()
            ((module(torch.tensor(X)) - 1) ** 2).mean().backward()
            if opt is ours and given == "parameters" and step % 2:
                opt.step(p.grad for p in module.parameters())
            else:
                opt.step()
    assert_allclose(*(module.weight.detach().numpy() for module in modules), rtol=1e-10)
    with pytest.raises(TypeError, match=r"params\[0\] cannot be updated in place"):
        fastopt.Optimizer(modules[0].bfloat16().parameters())
    with pytest.raises(RuntimeError, match="new memory"):
        ours.step()
