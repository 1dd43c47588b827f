"""Train a 784-128-10 network on Fashion-MNIST, with no learning rate.

The folder holds the data set's four .gz files. Debian's package dataset-fashion-mnist puts them
in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from network import accuracy, initial_weights, loss_and_grad

import fastopt


def load(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Rows of pixels between 0 and 1, and their labels."""
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder

res = fastopt.minimize(
    loss_and_grad,
    initial_weights(inputs=784, hidden=128, classes=10),
    method="adam",
    jac=True,
    data=load(folder, "train"),
    batch_size=128,
    epochs=15,
    rng=0,
    disp=True,
)
print(f"test accuracy: {accuracy(res.x, *load(folder, 't10k')):.4f}")
