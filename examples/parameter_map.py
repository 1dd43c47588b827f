"""Fit a decay to every pixel of a series of images, as in MRI, and draw the maps."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fastopt

ECHOES = np.linspace(10, 160, 16)  # ms


def decay(echoes: np.ndarray, amplitude: np.ndarray, t2: np.ndarray) -> np.ndarray:
    return amplitude * np.exp(-echoes / t2)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="parameter_map.png")
picture = parser.parse_args().picture

v, u = np.mgrid[-1:1:256j, -1:1:256j]
inside = (u / 0.8) ** 2 + (v / 0.95) ** 2 < 1
truth = np.where(np.hypot(abs(u) - 0.3, v + 0.2) < 0.2, 160, 70 + 30 * v)
truth[np.hypot(u / 2, v - 0.45) < 0.12] = 30
images = (inside * (1 + 0.3 * u))[..., None] * np.exp(-ECHOES / truth[..., None])
images += np.random.default_rng(0).normal(0, 0.02, images.shape)

popt, pcov = fastopt.curve_fit(decay, ECHOES, images[inside], [1, 50], bounds=([0, 1], 1000))
print(f"median error in T2: {np.median(abs(popt[:, 1] / truth[inside] - 1)):.3f}")

maps = np.full((3, *inside.shape), np.nan)
maps[:, inside] = *popt.T, np.sqrt(pcov[:, 1, 1])
titles = "The last image", "Amplitude", "T2 (ms)", "Its standard error"
panels = dict(zip(titles, [images[..., -1], *maps], strict=True))
figure, axes = plt.subplots(1, 4, figsize=(12, 2.7), layout="constrained")
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.imshow(image), ax=ax)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig(picture, dpi=80)
print(f"saved {picture}")
