"""Arguments keep their meaning, or the error names them."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt
from fastopt.objectives import Linear
from tests.problems import TARGET, bowl, fit, gradient_of, refused, regression, squares, value_of


@pytest.mark.parametrize("minimize", [fastopt.minimize, fastopt.minimize_many])
@pytest.mark.parametrize(
    ("jac", "words"),
    [
        ("nonsense", "jac"),
        *((jac, "jac and diff_scheme") for jac in ("cs", True, gradient_of(bowl))),
    ],
)
def test_jac_and_diff_scheme_must_agree(minimize, jac, words):
    with refused(words, value_of(bowl)) as fun:
        minimize(fun, np.zeros((1, 3)), jac=jac, diff_scheme="2-point")


@pytest.mark.parametrize("name", ["jac", "diff_scheme"])
def test_a_linear_takes_no_other_gradient(name):
    with pytest.raises(TypeError, match=f"leave {name} out"):
        fastopt.minimize(Linear("squared"), np.zeros(3), data=regression(), **{name: "3-point"})


def test_a_dict_as_data():
    X, y = regression()
    res = fit(lambda w, batch: squares(w, **batch), data={"X": X, "y": y})
    assert_array_equal(res.x, fit().x)
    batch = next(fastopt.minibatches({"X": X, "y": y}, 5, sampling="sequential"))
    assert_array_equal(batch["y"], y[:5])
    with refused(r"data\['y'\] must be an array with rows") as fun:
        fit(fun, data={"X": X, "y": 1})


def test_a_dataclass_as_the_parameters():
    @dataclasses.dataclass(frozen=True)
    class Point:
        head: np.ndarray
        tail: float

    def fun(p):
        f, g = bowl(np.r_[p.head, p.tail])
        return f, Point(g[:2], g[2:])

    res = fastopt.minimize(fun, Point(np.zeros(2), 0.0), jac=True)
    assert_allclose(np.r_[res.x.head, res.x.tail], TARGET, atol=1e-6)


@pytest.mark.parametrize("method", ["sgd", "adam", "muon"])
def test_clip_norm_leaves_out_a_frozen_arrays_gradient(method):
    def ends(slope):
        grads, rates = (
            {"w": np.array([[3.0, 4]]), "ice": np.full((2, 2), slope)},
            {"w": 0.1, "ice": 0},
        )
        params = {name: np.zeros_like(g) for name, g in grads.items()}
        options = {"method": method, "lr": rates, "clip_norm": 1, "maxiter": 3}
        fun = lambda p: (sum((p[name] * g).sum() for name, g in grads.items()), grads)  # noqa: E731
        res = fastopt.minimize(fun, params, jac=True, **options)
        fastopt.Optimizer(params, **options).step(grads)
        return res.x["w"], params["w"]

    assert_array_equal(ends(1e12), ends(0.0))
    assert method != "sgd" or np.allclose(ends(1e12)[1], [-0.06, -0.08])


@pytest.mark.parametrize("jac", [None, "spsa"])
def test_a_noisy_run_measures_no_step_along_a_frozen_array(jac, monkeypatch):
    rng, axes, eye = np.random.default_rng(0), [], np.eye
    monkeypatch.setattr(np, "eye", lambda *args, **kw: (axes.append(args), eye(*args, **kw))[1])
    res = fastopt.minimize(
        lambda p: ((p["w"] - 1) ** 2).sum() + 1e-3 * rng.normal(),
        {"w": np.zeros(2), "ice": np.ones(5000)},
        jac=jac,
        lr={"w": None, "ice": 0},
        maxfev=1000,
        rng=0,
    )
    assert_allclose(res.x["w"], 1, atol=0.05)
    assert len(axes) < res.nfev
