"""Problem 71 of Hock and Schittkowski (1981), with its published answer."""

import numpy as np

X, LOWEST = np.array([1, 4.7429996, 3.8211500, 1.3794083]), 17.0140173


def fun(x):
    return x[0] * x[3] * x[:3].sum() + x[2]


def jac(x):
    return np.array([x[3] * (x[0] + x[:3].sum()), x[0] * x[3], x[0] * x[3] + 1, x[0] * x[:3].sum()])


def problem(derivatives=True, units=1.0, rows=(1, 1, 1)):
    """In the variables x·units, with f and the two constraints multiplied by `rows`."""
    functions = fun, lambda x: x.prod() - 25, lambda x: x @ x - 40
    slopes = jac, lambda x: x.prod() / x, lambda x: 2 * x
    f, product, sphere = (
        {
            "fun": lambda x, k=k: rows[k] * functions[k](x / units),
            "jac": (lambda x, k=k: rows[k] * slopes[k](x / units) / units) if derivatives else None,
        }
        for k in range(3)
    )
    return f | {
        "x0": np.array([1.0, 5, 5, 1]) * units,
        "bounds": np.outer(np.ones(4) * units, [1, 5]),
        "constraints": [product | {"type": "ineq"}, sphere | {"type": "eq"}],
    }
