"""Muon: matrices against a reference by the SVD and against PyTorch, other arrays against Adam."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastopt
from fastopt.objectives import Linear
from tests.problems import RATES, assert_same_run, descend, fit, peak_memory, regression, stop_at
from tests.reference import MUON_CASES, Reference, assert_matches, normal

SHAPES = {"tall": (7, 5), "bias": (5,), "wide": (3, 40), "kernel": (2, 3, 4), "column": (6, 1)}
STEPS = 30


def tree(seed, dtype=float):
    rng = np.random.default_rng(seed)
    return {key: normal(rng, shape, dtype) for key, shape in SHAPES.items()}


def gradient(x, t):
    centre = tree(t + 1, x["bias"].dtype)
    return {key: x[key] / 2 - centre[key] for key in x}


def stepped(x, steps=STEPS, **options):
    opt = fastopt.Optimizer(x, "muon", **{"lr": 0.02, **options})
    for t in range(steps):
        opt.step(gradient(x, t))
    return opt


@pytest.mark.parametrize("case", MUON_CASES, ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "complex64"])
def test_optimizer_and_minimize_match_the_reference(case, dtype):
    x = tree(0, dtype)
    references = {key: Reference(x[key].astype(np.result_type(dtype, float)), case) for key in x}
    stepped(x, **case.options)
    for key, reference in references.items():
        for t in range(STEPS):
            reference.step(reference.x / 2 - tree(t + 1, dtype)[key])
        assert_matches(x[key], reference.x)
    options = {"method": "muon", "batches": range(STEPS), "epochs": 1, **case.options}
    assert_equal(descend(lambda x, t: (0.0, gradient(x, t)), tree(0, dtype), **options).x, x)


@pytest.mark.parametrize("shape", [(7, 5), (30, 700), (5,)])
@pytest.mark.parametrize("extras", [{"bounds": (-1, 1)}, {"l1": 0.3}, {"clip_norm": 0.5}], ids=str)
def test_a_single_array_with_the_extras_matches_it_too(shape, extras):
    x0, centre = normal(np.random.default_rng(0), (2, *shape)).clip(-1, 1)
    reference = Reference(x0, MUON_CASES[1], **extras)
    for _ in range(STEPS):
        reference.step(reference.x - 2 * centre)
    options = {"method": "muon", "maxiter": STEPS, "tol": 0, **MUON_CASES[1].options, **extras}
    assert_matches(descend(lambda x: (0.0, x - 2 * centre), x0, **options).x, reference.x)


@pytest.mark.parametrize("shape", [(64, 32), (16, 48)])
@pytest.mark.parametrize("options", [{}, {"nesterov": False, "momentum": 0.8, "weight_decay": 2}])
def test_it_follows_pytorch_to_the_rounding_of_bfloat16(shape, options):
    torch = pytest.importorskip("torch")
    if not hasattr(torch.optim, "Muon"):
        pytest.skip("this PyTorch has no Muon")
    x, theirs = np.zeros(shape, np.float32), torch.zeros(shape)
    opt = fastopt.Optimizer(x, "muon", **options)
    peer = torch.optim.Muon(
        [theirs], adjust_lr_fn="match_rms_adamw", **{"weight_decay": 0} | options
    )
    for g in normal(np.random.default_rng(0), (STEPS, *shape), np.float32):
        theirs.grad = torch.tensor(g)
        peer.step()
        opt.step(g)
    assert np.linalg.norm(x - theirs.numpy()) < 0.02 * np.linalg.norm(x)


def test_other_arrays_take_the_bits_of_adam():
    x, twin = tree(0), tree(0)
    stepped(x)
    adam = fastopt.Optimizer(twin, "adam", lr=0.02)
    for t in range(STEPS):
        adam.step(gradient(twin, t))
    assert_equal([x["bias"], x["kernel"]], [twin["bias"], twin["kernel"]])


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_layout_in_memory_does_not_matter(laid_out, dtype):
    expected, x = tree(0, dtype), {key: laid_out(a) for key, a in tree(0, dtype).items()}
    for params in (x, expected):
        stepped(params, bounds=(-9, 0.5) if dtype is float else None)
    for key in x:
        assert_matches(x[key], expected[key])


def test_rows_of_a_matrix_are_its_dense_gradient_and_other_rows_are_lazy():
    x, dense = [np.ones((4, 3)), np.ones(4), np.ones((0, 2)), np.ones((2, 2))], np.ones((4, 3))
    opt, twin = fastopt.Optimizer(x, "muon"), fastopt.Optimizer(dense, "muon")
    for rows in ([0, 2], [1, 2]):
        sparse = [fastopt.Rows(rows, np.eye(2, 3)), fastopt.Rows(rows, np.ones(2))]
        opt.step([*sparse, np.ones((0, 2)), np.eye(2)])
        twin.step(np.eye(4)[:, rows] @ np.eye(2, 3))
    assert_array_equal(x[0], dense)
    assert_allclose(x[1][[0, 3]], [0.999, 1])
    assert x[3][0, 0] < x[3][0, 1] == 1


@pytest.mark.parametrize(("dtype", "sizes"), [("f", (1e-30, 1e18)), ("d", (1e-300, 5e153))])
def test_any_size_of_gradient_is_safe(dtype, sizes):
    moves = []
    for size in (0, *sizes, 1):
        moves.append(np.zeros((60, 60), dtype))
        with np.errstate(all="raise"):
            opt = fastopt.Optimizer(moves[-1], "muon", lr=1, momentum=0)
            opt.step(np.tri(60, dtype=dtype) * size)
    assert not moves[0].any()
    assert abs(moves[1]).max() < 1e-15
    assert_allclose(moves[2], moves[3], atol=1e-3)


def test_a_refused_step_changes_nothing_and_a_pickle_goes_on():
    opt, whole = stepped(tree(0), 3), stepped(tree(0), 4)
    with pytest.raises(FloatingPointError):
        opt.step({**tree(1), "column": np.full((6, 1), np.nan)})
    for again in (pickle.loads(pickle.dumps(opt)), opt):
        again.step(gradient(again.params, 3))
        assert_equal(again.params, whole.params)
        assert_equal(again.state.parts, whole.state.parts)


def test_a_step_allocates_no_matrix():
    x = np.ones((200, 300))
    assert peak_memory(fastopt.Optimizer(x, "muon").step, x.copy()) < x.nbytes / 20


X = regression(400)[0]
WEIGHTS = normal(np.random.default_rng(1), (3, 4))


def layer(p, X, Y):
    r = (X @ p["W"] + p["b"] - Y) / len(X)
    return len(X) * np.sum(r**2) / 2, {"W": X.T @ r, "b": r.sum(0)}


def train(fun=layer, **options):
    x0 = {"W": np.zeros((3, 4)), "b": np.zeros(4)}
    return fit(fun, **{"x0": x0, "method": "muon", "data": (X, X @ WEIGHTS + 1), **options})


@pytest.mark.parametrize("batch_size", [20, 400])
@pytest.mark.parametrize("unit", [1, 1e-20])
def test_it_needs_no_rate(batch_size, unit):
    def scaled(*args):
        f, g = layer(*args)
        return unit * f, {key: unit * g[key] for key in g}

    res = train(scaled, batch_size=batch_size)
    assert res.success, res.message
    assert_allclose(res.x["W"], WEIGHTS, atol=0.01)


@RATES
@pytest.mark.parametrize("batch_size", [20, 400])
def test_it_resumes_from_a_file(batch_size, lr, tmp_path):
    options = {"lr": lr, "batch_size": batch_size, "maxiter": 40, "l1": 0.01}
    saving = {"checkpoint": tmp_path / "run.npz", "resume": True}
    train(callback=stop_at(17), **options, **saving)
    assert_same_run(train(**options, **saving), train(**options))


def test_the_weights_of_a_softmax_are_a_matrix_and_its_intercept_is_not():
    model, data = Linear("softmax", intercept=True), (X, (X @ WEIGHTS).argmax(axis=1))
    res = train(model, x0=np.zeros((4, 4)), data=data, batch_size=400, lr=0.1, maxiter=1)
    parts, g = [np.zeros((3, 4)), np.zeros(4)], model(np.zeros((4, 4)), *data)[1]
    fastopt.Optimizer(parts, "muon", lr=0.1).step([g[:3], g[3]])
    assert_allclose(res.x, np.vstack(parts), atol=1e-9)


@pytest.mark.parametrize(
    "option",
    [
        {"ns_steps": 0},
        {"ns_steps": 100},
        {"ns_coefficients": (1, 2)},
        {"adam_eps": 0},
        {"ns_coefficients": (1, 2, np.nan)},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fastopt.Muon(**option)
