"""The minibatch fits are means over rows, and their references are right."""

from dataclasses import replace

import numpy as np
import pytest

from bench.problems import training
from bench.problems.fits import FITS, Fit

SIMULATED = [name for name in FITS if name not in training.LOGISTIC_MINIMA]


@pytest.mark.parametrize("name", SIMULATED)
def test_fun_is_a_mean_over_rows_with_its_gradient(name, tmp_path):
    fit = FITS[name](tmp_path)
    w = (fit.x0 + fit.guess) / 2
    first, second = (fit.fun(w, *(a[start::2] for a in fit.data)) for start in (0, 1))
    assert (first[0] + second[0]) / 2 == pytest.approx(fit.loss(w))
    np.testing.assert_allclose((first[1] + second[1]) / 2, fit.gradient(w), atol=1e-12)
    step = 1e-7 * fit.guess * np.random.default_rng(0).standard_normal(w.size)
    change = (fit.loss(w + step) - fit.loss(w - step)) / 2
    assert change == pytest.approx(fit.gradient(w) @ step, rel=1e-4, abs=0)


def test_the_distance_of_a_mean_is_in_its_standard_errors():
    y = np.random.default_rng(0).normal(5, 3, 10_000)

    def fun(w, batch):
        return np.mean((w - batch) ** 2), 2 * (w - batch.mean())

    fit = Fit(fun, np.zeros(1), (y,), guess=np.zeros(1), convex=True)
    assert fit.optimum == pytest.approx(y.mean())
    assert fit.distance(fit.optimum + 2 * y.std() / 100) == pytest.approx(2, rel=0.05)


def test_the_noise_gap_is_the_mean_excess_of_fits_to_halves(tmp_path):
    fit, rng = FITS["survival"](tmp_path), np.random.default_rng(0)
    halves = (rng.permutation(fit.rows)[::2] for _ in range(20))
    ends = (replace(fit, data=tuple(a[rows] for a in fit.data)).optimum for rows in halves)
    assert np.mean([fit.gaps(w) for w in ends]) == pytest.approx(1, rel=0.3)


def test_a_plateau_is_not_a_minimum(tmp_path):
    fit = FITS["logistic curve"](tmp_path)
    assert fit.gaps(np.array([fit.data[1].mean(), 40_000, 50, 20])) > 1e3
