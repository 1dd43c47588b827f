"""Loaders for the real data sets. Nothing is downloaded: each takes the folder that holds it.

- ``libsvm/<name>.bz2``: a9a (from UCI Adult), w8a (Platt), mushrooms (UCI Mushroom) and news20
  (Lang), from Chang and Lin's collection, https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/.
  Compress with ``bzip2`` those that come as plain text.
- ``california/housing.csv.gz``: Pace and Barry's California housing, as edited by A. Géron:
  ``datasets/housing/housing.csv`` in https://github.com/ageron/handson-ml2, through ``gzip``.
- Fashion-MNIST (Zalando, MIT licence): the four ``*-ubyte.gz`` files of Debian's package
  ``dataset-fashion-mnist`` or of https://github.com/zalandoresearch/fashion-mnist.
- Digits (Alpaydin and Kaynak, from UCI) ships with scikit-learn.
"""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import load_digits, load_svmlight_file

Array = NDArray[Any]


def libsvm(folder: Path, name: str) -> tuple[sparse.csr_matrix, Array]:
    """Return CSR features and labels; two classes become -1 and +1, the larger being +1."""
    X, y = load_svmlight_file(str(folder / "libsvm" / f"{name}.bz2"))
    if len(np.unique(y)) == 2:
        y = np.where(y == y.max(), 1.0, -1.0)
    return X, y


def california(folder: Path) -> tuple[Array, Array]:
    """Return the complete rows' eight numeric features, unscaled, and house values in dollars."""
    path = folder / "california" / "housing.csv.gz"
    table = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=range(9))
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, :8].copy(), table[:, 8].copy()


def digits() -> tuple[Array, Array]:
    """Return 1,797 images of 64 pixels in [0, 1], and their classes."""
    X, y = load_digits(return_X_y=True)
    return X / 16, y


def fashion_mnist(folder: Path, *, test: bool = False) -> tuple[Array, Array]:
    """Return float32 images of 784 pixels in [0, 1], and their classes."""

    def read(name: str, header: int) -> Array:
        path = folder / f"{'t10k' if test else 'train'}-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255
    return images, read("labels-idx1", 8).astype(np.intp)
