"""The same Adam steps through `data`, the bridges and `Optimizer`, beside loops written by hand."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import fastopt

from ..linear.logistic import Task
from ..problems.problem import Array
from .contest import Contest

BATCH, LR = 128, 1e-3
SHAPES = (4_096, 10), (65_536, 200)  # rows and columns
NETWORKS = (4_096, 8, 16, 10), (16_384, 256, 128, 3)  # rows, inputs, hidden units and epochs


def _squares(w: Array, X: Any, y: Array) -> tuple[float, Array]:
    r = X @ w - y
    return r @ r / len(y), 2 / len(y) * (r @ X)


def _batches(rows: int, epochs: int) -> Iterator[Array]:
    rng = np.random.default_rng(0)
    for _ in range(epochs):
        yield from rng.permutation(rows).reshape(-1, BATCH)


def _numpy_loop(X: Any, y: Any, epochs: int, path: Path | None = None) -> Array:
    X, y = X if sparse.issparse(X) else np.ascontiguousarray(X), np.asarray(y)
    w, m, v = np.zeros((3, X.shape[1]))
    for t, rows in enumerate(_batches(len(y), epochs), 1):
        g = _squares(w, X[rows], y[rows])[1]
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w = w - LR / (1 - 0.9**t) * m / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    if path:
        path.write_bytes(pickle.dumps((w, m, v)))
    return w


def _own_loop(X: Array, y: Array, epochs: int) -> Array:
    optimizer = fastopt.Optimizer(w := np.zeros(X.shape[1]), "adam", lr=LR)
    for batch in fastopt.minibatches((X, y), BATCH, epochs, rng=0):
        optimizer.step(_squares(w, *batch)[1])
    return w


def _train(fun: Any, x0: Any, data: Any, epochs: int, **options: Any) -> Any:
    steps = {"epochs": epochs, "lr": LR, "batch_size": BATCH, "rng": 0}
    if "checkpoint" in options:
        options["checkpoint"].unlink(missing_ok=True)
    return fastopt.minimize(fun, x0, data=data, **{"jac": True} | steps | options)


def on_arrays() -> Iterator[Contest]:
    import pandas as pd

    rng = np.random.default_rng(0)
    for rows, columns in SHAPES:
        X, size = rng.normal(size=(rows, columns)), f"{rows:,} × {columns}"
        y = X @ rng.normal(size=columns)
        wide = sparse.random(rows, 100 * columns, 0.002, "csr", random_state=rng)
        with tempfile.TemporaryDirectory() as folder:
            kinds = {
                "One epoch through `data`": (X, y, 1),
                "Ten epochs": (X, y, 10),
                "Three epochs on a DataFrame": (pd.DataFrame(X), pd.Series(y), 3),
                "Three epochs on CSR rows, 100 times as wide": (wide, y, 3),
                "Three epochs and a checkpoint": (X, y, 3, Path(folder, "peer")),
            }
            for call, (A, b, epochs, *path) in kinds.items():
                saving = {"checkpoint": Path(folder, "ours")} if path else {}
                ours = partial(_train, _squares, np.zeros(A.shape[1]), (A, b), epochs, **saving)
                yield Contest(
                    call, size, ours, {"a NumPy loop": partial(_numpy_loop, A, b, epochs, *path)}
                )
        peer = {"a NumPy loop": partial(_numpy_loop, X, y, 3)}
        yield Contest("`Optimizer` and `minibatches`", size, partial(_own_loop, X, y, 3), peer)


def single_rows() -> Iterator[Contest]:
    rng = np.random.default_rng(0)
    for rows, columns in SHAPES:
        X = sparse.csr_matrix(sparse.random(rows, 100 * columns, 0.002, random_state=rng))
        task = Task(X, np.sign(X @ rng.normal(size=100 * columns) + rng.logistic(size=rows)))
        ours = partial(task.fastopt, 10, method="sgd", batch_size=1, lr=LR)
        peer = {
            "`SGDClassifier`": partial(task.sgd_classifier, 10, learning_rate="constant", eta0=LR)
        }
        yield Contest(
            "Ten epochs of `Linear` by single CSR rows", f"{rows:,} × {X.shape[1]:,}", ours, peer
        )


def _networks(tanh: Callable[[Any], Any]) -> Iterator[tuple[str, Any, Any, Any, int]]:
    """A description, the loss, its start, the data and the epochs."""

    def loss(p: Any, X: Any, y: Any) -> Any:
        return ((tanh(X @ p["W"] + p["b"]) @ p["v"] - y) ** 2).mean()

    rng = np.random.default_rng(0)
    for rows, inputs, hidden, epochs in NETWORKS:
        X = rng.standard_normal((rows, inputs), np.float32)
        shapes = {"W": (inputs, hidden), "b": hidden, "v": hidden}
        start = {key: 0.1 * rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
        yield f"{inputs} × {hidden} weights", loss, start, (X, np.sin(X[:, 0])), epochs


def by_jax() -> Iterator[Contest]:
    """optax's step is compiled before it is timed."""
    import jax
    import optax

    adam = optax.adam(LR)

    def step(loss: Any, p: Any, state: Any, *batch: Any) -> Any:
        updates, state = adam.update(jax.grad(loss)(p, *batch), state)
        return optax.apply_updates(p, updates), state

    def loop(jitted: Any, p: Any, data: Any, epochs: int) -> Any:
        state = adam.init(p)
        for rows in _batches(len(data[1]), epochs):
            p, state = jitted(p, state, data[0][rows], data[1][rows])
        return jax.block_until_ready(p)

    for size, loss, *problem in _networks(jax.numpy.tanh):
        peer = {"a jitted optax step": partial(loop, jax.jit(partial(step, loss)), *problem)}
        yield Contest(
            '`jac="jax"` on a network', size, partial(_train, loss, *problem, jac="jax"), peer
        )


def by_torch() -> Iterator[Contest]:
    import torch

    def loop(loss: Any, start: Any, data: Any, epochs: int) -> Any:
        p = {key: torch.tensor(leaf, requires_grad=True) for key, leaf in start.items()}
        adam = torch.optim.Adam(p.values(), LR, fused=True)
        for rows in _batches(len(data[1]), epochs):
            adam.zero_grad()
            loss(p, *(torch.from_numpy(part[rows]) for part in data)).backward()
            adam.step()
        return p

    for size, *problem in _networks(torch.tanh):
        peer = {"PyTorch's fused Adam": partial(loop, *problem)}
        yield Contest(
            '`jac="torch"` on a network', size, partial(_train, *problem, jac="torch"), peer
        )


def by_autograd() -> Iterator[Contest]:
    import autograd
    from autograd.misc import optimizers

    def loop(loss: Any, start: Any, data: Any, epochs: int) -> Any:
        batches, gradient = list(_batches(len(data[1]), epochs)), autograd.grad(loss)

        def on_batch(p: Any, step: int) -> Any:
            return gradient(p, *(part[batches[step]] for part in data))

        return optimizers.adam(on_batch, start, num_iters=len(batches), step_size=LR)

    for size, *problem in _networks(autograd.numpy.tanh):
        ours = partial(_train, *problem, jac="autograd")
        yield Contest(
            '`jac="autograd"` on a network', size, ours, {"its own Adam": partial(loop, *problem)}
        )
