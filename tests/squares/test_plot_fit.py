"""`plot.fit` draws the fit's own numbers."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from fastopt import curve_fit, plot
from tests.squares.models import T, Y, decay, decay_jac


@pytest.fixture(autouse=True)
def figures():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def drawn(ax, label):
    return next((a for a in [*ax.lines, *ax.collections] if a.get_label() == label), None)


def test_the_curve_its_band_and_the_residuals():
    popt, pcov = curve_fit(decay, T, Y)
    ax = plot.fit(decay, T[::-1], Y[::-1], popt, pcov, 0.05)
    x, curve = drawn(ax, "fit").get_data()
    assert len(x) > len(T)
    assert_allclose(curve, decay(x, *popt))
    x, edge = drawn(ax, "95% band").get_paths()[0].vertices.T
    variances = np.einsum("ij,jk,ik->i", decay_jac(x, *popt), pcov, decay_jac(x, *popt))
    assert_allclose(abs(edge - decay(x, *popt)), 1.96 * np.sqrt(variances), rtol=1e-3)
    assert_allclose(ax.figure.axes[1].lines[-1].get_ydata()[::-1], (Y - decay(T, *popt)) / 0.05)


@pytest.mark.parametrize("pcov", [None, np.full((3, 3), np.inf), np.ones((3, 3))])
def test_no_band_without_a_usable_covariance(pcov):
    ax = plot.fit(decay, T, Y, [2, 1, 0], pcov, residuals=False)
    assert drawn(ax, "95% band") is None
    assert len(ax.figure.axes) == 1


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (lambda x, a: a * x[0] + x[1], (T, Y)),
        (lambda x, a: a * x + Y, T),
        (lambda x, a: a * x + np.resize(Y, x.size), T),
    ],
)
def test_a_model_of_several_predictors_or_tied_to_its_points(model, x):
    ax = plot.fit(model, x, Y + T, [2], [[0.01]])
    assert_allclose(drawn(ax, "fit").get_ydata(), 2 * T + Y)


def test_many_fits_are_refused():
    with pytest.raises(ValueError, match="pass one row of each"):
        plot.fit(decay, T, [Y, Y], np.ones((2, 3)))
