"""Small networks in float32, with nested parameters and gradients from JAX.

Their data is scikit-learn's digits, Python's own help topics, or simulated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import datasets
from .datasets import Array

Tree = dict[str, Any]


@dataclass(frozen=True)
class Network:
    """``fun(params, *batch)`` gives the mean loss and its gradient. `start` takes a seed."""

    fun: Callable[..., tuple[Any, Tree]]
    value: Callable[..., Any]
    start: Callable[[int], Tree]
    data: tuple[Array, ...]
    batch_size: int
    epochs: int

    def loss(self, params: Tree) -> float:
        """Return the loss over all the rows, or infinity if it is not finite."""
        return float(np.nan_to_num(float(self.value(params, *self.data)), nan=np.inf))


class Weights:
    """Draws the arrays of a network."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def normal(self, spread: float, *shape: int) -> Array:
        """Return normal entries."""
        return self.rng.normal(0, spread, shape).astype(np.float32)

    def dense(self, inputs: int, outputs: int, gain: float = 1) -> Tree:
        """Return a layer that multiplies the variance by `gain`."""
        spread = np.sqrt(gain / inputs)
        return {"w": self.normal(spread, inputs, outputs), "b": np.zeros(outputs, np.float32)}

    def stack(self, *widths: int, gain: float = 1) -> Tree:
        """Return the layers of a perceptron."""
        return {f"layer{k}": self.dense(*pair, gain) for k, pair in enumerate(pairwise(widths))}


def _network(
    loss: Callable[..., Any],
    start: Callable[[Weights], Tree],
    data: tuple[Array, ...],
    batch_size: int,
    epochs: int,
) -> Network:
    rows = len(data[0]) // batch_size * batch_size  # a short batch would be compiled apart
    data = tuple(a[:rows].astype(np.float32 if a.dtype.kind == "f" else np.int32) for a in data)
    fun, value = jax.jit(jax.value_and_grad(loss)), jax.jit(loss)
    return Network(fun, value, lambda seed: start(Weights(seed)), data, batch_size, epochs)


def _dense(layer: Tree, x: Any) -> Any:
    return x @ layer["w"] + layer["b"]


def _perceptron(layers: Tree, x: Any, activation: Callable[[Any], Any]) -> Any:
    for k in range(len(layers)):
        x = _dense(layers[f"layer{k}"], activation(x) if k else x)
    return x


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1).mean()


def _shifted_digits() -> tuple[Array, Array]:
    """Each digit in five places, with noise, so that a small network cannot learn them all."""
    X, y = datasets.digits()
    shifts = (0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)
    X = np.concatenate([np.roll(X.reshape(-1, 8, 8), by, (1, 2)) for by in shifts]).reshape(-1, 64)
    return X + np.random.default_rng(0).normal(0, 0.2, X.shape), np.tile(y, len(shifts))


def _text(rows: int, length: int) -> tuple[Array, Array]:
    """Stretches of English in 32 symbols, and the same one symbol later."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).lower().split())
    alphabet = 'abcdefghijklmnopqrstuvwxyz .,_"'
    symbols = np.array([alphabet.find(c) + 1 for c in text[: rows * (length + 1)]])
    symbols = symbols.reshape(rows, length + 1)
    return symbols[:, :-1], symbols[:, 1:]


def deep_tanh() -> Network:
    """A classifier with six hidden tanh layers."""
    return _network(
        lambda p, X, y: _cross_entropy(_perceptron(p, X, jnp.tanh), y),
        lambda w: w.stack(64, *[32] * 6, 10),
        _shifted_digits(),
        64,
        8,
    )


def deep_relu() -> Network:
    """A classifier with six hidden ReLU layers."""
    return _network(
        lambda p, X, y: _cross_entropy(_perceptron(p, X, jax.nn.relu), y),
        lambda w: w.stack(64, *[40] * 6, 10, gain=2),
        _shifted_digits(),
        64,
        10,
    )


def autoencoder() -> Network:
    """Digits through a code of eight numbers."""

    def loss(p: Tree, X: Any) -> Any:
        code = _perceptron(p["encoder"], X, jax.nn.relu)
        return jnp.mean((jax.nn.sigmoid(_perceptron(p["decoder"], code, jax.nn.relu)) - X) ** 2)

    def start(w: Weights) -> Tree:
        return {
            "encoder": w.stack(64, 48, 24, 8, gain=2),
            "decoder": w.stack(8, 24, 48, 64, gain=2),
        }

    return _network(loss, start, datasets.digits()[:1], 64, 40)


def convolutional() -> Network:
    """Two 3×3 convolutions, the second with a stride of 2, and a dense layer."""

    def convolve(layer: Tree, x: Any, stride: int) -> Any:
        n = x.shape[1] - 2
        near = [x[:, i : i + n : stride, j : j + n : stride] for i in range(3) for j in range(3)]
        return jax.nn.relu(_dense(layer, jnp.concatenate(near, -1)))

    def loss(p: Tree, X: Any, y: Any) -> Any:
        x = convolve(p["second"], convolve(p["first"], X.reshape(-1, 8, 8, 1), 1), 2)
        return _cross_entropy(_dense(p["head"], x.reshape(len(x), -1)), y)

    def start(w: Weights) -> Tree:
        return {"first": w.dense(9, 8, 2), "second": w.dense(72, 24, 2), "head": w.dense(96, 10)}

    return _network(loss, start, _shifted_digits(), 32, 4)


def lstm() -> Network:
    """An LSTM that predicts the next character."""

    def loss(p: Tree, text: Any, following: Any) -> Any:
        def cell(state: tuple[Any, Any], x: Any) -> tuple[tuple[Any, Any], Any]:
            h, c = state
            enter, forget, leave, new = jnp.split(x + h @ p["recurrent"], 4, -1)
            c = jax.nn.sigmoid(forget + 1) * c + jax.nn.sigmoid(enter) * jnp.tanh(new)
            h = jax.nn.sigmoid(leave) * jnp.tanh(c)
            return (h, c), h

        rest = jnp.zeros((len(text), 32))
        _, h = jax.lax.scan(cell, (rest, rest), _dense(p["gates"], p["embedding"][text.T]))
        return _cross_entropy(_dense(p["head"], h), following.T)

    def start(w: Weights) -> Tree:
        inner = {"gates": w.dense(12, 128), "recurrent": w.normal(32**-0.5, 32, 128)}
        return {"embedding": w.normal(1, 32, 12), **inner, "head": w.dense(32, 32)}

    return _network(loss, start, _text(1024, 12), 16, 14)


def rnn() -> Network:
    """A plain recurrent classifier that reads a digit four pixels at a time."""

    def loss(p: Tree, X: Any, y: Any) -> Any:
        inputs = _dense(p["input"], X.reshape(-1, 16, 4).swapaxes(0, 1))
        h, _ = jax.lax.scan(
            lambda h, x: (jnp.tanh(x + h @ p["recurrent"]), None), jnp.zeros((len(X), 40)), inputs
        )
        return _cross_entropy(_dense(p["head"], h), y)

    def start(w: Weights) -> Tree:
        recurrent = w.normal(40**-0.5, 40, 40)
        return {"input": w.dense(4, 40), "recurrent": recurrent, "head": w.dense(40, 10)}

    return _network(loss, start, _shifted_digits(), 32, 4)


def transformer() -> Network:
    """Two causal blocks with two heads each, that predict the next character."""
    length, width = 12, 24

    def attend(block: Tree, x: Any) -> Any:
        q, k, v = jnp.split(_dense(block["qkv"], x).reshape(len(x), length, 2, -1), 3, -1)
        scores = jnp.einsum("bihd,bjhd->bhij", q, k) / np.sqrt(q.shape[-1])
        weights = jax.nn.softmax(jnp.where(np.tri(length, dtype=bool), scores, -1e9))
        return _dense(block["out"], jnp.einsum("bhij,bjhd->bihd", weights, v).reshape(x.shape))

    def loss(p: Tree, text: Any, following: Any) -> Any:
        x = p["embedding"][text] + p["position"]
        for block in p["blocks"].values():
            x += attend(block, jax.nn.standardize(x))
            x += _perceptron(block["mlp"], jax.nn.standardize(x), jax.nn.relu)
        return _cross_entropy(_dense(p["head"], jax.nn.standardize(x)), following)

    def start(w: Weights) -> Tree:
        def blocks() -> Iterator[Tree]:
            for _ in range(2):
                attention = {"qkv": w.dense(width, 3 * width), "out": w.dense(width, width, 0.25)}
                yield {**attention, "mlp": w.stack(width, 2 * width, width, gain=0.5)}

        tables = {"embedding": w.normal(0.3, 32, width), "position": w.normal(0.3, length, width)}
        return {
            **tables,
            "blocks": dict(zip("ab", blocks(), strict=True)),
            "head": w.dense(width, 32),
        }

    return _network(loss, start, _text(768, length), 8, 9)


def physics() -> Network:
    """A physics-informed net for u'' = −(2π)² sin 2πx on [−1, 1], with u = 0 at the ends."""

    def loss(p: Tree, x: Any) -> Any:
        def u(x: Any) -> Any:
            return _perceptron(p, x, jnp.tanh)

        def slope(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]

        residual = slope(slope(u))(x) / (2 * np.pi) ** 2 + jnp.sin(2 * np.pi * x)
        return jnp.mean(residual**2) + jnp.mean(u(jnp.array([[-1.0], [1.0]])) ** 2)

    points = np.random.default_rng(0).uniform(-1, 1, (2048, 1))
    return _network(loss, lambda w: w.stack(1, 24, 24, 24, 1), (points,), 32, 24)


def surrogate() -> Network:
    """A regression on Friedman's first function of five inputs, without noise."""
    X = np.random.default_rng(0).uniform(size=(4096, 5))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:] @ [10, 5]
    return _network(
        lambda p, X, y: jnp.mean((_perceptron(p, X, jax.nn.silu)[:, 0] - y) ** 2),
        lambda w: w.stack(5, 48, 48, 48, 1, gain=2),
        (2 * X - 1, (y - y.mean()) / y.std()),
        64,
        20,
    )


def embeddings() -> Network:
    """Ratings as inner products of users' and items' vectors. A few items are most of the rows."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(5, 205)
    user, item = (
        rng.integers(300, size=16384),
        rng.choice(200, 16384, p=popularity / popularity.sum()),
    )
    rating = (rng.normal(size=(300, 6))[user] * rng.normal(size=(200, 6))[item]).sum(1) / 6**0.5

    def loss(p: Tree, user: Any, item: Any, rating: Any) -> Any:
        return jnp.mean(((p["users"][user] * p["items"][item]).sum(1) - rating) ** 2)

    def start(w: Weights) -> Tree:
        return {"users": w.normal(0.1, 300, 8), "items": w.normal(0.1, 200, 8)}

    return _network(loss, start, (user, item, rating + rng.normal(0, 0.1, 16384)), 128, 10)


def residual() -> Network:
    """A classifier of four normalised residual blocks, with small first weights."""

    def loss(p: Tree, X: Any, y: Any) -> Any:
        x = _dense(p["input"], X)
        for block in p["blocks"].values():
            x += _perceptron(block["mlp"], block["gain"] * jax.nn.standardize(x), jax.nn.gelu)
        return _cross_entropy(_dense(p["head"], jax.nn.standardize(x)), y)

    def start(w: Weights) -> Tree:
        blocks = {
            name: {"gain": np.ones(24, np.float32), "mlp": w.stack(24, 32, 24, gain=1 / 3)}
            for name in "abcd"
        }
        return {"input": w.dense(64, 24, 1 / 3), "blocks": blocks, "head": w.dense(24, 10, 1 / 3)}

    return _network(loss, start, _shifted_digits(), 64, 6)


def coordinates() -> Network:
    """A ReLU net that draws a picture from its pixels' coordinates."""
    X = np.random.default_rng(0).uniform(-1, 1, (4096, 2))
    y = np.sin(7 * np.hypot(*X.T)) * np.cos(3 * X[:, 0]) + np.tanh(8 * X[:, 1]) / 2
    return _network(
        lambda p, X, y: jnp.mean((_perceptron(p, X, jax.nn.relu)[:, 0] - y) ** 2),
        lambda w: w.stack(2, 40, 40, 40, 1, gain=2),
        (X, y),
        128,
        40,
    )


# The automatic rate was developed on the first half, and is judged on the second.
DEVELOPMENT = deep_relu, autoencoder, lstm, transformer, physics, embeddings
HELD_OUT = deep_tanh, convolutional, rnn, surrogate, residual, coordinates
NETWORKS = {make.__name__: make for make in DEVELOPMENT + HELD_OUT}
