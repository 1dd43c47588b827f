"""Each method with PyTorch's defaults and ``lr=LR``, as the peers spell it.

An `update` maps x, g, three states and the step's scalars to the new x and states. It holds no
literal number, so it keeps float32, and serves both plain NumPy (on arrays) and Numba (on
elements). An `in_place` is the same arithmetic with no allocation, through the scratch `a` and `b`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numpy import absolute, add, divide, maximum, multiply, sign, sqrt

LR = 1e-3
Scalars = tuple[float, ...]
T = Any  # an array or one element
New = tuple[T, T, T, T]


def _average(mean: T, sample: T, keep: float, take: float, scratch: T) -> None:
    mean *= keep
    mean += multiply(sample, take, out=scratch)


def _descend(x: T, direction: T, v: T, lr: float, eps: float, scratch: T) -> None:
    add(sqrt(v, out=scratch), eps, out=scratch)
    x -= multiply(divide(direction, scratch, out=scratch), lr, out=scratch)


def sgd(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    return x - k[0] * g, m, v, u


def sgd_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    x -= multiply(g, k[0], out=a)


def momentum(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    lr, beta = k
    m = beta * m + g
    return x - lr * m, m, v, u


def momentum_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    add(multiply(m, k[1], out=m), g, out=m)
    x -= multiply(m, k[0], out=a)


def nesterov(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    lr, beta = k
    m = beta * m + g
    return x - lr * (g + beta * m), m, v, u


def nesterov_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    add(multiply(m, k[1], out=m), g, out=m)
    x -= multiply(add(multiply(m, k[1], out=a), g, out=a), k[0], out=a)


def adagrad(x: T, g: T, v: T, m: T, u: T, k: Scalars) -> New:
    lr, eps = k
    v = v + g * g
    return x - lr * g / (sqrt(v) + eps), v, m, u


def adagrad_in_place(x: T, g: T, v: T, m: T, u: T, k: Scalars, a: T, b: T) -> None:
    v += multiply(g, g, out=a)
    _descend(x, g, v, k[0], k[1], a)


def rmsprop(x: T, g: T, v: T, m: T, u: T, k: Scalars) -> New:
    lr, eps, keep, take = k
    v = keep * v + take * g * g
    return x - lr * g / (sqrt(v) + eps), v, m, u


def rmsprop_in_place(x: T, g: T, v: T, m: T, u: T, k: Scalars, a: T, b: T) -> None:
    lr, eps, keep, take = k
    _average(v, multiply(g, g, out=a), keep, take, a)
    _descend(x, g, v, lr, eps, a)


def adadelta(x: T, g: T, v: T, u: T, m: T, k: Scalars) -> New:
    lr, eps, keep, take = k
    v = keep * v + take * g * g
    d = sqrt((u + eps) / (v + eps)) * g
    return x - lr * d, v, keep * u + take * d * d, m


def adadelta_in_place(x: T, g: T, v: T, u: T, m: T, k: Scalars, a: T, b: T) -> None:
    lr, eps, keep, take = k
    _average(v, multiply(g, g, out=a), keep, take, a)
    divide(add(u, eps, out=b), add(v, eps, out=a), out=b)
    d = multiply(sqrt(b, out=b), g, out=b)
    _average(u, multiply(d, d, out=a), keep, take, a)
    x -= multiply(d, lr, out=a)


def adam(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    lr, eps, keep1, take1, keep2, take2, _ = k
    m = keep1 * m + take1 * g
    v = keep2 * v + take2 * g * g
    return x - lr * m / (sqrt(v) + eps), m, v, u


def textbook_adam(x: T, g: T, m: T, v: T, t: int) -> tuple[T, T, T]:
    """The paper's Algorithm 1, as people paste it: two more passes than `adam`."""
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return x - LR * (m / (1 - 0.9**t)) / (sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


def _moments(g: T, m: T, v: T, k: Scalars, a: T) -> None:
    _average(m, g, k[2], k[3], a)
    _average(v, multiply(g, g, out=a), k[4], k[5], a)


def adam_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    _moments(g, m, v, k, a)
    _descend(x, m, v, k[0], k[1], a)


def amsgrad(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    m, v = k[2] * m + k[3] * g, k[4] * v + k[5] * g * g
    u = maximum(u, v)
    return x - k[0] * m / (sqrt(u) + k[1]), m, v, u


def amsgrad_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    _moments(g, m, v, k, a)
    _descend(x, m, maximum(u, v, out=u), k[0], k[1], a)


def adamw(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    m, v = k[2] * m + k[3] * g, k[4] * v + k[5] * g * g
    return k[6] * x - k[0] * m / (sqrt(v) + k[1]), m, v, u


def adamw_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    adam_in_place(multiply(x, k[6], out=x), g, m, v, u, k, a, b)


def adamax(x: T, g: T, m: T, u: T, v: T, k: Scalars) -> New:
    lr, eps, keep1, take1, keep2 = k
    m = keep1 * m + take1 * g
    u = maximum(keep2 * u, absolute(g) + eps)
    return x - lr * m / u, m, u, v


def adamax_in_place(x: T, g: T, m: T, u: T, v: T, k: Scalars, a: T, b: T) -> None:
    lr, eps, keep1, take1, keep2 = k
    _average(m, g, keep1, take1, a)
    maximum(multiply(u, keep2, out=u), add(absolute(g, out=a), eps, out=a), out=u)
    x -= multiply(divide(m, u, out=a), lr, out=a)


def nadam(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    m, v = k[2] * m + k[3] * g, k[4] * v + k[5] * g * g
    return x - k[0] * (m + k[6] * g) / (sqrt(v) + k[1]), m, v, u


def nadam_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    _moments(g, m, v, k, a)
    _descend(x, add(multiply(g, k[6], out=b), m, out=b), v, k[0], k[1], a)


def lion(x: T, g: T, m: T, v: T, u: T, k: Scalars) -> New:
    lr, ratio, keep, take = k
    return x - lr * sign(m + ratio * g), keep * m + take * g, v, u


def lion_in_place(x: T, g: T, m: T, v: T, u: T, k: Scalars, a: T, b: T) -> None:
    lr, ratio, keep, take = k
    x -= multiply(sign(add(multiply(g, ratio, out=a), m, out=a), out=b), lr, out=b)
    _average(m, g, keep, take, a)


def _adam_scalars(t: int, gain: float = 1.0, extra: float = 1 - 0.01 * LR) -> Scalars:
    """Both bias corrections go into lr and eps, as the paper suggests for speed."""
    root = math.sqrt(1 - 0.999**t)
    return gain * LR * root / (1 - 0.9**t), 1e-8 * root, 0.9, 0.1, 0.999, 0.001, extra


def _nadam_momentum(t: int) -> float:
    return 0.9 * (1 - 0.5 * math.pow(0.96, 4e-3 * t))


_nadam_product = cache(lambda t: math.prod(map(_nadam_momentum, range(1, t + 1))))


def _nadam_scalars(t: int) -> Scalars:
    now, following, product = _nadam_momentum(t), _nadam_momentum(t + 1), _nadam_product(min(t, 99))
    gain = following / (1 - product * following)
    return _adam_scalars(t, gain * (1 - 0.9**t), (1 - now) / (1 - product) / gain)


def _radam_scalars(t: int) -> Scalars:
    rho = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho <= 5:  # an eps that swamps √v leaves plain momentum
        return 1e20 * LR / (1 - 0.9**t), 1e20, *_adam_scalars(t)[2:]
    return _adam_scalars(t, math.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho)))


class Rule(NamedTuple):
    """`torch` and `optax` are a name in that library and its options."""

    states: int
    update: Callable[..., New]
    in_place: Callable[..., None]
    scalars: Callable[[int], Scalars]
    torch: tuple[str, dict[str, Any]] | None
    optax: tuple[str, dict[str, Any]]


_FUSED, _FOREACH = {"fused": True}, {"foreach": True}
_HEAVY, _NESTEROV = {"momentum": 0.9}, {"momentum": 0.9, "nesterov": True}

# fmt: off
RULES = {
    "sgd": Rule(0, sgd, sgd_in_place, lambda t: (LR,), ("SGD", _FUSED), ("sgd", {})),
    "momentum": Rule(1, momentum, momentum_in_place, lambda t: (LR, 0.9),
                     ("SGD", _FUSED | _HEAVY), ("sgd", _HEAVY)),
    "nesterov": Rule(1, nesterov, nesterov_in_place, lambda t: (LR, 0.9),
                     ("SGD", _FUSED | _NESTEROV), ("sgd", _NESTEROV)),
    "adagrad": Rule(1, adagrad, adagrad_in_place, lambda t: (LR, 1e-10), ("Adagrad", _FUSED),
                    ("adagrad", {"initial_accumulator_value": 0.0, "eps": 1e-20})),
    "rmsprop": Rule(1, rmsprop, rmsprop_in_place, lambda t: (LR, 1e-8, 0.99, 0.01),
                    ("RMSprop", _FOREACH), ("rmsprop", {"decay": 0.99, "eps_in_sqrt": False})),
    "adadelta": Rule(2, adadelta, adadelta_in_place, lambda t: (LR, 1e-6, 0.9, 0.1),
                     ("Adadelta", _FOREACH), ("adadelta", {})),
    "adam": Rule(2, adam, adam_in_place, _adam_scalars, ("Adam", _FUSED), ("adam", {})),
    "amsgrad": Rule(3, amsgrad, amsgrad_in_place, _adam_scalars,
                    ("Adam", _FUSED | {"amsgrad": True}), ("amsgrad", {})),
    "adamw": Rule(2, adamw, adamw_in_place, _adam_scalars,
                  ("AdamW", _FUSED), ("adamw", {"weight_decay": 0.01})),
    "adamax": Rule(2, adamax, adamax_in_place, lambda t: (LR / (1 - 0.9**t), 1e-8, 0.9, 0.1, 0.999),
                   ("Adamax", _FOREACH), ("adamax", {})),
    "nadam": Rule(2, nadam, nadam_in_place, _nadam_scalars, ("NAdam", _FOREACH), ("nadam", {})),
    "radam": Rule(2, adam, adam_in_place, _radam_scalars, ("RAdam", _FOREACH), ("radam", {})),
    "lion": Rule(1, lion, lion_in_place, lambda t: (LR, 1 / 9, 0.99, 0.01),
                 None, ("lion", {"weight_decay": 0.0})),
}
# fmt: on
