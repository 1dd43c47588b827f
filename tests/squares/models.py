"""Models and data that the tests of least squares share."""

import numpy as np
from scipy import optimize

T = np.linspace(0, 4, 40)
TIGHT = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)


def decay(t, a, b, c):
    return a * np.exp(-b * t) + c


def decay_jac(t, a, b, c):
    fall = np.exp(-b * t)
    return np.column_stack([fall, -a * t * fall, np.ones_like(t)])


def peak(x, height, centre, width, floor):
    return height * np.exp(-(((x - centre) / width) ** 2) / 2) + floor


def noisy(values, deviation=0.05, seed=0):
    return values + np.random.default_rng(seed).normal(0, deviation, np.shape(values))


def decays(count, seed=0):
    truth = np.random.default_rng(seed).uniform([1, 0.5, -0.5], [3, 2, 0.5], (count, 3))
    return noisy(decay(T, *truth.T[..., None]), seed=seed)


Y = noisy(decay(T, 2.5, 1.3, 0.5))


def scipys(y=Y, p0=(2, 1, 0.4), **options):
    """SciPy's fit of the decay, at its most accurate."""
    return optimize.curve_fit(decay, T, y, p0, method="trf", jac=decay_jac, **TIGHT, **options)


def errors(pcov):
    return np.sqrt(np.einsum("...ii->...i", pcov))


def assert_same_fit(found, expected, share=1e-4):
    """To within that share of the standard errors."""
    assert (abs(found[0] - expected[0]) <= share * errors(expected[1])).all()
    np.testing.assert_allclose(errors(found[1]), errors(expected[1]), rtol=share)
