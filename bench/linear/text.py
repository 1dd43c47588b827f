"""`LinearClassifier` on news20's 20 classes, with rows of unit length and l2 = 1/rows."""

from functools import partial
from typing import Any

import numpy as np

from ..problems import datasets
from ..report import Report
from ..settings import Settings
from ..timing import interleave


def text(settings: Settings, report: Report) -> None:
    """The mark is the loss of SAGA's default fit, plus 1e-4."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.preprocessing import normalize

    from fastopt.sklearn import LinearClassifier

    X, y = datasets.libsvm(settings.data, "news20")
    X = normalize(X)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)

    def loss(fit: Any) -> float:
        model = fit()
        return float(log_loss(y, model.predict_proba(X)) + (model.coef_**2).sum() / (2 * len(y)))

    models = {
        "SAGA": LogisticRegression(solver="saga", random_state=0),
        "fastopt": LinearClassifier(l2=1 / len(y)),
    }
    calls = {name: partial(model.fit, X, y) for name, model in models.items()}
    mark = loss(calls["SAGA"]) + 1e-4
    for tol in 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6:
        enough = partial(LinearClassifier(l2=1 / len(y), tol=tol).fit, X, y)
        if loss(enough) <= mark:
            break
    calls[f"fastopt, tol={tol:g}"] = enough
    times = interleave(calls, settings.repeats(5), warm=False)
    rows = [
        {"fit": name, "time": times[name], "loss": f"{loss(c):.7f}"} for name, c in calls.items()
    ]
    report.table("Softmax regression on news20", rows)
    for name in list(calls)[1:]:
        lead = times["SAGA"] / times[name] if loss(calls[name]) <= mark else 0.0
        report.target(f"news20, {name}: lead over SAGA", lead, "≥", 1.2)
