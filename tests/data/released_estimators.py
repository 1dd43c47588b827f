"""The estimators and linear results in ``format2-estimators.pickle``.

That file was written by this module under 0.2.0, and stands for those that users hold.
"""

import pickle
from pathlib import Path

import numpy as np

import fastopt
from fastopt.objectives import Linear
from fastopt.sklearn import LinearClassifier, LinearRegressor
from tests.problems import stop_at

PATH = Path(__file__).with_name("format2-estimators.pickle")
SEEN, ROWS = 1500, 5000  # the estimators saw the first rows; those after the second are held out

# An estimator, its columns and classes, and how it took its rows.
CASES = {
    "squared": (LinearRegressor(), 8, 0, "fit"),
    "streamed": (LinearRegressor(), 8, 0, "partial_fit"),
    "lasso": (LinearRegressor(l1=2.0), 8, 0, "fit"),
    "no intercept": (LinearRegressor(fit_intercept=False), 8, 0, "fit"),
    "wide": (LinearRegressor(), 260, 0, "fit"),
    "huber": (LinearRegressor("huber"), 8, 0, "fit"),
    "poisson": (LinearRegressor("poisson"), 260, 0, "fit"),
    "logistic": (LinearClassifier(), 8, 2, "fit"),
    "softmax": (LinearClassifier(), 8, 3, "fit"),
    "wide softmax": (LinearClassifier(), 100, 3, "fit"),
    "hinge": (LinearClassifier("squared_hinge"), 8, 3, "fit"),
}


def table(name):
    """Raw columns and their targets, from the generator whose numbers never change."""
    estimator, width, classes, _ = CASES[name]
    rng = np.random.RandomState(0)
    X = rng.normal(size=(ROWS + 1000, width))
    z = X @ rng.normal(size=(width, classes or 1)) / np.sqrt(width)
    if classes:
        y = (4 * z + rng.gumbel(size=z.shape)).argmax(axis=1)
    elif estimator.loss == "poisson":
        y = rng.poisson(np.exp(1 + z[:, 0] / 2))
    else:
        y = 10 * z[:, 0] + 3 * rng.normal(size=len(z))
    scales = np.geomspace(1, 100, width)
    if width == 8:  # the released states checksum these rows, and this scale varies with the CPU
        scales[5] = 26.826957952797244
    return (X + 20 * estimator.fit_intercept) * scales, y


def linear_run(**options):
    X, y = table("logistic")
    model = Linear("logistic", l2=1e-3, intercept=True)
    return fastopt.minimize(model, np.zeros(9), data=(X, y), method="lbfgs", **options)


if __name__ == "__main__":
    kept = {"finished": linear_run(), "stopped": linear_run(callback=stop_at(2))}
    for name, (estimator, *_, call) in CASES.items():
        X, y = table(name)
        kept[name] = getattr(estimator, call)(X[:SEEN], y[:SEEN]), estimator.predict(X[-20:])
    with PATH.open("xb") as file:
        pickle.dump(kept, file)
