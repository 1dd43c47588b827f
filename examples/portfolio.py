"""Find the long-only portfolio of least risk for a given return, and the price of that return."""

import numpy as np
from scipy.optimize import LinearConstraint

import fastopt

ASSETS, WANTED = 2000, 0.09

# Made-up assets: five factors move them together, and each has a risk of its own.
rng = np.random.default_rng(0)
loadings, own = rng.normal(0.05, 0.04, (ASSETS, 5)), rng.uniform(0.01, 0.1, ASSETS)
returns = 0.02 + 0.15 * loadings.sum(axis=1) + rng.normal(0, 0.01, ASSETS)


def variance(w: np.ndarray) -> tuple[float, np.ndarray]:
    pull = loadings @ (w @ loadings) + own * w
    return w @ pull, 2 * pull


def invest(wanted: float):
    limits = [LinearConstraint(np.ones(ASSETS), 1, 1), LinearConstraint(returns, lb=wanted)]
    even = np.full(ASSETS, 1 / ASSETS)
    return fastopt.minimize(variance, even, jac=True, bounds=(0, 1), constraints=limits)


res = invest(WANTED)
print(res.message)
print(f"assets held: {np.count_nonzero(res.x)}")
print(f"return: {returns @ res.x:.4f}")
print(f"volatility: {np.sqrt(res.fun):.4f}")

# A multiplier is the rise in the minimum for each unit by which its constraint is tightened.
print(f"variance for 0.1% more, predicted: {res.fun + 0.001 * res.multipliers[1]:.5f}")
print(f"variance for 0.1% more, found: {invest(WANTED + 0.001).fun:.5f}")
print(f"a return of 50%: {invest(0.5).message}")
