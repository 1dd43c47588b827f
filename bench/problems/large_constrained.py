"""Large constrained problems whose answers are known, or can be found another way."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from .problem import Array


class Large(NamedTuple):
    """`given` has the arguments of `minimize`, and `lowest` is the least value, if it is known."""

    given: dict[str, Any]
    lowest: float


def portfolio(size: int, seed: int = 0) -> Large:
    """Long only, with ten factors of risk. The answer is from the dual problem, in 11 variables."""
    rng = np.random.default_rng(seed)
    factors, own = rng.normal(0.03, 0.06, (size, 10)), rng.uniform(0.01, 0.1, size)
    returns = rng.normal(0.05, 0.02, size)

    def fun(w: Array) -> tuple[float, Array]:
        exposure = w @ factors
        return (
            exposure @ exposure + own @ w**2
        ) / 2 - returns @ w / 10, factors @ exposure + own * w - returns / 10

    def dual(z: Array) -> tuple[float, Array]:
        w = (returns / 10 + z[0] - factors @ z[1:]).clip(0) / own
        return (own @ w**2 + z[1:] @ z[1:]) / 2 - z[0], np.append(w.sum() - 1, z[1:] - w @ factors)

    best = optimize.minimize(dual, np.zeros(11), jac=True, method="BFGS", tol=1e-13)
    budget = optimize.LinearConstraint(np.ones((1, size)), 1, 1)
    given = {"bounds": optimize.Bounds(0, np.inf), "constraints": budget}
    return Large({"fun": fun, "x0": np.full(size, 1 / size), "jac": True, **given}, -best.fun)


def entropy(size: int, seed: int = 0) -> Large:
    """The distribution of most entropy with four given moments, which is of exponential form."""
    rng = np.random.default_rng(seed)
    features = np.vander(np.linspace(-1, 1, size), 5, increasing=True).T
    best = special.softmax(rng.normal(size=5) @ features)
    moments = optimize.LinearConstraint(features, features @ best, features @ best)

    def fun(p: Array) -> tuple[float, Array]:
        return float(p @ np.log(p)), np.log(p) + 1

    given = {"bounds": optimize.Bounds(1e-12, 1), "constraints": moments}
    return Large({"fun": fun, "x0": np.full(size, 1 / size), "jac": True, **given}, fun(best)[0])


def control(steps: int, is_sparse: bool = True) -> Large:
    """Bring x' = u − x³ from 1 towards 0 by a bounded u, with an equality for each time step."""
    h = 5 / steps

    def fun(z: Array) -> tuple[float, Array]:
        return h * float(z @ z) / 2, h * z

    def defects(z: Array) -> Array:
        before = np.append(1, z[: steps - 1])
        return z[:steps] - before - h * (z[steps:] - before**3)

    def jac(z: Array) -> Any:
        k, back = np.arange(steps), 3 * h * z[: steps - 1] ** 2 - 1
        J = sparse.csr_array(
            (
                np.r_[np.ones(steps), back, np.full(steps, -h)],
                (np.r_[k, k[1:], k], np.r_[k, k[:-1], steps + k]),
            )
        )
        return J if is_sparse else J.toarray()

    bounds = optimize.Bounds(np.repeat([-np.inf, -0.3], steps), np.repeat([np.inf, 0.3], steps))
    given = {"bounds": bounds, "constraints": {"type": "eq", "fun": defects, "jac": jac}}
    return Large({"fun": fun, "x0": np.repeat([1.0, 0], steps), "jac": True, **given}, np.nan)
