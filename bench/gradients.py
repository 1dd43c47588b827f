"""`jac="jax"`, `"torch"` and `"autograd"`, beside the bridge that a careful user would write."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastopt

from .report import Report
from .settings import Settings
from .timing import interleave

ROWS, STEPS = 4096, 2000
WIDTHS = {"small": (8, 8), "large": (256, 128)}  # of the input and of the hidden layer

Loss = Callable[..., Any]


def _network(tanh: Callable[[Any], Any]) -> Loss:
    def loss(p: Any, X: Any, y: Any) -> Any:
        return ((tanh(X @ p["W"] + p["b"]) @ p["v"] - y) ** 2).mean()

    return loss


def _by_jax() -> tuple[Loss, Callable[[Loss], Loss]]:
    import jax

    def bridge(loss: Loss) -> Loss:
        jitted = jax.jit(jax.value_and_grad(loss))

        def both(p: Any, *batch: Any) -> Any:
            value, g = jitted(p, *batch)
            return float(value), {key: np.asarray(leaf) for key, leaf in g.items()}

        return both

    return jax.numpy.tanh, bridge


def _by_torch() -> tuple[Loss, Callable[[Loss], Loss]]:
    import torch

    def both(loss: Loss, p: Any, *batch: Any) -> Any:
        p = {key: torch.from_numpy(leaf).requires_grad_() for key, leaf in p.items()}
        value = loss(p, *map(torch.from_numpy, batch))
        value.backward()
        return value.item(), {key: leaf.grad.numpy() for key, leaf in p.items()}

    return torch.tanh, lambda loss: partial(both, loss)


def _by_autograd() -> tuple[Loss, Callable[[Loss], Loss]]:
    import autograd

    return autograd.numpy.tanh, autograd.value_and_grad


LIBRARIES = {"jax": _by_jax, "torch": _by_torch, "autograd": _by_autograd}


def _fit(tanh: Loss, bridge: Callable[[Loss], Loss], x0: Any, **options: Any) -> Any:
    """A new function each time, so that both contenders pay for JAX's compilation."""
    return fastopt.minimize(bridge(_network(tanh)), x0, lr=1e-3, rng=0, **options)


def compare(library: str, settings: Settings, report: Report) -> None:
    """Whole calls of `minimize`, on the same iterates."""
    tanh, bridge = LIBRARIES[library]()
    rng, rows = np.random.default_rng(0), []
    for size in settings.choose(None, [*WIDTHS], ["small"]):
        inputs, hidden = WIDTHS[size]
        X = rng.normal(size=(ROWS, inputs)).astype(np.float32)
        shapes = {"W": (inputs, hidden), "b": hidden, "v": hidden}
        x0 = {key: 0.1 * rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}
        for kind, count in ("minibatch", ROWS), ("exact", 128):
            fit = partial(_fit, x0=x0, data=(X[:count], np.sin(X[:count, 0])), maxiter=STEPS)
            fits = {
                "by hand": partial(fit, tanh, bridge, jac=True),
                "adapter": partial(fit, tanh, lambda loss: loss, jac=library),
            }
            theirs, ours = (each() for each in fits.values())
            np.testing.assert_allclose(ours.x["W"], theirs.x["W"], atol=1e-3)
            times = interleave(fits, settings.repeats(5), warm=False)
            rows.append({"network": size, "run": kind, "calls": ours.nfev, **times})
            ratio = times["adapter"] / times["by hand"]
            report.target(f"{library}, {size}, {kind}: time over by hand", ratio, "≤", 1.2)
    report.table(f"{library}: {STEPS:,} Adam steps on a tanh network, 128 rows a call", rows)


PARTS = {library: partial(compare, library) for library in LIBRARIES}
