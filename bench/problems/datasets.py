"""Loaders for the real data sets. Nothing is downloaded: each takes the folder that holds it.

The folder given as ``--data`` holds ``libsvm/<name>.bz2``, ``california/housing.csv.gz``,
``nist/*.dat`` and ``fashion-mnist/``; `SOURCES` says where each comes from. Digits (Alpaydin and
Kaynak, from UCI) ships with scikit-learn. The benchmark writes ``cutest/`` there itself.
"""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]

SOURCES = {
    "libsvm": "a9a (from UCI Adult), w8a (Platt), mushrooms (UCI Mushroom) and news20 (Lang) are "
    "in Chang and Lin's collection, https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/; "
    "compress with bzip2 those that come as plain text.",
    "california": "It is Pace and Barry's data as edited by A. Géron: datasets/housing/housing.csv "
    "in https://github.com/ageron/handson-ml2, through gzip.",
    "nist": "The .dat files are at https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml.",
    "fashion-mnist": "Zalando's four *-ubyte.gz files (MIT licence) are in Debian's package "
    "dataset-fashion-mnist and at https://github.com/zalandoresearch/fashion-mnist.",
}


def source(path: Path) -> str:
    """Where to get a missing data file."""
    return SOURCES.get(path.parent.name, "")


def fashion_folder(folder: Path) -> Path:
    """Fashion-MNIST's place in the data folder, or failing that Debian's copy if it is there."""
    own, debian = folder / "fashion-mnist", Path("/usr/share/datasets/fashion-mnist")
    return debian if debian.exists() and not own.exists() else own


def libsvm(folder: Path, name: str) -> tuple[sparse.csr_matrix, Array]:
    """Return CSR features and labels; two classes become -1 and +1, the larger being +1."""
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(folder / "libsvm" / f"{name}.bz2"))
    if len(np.unique(y)) == 2:
        y = np.where(y == y.max(), 1.0, -1.0)
    return X, y


def california(folder: Path) -> tuple[Array, Array]:
    """Return the complete rows' eight numeric features, unscaled, and house values in dollars."""
    path = folder / "california" / "housing.csv.gz"
    with gzip.open(path, "rt") as lines:
        table = np.genfromtxt(lines, delimiter=",", skip_header=1, usecols=range(9))
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, :8].copy(), table[:, 8].copy()


def digits() -> tuple[Array, Array]:
    """Return 1,797 images of 64 pixels in [0, 1], and their classes."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return X / 16, y


def fashion_mnist(folder: Path, *, test: bool = False) -> tuple[Array, Array]:
    """Return float32 images of 784 pixels in [0, 1], and their classes."""

    def read(name: str, header: int) -> Array:
        path = folder / f"{'t10k' if test else 'train'}-{name}-ubyte.gz"
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255
    return images, read("labels-idx1", 8).astype(np.intp)
