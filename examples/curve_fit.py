"""Fit a damped oscillation within bounds, print the standard errors, and draw the fit."""

import argparse

import numpy as np

import fastopt


def model(
    t: np.ndarray, height: float, damping: float, frequency: float, floor: float
) -> np.ndarray:
    return height * np.exp(-damping * t) * np.cos(frequency * t) + floor


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="curve_fit.png")
picture = parser.parse_args().picture

t = np.linspace(0, 10, 50)
sigma = 0.1 + 0.02 * t
signal = np.random.default_rng(0).normal(model(t, 2.5, 0.3, 2.0, 0.5), sigma)

bounds = [0, 0, 1, -np.inf], [np.inf, np.inf, 3, np.inf]
popt, pcov = fastopt.curve_fit(model, t, signal, [1, 1, 1.5, 0], sigma, bounds=bounds)
names = "height", "damping", "frequency", "floor"
for name, value, error in zip(names, popt, np.sqrt(np.diag(pcov)), strict=True):
    print(f"{name}: {value:.3f} +- {error:.3f}")

fastopt.plot.fit(model, t, signal, popt, pcov, sigma).figure.savefig(picture, dpi=80)
print(f"saved {picture}")
