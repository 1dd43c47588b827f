"""Fit a decay to every pixel of a series of images, as in MRI, and draw the maps."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fastopt

ECHOES = np.linspace(10, 160, 16)  # ms


def misfit(p: np.ndarray, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row of `p` is one pixel's amplitude and T2."""
    amplitude, t2 = p[:, :1], p[:, 1:]
    decay = np.exp(-ECHOES / t2)
    r = amplitude * decay - signal
    slopes = [(r * decay).sum(1), (r * amplitude * decay * ECHOES / t2**2).sum(1)]
    return (r**2).sum(1) / 2, np.column_stack(slopes)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="parameter_map.png")
picture = parser.parse_args().picture

v, u = np.mgrid[-1:1:256j, -1:1:256j]
inside = (u / 0.8) ** 2 + (v / 0.95) ** 2 < 1
truth = np.where(np.hypot(abs(u) - 0.3, v + 0.2) < 0.2, 160, 70 + 30 * v)
truth[np.hypot(u / 2, v - 0.45) < 0.12] = 30
images = (inside * (1 + 0.3 * u))[..., None] * np.exp(-ECHOES / truth[..., None])
images += np.random.default_rng(0).normal(0, 0.02, images.shape)

signals = images[inside]
starts = np.tile([1.0, 50.0], (len(signals), 1))
res = fastopt.minimize_many(misfit, starts, jac=True, data=signals, bounds=[(0, None), (1, 1000)])
print(res.message)
print(f"median error in T2: {np.median(abs(res.x[:, 1] / truth[inside] - 1)):.3f}")

maps = np.full((*inside.shape, 2), np.nan)
maps[inside] = res.x
panels = {"The last image": images[..., -1], "Amplitude": maps[..., 0], "T2 (ms)": maps[..., 1]}
figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.imshow(image), ax=ax)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig(picture, dpi=80)
print(f"saved {picture}")
