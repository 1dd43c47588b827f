"""Small tanh networks on fixed points, in float64: smooth, and very ill-conditioned."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .problem import Array, Problem

Layers = list[tuple[Array, Array]]


def _layers(x: Array, widths: Sequence[int]) -> Layers:
    """Each layer's weights and biases, as views of `x`."""
    cuts = np.cumsum([(fan + 1) * width for fan, width in pairwise(widths)])[:-1]
    blocks = [b.reshape(-1, width) for b, width in zip(np.split(x, cuts), widths[1:], strict=True)]
    return [(block[:-1], block[-1]) for block in blocks]


def _start(widths: Sequence[int], seed: int) -> Array:
    """Normal weights over the root of their fan-in, and biases of 0."""
    x = np.zeros(sum((fan + 1) * width for fan, width in pairwise(widths)))
    rng = np.random.default_rng(seed)
    for weights, _ in _layers(x, widths):
        weights[:] = rng.normal(size=weights.shape) / np.sqrt(len(weights))
    return x


def surrogate(seed: int = 0) -> Problem:
    """A regression of 921 weights, on 400 points of a smooth function of two variables."""
    widths, X = (2, 20, 20, 20, 1), np.random.default_rng(seed).uniform(-1, 1, (400, 2))
    y = np.sin(3 * X[:, :1]) * np.cos(2 * X[:, 1:]) + X[:, :1] * X[:, 1:] ** 2

    def value_and_grad(x: Array) -> tuple[float, Array]:
        g, inputs = np.empty_like(x), [X]
        *hidden, (top, bias) = layers = _layers(x, widths)
        for weights, biases in hidden:
            inputs.append(np.tanh(inputs[-1] @ weights + biases))
        r = inputs[-1] @ top + bias - y
        pull = 2 * r / len(y)
        for (weights, _), (dW, db), h in zip(
            layers[::-1], _layers(g, widths)[::-1], inputs[::-1], strict=True
        ):
            dW[:], db[:] = h.T @ pull, pull.sum(axis=0)
            pull = pull @ weights.T * (1 - h**2)
        return float(np.mean(r**2)), g

    return Problem("surrogate", value_and_grad, _start(widths, seed))


def physics(seed: int = 0) -> Problem:
    """A network of 673 weights that is to solve u'' = f on 100 points, with u = 0 at both ends.

    Each layer passes on its output with the first two derivatives, stacked along a first axis.
    """
    widths, t = (1, 24, 24, 1), np.linspace(-1, 1, 100)[:, None]
    forcing = -(np.pi**2) * np.sin(np.pi * t) - 0.3 * (3 * np.pi) ** 2 * np.sin(3 * np.pi * t)

    def value_and_grad(x: Array) -> tuple[float, Array]:
        g, inputs = np.empty_like(x), [np.stack([t, t**0, 0 * t])]
        layers = _layers(x, widths)
        for weights, biases in layers:
            z = inputs[-1] @ weights
            z[0] += biases
            h = np.tanh(z[0])
            slope = 1 - h**2
            inputs.append(np.stack([h, slope * z[1], slope * (z[2] - 2 * h * z[1] ** 2)]))
        r, ends = z[2] - forcing, z[0, [0, -1]]
        pull = np.zeros_like(z)
        pull[2], pull[0, [0, -1]] = 2 * r / len(t), 2 * ends
        for k, (dW, db) in reversed(list(enumerate(_layers(g, widths)))):
            dW[:] = inputs[k].reshape(-1, len(dW)).T @ pull.reshape(-1, len(db))
            db[:] = pull[0].sum(axis=0)
            if k:
                (a, b, c), (h, first, second) = pull @ layers[k][0].T, inputs[k]
                slope = 1 - h**2
                by_value = a * slope - 2 * h * (b * first + c * second) - 2 * c * first**2
                pull = np.stack([by_value, b * slope - 4 * c * h * first, c * slope])
        return float(np.mean(r**2) + np.sum(ends**2)), g

    return Problem("physics-informed", value_and_grad, _start(widths, seed))
