"""Train one network on several MPI ranks, each with its own share of the rows.

mpiexec -n 2 python examples/mpi_training.py
"""

import numpy as np
from mpi4py import MPI
from network import accuracy, initial_weights, loss_and_grad
from sklearn.datasets import load_digits

import fastopt

comm = MPI.COMM_WORLD
X, y = load_digits(return_X_y=True)
X = X.astype(np.float32) / 16
test, train = np.split(np.random.default_rng(0).permutation(len(y)), [400])
mine = train[comm.rank :: comm.size]  # with more data, each rank would read only its own files

res = fastopt.minimize(
    loss_and_grad,
    initial_weights(inputs=64, hidden=64, classes=10),
    jac=True,
    data=(X[mine], y[mine]),
    batch_size=128,  # over all the ranks
    epochs=50,
    rng=0,
    comm=comm,
)
if comm.rank == 0:  # every rank has the same result
    print(res.message)
    print(f"test accuracy: {accuracy(res.x, X[test], y[test]):.3f}")
