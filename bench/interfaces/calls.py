"""Small calls of `minimize`, beside SciPy's solvers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special

import fastopt

from ..problems.problem import Array
from .contest import GAP, Contest, loosest

SIZES = 4, 60
Function = Callable[[Array], Any]


def _quadratic(n: int) -> tuple[Function, Function]:
    rng = np.random.default_rng(n)
    rows, b = rng.normal(size=(2 * n, n)), rng.normal(size=n)
    hessian = rows.T @ rows / n

    def both(x: Array) -> tuple[float, Array]:
        g = hessian @ x - b
        return x @ (g - b) / 2, g

    return lambda x: x @ (hessian @ x / 2 - b), both


def _counts(n: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(n)
    X = rng.normal(size=(20 * n, n)) * rng.uniform(0.3, 3, n) / n**0.5
    return X, rng.binomial(1, special.expit(X @ rng.normal(size=n))).astype(float)


def _log_loss(w: Any, X: Any, y: Any, xp: Any = np) -> Any:
    z = X @ w
    return (xp.logaddexp(0, z) - y * z).mean()


def _logistic(n: int) -> tuple[Function, Function]:
    X, y = _counts(n)
    value = partial(_log_loss, X=X, y=y)
    return value, lambda w: (value(w), (special.expit(X @ w) - y) @ X / len(y))


def _scipys(fun: Function, n: int, lowest: float, methods: str, **given: Any) -> dict[str, Any]:
    first = np.ravel(fun(np.zeros(n))[0] if given.get("jac") else fun(np.zeros(n)))[0]
    peers = {
        method: lambda tol, method=method: optimize.minimize(
            fun, np.zeros(n), method=method, tol=tol, options={"maxiter": 10_000}, **given
        )
        for method in methods.split()
    }
    return loosest(peers, lambda res: abs(res.fun - lowest) <= GAP * abs(first - lowest))


def _contest(call: str, fun: Function, n: int, methods: str, **given: Any) -> Contest:
    ours = partial(fastopt.minimize, fun, np.zeros(n), **given)
    given.pop("method", None)
    return Contest(call, f"{n} variables", ours, _scipys(fun, n, ours().fun, methods, **given))


def plain() -> Iterator[Contest]:
    for n in SIZES:
        for name, (value, both) in ("a quadratic", _quadratic(n)), ("a log loss", _logistic(n)):
            yield _contest(f"The default call on {name}", both, n, "L-BFGS-B BFGS", jac=True)
            yield _contest(f"The same with no `jac`, on {name}", value, n, "L-BFGS-B BFGS")
        box, total = [(-0.5, 0.5)] * n, optimize.LinearConstraint(np.ones(n), 1, 1)
        given = {"jac": True, "method": "lbfgs"}
        yield _contest("`lbfgs` with bounds", both, n, "L-BFGS-B SLSQP", bounds=box, **given)
        yield _contest("A constraint", both, n, "SLSQP", bounds=box, constraints=total, **given)


def nested() -> Iterator[Contest]:
    for n in SIZES:
        _, both = _logistic(n)

        def by_key(p: Any, both: Function = both) -> Any:
            f, g = both(np.concatenate([p["a"], p["b"]]))
            return f, {"a": g[:2], "b": g[2:]}

        def flat(x: Array, by_key: Function = by_key) -> Any:
            f, g = by_key({"a": x[:2], "b": x[2:]})
            return f, np.concatenate([g["a"], g["b"]])

        ours = partial(fastopt.minimize, by_key, {"a": np.zeros(2), "b": np.zeros(n - 2)}, jac=True)
        peers = _scipys(flat, n, ours().fun, "L-BFGS-B BFGS", jac=True)
        yield Contest("Nested parameters", f"{n} variables", ours, peers)


def repeated_jax() -> Iterator[Contest]:
    import jax

    jax.config.update("jax_enable_x64", True)
    for n in SIZES:
        data, loss = tuple(map(jax.numpy.asarray, _counts(n))), partial(_log_loss, xp=jax.numpy)
        jitted = jax.jit(jax.value_and_grad(loss))

        def both(w: Array, jitted: Any = jitted, data: Any = data) -> tuple[float, Array]:
            f, g = jitted(w, *data)
            return float(f), np.asarray(g)

        ours = partial(fastopt.minimize, loss, np.zeros(n), data, jac="jax")
        peers = _scipys(both, n, ours().fun, "L-BFGS-B BFGS", jac=True)
        yield Contest('A repeated `jac="jax"` call', f"{n} variables", ours, peers)
