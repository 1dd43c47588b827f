"""The contenders for one optimizer step. Each owns its `x`, and reads the gradient `g`."""

from collections.abc import Callable
from functools import cache, partial
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import numpy as np

import fastopt

from .rules import LR, RULES, New, T, textbook_adam

CHECKED_STEPS = 12


class Stepper(NamedTuple):
    """`step` takes a step, `x` reads the parameters, and `reload` notices a change to `g`."""

    step: Callable[[], object]
    x: Callable[[], Any]
    reload: Callable[[], object] = lambda: None


def with_fastopt(method: str, x: Any, g: Any, **options: Any) -> Stepper:
    return Stepper(partial(fastopt.Optimizer(x, method, lr=LR, **options).step, g), lambda: x)


def _states(x: Any) -> list[Any]:
    """Three arrays of zeros. The pages of those that the method leaves alone are never touched."""
    return [np.zeros(x.shape, x.dtype) for _ in range(3)]


def with_numpy(method: str, x: Any, g: Any) -> Stepper:
    rule, t, (m, v, u) = RULES[method], count(1), _states(x)

    def step() -> None:
        nonlocal x, m, v, u
        x, m, v, u = rule.update(x, g, m, v, u, rule.scalars(next(t)))

    return Stepper(step, lambda: x)


def with_textbook(method: str, x: Any, g: Any) -> Stepper | None:
    if method != "adam":
        return None
    t, (m, v, _) = count(1), _states(x)

    def step() -> None:
        nonlocal x, m, v
        x, m, v = textbook_adam(x, g, m, v, next(t))

    return Stepper(step, lambda: x)


def with_numpy_out(method: str, x: Any, g: Any) -> Stepper:
    rule, t, (m, v, u) = RULES[method], count(1), _states(x)
    a, b = np.empty_like(x), np.empty_like(x)
    return Stepper(lambda: rule.in_place(x, g, m, v, u, rule.scalars(next(t)), a, b), lambda: x)


def with_torch(method: str, x: Any, g: Any) -> Stepper | None:
    """`x` and `g` may be lists of arrays."""
    import torch

    if not (spelling := RULES[method].torch):
        return None
    params = []
    for value, gradient in zip(x, g, strict=True) if isinstance(x, list) else [(x, g)]:
        params.append(torch.from_numpy(value))
        params[-1].grad = torch.from_numpy(gradient)
    return Stepper(getattr(torch.optim, spelling[0])(params, lr=LR, **spelling[1]).step, lambda: x)


def with_optax(method: str, x: Any, g: Any) -> Stepper:
    """Jitted, with x and the state donated, and flat arguments for the quickest dispatch."""
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    name, options = RULES[method].optax
    optimizer = getattr(optax, name)(LR, **options)
    x, gradient = jax.numpy.array(x), jax.numpy.array(g)
    carried, tree = jax.tree.flatten((x, optimizer.init(x)))

    @partial(jax.jit, donate_argnums=range(1, len(carried) + 1))
    def update(g: Any, *leaves: Any) -> Any:
        x, state = tree.unflatten(leaves)
        change, state = optimizer.update(g, state, x)
        return jax.tree.leaves((optax.apply_updates(x, change), state))

    def step() -> None:
        carried[:] = update(gradient, *carried)
        carried[0].block_until_ready()

    def reload() -> None:
        nonlocal gradient
        gradient = jax.numpy.array(g)

    return Stepper(step, lambda: np.array(carried[0]), reload)


@cache
def _numba_loop(update: Callable[..., New], states: int, parallel: bool) -> Any:
    import numba

    element = numba.njit(update, error_model="numpy", fastmath={"contract"}, forceinline=True)

    @numba.njit(error_model="numpy", fastmath={"contract"}, parallel=parallel)
    def loop(x: T, g: T, m: T, v: T, u: T, k: T) -> None:
        for i in numba.prange(x.size):  # `states` is a constant: what is unused compiles away
            x[i], a, b, c = element(x[i], g[i], m[i], v[i], u[i], k)
            if states > 0:
                m[i] = a
            if states > 1:
                v[i] = b
            if states > 2:
                u[i] = c

    return loop


def with_numba(method: str, x: Any, g: Any, parallel: bool) -> Stepper:
    """Its step scalars cost it nothing: they are worked out ahead, and the last ones repeat."""
    rule, (m, v, u) = RULES[method], _states(x)
    loop = _numba_loop(rule.update, rule.states, parallel)
    ahead = [tuple(map(x.dtype.type, rule.scalars(t))) for t in range(1, CHECKED_STEPS + 1)]
    scalars = chain(ahead, repeat(ahead[-1]))
    return Stepper(lambda: loop(x, g, m, v, u, next(scalars)), lambda: x)


def _touch(x: T, g: T, m: T, v: T, u: T, k: T) -> New:
    return x ^ g, m ^ g, v ^ g, u ^ g


def at_the_limit(method: str, x: Any, g: Any, parallel: bool) -> Stepper:
    """Reads and writes what the method must. The XOR keeps the compiler from dropping a load."""
    bits = [array.view(f"u{x.itemsize}") for array in (x, g, *_states(x))]
    return Stepper(
        partial(_numba_loop(_touch, RULES[method].states, parallel), *bits, 0), lambda: x
    )


UNCHECKED = "fastopt, unchecked"
# Of "name" and "name/parallel", the tables show the faster.
STEPPERS: dict[str, Callable[..., Stepper | None]] = {
    "fastopt": with_fastopt,
    UNCHECKED: partial(with_fastopt, check_finite=False),
    "textbook": with_textbook,
    "NumPy": with_numpy,
    "NumPy out=": with_numpy_out,
    "PyTorch": with_torch,
    "optax": with_optax,
    "Numba": partial(with_numba, parallel=False),
    "Numba/parallel": partial(with_numba, parallel=True),
    "limit": partial(at_the_limit, parallel=False),
    "limit/parallel": partial(at_the_limit, parallel=True),
}
# optax's NAdam has no momentum decay, and its AMSGrad takes the maximum after the bias correction.
OTHER_FORMULA = {("optax", "nadam"), ("optax", "amsgrad")}


def verify(name: str, method: str, dtype: str) -> None:
    """Raise unless a contender moves x as fastopt does, over several different gradients."""
    moves = []
    for build in STEPPERS[name], with_fastopt:
        x, g = np.zeros(100, dtype), np.zeros(100, dtype)
        if not (stepper := build(method, x, g)):
            return
        for gradient in np.random.default_rng(0).standard_normal((CHECKED_STEPS, 100)):
            g[:] = gradient
            stepper.reload()
            stepper.step()
        moves.append(stepper.x())
    assert moves[0].dtype == dtype, f"{name} computes {method} in {moves[0].dtype}"
    if not name.startswith("limit") and (name, method) not in OTHER_FORMULA:
        tolerance = 1e-3 * np.abs(moves[1]).max()
        np.testing.assert_allclose(*moves, atol=tolerance, err_msg=f"{name}, {method}, {dtype}")
