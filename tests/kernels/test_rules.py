"""Each method's arithmetic, against the NumPy reference, PyTorch, optax and known answers."""

import contextlib
import dataclasses
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt
from fastopt._kernels.isa import sweeps
from fastopt._methods import METHODS as INSTANCES
from tests.reference import (
    CASES,
    DEFAULT_CASES,
    METHODS,
    MUON_CASES,
    RULES,
    Case,
    Reference,
    assert_matches,
    normal,
)

STEPS = 200
SHAPE = (7, 5)  # more than two of the widest vectors, and a tail
DTYPES = ["float64", "float32", "complex128", "complex64"]
each_case = pytest.mark.parametrize("case", CASES, ids=str)
each_method = pytest.mark.parametrize("case", DEFAULT_CASES, ids=str)


@functools.cache
def bowl(dtype):
    """A start, and the gradient at step t of a bowl whose centre jitters."""
    rng = np.random.default_rng(0)
    x0, centres = normal(rng, SHAPE, dtype), normal(rng, (STEPS + 1, *SHAPE), dtype)
    return x0, lambda x, t: 0.5 * x - centres[t]


def by_optimizer(case, dtype):
    x0, gradient = bowl(dtype)
    x = x0.copy()
    opt = fastopt.Optimizer(x, case.method, **case.options)
    for t in range(STEPS):
        opt.step(gradient(x, t))
        yield x.copy()


def by_minimize(case, dtype):
    x0, gradient = bowl(dtype)

    def fun(x, t):
        g = gradient(x, t[0])
        return np.sum(abs(g) ** 2), g

    batches = {"data": np.arange(STEPS), "batch_size": 1, "sampling": "sequential", "epochs": 1}
    options = {"return_all": True, **batches, **case.options}
    return fastopt.minimize(fun, x0, method=case.method, jac=True, options=options).allvecs[1:]


def by_reference(case, dtype):
    x0, gradient = bowl(dtype)
    reference = Reference(x0.astype(np.result_type(dtype, float)), case)
    return [reference.step(gradient(reference.x, t)) for t in range(STEPS)]


def torch_optimizer(case, x):
    torch = pytest.importorskip("torch")
    kind = getattr(torch.optim, type(INSTANCES[case.method]).__name__, None)
    if kind is None:
        pytest.skip("PyTorch has no such method")
    parameter = torch.from_numpy(x)
    opt = kind([parameter], **RULES[case.method][1] | case.options)

    def step(gradient):
        parameter.grad = torch.from_numpy(gradient)
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)  # NAdam keeps its product of momenta in this type
        try:
            opt.step()
        finally:
            torch.set_default_dtype(default)

    return step


def by_torch(case, dtype):
    x0, gradient = bowl(dtype)
    x = x0.copy()
    step = torch_optimizer(case, x)
    for t in range(STEPS):
        step(gradient(x, t))
        yield x.copy()


def by_optax(case, dtype):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    x0, gradient = bowl(dtype)
    options = {"weight_decay": 0.0, **case.options}
    lion = optax.lion(options.pop("lr"), *options.pop("betas", ()), **options)
    path = [x0.view(x0.real.dtype)]
    with jax.enable_x64():
        state, update = lion.init(path[0]), jax.jit(lion.update)
        for t in range(STEPS):
            x = path[-1]
            move, state = update(gradient(x.view(dtype), t).view(x.dtype), state, x)
            path.append(x + np.asarray(move))
    return np.array(path[1:]).view(dtype)


@each_case
@pytest.mark.parametrize("dtype", DTYPES)
def test_optimizer_and_minimize_match_the_reference(case, dtype):
    path = np.array(list(by_optimizer(case, dtype)))
    assert_matches(path, by_reference(case, dtype))
    assert_array_equal(np.array(by_minimize(case, dtype)), path, strict=True)


@each_case
@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_they_match_pytorch_or_optax(case, dtype):
    peer = by_optax if case.method == "lion" else by_torch
    assert_matches(np.array(list(by_optimizer(case, dtype))), list(peer(case, dtype)))


@each_case
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    "extras", [{}, {"bounds": (-3.0, 3.0), "l1": 0.1, "clip_norm": 5.0}], ids=["plain", "extras"]
)
def test_an_exact_run_takes_the_steps_of_optimizer(case, dtype, extras):
    x0, gradient = bowl(dtype)
    x, options = x0.copy(), case.options | extras
    opt = fastopt.Optimizer(x, case.method, **options)

    def fun(x):
        g = gradient(x, 0)
        return np.sum(abs(g) ** 2), g

    res = fastopt.minimize(fun, x0, (), case.method, True, tol=0, maxiter=STEPS, **options)
    for _ in range(STEPS):
        opt.step(gradient(x, 0))
    assert res.nit == STEPS
    assert_array_equal(res.x, x, strict=True)


def test_the_cases_cover_every_method_option_and_rule():
    assert sorted([*METHODS, "muon"]) == sorted(INSTANCES)
    cases = CASES + MUON_CASES
    methods = [dataclasses.replace(INSTANCES[c.method], **c.options) for c in cases]
    assert {method.rule().name for method in methods} == set(sweeps.RULES)
    for method in methods:
        alike = [
            case for case, other in zip(cases, methods, strict=True) if type(other) is type(method)
        ]
        assert {name for case in alike for name in case.options} == set(vars(method))


@pytest.mark.parametrize("name", [name for name in METHODS if name != "lion"])
def test_a_rate_left_out_is_that_of_pytorch(name):
    x, expected, g = np.ones(3), np.ones(3), np.array([0.5, -2.0, 3.0])
    torch_optimizer(Case(name, {}), expected)(g)
    fastopt.Optimizer(x, name).step(g)
    assert_allclose(x, expected, rtol=1e-13)


@each_case
def test_an_instance_is_frozen_pickles_and_steps_like_its_name(case):
    kind = type(INSTANCES[case.method])
    method = pickle.loads(pickle.dumps(kind(**RULES[case.method][1] | case.options)))
    with pytest.raises(dataclasses.FrozenInstanceError):
        method.lr = 1.0
    by_instance = list(by_optimizer(Case(method, {}), "float64"))
    assert_array_equal(
        by_instance, list(by_optimizer(Case(case.method.upper(), case.options), "d"))
    )


def stepped(x0, gradients, method, **options):
    """The point after these gradients. `minimize` and `Optimizer` must agree on its bits."""
    x = np.array(x0)
    opt = fastopt.Optimizer(x, method, **options)
    for g in gradients:
        opt.step(g)
    batches = [np.asarray(g, x.dtype) for g in gradients]
    res = fastopt.minimize(
        lambda _, g: (0.0, g), x0, (), method, True, batches=batches, epochs=1, **options
    )
    assert_array_equal(res.x, x, strict=True)
    return x


def test_adam_adds_eps_after_the_bias_correction():
    assert_allclose(stepped([0.0], [[1e-8]], "adam", lr=1.0), [-0.5])


def test_radam_changes_phase_at_the_same_step_in_float32():
    case = Case("radam", {"lr": 0.1, "betas": (0.9, 0.9999)})
    x, reference = np.zeros(1, np.float32), Reference([0.0], case)
    opt = fastopt.Optimizer(x, case.method, **case.options)
    for _ in range(12):
        x[:], before = 0, reference.x
        opt.step([1.0])
        assert_allclose(x, reference.step([1.0]) - before, rtol=1e-5)


def test_momentum_holds_gradients_and_not_steps():
    x = stepped([0.0], [[1.0]] * 2, "momentum", lr=1.0, schedule=[1.0, 0.1].__getitem__)
    assert_allclose(x, [-1 - 0.19])


@pytest.mark.parametrize("method, expected", [("adamw", 0.999), ("lion", 0.999), ("adam", 0.99)])
def test_weight_decay_alone(method, expected):
    assert_allclose(stepped([1.0], [[0.0]], method, lr=0.01, weight_decay=0.1), [expected])


@pytest.mark.parametrize("name", [name for name in METHODS if hasattr(INSTANCES[name], "eps")])
@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_a_vanishing_eps_never_gives_nan(name, dtype):
    with pytest.raises(ValueError, match="eps"):
        fastopt.Optimizer(np.ones(2, dtype), name, eps=0)
    x = stepped(np.zeros(2, dtype), [[0.0, 1.0]] * 8, name, lr=0.1, eps=5e-324)
    assert x[0] == 0
    assert -np.inf < x[1] < 0


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_centred_rmsprop_clamps_its_variance(momentum):
    g = np.linspace(0.1, 3, 50)
    x0 = np.zeros(50, np.float32)
    x = stepped(x0, [g] * 5000, "rmsprop", lr=1e-3, centered=True, momentum=momentum)
    assert np.all((-np.inf < x) & (x < 0))


@each_method
@pytest.mark.parametrize("dtype, huge", [("float32", 1e21), ("float64", 1e160)])
def test_a_huge_gradient_is_refused_or_taken_whole(case, dtype, huge):
    x = np.zeros(2, dtype)
    opt = fastopt.Optimizer(x, case.method, **case.options)
    if sweeps.RULES[INSTANCES[case.method].rule().name][2]:  # the rule squares it
        with pytest.raises(FloatingPointError, match="clip_norm"):
            opt.step([huge, 1.0])
        assert not x.any()
        opt.step([1.0, 1.0])
    else:
        opt.step([huge, 1.0])
    assert np.all((-np.inf < x) & (x < 0))


@each_method
@pytest.mark.parametrize("dtype, huge", [("f", 1e21), ("f", 8e37), ("d", 1e160), ("d", 4e307)])
def test_clipping_keeps_the_direction_of_a_huge_gradient(case, dtype, huge):
    g = np.array([3.0, -4.0])
    x = stepped(np.zeros(2, dtype), [huge * g], case.method, clip_norm=1.0, **case.options)
    assert_allclose(x, Reference([0.0, 0.0], case).step(g / 5), rtol=1e-5)


@pytest.mark.parametrize("name", ["momentum", "nesterov"])
def test_momentum_never_adds_up_to_infinity(name):
    x = np.zeros(1, np.float32)
    opt = fastopt.Optimizer(x, name)
    for _ in range(30):
        with contextlib.suppress(FloatingPointError):
            opt.step([1e38])
    assert np.isfinite(x)


def test_adagrad_does_not_freeze_on_a_sum_that_overflows():
    x = np.zeros(1, np.float32)
    opt = fastopt.Optimizer(x, "adagrad", lr=1.0)
    for _ in range(20):
        before = x.copy()
        opt.step([9e18])
        assert -np.inf < x < before


@each_case
@pytest.mark.parametrize("dtype, size", [("float32", 1.0), ("float64", 1e-150)])
def test_no_state_is_left_subnormal(case, dtype, size):
    opt = fastopt.Optimizer(np.zeros(20, dtype), case.method, **case.options)
    opt.step(np.full(20, size))
    zeros = np.zeros(20, dtype)
    for _ in range(20):
        for _ in range(100):
            opt.step(zeros)
        for value in opt.state.parts["update"].values():
            assert np.all((value == 0) | (abs(value) >= np.finfo(dtype).tiny))


@each_method
@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_weight_decay_leaves_no_parameter_subnormal(case, dtype):
    tiny = np.finfo(dtype).tiny
    x0 = np.linspace(1, 3, 20, dtype=dtype) * tiny
    x = stepped(x0, [0 * x0] * 50, case.method, lr=0.1, weight_decay=0.5)
    assert np.all((x == 0) | (abs(x) >= tiny))


@each_case
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("extras", [{}, {"l1": 0.1, "bounds": (-1, 1)}], ids=["plain", "extras"])
def test_an_entry_does_not_depend_on_the_length_or_alignment(case, dtype, extras):
    def misaligned(value):
        return [np.full(n + 16, value, dtype)[n % 16 :][:n] for n in range(1, 68)]

    params = misaligned(0.7)
    opt = fastopt.Optimizer(params, case.method, **case.options, **extras)
    for g in (0.3, -1.7, 0.9, 0.0, 2.1, -0.2, 0.6):
        opt.step(misaligned(g))
    assert params[0] != np.array(0.7, dtype)
    assert_array_equal(np.concatenate(params), params[0][0])
