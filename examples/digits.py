"""Train a small network on scikit-learn's handwritten digits, with no learning rate."""

import numpy as np
from network import accuracy, initial_weights, loss_and_grad
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastopt

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X.astype(np.float32) / 16, y, random_state=0)

res = fastopt.minimize(
    loss_and_grad,
    initial_weights(inputs=64, hidden=64, classes=10),
    method="adam",
    jac=True,
    data=(X_train, y_train),
    batch_size=64,
    epochs=100,
    rng=0,
    disp=True,
)
print(f"test accuracy: {accuracy(res.x, X_test, y_test):.3f}")
