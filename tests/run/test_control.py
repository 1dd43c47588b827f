"""Validation, schedules, clipping, l1 and options by key."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import fastopt
from fastopt import schedules
from fastopt.objectives import Linear
from tests.problems import (
    NAMES,
    RATES,
    TARGET,
    Spy,
    assert_same_run,
    bowl,
    descend,
    fit,
    refused,
    regression,
    squares,
    stop_at,
    value_of,
)

EPOCHS = pytest.mark.parametrize(("run", "fun", "epoch"), [(descend, bowl, 1), (fit, squares, 7)])


def scripted(*losses):
    """A validation function that gives these losses, from x0 on, and then the last for ever."""
    spy = Spy(lambda x: losses[min(len(spy.calls), len(losses)) - 1])
    return spy


@RATES
@EPOCHS
@pytest.mark.parametrize("end", ["patience", "maxiter", "maxfev", "callback"])
def test_the_best_validated_x_is_returned_however_the_run_ends(run, fun, epoch, end, lr):
    how = {"patience": 2, "maxiter": 4 * epoch, "maxfev": 70, "callback": stop_at(4 * epoch)}
    validation = scripted(9, 5, 1, 2, 3)
    res = run(lr=lr, validation=validation, return_all=True, **{end: how[end]})
    assert_array_equal(validation.points[:4], res.allvecs[::epoch][:4])
    assert_array_equal(res.x, res.allvecs[2 * epoch])
    f, g = fun(res.x, *(regression() if run is fit else ()))
    assert_allclose([res.fun, *res.jac], [f, *g], rtol=1e-12)
    if end == "patience":
        assert (res.status, res.nit) == (0, 4 * epoch)


@EPOCHS
def test_it_survives_a_nan_or_an_exception(run, fun, epoch):
    validation = scripted(9, 5, 1, 2, 3)
    res = run(
        lambda *a: fun(*a) if len(validation.calls) < 5 else (np.nan, TARGET),
        lr=0.05,
        validation=validation,
    )
    assert res.status == 3
    assert_array_equal(res.x, validation.points[2])
    with pytest.raises(KeyboardInterrupt) as caught:
        run(Spy(fun, 4 * epoch + 2), lr=0.05, validation=scripted(9, 5, 1, 2, 3))
    assert_array_equal(caught.value.result.x, res.x)


def test_a_new_low_renews_the_patience_and_a_tie_does_not():
    validation = scripted(9, 5, 6, 4, np.nan, 3, 3, 3, 0)
    res = fit(validation=validation, patience=2)
    assert (res.status, res.nit) == (0, 7 * 7)
    assert_array_equal(res.x, validation.points[5])


@EPOCHS
@pytest.mark.parametrize("patience", [5, None])
@pytest.mark.parametrize(("gain", "lr"), [(-1, None), (-1, 0.05), (0, None), (0, 0.05), (1, 2.5)])
def test_there_is_no_success_unless_validation_improved(run, fun, epoch, gain, lr, patience):
    def faulty(*args):
        return fun(*args)[0], gain * fun(*args)[1]

    options = {"method": "sgd", "lr": lr, "patience": patience, "maxiter": 70}
    assert not run(faulty, validation=value_of(bowl), **options).success


@EPOCHS
def test_nor_is_there_if_only_the_training_loss_fell(run, fun, epoch):
    res = run(validation=lambda x: x @ x, patience=5)
    assert res.status == 2
    assert "validation loss never fell" in res.message
    assert not res.x.any()


@RATES
@pytest.mark.parametrize(
    ("maxiter", "steps"), [(5, [0, 5]), (14, [0, 7, 14]), (17, [0, 7, 14, 17])]
)
def test_the_curve_runs_from_x0_to_the_final_x(maxiter, steps, lr, tmp_path):
    validation, path = scripted(4, 3, 2, 1), tmp_path / "run.npz"
    res = fit(lr=lr, maxiter=maxiter, validation=validation, return_all=True, checkpoint=path)
    assert_array_equal(validation.points, np.array(res.allvecs)[steps])
    for result in (res, fastopt.load(path)):
        assert_array_equal(result.validation.step, steps)
        assert_array_equal(result.validation.fun, [4, 3, 2, 1][: len(steps)])
        assert_array_equal(result.x, res.allvecs[-1])


def test_a_long_curve_is_thinned_but_keeps_its_ends_and_its_lowest():
    def validation(x):
        return abs(x[0] - 777)

    options = {"method": "sgd", "lr": 1, "maxiter": 5000, "tol": 0}
    curve = descend(lambda x: (-x[0], [-1]), [0], validation=validation, **options).validation
    assert 1000 < len(curve.step) <= 2048
    assert {0, 777, 5000} <= set(curve.step)
    assert 0 < np.diff(curve.step).min() <= np.diff(curve.step).max() < 20
    assert_array_equal(curve.fun, abs(curve.step - 777))


def test_the_bar_and_the_summary_show_the_best_epoch(capsys):
    fit(validation=scripted(9, 5, 1.5, 2, 3), epochs=4, disp=True)
    out, err = capsys.readouterr()
    assert "best validation: 1.5 at epoch 2" in out
    assert "validation=3, best=1.5 at epoch 2" in err


def test_a_validation_that_is_never_finite_is_no_success():
    res = fit(validation=scripted(np.nan), patience=2)
    assert not res.success
    assert "validation" in res.message


def test_a_validation_that_returns_a_gradient_too_is_explained():
    with pytest.raises(TypeError, match=r"validation.*pair"):
        fit(validation=bowl)


def test_validation_follows_the_passes_of_an_iterable():
    validation = scripted(4, 3, 2, 1)
    res = descend(
        squares, batches=[regression()] * 6, epochs=3, validation=validation, return_all=True
    )
    assert_array_equal(validation.points, res.allvecs[::6])


def moves(**options):
    """The lengths of the steps down a constant slope."""
    res = descend(lambda x, *_: (-x[0], [-1]), [0], method="sgd", lr=1, return_all=True, **options)
    return np.diff(np.ravel(res.allvecs))


@pytest.mark.parametrize("data", [{}, {"data": np.zeros(4), "batch_size": 2}])
@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (None, [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        (schedules.constant(warmup=4), [0.25, 0.5, 0.75, 1]),
        (lambda step: step + 1, [1, 2, 3, 4]),
    ],
)
def test_a_schedule_scales_each_step(schedule, factors, data):
    assert_allclose(moves(schedule=schedule, maxiter=4, **data), factors)


@pytest.mark.parametrize("budget", [{"epochs": 5}, {"maxfev": 10}, {"maxfev": 200}])
def test_a_decay_spans_any_budget(budget):
    steps = moves(schedule="linear", data=np.zeros(4), batch_size=2, **budget)
    assert_allclose(steps, np.linspace(1, 0, len(steps) + 1)[:-1])
    assert len(steps) >= 0.7 * budget.get("maxfev", 10)


@pytest.mark.parametrize("factor", [-1, np.nan, None])
def test_a_bad_factor_is_named(factor):
    with pytest.raises((TypeError, ValueError), match=r"schedule.*step 2"):
        moves(schedule=lambda step: factor if step == 2 else 1, maxiter=4)


def test_plateau_cuts_the_rate_when_the_validation_loss_stops_falling():
    plateau = schedules.plateau(factor=0.5, patience=2)
    steps = moves(schedule=plateau, validation=scripted(1, 3, 4, 4, 4, 2, 4, 4, 4, 4), maxiter=10)
    assert_allclose(steps, [1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125])


def test_plateau_otherwise_watches_the_training_loss():
    assert (moves(schedule="plateau", maxiter=30) == 1).all()
    res = fit(lr=1, schedule=schedules.plateau(patience=2), epochs=80)
    assert res.history.lr[-1] < 0.01
    assert_allclose(res.x, np.linalg.lstsq(*regression())[0], atol=0.01)


@pytest.mark.parametrize(("size", "length"), [(0.1, 0.5), (10, 2), (1e21, 2)])
@pytest.mark.parametrize("data", [{}, {"data": np.zeros(4), "batch_size": 2}])
def test_clip_norm_caps_the_whole_gradient(size, length, data):
    def fun(p, *batch):
        return 0.0, {"a": [3 * size], "b": [-4 * size]}

    x0 = dict.fromkeys("ab", np.zeros(1, np.float32))
    res = descend(fun, x0, method="sgd", lr=1, clip_norm=2, maxiter=1, **data)
    assert_allclose([*res.x["a"], *res.x["b"]], [-0.6 * length, 0.8 * length], rtol=1e-6)
    assert_allclose(res.jac["a"], 3 * size, rtol=1e-6)


def test_a_gradient_whose_square_overflows_stops_the_run_unless_clipped():
    def run(**options):
        steep = lambda x: (1e21 * float(x[0]), [1e21])  # noqa: E731
        return descend(steep, np.float32(0), lr=0.1, maxiter=3, **options)

    assert run().status == 3
    assert "clip_norm" in run().message
    assert_allclose(run(clip_norm=1).x, -0.3, rtol=1e-5)


@pytest.fixture(scope="module")
def lasso():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 12)) + 0.3 * rng.normal(size=(1000, 1))
    y = X[:, :4] @ [2, -1, 0.5, 0.3] + 0.3 * rng.normal(size=1000)
    w = Lasso(0.1, fit_intercept=False, tol=1e-14).fit(X, y).coef_
    assert 0 < np.count_nonzero(w) < 8
    return (X, y), w


@pytest.mark.parametrize(
    "options",
    [*({"method": name} for name in NAMES), {"lr": 0.02}, {"method": "gd", "lr": 0.3}],
    ids=str,
)
def test_l1_matches_lasso_with_exact_zeros(lasso, options):
    data, w = lasso
    res = descend(squares, np.full(12, -0.5), args=data, l1=0.1, **options)
    assert res.success, res.message
    assert_allclose(res.x, w, atol=1e-4)
    assert_array_equal(res.x == 0, w == 0)


@pytest.mark.parametrize("fun", [squares, Linear("squared")], ids=["python", "compiled"])
@pytest.mark.parametrize("batch_size", [8, 100])
@pytest.mark.parametrize("method", ["adam", "sgd", "rmsprop"])
@pytest.mark.parametrize("lr", [0.02, None])
def test_l1_matches_lasso_on_minibatches(lasso, fun, batch_size, method, lr):
    data, w = lasso
    options = {"method": method, "lr": lr, "schedule": "linear", "batch_size": batch_size}
    res = fit(fun, x0=np.zeros(12), data=data, l1=0.1, **options)
    assert res.success, res.message
    assert_allclose(res.x, w, atol=0.02)
    assert_array_equal(res.x == 0, w == 0)


@RATES
def test_a_large_l1_keeps_a_zero_start(lr):
    res = descend(l1=100, lr=lr)
    assert res.success
    assert not res.x.any()


@RATES
def test_clipping_does_not_move_the_l1_minimum(lr):
    res = descend(lr=lr, l1=0.1, clip_norm=1, bounds=[(0, 0.3)] * 3)
    assert res.success, res.message
    assert_allclose(res.x, [0.3, 0, 0.3])


def two_bowls(p):
    (f, g), (other, slope) = bowl(p["a"]), bowl(p["b"])
    return f + other, {"a": g, "b": slope}


TWO = dict.fromkeys("ab", np.ones(3))


@pytest.mark.parametrize("method", ["momentum", "adam", "adamw"])
@pytest.mark.parametrize("name", ["lr", "weight_decay", "l1"])
def test_an_option_by_key_acts_like_separate_runs(name, method):
    options = {"method": method, "lr": 0.01, "maxiter": 30}
    values = {"b": 0.05, "a": 0.0}
    res = descend(two_bowls, TWO, **{**options, name: values})
    for key, value in values.items():
        assert_array_equal(res.x[key], descend(x0=TWO[key], **{**options, name: value}).x)


def test_penalties_by_key_need_no_rate_and_spare_the_other_keys():
    res = descend(two_bowls, TWO, l1={"a": 3}, weight_decay={"b": 1})
    assert res.success
    assert_allclose(res.x["a"], [0, -1, 2.7], rtol=1e-4)
    assert_allclose(res.x["b"], TARGET * [1 / 2, 3 / 4, 10 / 11], rtol=1e-4)


def test_equal_values_by_key_are_one_value():
    res = descend(two_bowls, TWO, lr={"a": 0.1, "b": 0.1})
    assert_same_run(res, descend(two_bowls, TWO, lr=0.1))


@pytest.mark.parametrize("name", ["lr", "weight_decay", "l1"])
@pytest.mark.parametrize(
    ("values", "key"), [({"a": 1, "b": 1, "c": 1}, "c"), ({"a": -1, "b": 1}, "a")]
)
def test_a_wrong_key_or_value_is_named(name, values, key):
    with refused(f"{name}.*'{key}'") as fun:
        descend(fun, TWO, **{name: values})


def test_rates_by_key_must_cover_every_key():
    with refused("lr.*'b'") as fun:
        descend(fun, TWO, lr={"a": 0.1})
