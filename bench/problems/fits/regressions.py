"""Regressions whose predictors are linear in the columns, most of which are left unscaled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize
from scipy.special import expit, log_softmax

from ..datasets import Array
from .fit import Fit


def survival(rows: int = 30_000) -> Fit:
    """Weibull lifetimes in days, censored, sorted by time. The last variable is the log shape."""
    rng = np.random.default_rng(5)
    age = rng.normal(62, 11, rows)
    pressure = rng.normal(100 + 0.5 * age, 16)
    mass_index, cholesterol = rng.lognormal(3.3, 0.17, rows), rng.normal(205, 38, rows)
    flags = rng.random((rows, 4)) < [0.5, 0.25, 0.1, 0.02]
    X = np.column_stack([np.ones(rows), age, pressure, mass_index, cholesterol, flags])
    truth = np.array([11, -0.03, -0.006, -0.015, -0.001, 0.3, -0.45, -0.35, -0.8, np.log(1.4)])
    lifetime = np.exp(X @ truth[:-1]) * rng.weibull(1.4, rows)
    followed = rng.uniform(200, 3650, rows)
    time = np.minimum(lifetime, followed)

    def fun(w: Array, Xb: Array, log_time: Array, died: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            shape = np.exp(w[-1])
            z = shape * (log_time - Xb @ w[:-1])
            hazard = np.exp(z)
            excess = hazard - died
            gradient = np.append(-shape * (excess @ Xb), excess @ z - died.sum())
            return float((hazard.sum() - died @ (z + w[-1])) / len(z)), gradient / len(z)

    x0, order = np.r_[np.log(time.mean()), np.zeros(9)], np.argsort(time)
    data = tuple(a[order] for a in (X, np.log(time), (lifetime <= followed).astype(float)))
    return Fit(fun, x0, data, truth, convex=True)  # in the shape and shape × coefficients


def counts(rows: int = 60_000) -> Fit:
    """Poisson insurance claims with an exposure, on raw columns, sorted by region."""
    rng = np.random.default_rng(6)
    age, power = rng.uniform(18, 85, rows), rng.lognormal(4.5, 0.3, rows)
    kilometres, car_age = rng.gamma(4, 3000, rows), rng.gamma(2, 3.5, rows)
    region = np.sort(rng.choice(8, rows, p=[0.3, 0.25, 0.15, 0.12, 0.08, 0.05, 0.04, 0.01]))
    X = np.column_stack([np.ones(rows), age, power, kilometres, car_age, np.eye(8)[region, 1:]])
    truth = np.r_[-1.5, -0.012, 0.004, 3e-5, -0.02, rng.normal(0, 0.3, 7)]
    years = rng.uniform(0.1, 3, rows)
    claims = rng.poisson(years * np.exp(X @ truth) * rng.gamma(3, 1 / 3, rows)).astype(float)

    def fun(w: Array, Xb: Array, exposure: Array, y: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            z = Xb @ w
            mean = exposure * np.exp(z)
            return float((mean.sum() - y @ z) / len(y)), (mean - y) @ Xb / len(y)

    return Fit(fun, np.zeros(12), (X, years, claims), truth, convex=True)


@dataclass(frozen=True, eq=False)
class QuantileFit(Fit):
    """The pinball loss at `level`. It is piecewise linear, so its references are smoothed."""

    level: float

    def hessian(self, w: Array) -> Array:
        """The expected loss's Hessian, by a kernel estimate of the residuals' density at zero."""
        X, y = self.data
        return self._smoothed_hessian(w, 0.02 * np.median(np.abs(y - X @ w)))

    @cached_property
    def optimum(self) -> Array:
        """The limit of the smoothed loss's minima, by a trust region, as the width shrinks."""
        w = self.guess
        for width in self.loss(w) * np.logspace(-1, -6, 6):
            w = optimize.minimize(
                self._smoothed, w, (width,), "trust-exact", True, self._smoothed_hessian, tol=1e-9
            ).x
        return w

    def _smoothed(self, w: Array, width: float) -> tuple[float, Array]:
        X, y = self.data
        z = (X @ w - y) / width
        loss = width * np.mean(np.logaddexp(0, z) - self.level * z)
        return float(loss), (expit(z) - self.level) @ X / len(y)

    def _smoothed_hessian(self, w: Array, width: float) -> Array:
        X, y = self.data
        share = expit((X @ w - y) / width)
        return (X.T * (share * (1 - share))) @ X / (width * len(y))


def quantile(rows: int = 50_000, level: float = 0.9) -> Fit:
    """An upper quantile of delivery times in minutes, whose skewed noise grows with distance."""
    rng = np.random.default_rng(7)
    distance, items = rng.gamma(2, 2.5, rows), 1 + rng.poisson(2, rows)
    traffic = rng.standard_normal((rows, 9)) + 0.7 * rng.standard_normal((rows, 1))
    X = np.column_stack([np.ones(rows), distance, items, traffic])
    truth = np.r_[12, 2.5, 0.8, rng.normal(0, 1, 9)]
    minutes = X @ truth + (2 + 0.4 * distance) * rng.gamma(2, 1, rows)

    def fun(w: Array, Xb: Array, y: Array) -> tuple[float, Array]:
        residual = y - Xb @ w
        slope = level - (residual < 0)
        return float(slope @ residual / len(y)), -slope @ Xb / len(y)

    return QuantileFit(fun, np.zeros(12), (X, minutes), truth, convex=True, level=level)


def heteroscedastic(rows: int = 40_000, freedom: int = 4) -> Fit:
    """Student's t errors whose location and log scale are both linear in ten columns."""
    rng = np.random.default_rng(8)
    X = rng.standard_normal((rows, 10)) + 0.7 * rng.standard_normal((rows, 1))
    X[:, 0], X[:, 1] = 1, rng.uniform(0, 10, rows)
    truth = np.r_[40, rng.normal(0, 3, 9), 0.5, 0.12, rng.normal(0, 0.12, 8)]
    response = X @ truth[:10] + np.exp(X @ truth[10:]) * rng.standard_t(freedom, rows)

    def fun(w: Array, Xb: Array, y: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            location, log_scale = w.reshape(2, 10) @ Xb.T
            precision = np.exp(-log_scale)
            z = (y - location) * precision
            score = (freedom + 1) * z / (freedom + z * z)
            loss = np.mean(log_scale + (freedom + 1) / 2 * np.log1p(z * z / freedom))
            return float(loss), np.append(-(score * precision) @ Xb, (1 - score * z) @ Xb) / len(y)

    x0 = np.zeros(20)
    x0[[0, 10]] = response.mean(), np.log(response.std())
    return Fit(fun, x0, (X, response), truth, convex=False)


def softmax(rows: int = 12_000, features: int = 20, classes: int = 6) -> Fit:
    """Classes of unequal sizes on correlated columns, sorted by class, with a slight ridge."""
    rng = np.random.default_rng(9)
    mixing = rng.standard_normal((features, features)) * np.geomspace(1, 0.03, features)[:, None]
    X = rng.standard_normal((rows, features)) @ mixing + rng.normal(0, 1, features)
    X[:, 0] = 1
    truth = rng.normal(0, 0.25, (features, classes))
    labels = np.argmax(X @ truth + rng.gumbel(size=(rows, classes)), axis=1)
    l2, order = 1 / rows, np.argsort(labels, kind="stable")

    def fun(w: Array, Xb: Array, y: Array) -> tuple[float, Array]:
        logp = log_softmax(w.reshape(features, classes).T @ Xb.T, axis=0)
        labelled = y, np.arange(len(y))
        excess = np.exp(logp)
        excess[labelled] -= 1
        loss = -logp[labelled].mean() + l2 / 2 * (w @ w)
        return float(loss), (excess @ Xb).T.ravel() / len(y) + l2 * w

    return Fit(fun, np.zeros(truth.size), (X[order], labels[order]), truth.ravel(), convex=True)
