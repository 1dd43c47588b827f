"""One curve: its answer beside SciPy's or a closed form, and the input that it takes."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.optimize import Bounds, OptimizeWarning

from fastopt import curve_fit, least_squares
from tests.squares.models import (
    T,
    Y,
    assert_same_fit,
    decay,
    decay_jac,
    errors,
    noisy,
    peak,
    scipys,
)

pytestmark = pytest.mark.filterwarnings("error")
SIGMA = 0.03 + 0.02 * T
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.6 ** abs(np.subtract.outer(range(40), range(40)))


@pytest.mark.parametrize("jac", [None, "3-point", "cs", decay_jac])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": SIGMA},
        {"sigma": np.full(40, 2), "absolute_sigma": True},
        {"sigma": COVARIANCE},
        {"bounds": ([0, 0, 0], [2.2, 5, 0.45])},
        {"bounds": Bounds([0.1] * 3, [9] * 3)},
        *({"loss": loss, "f_scale": 0.1} for loss in ("huber", "soft_l1", "cauchy", "arctan")),
    ],
    ids=lambda options: " ".join(options),
)
def test_it_agrees_with_scipy(options, jac):
    assert_same_fit(curve_fit(decay, T, Y, [2, 1, 0.4], jac=jac, **options), scipys(**options))


@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e3, 1e6, 1e20, 1e120])
def test_the_data_may_be_in_any_units_with_no_guess(unit):
    popt, pcov = curve_fit(decay, T, Y * unit)
    units = np.array([unit, 1, unit])
    assert_same_fit((popt / units, pcov / units / units[:, None]), scipys())


@pytest.mark.parametrize("p0", [[0, 0, 0], [1e-20, 1, 1e-20], [0, 1, 0], [1, 300, 1]])
def test_a_guess_at_which_parameters_have_no_effect(p0):
    assert_same_fit(curve_fit(decay, T, Y, p0), scipys())


@pytest.mark.parametrize(
    ("x", "degree"),
    [
        (1.7e9 + np.arange(12.0), 1),
        (pd.Series(1.7e9 + 3600 * np.arange(12), dtype="float32"), 1),
        (np.arange(1990, 2021), 3),
        (np.arange(1990, 2021), 4),
    ],
)
def test_a_polynomial_far_from_zero_has_the_centred_fits_leading_term(x, degree):
    centred = np.asarray(x, float) - np.asarray(x, float).mean()
    y = noisy((2 * centred / centred.max()) ** degree)
    expected, covariance = np.polyfit(centred, y, degree, cov=True)
    popt, pcov = curve_fit(lambda x, *p: np.polyval(p, x), x, y, np.ones(degree + 1))
    assert abs(popt[0] - expected[0]) < 1e-2 * errors(covariance)[0]
    assert errors(pcov)[0] == pytest.approx(errors(covariance)[0], rel=1e-2)


@pytest.mark.parametrize("shift", [574, 1e6, 1.7e9])
def test_a_narrow_peak_far_from_zero(shift):
    x = np.linspace(-3, 3, 80)
    y = noisy(peak(x, 3, 0, 0.5, 1))
    popt, pcov = curve_fit(peak, x + shift, y, [2, shift + 0.3, 0.4, 0])
    expected = optimize.curve_fit(peak, x, y, [2, 0.3, 0.4, 0], ftol=1e-14)
    assert_same_fit((popt - [0, shift, 0, 0], pcov), expected, 1e-3)


def test_growth_from_a_guess_of_decay_is_found():
    x = np.linspace(38, 75, 30)
    y = noisy(decay(x, 2, -0.05, 3), 0.3)
    assert_same_fit(curve_fit(decay, x, y), optimize.curve_fit(decay, x, y, [2, -0.05, 3]), 1e-3)


def test_a_guess_at_a_maximum_is_left():
    x = np.arange(40) * np.pi / 20
    popt, _ = curve_fit(lambda x, phase: np.cos(x + phase), x, -np.cos(x), [0])
    assert math.cos(popt[0]) == pytest.approx(-1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v: v.astype(np.float32),
        lambda v: v.astype(np.float32).astype(float),
        lambda v, rng=np.random.default_rng(0): v + rng.normal(0, 1e-6, v.shape),  # noqa: B008
    ],
    ids=["float32", "hidden float32", "noise"],
)
def test_a_rough_model(spoil):
    assert_same_fit(curve_fit(lambda t, a, b, c: spoil(decay(t, a, b, c)), T, Y), scipys(), 1e-2)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda t, a, b, c, spare: decay(t, a, b, c), "spare has no effect"),
        (lambda t, a, b, c, gain: decay(t, a * gain, b, c), "determine a and gain separately"),
    ],
)
def test_a_singular_covariance_names_its_parameters(model, words):
    with pytest.warns(OptimizeWarning, match=words):
        popt, pcov = curve_fit(model, T, Y)
    assert_allclose(model(T, *popt), decay(T, *scipys()[0]), atol=1e-6)
    assert np.isinf(pcov).all()


def test_as_many_points_as_parameters_leave_no_covariance():
    with pytest.warns(OptimizeWarning, match="no more points than parameters"):
        popt, _ = curve_fit(lambda x, a, b: a * x + b, [0, 1], [1, 3])
    assert_allclose(popt, [2, 1])


def test_a_model_that_ignores_everything_does_not_return_the_guess():
    with pytest.raises(RuntimeError, match="ignores a and b"):
        curve_fit(lambda t, a, b: t, T, Y)


def test_a_threshold_that_differences_cannot_see_is_named():
    with pytest.raises(RuntimeError, match="edge had no effect"):
        curve_fit(lambda t, a, edge: a * (t > edge), T, noisy(1.0 * (T > 2)))


@pytest.mark.parametrize("maxfev", [1, 5, 12])
def test_a_spent_budget_is_named_and_kept_to(maxfev):
    calls = []
    with pytest.raises(RuntimeError, match=f"maxfev={maxfev} ") as raised:
        curve_fit(lambda t, *p: calls.append(p) or decay(t, *p), T, Y, [1, 1, 1], maxfev=maxfev)
    assert len(calls) <= max(maxfev, 4)
    assert tuple(raised.value.result.x) in calls


def test_data_with_no_best_fit_is_no_success():
    with pytest.raises(RuntimeError, match="keep growing"):
        curve_fit(decay, T, 1 + T)


def test_a_wrong_jac_gives_the_right_fit_and_a_warning():
    with pytest.warns(OptimizeWarning, match="Check each column of jac"):
        found = curve_fit(decay, T, Y, jac=lambda *given: decay_jac(*given) * [1, 2, 1])
    assert_same_fit(found, scipys())


def test_an_error_at_a_trial_point_rejects_it_but_one_at_the_guess_is_raised():
    def model(t, a):
        return math.log(a) * t

    assert curve_fit(model, T, noisy(-6 * T, 1e-6), [5])[0] == pytest.approx(math.exp(-6))
    with pytest.raises(ValueError, match=r"math domain|positive"):
        curve_fit(model, T, Y, [-1])


def test_the_model_stays_within_the_bounds():
    lower, upper, calls = np.array([0, 1.5, 0.6]), np.array([2, 1.5 + 1e-9, 9]), []
    curve_fit(lambda t, *p: calls.append(p) or decay(t, *p), T, Y, lower, bounds=(lower, upper))
    assert ((lower <= calls) & (calls <= upper)).all()


def test_any_memory_layout_gives_the_same_bits(laid_out):
    found = curve_fit(decay, laid_out(T), laid_out(Y), laid_out(np.ones(3)), laid_out(SIGMA))
    assert_array_equal(found[0], curve_fit(decay, T, Y, None, SIGMA)[0])


@pytest.mark.parametrize("form", [list, tuple, lambda a: pd.Series(a, np.arange(len(a))[::-1])])
def test_lists_and_series_give_the_same_bits(form):
    found = curve_fit(decay, form(T), form(Y), form([1, 1, 1]), form(SIGMA))
    assert_array_equal(found[0], curve_fit(decay, T, Y, None, SIGMA)[0])


def test_a_model_may_reuse_its_array():
    room = np.empty(40)

    def model(t, a, b, c):
        room[:] = decay(t, a, b, c)
        return room

    assert_array_equal(curve_fit(model, T, Y)[0], curve_fit(decay, T, Y)[0])


@pytest.mark.parametrize("as_table", [False, True])
def test_omitted_points_are_as_if_deleted(as_table):
    t, y, sigma = T.copy(), Y.copy(), SIGMA.copy()
    t[3], y[7], sigma[7] = np.nan, np.nan, np.nan
    model, x = decay, t
    if as_table:
        model, x = lambda table, a, b, c: decay(table["t"], a, b, c), pd.DataFrame({"t": t})
    found = curve_fit(model, x, y, sigma=sigma, nan_policy="omit")
    t, y, sigma = np.delete([t, y, sigma], [3, 7], axis=1)
    assert_same_fit(found, curve_fit(decay, t, y, sigma=sigma), 1e-9)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ydata": np.where(T == 0, np.nan, Y)}, r"ydata\[0\] is nan.*omit"),
        ({"ydata": Y[:30]}, r"shape \(40,\).*shape \(30,\)"),
        ({"f": lambda t, a, b, c: decay(t, a, b, c)[:, None]}, r"\(40, 1\).*\(40,\)"),
        ({"sigma": SIGMA[:5]}, r"shape \(5,\).*shape \(40,\)"),
        ({"sigma": 0 * SIGMA}, "sigma must be above 0"),
        ({"bounds": ([0, 0], 9)}, r"shape \(2,\).*shape \(3,\)"),
        ({"bounds": [(0, 9)] * 3}, "not a pair for each parameter"),
        ({"bounds": (0, [9, 0.5, 9]), "p0": [1, 1, 1]}, "outside of provided bounds: b is 1"),
        ({"p0": [1, np.nan, 1]}, "p0 holds NaN"),
        ({"max_fev": 9}, "Did you mean 'max_nfev'"),
        ({"ydata": Y + 1j}, "ydata must be real"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises((ValueError, TypeError), match=words):
        curve_fit(**{"f": decay, "xdata": T, "ydata": Y} | changes)


def test_full_output_has_minpacks_factorisation():
    popt, _, info, _, ier = curve_fit(decay, T, Y, full_output=True)
    upper, jac = np.triu(info["fjac"].T[:3]), decay_jac(T, *popt)[:, info["ipvt"]]
    assert_allclose(upper.T @ upper, jac.T @ jac, rtol=1e-5)
    assert_array_equal(info["fvec"], decay(T, *popt) - Y)
    assert (ier, info["reason"]) == (2, "converged")


@pytest.mark.parametrize("library", ["jax", "torch", "autograd"])
@pytest.mark.parametrize("rows", [(), (3,)])
def test_a_library_may_differentiate_the_model(library, rows):
    xp = pytest.importorskip(library if library == "torch" else f"{library}.numpy")
    y = np.broadcast_to(Y, (*rows, 40))
    found = curve_fit(lambda t, a, b, c: a * xp.exp(-b * t) + c, T, y, jac=library)
    expected = [np.broadcast_to(part, rows + part.shape) for part in scipys()]
    assert_same_fit(found, expected, 1e-2)  # JAX may be in float32


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda x, a, b: a * (x - x.iloc[0]) / x.std() + b, pd.Series(T)),
        (lambda x, a, b: np.array([a, b])[x.g] * x.t, pd.DataFrame({"t": T, "g": [0, 1] * 20})),
        (lambda x, a, b: a * x + b, np.arange(40).astype("timedelta64[s]")),
        (lambda x, a, b: a * np.exp(-x) + b, np.append(T[:-1], np.inf)),
    ],
)
def test_the_model_gets_xdata_as_from_scipy(model, x):
    call = model, x, Y, [[1, 1]]
    expected = optimize.curve_fit(*call, check_finite=False)
    assert_same_fit(curve_fit(*call, check_finite=False), expected)
    assert_same_fit([part[0] for part in curve_fit(model, x, [Y], check_finite=False)], expected)


def test_a_nan_in_an_unused_column_omits_nothing():
    table = pd.DataFrame({"t": T, "note": np.where(T > 1, np.nan, 1)})
    found = curve_fit(lambda x, a, b, c: decay(x.t, a, b, c), table, Y, nan_policy="omit")
    assert_same_fit(found, scipys())


@pytest.mark.parametrize("rows", [(), (1,)])
@pytest.mark.parametrize(
    "model", [lambda t, a, b: a * (1 - np.exp(-b * t)), lambda t, a, b: a * a * t - b]
)
def test_a_guess_of_zeros_at_which_the_slopes_vanish(model, rows):
    y = np.broadcast_to(noisy(model(T, 2, 1), 1e-4), (*rows, 40))
    assert_allclose(abs(curve_fit(model, T, y, [0, 0])[0].ravel()), [2, 1], rtol=1e-3)


def test_a_wrong_jac_does_not_give_the_errors_of_an_exact_fit():
    y = decay(T, 2, 1, 0.5)
    with pytest.warns(OptimizeWarning, match="jac"):
        found = curve_fit(decay, T, y, None, 1, True, jac=lambda *p: decay_jac(*p) * [1, 1.5, 1])
    assert_same_fit(found, scipys(y, absolute_sigma=True))


@pytest.mark.parametrize("span", [100, 1000, 3000, 1e6])
@pytest.mark.parametrize("seed", range(6))
def test_a_parabola_on_unix_times_is_fitted_or_refused(seed, span):
    rng = np.random.default_rng(seed)
    u = np.sort(rng.random(rng.choice([20, 100, 500])))
    t, y = 1.7e9 + span * u, np.polyval(3 * rng.normal(size=3), u) + rng.normal(0, 0.05, u.size)
    least = np.polyfit(u, y, 2, full=True)[1][0]
    try:
        p = curve_fit(lambda t, a, b, c: a * t * t + b * t + c, t, y)[0]
    except RuntimeError:
        assert span < 1e4
    else:
        assert np.sum((np.polyval(p, t) - y) ** 2) < 1.1 * least
    res = least_squares(lambda p: p[0] * t * t + p[1] * t + p[2] - y, np.ones(3))
    assert 2 * res.cost < 1.1 * least if res.success else span < 1e4
