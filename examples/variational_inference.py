"""Fit a Gaussian to a Bayesian regression's posterior, from Monte Carlo gradients.

The posterior is itself Gaussian, so the best fit with independent coordinates is known.
"""

import numpy as np

import fastopt

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 3)) * [1, 0.3, 3]
y = X @ [1.5, -2.0, 0.5] + rng.normal(size=50)


def negative_elbo(q: dict[str, np.ndarray], draws: np.ndarray) -> tuple[float, dict]:
    """The noise and the prior are standard normal. Each row of `draws` gives a sample of q."""
    shift = np.exp(q["log_sd"]) * draws
    w = q["mean"] + shift
    residual = w @ X.T - y
    value = (np.sum(residual**2) + np.sum(w**2)) / (2 * len(w)) - q["log_sd"].sum()
    slope = residual @ X + w
    return value, {"mean": slope.mean(axis=0), "log_sd": (slope * shift).mean(axis=0) - 1}


res = fastopt.minimize(
    negative_elbo,
    {"mean": np.zeros(3), "log_sd": np.zeros(3)},
    jac=True,
    batches=lambda rng: rng.standard_normal((16, 3)),
    maxiter=5000,
    rng=0,
)

precision = X.T @ X + np.eye(3)
print(res.message)
print("fitted mean:", res.x["mean"].round(3))
print("exact mean: ", np.linalg.solve(precision, X.T @ y).round(3))
print("fitted sd:  ", np.exp(res.x["log_sd"]).round(3))
print("exact sd:   ", (np.diag(precision) ** -0.5).round(3))
