"""A NumPy network with one hidden layer, shared by digits.py and fashion_mnist.py."""

import numpy as np
from scipy.special import log_softmax

Weights = dict[str, np.ndarray]


def initial_weights(inputs: int, hidden: int, classes: int, seed: int = 0) -> Weights:
    """Random float32 weights, scaled so that the signal keeps its size through the layers."""
    rng = np.random.default_rng(seed)
    return {
        "W1": rng.standard_normal((inputs, hidden), np.float32) * (2 / inputs) ** 0.5,
        "b1": np.zeros(hidden, np.float32),
        "W2": rng.standard_normal((hidden, classes), np.float32) * (1 / hidden) ** 0.5,
        "b2": np.zeros(classes, np.float32),
    }


def forward(w: Weights, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hidden layer, and each class's log-probability."""
    hidden = np.maximum(X @ w["W1"] + w["b1"], 0)
    return hidden, log_softmax(hidden @ w["W2"] + w["b2"], axis=1)


def loss_and_grad(w: Weights, X: np.ndarray, y: np.ndarray) -> tuple[float, Weights]:
    """A batch's mean cross-entropy, and its gradient in the form of the weights."""
    hidden, log_p = forward(w, X)
    truth = np.arange(len(y)), y
    d_out = np.exp(log_p)
    d_out[truth] -= 1
    d_out /= len(y)
    d_hidden = (d_out @ w["W2"].T) * (hidden > 0)
    grad = {
        "W1": X.T @ d_hidden,
        "b1": d_hidden.sum(axis=0),
        "W2": hidden.T @ d_out,
        "b2": d_out.sum(axis=0),
    }
    return -log_p[truth].mean(), grad


def accuracy(w: Weights, X: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean(forward(w, X)[1].argmax(axis=1) == y))
