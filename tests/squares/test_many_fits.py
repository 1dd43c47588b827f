"""`curve_fit` on rows: each is its own fit, whatever the others are."""

import math
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeWarning

from fastopt import curve_fit
from tests.squares.models import T, assert_same_fit, decay, decays, noisy, scipys

pytestmark = pytest.mark.filterwarnings("error")
ROWS = decays(21)
SIGMA = np.random.default_rng(1).uniform(0.03, 0.1, ROWS.shape)
UPPER = np.column_stack([np.linspace(1.5, 3, 21), np.full((21, 2), 9)])
CORRELATION = 0.5 ** abs(np.subtract.outer(range(40), range(40)))
P0 = [1.2, 1, 0.1]


def stacked(fits):
    return [np.array(part) for part in zip(*fits, strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        lambda row: {},
        lambda row: {"sigma": SIGMA[0], "absolute_sigma": True},
        lambda row: {"sigma": SIGMA[row]},
        lambda row: {"sigma": CORRELATION},
        lambda row: {"sigma": CORRELATION * SIGMA[row, :1, None], "absolute_sigma": True},
        lambda row: {"bounds": (0, UPPER[row])},
        lambda row: {"bounds": Bounds([0] * 3, [1.5] * 3)},
        lambda row: {"loss": "soft_l1", "f_scale": 1, "sigma": SIGMA[row]},
    ],
)
def test_each_row_has_scipys_fit(options):
    expected = stacked(scipys(y, P0, **options(row)) for row, y in enumerate(ROWS))
    assert_same_fit(curve_fit(decay, T, ROWS, P0, **options(slice(None))), expected, 2e-3)


def test_an_image_keeps_its_shape_and_each_form_of_p0_gives_the_same_bits():
    image, first = ROWS.reshape(3, 7, 40), ROWS[:, 0].reshape(3, 7)
    p0 = np.stack(np.broadcast_arrays(first, 1, 0), axis=-1)
    popt, pcov = curve_fit(decay, T, np.asfortranarray(image), p0)
    assert (popt.shape, pcov.shape) == ((3, 7, 3), (3, 7, 3, 3))
    for same in [first, 1, 0], (first[..., None], 1, 0), p0.tolist():
        assert_array_equal(curve_fit(decay, T, image, same)[0], popt)
    assert_array_equal(curve_fit(decay, T, ROWS, p0.reshape(21, 3))[0], popt.reshape(21, 3))


def test_no_rows():
    popt, pcov = curve_fit(decay, T, np.empty((0, 40)))
    assert (popt.shape, pcov.shape) == ((0, 3), (0, 3, 3))


def test_a_row_owes_nothing_to_the_others():
    rows = decays(1500)
    rows[::5], rows[1::50], rows[2::70, 3] = noisy(0 * rows[::5]), 0, np.nan
    warnings.simplefilter("ignore", OptimizeWarning)
    whole = curve_fit(decay, T, rows, P0, bounds=(-5, 9))
    for chosen in np.random.default_rng(0).permutation(1500), [5], [1, 2, 3]:
        part = curve_fit(decay, T, rows[chosen], P0, bounds=(-5, 9), threads=1)
        assert_array_equal(part[0], whole[0][chosen])
        assert_array_equal(part[1], whole[1][chosen])


@pytest.mark.parametrize(("isa", "threads"), [("baseline", "3"), ("avx2", "2")])
def test_the_same_bits_on_every_instruction_set_and_thread_count(isa, threads, fresh_python):
    code = """
        import zlib, fastopt
        from tests.squares.models import T, decay, decays
        print([zlib.crc32(part) for part in fastopt.curve_fit(decay, T, decays(900), [1, 1, 0])])
    """
    limits = {"FASTOPT_ISA": isa, "OMP_NUM_THREADS": threads, "OMP_WAIT_POLICY": "passive"}
    assert fresh_python(code, **limits) == fresh_python(code, OMP_NUM_THREADS="1")


def changes_its_arguments(t, a, b, c):
    b *= -1
    return a * np.exp(b * t) + c


def reuses_its_array(t, a, b, c, rooms={}):  # noqa: B006
    values = decay(t, a, b, c)
    room = rooms.setdefault(values.shape, np.empty(values.shape))
    room[...] = values
    return room


@pytest.mark.parametrize(
    ("model", "is_vectorised"),
    [
        (changes_its_arguments, True),
        (reuses_its_array, True),
        (lambda t, a, b, c: decay(t, a[:, :1], b, c), True),
        (lambda t, a, b, c: np.array([a * math.exp(-b * s) + c for s in t]), False),
        (lambda t, a, b, c: decay(t, a, b, c) if a > 0 else 0 * t, False),
        (lambda t, a, b, c: decay(t, np.max(a), b, c), False),
        (lambda t, a, b, c: decay(t, a, b, c) + (c - np.mean(c)), False),
        (lambda t, a, b, c: np.polyval([a, c], np.exp(-b * t)).ravel(), False),
    ],
)
def test_any_model_gives_the_same_fits(model, is_vectorised):
    calls = []
    found = curve_fit(lambda *given: calls.append(1) or model(*given), T, ROWS, P0)
    assert_same_fit(found, stacked(scipys(y, P0) for y in ROWS), 2e-3)
    assert (len(calls) < 5 * len(ROWS)) == is_vectorised


@pytest.mark.parametrize("model", [decay, lambda t, a, b, c: decay(t, float(a), b, c)])
def test_failures_are_their_own_rows_and_one_warning_counts_them(model):
    rows, p0, upper = ROWS.copy(), np.tile(P0, (21, 1)), np.full((21, 3), np.inf)
    rows[2, 5], p0[4, 1], upper[6, 0], rows[8] = np.nan, np.nan, np.nan, 1 + T
    with pytest.warns(OptimizeWarning, match="4 of 21 fits") as caught:
        popt, pcov, info, message, ier = curve_fit(
            model, T, rows, p0, bounds=(-np.inf, upper), full_output=True
        )
    assert len(caught) == 1
    assert info["reason"][[2, 4, 6, 8]].tolist() == ["not_finite"] * 3 + ["budget"]
    assert_array_equal(np.flatnonzero(ier <= 0), [2, 4, 6, 8])
    assert_array_equal(np.isinf(pcov).all(axis=(1, 2)), ~info["success"])
    assert_array_equal(popt[2], P0)
    assert_allclose(decay(T, *popt[8]), rows[8], atol=0.02)
    assert "3 did not, first fit 2" in message
    assert_allclose(popt[ier > 0], curve_fit(model, T, ROWS[ier > 0], P0)[0], rtol=1e-4)


def test_omitted_points_are_as_if_deleted():
    t, rows = np.where(T[9] == T, np.nan, T), ROWS.copy()
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = np.nan
    expected = stacked(curve_fit(decay, t, y, P0, nan_policy="omit") for y in rows)
    assert_same_fit(curve_fit(decay, t, rows, P0, nan_policy="omit"), expected, 2e-3)
    with pytest.raises(ValueError, match=r"ydata\[0\]\[\d+\] is nan"):
        curve_fit(decay, T, rows, P0, nan_policy="raise")


def test_rows_of_zeros_are_cheap_and_have_no_covariance():
    with pytest.warns(OptimizeWarning, match="singular"):
        popt, _, info, *_ = curve_fit(decay, T, [ROWS[0], 0 * T], P0, full_output=True)
    assert_allclose(decay(T, *popt[1]), 0, atol=1e-14)
    assert info["nfev"][1] < 2 * info["nfev"][0]


def test_a_guess_with_no_effect_is_not_handed_back():
    x = np.linspace(38, 75, 30)
    popt, _ = curve_fit(decay, x, noisy(decay(x, 2, -0.05, np.array([[3], [5]])), 0.1))
    assert_allclose(popt[:, 1], -0.05, rtol=0.02)


def test_an_error_at_one_rows_trial_point_rejects_only_that():
    def model(t, a):
        if np.any(a <= 0):
            raise ValueError("no logarithm")
        return np.log(a) * t

    slopes = np.array([[1], [-6], [2]])
    popt, _ = curve_fit(model, T, noisy(slopes * T, 1e-6), [5])
    assert_allclose(popt, np.exp(slopes), rtol=1e-5)


def test_ctrl_c_leaves_the_finished_fits():
    rows, calls = decays(3000), []

    def model(t, *p):
        calls.append(1)
        if len(calls) == 80:
            raise KeyboardInterrupt
        return decay(t, *p)

    with pytest.raises(KeyboardInterrupt) as raised:
        curve_fit(model, T, rows, P0)
    res = raised.value.result
    assert set(res.reason) == {"converged", "stopped"}
    assert_array_equal(res.x[res.success], curve_fit(decay, T, rows[res.success], P0)[0])


def test_a_memmap_is_read_a_block_at_a_time(tmp_path, capsys):
    np.save(
        tmp_path / "rows.npy",
        np.tile(decay(np.linspace(0, 4, 400), 2, 1, 0), (8000, 1)).astype("f4"),
    )
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tracemalloc.start()
    popt, _ = curve_fit(decay, np.linspace(0, 4, 400), rows, [2, 1.001, 0], disp=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    assert_allclose(popt[:, 1], 1, rtol=1e-6)
    assert "8000/8000" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ydata": ROWS.T}, r"shape \(40,\).*shape \(21,\)"),
        ({"ydata": ROWS[0][:, None]}, r"parameters=3.*\(40, 1\)"),
        ({"p0": np.ones((5, 3))}, r"\(5, 3\).*\(21, 40\).*\(21, 3\)"),
        ({"sigma": SIGMA[:, 0]}, r"\(21,\).*\(40,\).*\(21, 40\)"),
        ({"ydata": decays(40), "sigma": CORRELATION}, r"\(1, 40, 40\).*ydata\[None\]"),
        ({"ydata": ROWS[:3], "p0": list(np.ones((3, 3)))}, r"np.array\(p0\).*np.stack"),
        ({"bounds": (0, UPPER), "p0": [2, 1, 1]}, r"a of fit \[0\] is 2"),
        ({"callback": print}, "for a single fit"),
        ({"f": lambda t, a, b, c: 1 / 0}, "division by zero"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises((ValueError, TypeError, ArithmeticError), match=words):
        curve_fit(**{"f": decay, "xdata": T, "ydata": ROWS} | changes)


def test_both_spellings_of_a_square_sigma():
    rows, sigma = decays(40), 0.05 + CORRELATION
    as_errors = curve_fit(decay, T, rows[None], P0, sigma[None])
    assert_same_fit([part[0, 7] for part in as_errors], scipys(rows[7], sigma=sigma[7]), 2e-3)
    as_covariance = curve_fit(decay, T, rows, P0, sigma[None])
    assert_same_fit([part[7] for part in as_covariance], scipys(rows[7], sigma=sigma), 2e-3)


def test_an_amplitude_at_zero_is_freed_by_another_rate():
    def model(t, a, b):
        return a * np.exp(-b * t)

    y = np.where(T < 0.3, 1, -0.2)  # only a fast decay fits it better than nothing
    with warnings.catch_warnings(action="error"):
        popt, _ = curve_fit(model, T, y[None], [0, 0.01], bounds=(0, 20))
    assert np.sum((model(T, *popt[0]) - y) ** 2) < 0.6 * y @ y


def test_mixing_that_spoils_only_an_extreme_row_is_found():
    def model(t, a, b, c):
        return decay(t, a * (0.9 if np.min(a) > 5 else 1), b, c)

    rows = decays(300)
    rows[150] = noisy(decay(T, 8, 1, 0))
    assert_array_equal(curve_fit(model, T, rows)[0][150], curve_fit(model, T, rows[150])[0])


def test_a_model_may_be_undefined_at_an_omitted_point():
    rows = np.where(T == 0, np.nan, [np.log(T + (T == 0)) * 2 + 1, np.nan * T])
    with pytest.warns(OptimizeWarning, match="1 of 2"):
        popt, _ = curve_fit(lambda t, a, b: a * np.log(t) + b, T, rows, nan_policy="omit")
    assert_allclose(popt[0], [2, 1])


def test_any_memory_layout_gives_the_same_bits(laid_out):
    given = ROWS, np.tile(P0, (21, 1)), SIGMA
    found = curve_fit(decay, laid_out(T), *map(laid_out, given), bounds=(-9, laid_out(UPPER)))
    assert_array_equal(found[0], curve_fit(decay, T, *given, bounds=(-9, UPPER))[0])
