"""`partial_fit`, beside `fit` and scikit-learn's SGD estimators, on simulated rows."""

import pickle
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..report import Report
from ..settings import Settings
from ..timing import interleave

HELD_OUT = 2_000
WIDE_HELD_OUT = 300  # rows of 1e5 dense columns


class Case(NamedTuple):
    """`size` rows come in a call."""

    columns: str
    width: int
    rows: int
    size: int


CASES = [
    Case("skewed", 10, 1_000, 1),
    Case("skewed", 200, 5_000, 10),
    Case("independent", 300, 6_000, 250),
    Case("in groups", 1_000, 6_000, 1_000),
    Case("in groups", 100_000, 600, 100),
    Case("counts", 3_000, 30_000, 100),
    Case("counts", 100_000, 30_000, 1_000),
]
LOSSES = "squared", "huber", "poisson", "logistic", "softmax", "squared_hinge"


def _columns(case: Case, count: int, rng: np.random.Generator) -> Any:
    """Dense ones are standardised, and sparse ones are small counts."""
    if case.columns == "counts":
        places = (case.width ** rng.random(40 * count)).astype(np.int32) - 1
        starts = np.arange(0, len(places) + 1, 40, dtype=np.int32)
        X = sparse.csr_array((np.ones(len(places)), places, starts), (count, case.width))
        X.sum_duplicates()
        return X
    X = rng.standard_normal((count, case.width), np.float32 if case.width > 1e4 else float)
    if case.columns == "in groups":
        X += 2 * rng.standard_normal((count, 10), X.dtype).repeat(case.width // 10, axis=1)
    X = np.exp(X) if case.columns == "skewed" else X
    return (X - X.mean(axis=0)) / X.std(axis=0)


def _targets(loss: str, z: NDArray[Any], rows: int, rng: np.random.Generator) -> NDArray[Any]:
    """For the Huber loss, one training row in 30 is wild."""
    z = ((z - z.mean(axis=0)) / z.std(axis=0)).astype(float)
    if loss == "poisson":
        return rng.poisson(np.exp(1 + z[:, 0] / 2))
    if loss in ("squared", "huber"):
        y = 4 * z[:, 0] + rng.normal(size=len(z))
        y[:rows] += (loss == "huber") * 30 * rng.normal(size=rows) * (rng.random(rows) < 1 / 30)
        return y
    return (3 * z + rng.gumbel(size=z.shape))[:, : None if loss == "softmax" else 2].argmax(axis=1)


def _estimators(loss: str) -> tuple[Any, Any]:
    from sklearn.linear_model import SGDClassifier, SGDRegressor

    from fastopt.sklearn import LinearClassifier, LinearRegressor

    if loss in LOSSES[:3]:
        peer = SGDRegressor("huber" if loss == "huber" else "squared_error", epsilon=1)
        return partial(LinearRegressor, loss), partial(SGDRegressor, **peer.get_params())
    if loss == "squared_hinge":
        return partial(LinearClassifier, loss), partial(SGDClassifier, "hinge", random_state=0)
    return LinearClassifier, partial(SGDClassifier, "log_loss", random_state=0)


def _stream(make: Any, X: Any, y: NDArray[Any], case: Case) -> Any:
    model = make()
    options = {"classes": np.unique(y)} if hasattr(model, "decision_function") else {}
    for first in range(0, case.rows, case.size):
        rows = slice(first, first + case.size)
        model.partial_fit(X[rows], y[rows], **options)
    assert model.coef_.size  # so that working it out is timed too
    return model


def _scores(case: Case, settings: Settings) -> list[dict[str, Any]]:
    rng, n = np.random.default_rng(1), case.rows
    is_wide = case.columns != "counts" and case.width > 1e4
    standard = raw = _columns(case, n + (WIDE_HELD_OUT if is_wide else HELD_OUT), rng)
    z = standard @ rng.standard_normal((case.width, 4), standard.dtype)
    if case.columns != "counts":
        raw = (standard + 30) * np.geomspace(0.1, 100, case.width, dtype=standard.dtype)
    table = []
    for loss in settings.choose(None, LOSSES, LOSSES[::3]):
        y, (ours, peer) = _targets(loss, z, n, rng), _estimators(loss)
        model, sgd = _stream(ours, raw, y, case), _stream(peer, standard, y, case)
        row = {"columns": f"{case.width:,}, {case.columns}", "rows": n, "a call": case.size}
        row |= {
            "loss": loss,
            "fit": ours(max_iter=30).fit(standard[:n], y[:n]).score(standard[n:], y[n:]),
            "stream": model.score(raw[n:], y[n:]),
            "SGD": max(sgd.score(standard[n:], y[n:]), -1.0),
        }
        if loss == "logistic":
            calls = {"time": partial(_stream, ours, raw, y, case)}
            calls["SGD's time"] = partial(_stream, peer, standard, y, case)
            row |= interleave(calls, settings.repeats(3), warm=False)
            row["MB"] = len(pickle.dumps(model)) / 1e6
        table.append(row)
    return table


def _times(report: Report, settings: Settings) -> None:
    """Of one call on sparse rows, late in a stream."""
    table = []
    for width in settings.choose(None, [1_000, 100_000, 1_000_000], [1_000]):
        case, rng = Case("counts", width, 20_000, 20_000), np.random.default_rng(1)
        X, y = _columns(case, case.rows, rng), rng.integers(2, size=case.rows)
        ours, peer = (_stream(make, X, y, case) for make in _estimators("logistic"))
        for size in 1, 30, 1_000:
            calls = {
                name: partial(model.partial_fit, X[:size], y[:size])
                for name, model in {"fastopt": ours, "SGDClassifier": peer}.items()
            }
            table.append({"columns": width, "rows": size, **interleave(calls, settings.repeats(5))})
    report.table("One call of partial_fit", table)


def streams(settings: Settings, report: Report) -> None:
    """A stream gets raw columns; `fit` and SGD get standardised ones. No score is below -1."""
    with warnings.catch_warnings(action="ignore"):
        table = [r for c in settings.choose(None, CASES, CASES[:1]) for r in _scores(c, settings)]
    report.table("Held-out accuracy or R² after one pass", table)
    _times(report, settings)
    report.target(
        "a stream's score less fit's", min(r["stream"] - r["fit"] for r in table), "≥", -0.05
    )
    report.target("a stream's score less SGD's", min(r["stream"] - r["SGD"] for r in table), "≥", 0)
