"""Curves in natural units, and mixtures. None is convex."""

import numpy as np
from scipy.special import expit, log_expit, log_softmax

from ..datasets import Array
from .fit import Fit


def logistic_curve(rows: int = 100_000) -> Fit:
    """A dose-response curve: w is the bottom, the top, log10 of the middle dose, and the slope."""
    rng = np.random.default_rng(1)
    truth = np.array([1200, 52_000, -6.3, 2.8])
    dose = rng.uniform(-9, -4, rows)
    signal = truth[0] + (truth[1] - truth[0]) * expit(truth[3] * (dose - truth[2]))
    signal += rng.normal(0, 1500, rows)

    def fun(w: Array, x: Array, y: Array) -> tuple[float, Array]:
        bottom, top, middle, slope = w
        offset = x - middle
        share = expit(slope * offset)
        residual = bottom + (top - bottom) * share - y
        upper = residual * share
        inner = (top - bottom) * upper * (1 - share)
        sums = residual.sum() - upper.sum(), upper.sum(), -slope * inner.sum(), inner @ offset
        return float(residual @ residual / len(y)), np.array(sums) * (2 / len(y))

    return Fit(fun, np.array([0, 40_000, -7, 2.0]), (dose, signal), truth, convex=False)


def spectral_peak(rows: int = 80_000) -> Fit:
    """A Lorentzian line on a sloping baseline, in counts and nanometres, sorted by wavelength."""
    rng = np.random.default_rng(2)
    truth = np.array([8500, 656.3, 2.4, 900, -6])
    wavelength = np.linspace(630, 680, rows)
    signal = truth[0] / (1 + ((wavelength - truth[1]) / truth[2]) ** 2)
    signal += truth[3] + truth[4] * (wavelength - 650)
    signal += rng.normal(0, 5 * np.sqrt(signal))

    def fun(w: Array, x: Array, y: Array) -> tuple[float, Array]:
        height, centre, width, level, slope = w
        z, offset = (x - centre) / width, x - 650
        shape = 1 / (1 + z * z)
        residual = height * shape + level + slope * offset - y
        inner = (2 * height / width) * residual * shape * shape * z
        sums = residual @ shape, inner.sum(), inner @ z, residual.sum(), residual @ offset
        return float(residual @ residual / len(y)), np.array(sums) * (2 / len(y))

    return Fit(fun, np.array([5000, 655, 5, 0, 0.0]), (wavelength, signal), truth, convex=False)


def gaussian_mixture(rows: int = 50_000) -> Fit:
    """Three overlapping normals of lengths in centimetres: means, log deviations and two logits."""
    rng = np.random.default_rng(3)
    means, deviations, shares = np.array([[24, 37, 52], [3, 4.5, 7], [0.5, 0.3, 0.2]])
    group = rng.choice(3, rows, p=shares)
    length = rng.normal(means[group], deviations[group])

    def fun(w: Array, y: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            log_shares, precision = log_softmax(np.append(w[6:], 0)), np.exp(-w[3:6])
            z = (y - w[:3, None]) * precision[:, None]
            log_joint = (log_shares - w[3:6])[:, None] - z * z / 2
            peak = log_joint.max(axis=0)
            joint = np.exp(log_joint - peak)
            total = joint.sum(axis=0)
            posterior = joint / (total * len(y))
            mass, moment = posterior.sum(axis=1), posterior * z
            grads = (
                -moment.sum(axis=1) * precision,
                mass - (moment * z).sum(axis=1),
                (np.exp(log_shares) - mass)[:2],
            )
            return float(-np.mean(peak + np.log(total))), np.concatenate(grads)

    x0 = np.r_[np.quantile(length, [0.2, 0.5, 0.8]), np.full(3, np.log(length.std())), 0, 0]
    truth = np.r_[means, np.log(deviations), np.log(shares[:2] / shares[2])]
    return Fit(fun, x0, (length,), truth, convex=False)


def mixture_of_lines(rows: int = 40_000) -> Fit:
    """Two linear regressions on raw columns: their coefficients, log deviations, and a logit."""
    rng = np.random.default_rng(4)
    X = np.column_stack([np.ones(rows), rng.uniform(0, 30, rows), rng.gamma(4, 2, rows)])
    lines, deviations = np.array([[12, 0.8, -0.5], [20, 1.5, 0.4]]), np.array([3, 6.0])
    group = (rng.random(rows) < 0.35).astype(int)
    response = rng.normal((X * lines[group]).sum(axis=1), deviations[group])

    def fun(w: Array, Xb: Array, y: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            precision = np.exp(-w[6:8, None])
            z = (y - w[:6].reshape(2, 3) @ Xb.T) * precision
            log_joint = (log_expit([-w[8], w[8]]) - w[6:8])[:, None] - z * z / 2
            log_total = np.logaddexp(*log_joint)
            posterior = np.exp(log_joint - log_total) / len(y)
            mass, moment = posterior.sum(axis=1), posterior * z
            grads = -moment @ Xb * precision, mass - (moment * z).sum(axis=1), expit(w[8]) - mass[1]
            return float(-log_total.mean()), np.concatenate(grads, axis=None)

    low, high = np.quantile(response, [0.25, 0.75])
    x0 = np.r_[low, 0, 0, high, 0, 0, np.full(2, np.log(response.std())), 0]
    truth = np.r_[lines.ravel(), np.log(deviations), np.log(0.35 / 0.65)]
    return Fit(fun, x0, (X, response), truth, convex=False)
