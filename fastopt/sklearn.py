"""scikit-learn estimators for `fastopt.objectives.Linear`. They need the ``sklearn`` extra."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fastopt._input import checks
from fastopt._input.arrays import as_numbers
from fastopt._input.options import CHECKS, Options
from fastopt._input.precision import survives_float32
from fastopt._input.table import Transient, as_column
from fastopt._linear import inputs
from fastopt._linear.blas import serial_blas
from fastopt._methods import Method, configure
from fastopt._minimize import minimize
from fastopt._objective.objective import Objective
from fastopt._stream import saved
from fastopt._stream.batch import Batch
from fastopt._stream.prior import Regression
from fastopt._stream.start import Fitted, Opening, after_fit
from fastopt._stream.stream import Stream
from fastopt._types import Array
from fastopt.objectives import Linear

__all__ = ["LinearClassifier", "LinearRegressor"]

FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_P = ParamSpec("_P")
_T = TypeVar("_T")


def _whole_or_not(fit: Callable[_P, _T]) -> Callable[_P, _T]:
    """A fit that fails leaves the estimator as it was."""

    @wraps(fit)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        before = dict(vars(args[0]))
        try:
            return fit(*args, **kwargs)
        except BaseException:
            args[0].__dict__ = before
            raise

    return guarded


def _iterations(res: Any) -> int:
    """Steps on all the rows, or epochs."""
    return int(-(-res.nit // res.state.parts["run"]["per_epoch"]))


def _precision(X: Any, y: Array) -> str:
    """That of the fitted weights, and so of the predictions."""
    return "float32" if X.dtype == np.float32 and survives_float32(y) else "float64"


def _is_clean_target(y: Any, rows: int) -> bool:
    is_plain = type(y) is np.ndarray and y.shape == (rows,) and y.dtype.kind in "biuf"
    return is_plain and bool(np.isfinite(y).all())


@dataclass(frozen=True)
class _Bound(Linear):
    """It keeps the objectives that it has been compiled to."""

    objectives: list[Objective] = field(default_factory=list)

    def _compile(self, *args: Any) -> Objective:
        self.objectives.append(super()._compile(*args))
        return self.objectives[-1]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _losses: ClassVar[tuple[str, ...]]
    _stream: Opening | Fitted | Stream

    def __init__(
        self,
        loss: str,
        l2: float,
        l1: float,
        fit_intercept: bool,
        method: str | Method,
        tol: float | None,
        max_iter: int | None,
        random_state: Any,
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.method, self.tol, self.max_iter = method, tol, max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_stream" in vars(self) or "coef_" in vars(self)

    def __getattr__(self, name: str) -> Any:
        """A stream's weights are worked out when asked for, so that a call costs only its rows."""
        if name not in ("coef_", "intercept_") or "_stream" not in vars(self):
            return object.__getattribute__(self, name)
        with serial_blas(), np.errstate(all="ignore"):
            self._publish(*self._stream.estimate())
        return vars(self)[name]

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *("coef_", "intercept_") * ("_stream" in vars(self))}]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_stream": saved.save(self._stream)} if "_stream" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stream" in state:
            self._stream = saved.load(state["_stream"])
        elif memories := self.__dict__.pop("_memories", None):
            intercept = len(memories[0].x) > self.n_features_in_
            model = self._model(len(getattr(self, "classes_", "")))._replace(intercept=intercept)
            with serial_blas(), np.errstate(all="ignore"):
                self._stream, self._dtype = saved.converted(model, memories), "float64"

    def _read(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Array, Array | None]:
        checks.one_of(*self._losses)("loss", self.loss)
        numeric = isinstance(self, RegressorMixin)
        if not (self._takes_as_it_is(X, reset) and _is_clean_target(y, len(X))):
            X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=numeric, reset=reset)
        self.n_features_in_ = X.shape[1]
        if weights is not None:
            weights = as_numbers(weights, "sample_weight")
            weights = inputs.sample_weights(weights if weights.ndim else np.full(len(y), weights))
            check_consistent_length(y, weights)
        return X, y, weights

    def _takes_as_it_is(self, X: Any, reset: bool) -> bool:
        """Whether `validate_data` could object only to a NaN. It takes longer than a small fit."""
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in FLOATS
        fits = is_plain and (reset or X.shape[1] == vars(self).get("n_features_in_"))
        return fits and "feature_names_in_" not in vars(self)

    def _model(self, classes: int) -> Regression:
        """A regressor has no classes, and two need only one column of weights."""
        loss = "softmax" if classes > 2 and self.loss == "logistic" else self.loss
        shape = self.n_features_in_, classes if classes > 2 else 1
        intercept = checks.flag("fit_intercept", self.fit_intercept)
        penalties = checks.nonnegative("l2", self.l2), checks.nonnegative("l1", self.l1)
        return Regression(loss, *shape, intercept, *penalties)

    def _fitted_loss(self) -> str:
        """`set_params` changes no prediction."""
        return self._stream.model.loss if "_stream" in vars(self) else self.loss

    def _fit(self, X: Any, y: Array, weights: Array | None, classes: int = 0) -> Self:
        model, converges = self._model(classes), configure(self.method, {}, Options)[0].quasi_newton
        if self.max_iter is not None:
            CHECKS["maxiter"]("max_iter", self.max_iter)
        options: dict[str, Any] = {
            "maxiter" if converges else "epochs": self.max_iter,
            "rng": 0 if converges else check_random_state(self.random_state).randint(2**31),
            "gtol": self.tol and CHECKS["tol"]("tol", self.tol),
        }
        options |= {"method": self.method, "l1": model.l1, "hess_inv": False}
        objective, is_joint = _Bound(model.loss, model.l2, model.intercept), model.loss == "softmax"
        start = np.zeros((model.width + model.intercept, *[classes] * is_joint))
        results = []
        with serial_blas():
            for labels in [y] if is_joint or classes <= 2 else (y == k for k in range(classes)):
                data = Transient((X, labels) if weights is None else (X, labels, weights))
                results.append(res := minimize(objective, start, data=data, **options))
                if not res.success:
                    message = f"The fit did not converge. {self._cause(res, converges)}"
                    warnings.warn(message, ConvergenceWarning, stacklevel=4)
            x, jac = (np.column_stack([res[name] for res in results]) for name in ("x", "jac"))
            with np.errstate(all="ignore"):
                batch, gram = (
                    Batch.of(X, y, weights),
                    getattr(objective.objectives[0], "gram", None),
                )
                # Rows with no weight may have set its shift, far from the others.
                stream = after_fit(model, batch, x, jac, gram if len(batch.y) == len(y) else None)
        self._keep(stream, _precision(X, y))
        self._publish(x[: model.width], x[model.width :].sum(axis=0))
        self.n_iter_ = max(map(_iterations, results))
        return self

    def _cause(self, res: Any, converges: bool) -> str:
        if res.reason != "budget":
            return str(res.message)
        if self.max_iter is not None:
            return "It reached max_iter."
        unit = "steps" if converges else "epochs"
        return f"The method's default budget ran out, after {_iterations(res)} {unit}."

    def _update(self, X: Any, y: Array, weights: Array | None, classes: int = 0) -> Self:
        model, is_new = self._model(classes), "_stream" not in vars(self)
        stream = Opening(model) if is_new else self._stream
        if (model.loss, model.intercept) != (stream.model.loss, stream.model.intercept):
            raise ValueError("loss or fit_intercept has changed since the last call; use fit")
        batch = Batch.of(inputs.features(as_column(X, "X"), None), inputs.vector(y, "y"), weights)
        batch.check_range()
        inputs.check_labels(batch.y, model.loss, classes)
        if not (len(batch.y) or is_new):
            return self
        with serial_blas(), np.errstate(all="ignore"):
            stream = stream.updated(model, batch)
        is_single = is_new or self._dtype == "float32"
        self._keep(stream, _precision(X, y) if is_single else "float64")
        self.n_iter_ = 1
        return self

    def _keep(self, stream: Opening | Fitted | Stream, dtype: str) -> None:
        self._stream, self._dtype = stream, dtype
        for name in "coef_", "intercept_":
            self.__dict__.pop(name, None)

    def _publish(self, w: Array, intercept: Array) -> None:
        dtype = "float64" if self._dtype == "float64" or self._stream.is_far else "float32"
        coef, intercept = w.T.astype(dtype, order="C"), intercept.astype(dtype)
        if isinstance(self, RegressorMixin):
            coef, intercept = coef[0], intercept[0]
        self.__dict__.update({"coef_": coef, "intercept_": intercept} | vars(self))

    def _margins(self, X: Any) -> Array:
        coef = vars(self).get("coef_")
        if type(coef) is np.ndarray and self._takes_as_it_is(X, False) and coef.all():
            with np.errstate(all="ignore"):
                margins = X @ coef.T + self.intercept_
            if np.isfinite(margins).all():  # and so is X, since no weight is 0
                return np.asarray(margins)
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=("csr", "csc"), reset=False)
        return np.asarray(X @ self.coef_.T + self.intercept_)


def _has_probabilities(self: _Estimator) -> bool:
    return self._fitted_loss() in ("logistic", "softmax")


class LinearClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Minimises the rows' weighted mean loss + ``l2/2·|w|²`` + ``l1·|w|₁``. X needs no scaling.

    Parameters
    ----------
    loss : {"logistic", "squared_hinge"}
        With more than two classes, the first is softmax, and the second one class against the rest.
    l2, l1 : float
        Neither penalises the intercept. `LogisticRegression`'s C is ``1 / (l2·W)``, where W is
        the sum of the rows' weights, or their count.
    fit_intercept : bool
    method : str or fastopt.Method
        The default converges to the optimum. Any other runs on minibatches: for 200 steps before
        the finish, or for all of `max_iter`.
    tol : float, optional
        Stop once no entry of the gradient is above it, and not by the default test.
    max_iter : int, optional
        The most steps of the default method, or epochs of another.
    random_state : int or numpy.random.RandomState, optional
        Fixes the minibatches.
    class_weight : dict or "balanced", optional
        It multiplies any `sample_weight`.

    Attributes
    ----------
    coef_ : ndarray, shape (classes, features), or (1, features) for two classes
    intercept_ : ndarray, with an entry for each row of `coef_`
    classes_ : ndarray
    n_iter_ : int

    Examples
    --------
    >>> from fastopt.sklearn import LinearClassifier
    >>> model = LinearClassifier().fit([[1990], [2000], [2010], [2020]], list("aabb"))
    >>> model.predict([[1995], [2015]]).tolist()
    ['a', 'b']
    """

    _losses = "logistic", "squared_hinge"

    def __init__(
        self,
        loss: str = "logistic",
        *,
        l2: float = 1e-4,
        l1: float = 0.0,
        fit_intercept: bool = True,
        method: str | Method = "lbfgs",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
        class_weight: Any = None,
    ) -> None:
        super().__init__(loss, l2, l1, fit_intercept, method, tol, max_iter, random_state)
        self.class_weight = class_weight

    @_whole_or_not
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from the start. It warns with `ConvergenceWarning` if it does not converge."""
        X, y, weights = self._read(X, y, sample_weight, reset=True)
        is_few = y.dtype.kind in "biu" and 2 * len(classes := np.unique(y)) <= len(y)
        if not is_few:
            check_classification_targets(y)
            classes = np.unique(y)
        self._fit(X, *self._encode(classes, y, weights), len(classes)).classes_ = classes
        return self

    @_whole_or_not
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take in more rows. The first call needs all the `classes`."""
        known: Any = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        labels = known if classes is None else np.unique(np.asarray(classes))
        if known is None:
            unique_labels(labels)  # refuses continuous ones
        if known is not None and not np.array_equal(labels, known):
            raise ValueError(f"classes={labels} is not the same as on the last call: {known}")
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot know the balance; give class_weight as a dict")
        X, y, weights = self._read(X, y, sample_weight, reset=known is None)
        self._update(X, *self._encode(labels, y, weights), len(labels)).classes_ = labels
        return self

    def _encode(self, classes: Array, y: Array, weights: Any) -> tuple[Array, Array | None]:
        """Each row's class as a number, and its weight."""
        count = len(classes)
        if count < 2:
            raise ValueError(f"at least two classes are needed, but there is only {count} class")
        codes = np.searchsorted(classes, y).clip(max=count - 1)
        if (unknown := classes[codes] != y).any():
            raise ValueError(f"y holds {y[unknown][0]}, which is not among the classes {classes}")
        if self.class_weight is not None:
            if self.class_weight == "balanced":
                by_class = 1 / np.bincount(codes, weights).clip(np.finfo(float).tiny ** 0.5)
                by_class *= (len(y) if weights is None else weights.sum()) / count
            else:
                by_class = compute_class_weight(self.class_weight, classes=classes, y=classes)
            weights = by_class[codes] * (1 if weights is None else weights)
        return codes, weights

    def decision_function(self, X: Any) -> Array:
        """The margins: one for each class, or with two classes that of the second."""
        margins = self._margins(X)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def _scores(self, X: Any) -> Array:
        margins = self._margins(X)
        return np.hstack([0 * margins, margins]) if margins.shape[1] == 1 else margins

    def predict(self, X: Any) -> Array:
        best = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return np.asarray(special.softmax(self._scores(X), axis=1))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        return np.asarray(special.log_softmax(self._scores(X), axis=1))


class LinearRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Minimises the rows' weighted mean loss + ``l2/2·|w|²`` + ``l1·|w|₁``. X needs no scaling.

    Parameters
    ----------
    loss : {"squared", "huber", "poisson"}
        As in `fastopt.objectives.Linear`. Huber's `delta` is 1. With the last, it predicts the
        mean count.
    l2, l1, fit_intercept, method, tol, max_iter, random_state
        As in `LinearClassifier`. `Ridge`'s alpha is ``l2·W``. With ``l2=0``, `Lasso`'s is `l1`.

    Attributes
    ----------
    coef_ : ndarray, shape (features,)
    intercept_ : float
    n_iter_ : int
    """

    _losses = "squared", "huber", "poisson"

    def __init__(
        self,
        loss: str = "squared",
        *,
        l2: float = 1e-4,
        l1: float = 0.0,
        fit_intercept: bool = True,
        method: str | Method = "lbfgs",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(loss, l2, l1, fit_intercept, method, tol, max_iter, random_state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    @_whole_or_not
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from the start. It warns with `ConvergenceWarning` if it does not converge."""
        X, y, weights = self._read(X, y, sample_weight, reset=True)
        return self._fit(X, y, weights)

    @_whole_or_not
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Take in more rows."""
        X, y, weights = self._read(X, y, sample_weight, reset="_stream" not in vars(self))
        return self._update(X, y, weights)

    def predict(self, X: Any) -> Array:
        margins = self._margins(X)
        return np.exp(margins) if self._fitted_loss() == "poisson" else margins
