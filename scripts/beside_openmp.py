"""Threaded work by fastopt, scikit-learn and PyTorch in turn. Their wheels each bring an OpenMP."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_info

import fastopt

X = np.random.default_rng(0).standard_normal((20_000, 50), np.float32)
x, g = np.zeros(X.size, np.float32), X.ravel()
theirs = torch.zeros(x.size, requires_grad=True)
theirs.grad = torch.from_numpy(g)
ours, fused = fastopt.Optimizer(x, lr=0.01), torch.optim.Adam([theirs], 0.01, fused=True)
for _ in range(5):
    for _ in range(40):
        ours.step(g)
    for _ in range(40):
        fused.step()
    KMeans(4, n_init=1, max_iter=5).fit(X)
np.testing.assert_allclose(x, theirs.detach(), atol=1e-4)
print(*sorted(pool["filepath"] for pool in threadpool_info() if pool["user_api"] == "openmp"))
