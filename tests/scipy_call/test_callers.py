"""Libraries that call SciPy's `minimize` fit as well with fastopt's in its place."""

import sys

import numpy as np
import pytest
from scipy import optimize, stats

import fastopt

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4)) * [1, 3, 0.3, 10]
LABELS = (X @ [1, -0.3, 2, 0.1] + RNG.logistic(size=400) > 0).astype(int)
T = np.linspace(0, 5, 60)
DECAY = 3 * np.exp(-0.7 * T) + 0.05 * RNG.normal(size=60)


def logistic_regression():
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(X, LABELS)
    return (model.coef_**2).sum() / 2 - model.predict_log_proba(X)[range(400), LABELS].sum()


def gaussian_process():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    model = GaussianProcessRegressor(1.0 * kernels.RBF() + kernels.WhiteKernel())
    return -model.fit(T[:, None], DECAY).log_marginal_likelihood_value_


def logit():
    from statsmodels.discrete.discrete_model import Logit

    return -Logit(LABELS, X).fit(method="minimize", min_method="trust-ncg", disp=0).llf


def decay():
    import lmfit

    start = lmfit.create_params(a=1, b={"value": 2, "min": 0})
    return lmfit.minimize(lambda p: p["a"] * np.exp(-p["b"] * T) - DECAY, start, "lbfgsb").chisqr


def minuit():
    from iminuit import Minuit

    fit = Minuit(lambda a, b: ((a * np.exp(-b * T) - DECAY) ** 2).sum(), 1, 2)
    return fit.scipy(constraints=optimize.NonlinearConstraint(lambda a, b: a * b, 0, 2)).fval


def distribution():
    def optimizer(fun, bounds):
        return optimize.minimize(fun, [1, 0, 1], bounds=bounds)

    draws = stats.gamma.rvs(3, scale=2, size=300, random_state=0)
    return stats.fit(
        stats.gamma, draws, {"a": (0.1, 9), "scale": (0.1, 9)}, optimizer=optimizer
    ).nllf()


@pytest.mark.parametrize(
    ("library", "fit"),
    [
        ("sklearn", logistic_regression),
        ("sklearn", gaussian_process),
        ("statsmodels", logit),
        ("lmfit", decay),
        ("iminuit", minuit),
        ("scipy", distribution),
    ],
)
def test_as_good_a_fit(library, fit, monkeypatch):
    pytest.importorskip(library)
    theirs, original, results = fit(), optimize.minimize, []

    def ours(*args, **options):
        results.append(fastopt.minimize(*args, **options))
        return results[-1]

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in (library, "scipy"):
            for key in [key for key, value in vars(module).items() if value is original]:
                monkeypatch.setattr(module, key, ours)
    assert fit() <= theirs + 1e-5 * abs(theirs)
    assert results and all(res.success for res in results)
