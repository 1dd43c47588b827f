"""`jac="jax"`, `"torch"` and `"autograd"`, against the real libraries and closed forms."""

import re
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import fastopt

pytestmark = pytest.mark.filterwarnings("error:From call")
MODULES = {"jax": "jax.numpy", "torch": "torch", "autograd": "autograd.numpy"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 3))  # the last batch is short
Y = X @ [3, -1, 2] + 0.5 + 0.1 * RNG.normal(size=1000)
Z = X + 1j * RNG.normal(size=X.shape)
W = Z @ [3 + 1j, -1j, 2] + 0.5 - 2j + 0.1 * RNG.normal(size=1000)
RUNS = {"exact": ({"batch_size": 1000}, 1e-3), "minibatch": ({"rng": 0}, 1e-2)}


@pytest.fixture(params=MODULES)
def library(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def regression(p, X, y):
    return (abs(X @ p["layer"]["w"] + p["bias"][0] - y) ** 2).mean()


def start(dtype=float):
    return {"layer": {"w": np.zeros(3, dtype)}, "bias": [np.zeros(1, dtype)]}


def assert_fits(res, X=X, y=Y, atol=1e-2):
    assert res.status <= 1, res.message
    best = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    np.testing.assert_allclose([*res.x["layer"]["w"], *res.x["bias"][0]], best, atol=atol)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "complex64"])
def test_a_nested_regression_converges(library, dtype, run):
    (options, atol), data = RUNS[run], (Z, W) if "complex" in dtype else (X, Y)
    res = fastopt.minimize(regression, start(dtype), jac=library, data=data, **options)
    assert_fits(res, *data, atol)
    assert res.x["layer"]["w"].dtype == dtype


@pytest.mark.parametrize("options", [{"method": "lbfgs"}, {"lr": 0.05, "batch_size": 1000}])
def test_other_exact_runs_converge_from_a_float64_start(library, options):
    assert_fits(fastopt.minimize(regression, start(), jac=library, data=(X, Y), **options))


def test_the_complex_gradient_is_that_of_the_real_and_imaginary_parts(library):
    z, xp = np.array([1 + 2j, -3j]), import_module(MODULES[library])
    res = fastopt.minimize(lambda z: (xp.conj(z) * z).sum(), z, jac=library, maxiter=0)
    np.testing.assert_allclose(res.jac, 2 * z, rtol=1e-6)


def test_through_scipy_with_a_value_of_one_entry(library):
    options = {"diff_scheme": library}
    res = optimize.minimize(lambda x: (x - 2) ** 2, 0.0, method=fastopt.Adam(), options=options)
    assert res.success and res.nfev == res.njev
    np.testing.assert_allclose(res.x, 2, atol=1e-4)


def test_args_dict_batches_and_unused_parameters(library):
    def fun(p, batch, held, word, power, function):
        assert word == "mean" and power == 2
        return function(p, batch["X"] * held["scale"], batch["y"])

    batches = [{"X": X[k : k + 300], "y": Y[k : k + 300]} for k in range(0, 1200, 300)]
    args = {"scale": np.full(3, 2.0)}, "mean", 2, regression
    res = fastopt.minimize(
        fun, start() | {"idle": np.ones(2)}, args, jac=library, batches=batches, epochs=300
    )
    assert_fits(res, 2 * X, atol=2e-2)
    assert list(res.x["idle"]) == [1, 1] and not res.jac["idle"].any()


@pytest.mark.parametrize("run", RUNS)
def test_sparse_data(library, run):
    (options, atol), thin = RUNS[run], X * (abs(X) > 0.3)
    data = sparse.csr_matrix(thin), Y
    res = fastopt.minimize(regression, start(), jac=library, data=data, **options)
    assert_fits(res, thin, Y, 2 * atol)


def test_integers_index_and_awkward_memory_is_read(library):
    groups, y = np.arange(1000)[::-1] % 3, Y.astype(">f8")
    groups.flags.writeable = False
    fun = lambda m, k, y: ((m[k] - y) ** 2).mean()  # noqa: E731
    res = fastopt.minimize(fun, np.zeros(3), jac=library, data=(groups, y), method="gd")
    np.testing.assert_allclose(res.x, [Y[groups == k].mean() for k in range(3)], atol=1e-2)


def test_a_data_loader_feeds_any_library(library, torch):
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader = torch.utils.data.DataLoader(rows, 250)
    res = fastopt.minimize(regression, start("float32"), jac=library, batches=loader, epochs=100)
    assert_fits(res, atol=2e-2)


def test_validation_gets_the_librarys_arrays_and_a_callback_numpys(library):
    xp, seen = import_module(MODULES[library]), {}
    own = (np if library == "autograd" else xp).asarray

    def validation(p):
        seen["validation"] = type(p["layer"]["w"])
        return regression(p, own(X), own(Y))

    res = fastopt.minimize(
        regression,
        {"layer": {"w": own(np.zeros(3))}, "bias": [own(np.zeros(1))]},
        jac=library,
        data=(X, Y),
        rng=0,
        validation=validation,
        callback=lambda p: seen.update(callback=type(p["layer"]["w"])),
    )
    assert_fits(res)
    assert seen == {"validation": type(own(X)), "callback": np.ndarray}


def test_a_value_that_is_not_one_number_is_refused(library):
    with pytest.raises(ValueError, match=r"one number, not an array of shape \(2,\)"):
        fastopt.minimize(lambda x: x**2, [1.0, 2.0], jac=library)
    with pytest.raises(TypeError, match="the loss alone, not tuple"):
        fastopt.minimize(lambda x: (x.sum(), x), [1.0, 2.0], jac=library)


@pytest.mark.parametrize("name", MODULES)
def test_a_missing_library_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {name}"):
        fastopt.minimize(sum, [1.0], jac=name)


def test_no_library_is_imported_unasked():
    script = "import sys, fastopt; fastopt.minimize(abs, 1.0); print(*sys.modules)"
    assert not MODULES.keys() & subprocess.getoutput(f"{sys.executable} -c '{script}'").split()


def test_jax_is_jitted_with_the_data_as_its_argument(jax):
    calls = []

    def fun(p, X, y, scale):
        calls.append(all(isinstance(a, jax.core.Tracer) for a in (X, y, scale)))
        return regression(p, X * scale, y) + 0 * jax.nn.relu(jax.numpy.arange(3.0) * scale).sum()

    res = fastopt.minimize(fun, start(), np.ones(3), jac="jax", data=(X, Y), method="gd", lr=0.01)
    assert_fits(res)
    assert all(calls) and len(calls) < 12 < res.nfev / 10


def test_jax_with_64_bits_is_as_exact(jax):
    with jax.enable_x64(True):
        res = fastopt.minimize(regression, start(), jac="jax", data=(X, Y), method="lbfgs")
    assert_fits(res, atol=1e-7)


def test_jax_may_branch_on_a_value(jax):
    def fun(x):
        return ((x - 1) ** 2).sum() if x[0] > 0 else (1 - 2 * x).sum()

    with pytest.warns(UserWarning, match="without jax.jit.*TracerBool"):
        res = fastopt.minimize(fun, [-3.0], jac="jax")
    assert res.success and res.x == pytest.approx(1, abs=1e-3)


def test_jax_takes_strings_in_a_batch(jax):
    with pytest.warns(UserWarning, match="without jax.jit"):
        fun = lambda x, word: ((x - len(word)) ** 2).sum()  # noqa: E731
        res = fastopt.minimize(
            fun, 0.0, jac="jax", batches=["abc"], lr=0.5, method="sgd", maxiter=3
        )
    assert res.x == 3


@pytest.mark.parametrize("source", ["array", "scalar", "key", "inner jit"])
def test_jax_does_not_freeze_the_noise_that_fun_draws(jax, source):
    rng, keys, seen = np.random.default_rng(0), [jax.random.key(0)], set()

    def fun(x):
        if source == "key":
            keys[0], key = jax.random.split(keys[0])
            noise = jax.random.normal(key, x.shape)
        else:
            noise = rng.normal(size=None if source == "scalar" else x.shape)
        bowl = lambda x: ((x - noise) ** 2).sum() / 2  # noqa: E731
        return jax.jit(bowl)(x) if source == "inner jit" else bowl(x)

    options = {"method": "sgd", "lr": 1, "maxiter": 8, "gtol": 0}  # each step lands on the noise
    with pytest.warns(UserWarning, match="From call 1 on.*Python state"):
        fastopt.minimize(
            fun, [5.0, 5], jac="jax", callback=lambda x: seen.add(x[0].round(4)), **options
        )
    assert len(seen) == 8


def test_jax_notices_state_that_changes_later(jax):
    steps = []
    with pytest.warns(UserWarning, match="From call 17 on"):
        res = fastopt.minimize(
            lambda x: ((x - (len(steps) > 10)) ** 2).sum(),
            5.0,
            jac="jax",
            method="sgd",
            lr=0.1,
            callback=steps.append,
        )
    assert res.x == pytest.approx(1, abs=1e-3)


def test_torch_under_no_grad_from_parameters(torch):
    x0 = {"layer": {"w": torch.nn.Parameter(torch.zeros(3))}, "bias": [torch.zeros(1)]}
    with torch.no_grad():
        assert_fits(fastopt.minimize(regression, x0, jac="torch", data=(X, Y), rng=0))
    assert not x0["layer"]["w"].any() and x0["layer"]["w"].grad is None


def test_torch_says_when_fun_ignores_x(torch):
    line = torch.nn.Linear(1, 1)
    for fun in lambda x: (x @ x).item(), lambda x: line(torch.ones(1)):
        with pytest.raises(TypeError, match="cannot trace"):
            fastopt.minimize(fun, [1.0], jac="torch")


@pytest.mark.parametrize("seed", range(2))
def test_the_manuals_module_scores_as_at_its_last_step(torch, seed):
    page = (Path(__file__).parents[2] / "docs/gradients.md").read_text(encoding="utf-8")
    setup, recipe = re.findall(r"```python\n(.*?)```", page.split("## PyTorch")[1], re.S)
    assert len(recipe.splitlines()) <= 10
    names = {"np": np, "fastopt": fastopt, "X": X[:, :2].copy()}
    exec(setup + recipe.replace("data=", f"rng={seed}, data="), names)
    res, labels = names["res"], torch.tensor(names["labels"])
    scores = names["model"](torch.tensor(names["X"]).float())
    assert res.status <= 1 and not names["model"].training
    assert (scores.argmax(1) == labels).float().mean() > 0.98
    last = res.history.fun[-len(res.history.fun) // 50 :].mean()
    assert torch.nn.functional.cross_entropy(scores, labels).item() < 1.1 * last


def conjugated(z, Z, w, change=np.conj):
    r = Z @ z - w
    return np.mean(abs(r) ** 2), change(2 * Z.conj().T @ r / len(w))


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": 0.01},
        {"lr": 1e-4, "maxiter": 50},
        {"method": "sgd", "lr": 0.3},
        {"method": "lbfgs"},
    ],
    ids=str,
)
def test_a_conjugate_gradient_is_named(run, options):
    given = {"jac": True, "data": (Z, W), **RUNS[run][0], **options}
    res = fastopt.minimize(conjugated, np.zeros(3, complex), **given)
    assert res.status == 2 and "jac is the conjugate" in res.message


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(("change", "lr"), [(np.negative, 0.01), (np.positive, 1.5)])
def test_another_failure_is_not_blamed_on_the_conjugate(run, change, lr):
    given = {"jac": True, "data": (Z, W), "maxiter": 50, "lr": lr, **RUNS[run][0]}
    res = fastopt.minimize(conjugated, np.zeros(3, complex), change, "sgd", **given)
    assert not res.success and "conjugate" not in res.message


def test_with_no_calls_left_the_conjugate_is_a_hint():
    res = fastopt.minimize(conjugated, np.zeros(3, complex), (Z, W), jac=True, lr=0.1, maxfev=200)
    assert res.nfev <= 200 and "must return the conjugate" in res.message


def test_frames_and_dict_subclasses_in_args(library):
    def fun(p, X, rest):
        assert rest["absent"] == []
        return regression(p, X, rest["y"])

    args = pd.DataFrame(X), defaultdict(list, y=pd.Series(Y))
    assert_fits(fastopt.minimize(fun, start(), args=args, jac=library))


def test_jax_refuses_integers_that_it_would_wrap_around(jax):
    t = 10**9 * np.arange(10)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        fastopt.minimize(lambda w, t: ((w * t - 2 * t) ** 2).mean(), 0.0, args=(t,), jac="jax")
