"""Each update rule in plain NumPy, and the one list of cases that drives the tests.

A rule takes the gradient, its state (whose entries start at 0) and the step t, counted from 1.
It returns the direction d of the step ``x -= lr·d``. Its keywords are the method's options, with
PyTorch's defaults.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """A method's name and its options. Every rate suits gradients and parameters of size 1."""

    method: str
    options: dict

    def __str__(self):
        return "-".join([self.method, *(name for name in self.options if name != "lr")])


CASES = [
    Case(method, {"lr": lr, **options})
    for method, lr, options in [
        ("sgd", 0.02, {}),
        ("sgd", 0.02, {"weight_decay": 0.1}),
        ("sgd", 0.02, {"momentum": 0.8, "dampening": 0.3}),
        ("sgd", 0.01, {"momentum": 0.7, "nesterov": True, "weight_decay": 0.1}),
        ("gd", 0.02, {}),
        ("momentum", 0.01, {}),
        ("nesterov", 0.01, {}),
        ("adagrad", 0.1, {}),
        ("adagrad", 0.1, {"eps": 0.1, "lr_decay": 0.01, "weight_decay": 0.1}),
        ("adagrad", 0.1, {"initial_accumulator_value": 0.5}),
        ("rmsprop", 0.01, {}),
        ("rmsprop", 0.01, {"alpha": 0.9, "eps": 0.1, "weight_decay": 0.1}),
        ("rmsprop", 0.005, {"momentum": 0.8}),
        ("rmsprop", 0.01, {"centered": True}),
        ("rmsprop", 0.005, {"centered": True, "momentum": 0.5, "alpha": 0.95, "eps": 0.1}),
        ("adadelta", 1.0, {}),
        ("adadelta", 0.5, {"rho": 0.8, "eps": 1e-3, "weight_decay": 0.1}),
        ("adam", 0.01, {}),
        ("adam", 0.01, {"betas": (0.7, 0.95), "eps": 0.1, "weight_decay": 0.1}),
        ("adam", 0.01, {"betas": (0.0, 0.0), "eps": 0.5}),
        ("adam", 0.01, {"amsgrad": True, "betas": (0.8, 0.9), "eps": 0.1}),
        ("amsgrad", 0.01, {}),
        ("adamw", 0.01, {}),
        ("adamw", 0.01, {"amsgrad": True, "betas": (0.8, 0.9), "eps": 0.1, "weight_decay": 0.3}),
        ("adamax", 0.01, {}),
        ("adamax", 0.01, {"betas": (0.7, 0.95), "eps": 0.1, "weight_decay": 0.1}),
        ("nadam", 0.01, {}),
        ("nadam", 0.01, {"betas": (0.7, 0.95), "eps": 0.1, "weight_decay": 0.1}),
        ("nadam", 0.01, {"momentum_decay": 0.1}),
        ("radam", 0.02, {}),
        ("radam", 0.02, {"betas": (0.7, 0.9), "eps": 0.1, "weight_decay": 0.1}),
        ("lion", 0.005, {}),
        ("lion", 0.005, {"betas": (0.7, 0.95), "weight_decay": 0.3}),
    ]
]
# The tests that `CASES` drive take a rule to be elementwise, so test_muon.py has these.
MUON_CASES = [
    Case("muon", {"lr": 0.02, **options})
    for options in [
        {},
        {"momentum": 0.8, "nesterov": False, "weight_decay": 0.3, "betas": (0.7, 0.9)},
        {"ns_coefficients": (1.5, -0.6, 0.1), "ns_steps": 2, "eps": 3.0, "adam_eps": 0.1},
    ]
]
DEFAULT_CASES = [case for case in CASES if len(case.options) == 1]  # one for each name
METHODS = [case.method for case in DEFAULT_CASES]


def sgd(g, s, t, momentum=0.0, dampening=0.0, nesterov=False):
    if not momentum:
        return g
    s["m"] = g if t == 1 else momentum * s["m"] + (1 - dampening) * g
    return g + momentum * s["m"] if nesterov else s["m"]


def adagrad(g, s, t, eps=1e-10, lr_decay=0.0, initial_accumulator_value=0.0):
    s["v"] = s["v"] + g**2
    return g / (np.sqrt(initial_accumulator_value + s["v"]) + eps) / (1 + (t - 1) * lr_decay)


def rmsprop(g, s, t, alpha=0.99, eps=1e-8, momentum=0.0, centered=False):
    variance = s["v"] = alpha * s["v"] + (1 - alpha) * g**2
    if centered:
        s["mean"] = alpha * s["mean"] + (1 - alpha) * g
        variance = np.maximum(variance - s["mean"] ** 2, 0)
    return sgd(g / (np.sqrt(variance) + eps), s, t, momentum)


def adadelta(g, s, t, rho=0.9, eps=1e-6):
    s["v"] = rho * s["v"] + (1 - rho) * g**2
    d = np.sqrt((s["u"] + eps) / (s["v"] + eps)) * g
    s["u"] = rho * s["u"] + (1 - rho) * d**2
    return d


def _moments(g, s, t, betas):
    """Advance both averages, and return them with their bias corrected."""
    s["m"] = betas[0] * s["m"] + (1 - betas[0]) * g
    s["v"] = betas[1] * s["v"] + (1 - betas[1]) * g**2
    return s["m"] / (1 - betas[0] ** t), s["v"] / (1 - betas[1] ** t)


def adam(g, s, t, betas=(0.9, 0.999), eps=1e-8, amsgrad=False):
    m, v = _moments(g, s, t, betas)
    if amsgrad:
        s["peak"] = np.maximum(s["peak"], s["v"])
        v = s["peak"] / (1 - betas[1] ** t)
    return m / (np.sqrt(v) + eps)


def adamax(g, s, t, betas=(0.9, 0.999), eps=1e-8):
    s["m"] = betas[0] * s["m"] + (1 - betas[0]) * g
    s["u"] = np.maximum(betas[1] * s["u"], abs(g) + eps)
    return s["m"] / (1 - betas[0] ** t) / s["u"]


def nadam(g, s, t, betas=(0.9, 0.999), eps=1e-8, momentum_decay=4e-3):
    _, v = _moments(g, s, t, betas)
    mu = betas[0] * (1 - 0.96 ** (np.arange(1, t + 2) * momentum_decay) / 2)
    m_share, g_share = mu[-1] / (1 - mu.prod()), (1 - mu[-2]) / (1 - mu[:-1].prod())
    return (float(m_share) * s["m"] + float(g_share) * g) / (np.sqrt(v) + eps)


def radam(g, s, t, betas=(0.9, 0.999), eps=1e-8):
    m, _ = _moments(g, s, t, betas)
    limit = 2 / (1 - betas[1]) - 1
    rho = limit - 2 * t * betas[1] ** t / (1 - betas[1] ** t)
    if rho <= 5:
        return m
    rectifier = ((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)) ** 0.5
    return rectifier * m * (1 - betas[1] ** t) ** 0.5 / (np.sqrt(s["v"]) + eps)


def lion(g, s, t, betas=(0.9, 0.99)):
    d = np.sign(betas[0] * s["m"] + (1 - betas[0]) * g)
    s["m"] = betas[1] * s["m"] + (1 - betas[1]) * g
    return d


def muon(
    g,
    s,
    t,
    momentum=0.95,
    nesterov=True,
    ns_coefficients=(3.4445, -4.775, 2.0315),
    ns_steps=5,
    eps=1e-7,
    betas=(0.9, 0.999),
    adam_eps=1e-8,
):
    """The iteration is taken on the singular values. The last axis of `g` has an entry's parts."""
    if g.ndim != 3:
        return adam(g, s, t, betas, adam_eps)
    s["m"] = momentum * s["m"] + (1 - momentum) * g
    d = momentum * s["m"] + (1 - momentum) * g if nesterov else s["m"]
    U, values, V = np.linalg.svd(d @ [1, 1j] if d.shape[-1] == 2 else d[..., 0], False)
    values = values / max(np.linalg.norm(values), eps)
    for _ in range(ns_steps):
        values = values * np.polyval(ns_coefficients[::-1], values**2)
    return _real(0.2 * max(d.shape[:2]) ** 0.5 * (U * values) @ V)


# A name's rule, and the options that the name implies.
RULES = {
    "sgd": (sgd, {}),
    "gd": (sgd, {}),
    "momentum": (sgd, {"momentum": 0.9}),
    "nesterov": (sgd, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (adagrad, {}),
    "rmsprop": (rmsprop, {}),
    "adadelta": (adadelta, {}),
    "adam": (adam, {}),
    "amsgrad": (adam, {"amsgrad": True}),
    "adamw": (adam, {"weight_decay": 0.01}),
    "adamax": (adamax, {}),
    "nadam": (nadam, {}),
    "radam": (radam, {}),
    "lion": (lion, {}),
    "muon": (muon, {}),
}
DECOUPLED = ("adamw", "lion", "muon")


def _real(array):
    """A copy in which the real and imaginary parts of each entry lie along a last axis."""
    array = np.asarray(array)
    return np.stack([array.real, array.imag] if np.iscomplexobj(array) else [array], axis=-1)


class Reference:
    """Steps a copy of `x0`, in its precision. `options` override the case's.

    `bounds` is one (low, high) pair for all entries.
    """

    def __init__(self, x0, case, *, bounds=(-np.inf, np.inf), clip_norm=np.inf, l1=0.0, **options):
        self.rule, implied = RULES[case.method]
        self.options = implied | case.options | options
        self.lr, decay = self.options.pop("lr"), self.options.pop("weight_decay", 0.0)
        self.shrink, self.pull = (decay, 0.0) if case.method in DECOUPLED else (0.0, decay)
        self.bounds, self.clip_norm, self.l1 = bounds, clip_norm, l1
        self.parts, self.t = _real(x0), 0
        self.state = defaultdict(lambda: np.zeros_like(self.parts))

    @property
    def x(self):
        real = self.parts[..., 0]
        return real + 1j * self.parts[..., 1] if self.parts.shape[-1] == 2 else real.copy()

    def step(self, gradient, factor=1.0, rows=...):
        """Take a step, and return `x`. With `rows`, the other rows and their state stay put."""
        self.t += 1
        x, g, lr = self.parts[rows], _real(gradient)[rows], self.lr * factor
        norm = float(np.linalg.norm(g.astype(float)))
        clip = self.clip_norm / norm if norm > self.clip_norm else 1.0
        g, l1 = clip * g + self.pull * x, clip * self.l1  # clipping must not move l1's minimum
        if self.l1:  # the pseudo-gradient: at 0, the subgradient that is nearest to 0
            g = np.where(x == 0, g - np.clip(g, -l1, l1), g + l1 * np.sign(x))

        state = defaultdict(float, {name: slot[rows] for name, slot in self.state.items()})
        new = (1 - lr * self.shrink) * x - lr * self.rule(g, state, self.t, **self.options)
        for name, values in state.items():
            self.state[name][rows] = values

        if self.l1:  # a coordinate that would leave its orthant stops at 0
            new = np.where(np.sign(new) == np.sign(np.where(x == 0, -g, x)), new, 0)
        self.parts[rows] = np.clip(new, *self.bounds)
        return self.x


def normal(rng, shape, dtype=np.float64):
    """Standard normal numbers; for a complex type, in both parts."""
    values = rng.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.normal(size=shape)
    return values.astype(dtype)


def assert_matches(actual, expected):
    """Equal to rounding: 1e-9 if `actual` is in double precision, and 1e-4 in single."""
    tolerance = 1e-9 if np.finfo(actual.dtype).bits == 64 else 1e-4
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
