"""Race the methods down Beale's function, none with a learning rate, and save the picture."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fastopt

METHODS = ["gd", "momentum", "rmsprop", "adam", "lion"]


def beale(p: np.ndarray) -> float:
    """Its minimum is 0, at (3, 0.5)."""
    x, y = p
    return (1.5 - x + x * y) ** 2 + (2.25 - x + x * y**2) ** 2 + (2.625 - x + x * y**3) ** 2


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", nargs="?", default="race.png")
picture = parser.parse_args().picture

alone = {"polish": False, "return_all": True}  # no quasi-Newton finish: each path is the method's
results = [fastopt.minimize(beale, [0.5, -2.0], method=name, **alone) for name in METHODS]
for name, res in zip(METHODS, results, strict=True):
    print(f"{name}: {res.x.round(3)} after {res.nit} steps")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
fastopt.plot.paths(beale, *results, labels=METHODS, ax=left)
fastopt.plot.history(*results, labels=METHODS, ax=right)
figure.suptitle("Beale's function, with no learning rate given")
figure.savefig(picture, dpi=100)
print(f"saved {picture}")
