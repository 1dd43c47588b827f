"""The schedules' factors, and how `Optimizer` and `minimize` apply them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastopt
from fastopt import schedules

STEPS = 600
t = np.arange(STEPS)
FACTORS = [
    ("constant", np.ones(STEPS)),
    ("linear", 1 - t / STEPS),
    ("Cosine", (1 + np.cos(np.pi * t / STEPS)) / 2),
    (schedules.linear, 1 - t / STEPS),
    (schedules.constant(warmup=4), np.r_[0.25, 0.5, 0.75, np.ones(STEPS - 3)]),
    (schedules.linear(warmup=2), np.r_[0.5, 1, 1 - t[:-2] / (STEPS - 2)]),
    (schedules.cosine(warmup=2 * STEPS), (t + 1) / (2 * STEPS)),
    (schedules.step(250, 0.5), np.repeat([1, 0.5, 0.25], [250, 250, 100])),
    (schedules.step(300, warmup=1), np.repeat([1, 0.1], [301, 299])),
    (schedules.exponential(0.5, every=100), 0.5 ** (t / 100)),
    (schedules.inverse_time(0.1, power=0.5), 1 / np.sqrt(1 + 0.1 * t)),
    (lambda step: step % 3, t % 3),
]


def slope(x, *batch):
    return x[0], np.ones(1)


def in_optimizer(schedule, steps=STEPS, maxiter=STEPS):
    x = np.zeros(1)
    opt = fastopt.Optimizer(x, "sgd", lr=1, schedule=schedule, maxiter=maxiter)
    path = [0.0]
    for _ in range(steps):
        opt.step([1.0])
        path.append(x[0])
    return -np.diff(path)


def in_minimize(schedule, fun=slope, **options):
    options = {"lr": 1, "schedule": schedule, "return_all": True, **options}
    res = fastopt.minimize(fun, 0.0, method="sgd", jac=True, options=options)
    return -np.diff(np.ravel(res.allvecs))


@pytest.mark.parametrize("schedule, factors", FACTORS)
def test_every_step_has_its_factor(schedule, factors):
    batched = {"data": np.zeros(10), "batch_size": 4, "epochs": STEPS // 3}
    assert_allclose(in_optimizer(schedule), factors, atol=1e-12)
    assert_allclose(in_minimize(schedule, maxiter=STEPS, tol=0), factors, atol=1e-12)
    assert_allclose(in_minimize(schedule, **batched), factors, atol=1e-12)
    if isinstance(schedule, schedules.Schedule):
        copy = pickle.loads(pickle.dumps(schedule))
        assert_allclose([copy(step, STEPS) for step in t], factors, atol=1e-12)


@pytest.mark.parametrize(
    "schedule, name, arguments",
    [
        (schedules.linear(), "LinearLR", (1.0, 0.0, 50)),
        (schedules.cosine(), "CosineAnnealingLR", (50,)),
        (schedules.step(7, 0.3), "StepLR", (7, 0.3)),
        (schedules.exponential(0.9), "ExponentialLR", (0.9,)),
    ],
)
def test_the_factors_are_those_of_pytorch(schedule, name, arguments):
    torch = pytest.importorskip("torch")
    opt = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    peer = getattr(torch.optim.lr_scheduler, name)(opt, *arguments)
    for step in range(50):
        assert schedule(step, 50) == pytest.approx(peer.get_last_lr()[0], rel=1e-9)
        opt.step()
        peer.step()


@pytest.mark.parametrize("kind", [schedules.linear, schedules.cosine])
@pytest.mark.parametrize("warmup, length", [(0, 1), (0, 5), (4, 4), (4, 5), (4, 300)])
def test_no_step_is_wasted_and_the_last_factor_outlasts_the_length(kind, warmup, length):
    factors = in_optimizer(kind(warmup=warmup), steps=length + 3, maxiter=length)
    assert factors.min() > 0
    assert factors.max() == pytest.approx(1)
    assert_allclose(factors[length:], factors[length - 1], atol=1e-12)


def test_a_schedule_of_optax_is_a_function_of_the_step():
    schedule = pytest.importorskip("optax").linear_schedule(1.0, 0.0, 4)
    assert_allclose(in_optimizer(schedule, steps=4), [1, 0.75, 0.5, 0.25])


def test_a_factor_scales_decoupled_decay_too():
    x = np.ones(1)
    fastopt.Optimizer(x, "adamw", lr=1, weight_decay=0.2, schedule=lambda t: 0.5).step([0.0])
    assert_allclose(x, [0.9])


def test_plateau_cuts_the_rate_after_each_run_of_epochs_without_a_new_low():
    losses = iter([9, 5, 4, 4, 6, 3, 3, 3, 3, 3, 3])
    options = {"data": np.zeros(2), "batch_size": 1, "epochs": 10}
    factors = in_minimize(schedules.plateau(0.5, 2), validation=lambda x: next(losses), **options)
    assert_allclose(factors, np.repeat([1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125], 2))


def test_plateau_watches_the_training_loss_without_validation():
    options = {"data": np.zeros(2), "batch_size": 1, "epochs": 4}
    schedule = schedules.plateau(0.5, 1)
    assert_allclose(in_minimize(schedule, **options), 1)
    factors = in_minimize(schedule, lambda x, batch: (1.0, np.ones(1)), **options)
    assert_allclose(factors, np.repeat([1, 1, 0.5, 0.25], 2))


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: schedules.linear(warmup=-1), "warmup"),
        (lambda: schedules.linear(warmup=0.1), "warmup"),
        (lambda: schedules.step(0), "every"),
        (lambda: schedules.exponential(0), "factor"),
        (lambda: schedules.exponential(1.5), "factor"),
        (lambda: schedules.inverse_time(-1), "decay"),
        (lambda: schedules.plateau(patience=0), "patience"),
        (lambda: schedules.cosine()(3), "length"),
        (lambda: in_optimizer("cosin"), "cosin.*'cosine'"),
        (lambda: in_optimizer(0.5), "schedule"),
        (lambda: in_optimizer(0), "schedule"),
        (lambda: in_optimizer(np.ones(3)), "schedule"),
        (lambda: in_optimizer(schedules.step), "every"),
        (lambda: in_optimizer("linear", maxiter=None), "maxiter"),
        (lambda: in_optimizer("plateau"), "loss"),
    ],
)
def test_a_bad_schedule_is_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize("way", [in_optimizer, in_minimize])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf, None])
def test_a_bad_factor_is_refused_with_its_step(way, bad):
    with pytest.raises((TypeError, ValueError), match=r"schedule.*step 2"):
        way([1.0, 1.0, bad].__getitem__, maxiter=3)
