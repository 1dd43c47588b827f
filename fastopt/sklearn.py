"""scikit-learn estimators for `fastopt.objectives.Linear`. They need the ``sklearn`` extra."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fastopt._input import checks
from fastopt._input.arrays import as_numbers
from fastopt._input.options import CHECKS, Options
from fastopt._linear import inputs, online
from fastopt._methods import Method, configure
from fastopt._minimize import minimize
from fastopt._types import Array
from fastopt.objectives import Linear

__all__ = ["LinearClassifier", "LinearRegressor"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Task = tuple[str, Array, tuple[int, ...]]  # a loss, its labels, and any classes of its weights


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


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _losses: ClassVar[tuple[str, ...]]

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
        return hasattr(self, "coef_")

    def _read(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Array, Array | None]:
        checks.one_of(*self._losses)("loss", self.loss)
        numeric = isinstance(self, RegressorMixin)
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=numeric, reset=reset)
        if weights is not None:
            weights = as_numbers(weights, "sample_weight")
            weights = inputs.sample_weights(weights if weights.ndim else np.full(len(y), weights))
            check_consistent_length(y, weights)
        return X, y, weights

    def _pose(self, task: _Task, X: Any, weights: Array | None) -> tuple[Linear, Any, Array]:
        """The objective, its data and a start."""
        loss, y, classes = task
        model = Linear(loss, self.l2, self.fit_intercept)
        data = (X, y) if weights is None else (X, y, weights)
        return model, data, np.zeros((X.shape[1] + model.intercept, *classes))

    def _fit(self, tasks: list[_Task], X: Any, weights: Array | None) -> Self:
        converges = configure(self.method, {}, Options)[0].quasi_newton
        if self.max_iter is not None:
            CHECKS["maxiter"]("max_iter", self.max_iter)
        budget: Any = {"maxiter" if converges else "epochs": self.max_iter}
        seed = 0 if converges else check_random_state(self.random_state).randint(2**31)
        tol = self.tol and CHECKS["tol"]("tol", self.tol)
        memories, iterations = [], 0
        for task in tasks:
            model, data, w = self._pose(task, X, weights)
            options = {"l1": self.l1, "gtol": tol, "rng": seed, "hess_inv": False, **budget}
            res = minimize(model, w, method=self.method, data=data, **options)
            if not res.success:
                cause = "It reached max_iter." if res.status < 2 else res.message
                warnings.warn(
                    f"The fit did not converge. {cause}", ConvergenceWarning, stacklevel=3
                )
            iterations = max(iterations, -(-res.nit // res.state.parts["run"]["per_epoch"]))
            memories.append(online.remember(model, data, res.x))
        return self._keep(memories, iterations)

    def _update(self, tasks: list[_Task], X: Any, weights: Array | None) -> Self:
        olds = getattr(self, "_memories", [None] * len(tasks))
        if weights is not None and not weights.any() and olds[0]:
            return self
        l1, memories = checks.nonnegative("l1", self.l1), []
        for task, old in zip(tasks, olds, strict=True):
            model, data, w = self._pose(task, X, weights)
            if old and old.x.size != w.size:
                raise ValueError("loss or fit_intercept has changed since the last call; use fit")
            memories.append(online.update(model, l1, data, w, old))
        return self._keep(memories, 1)

    def _keep(self, memories: list[online.Memory], iterations: int) -> Self:
        w, width = np.hstack([memory.x for memory in memories]), self.n_features_in_
        coef, intercept = w[:width].T.copy(), w[width:].sum(axis=0)
        if isinstance(self, RegressorMixin):
            coef, intercept = coef[0], intercept[0]
        self.coef_, self.intercept_ = coef, intercept
        self.n_iter_, self._memories = iterations, memories
        return self

    def _margins(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=("csr", "csc"), reset=False)
        return np.asarray(X @ self.coef_.T + self.intercept_)


class LinearClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Minimises the rows' weighted mean loss + ``l2/2·|w|²`` + ``l1·|w|₁``. X needs no scaling.

    Parameters
    ----------
    loss : {"logistic", "squared_hinge"}
        With more than two classes, the first is softmax, and the second one class against the rest.
    l2, l1 : float
        Neither penalises the intercept. `LogisticRegression`'s C is ``1 / (l2·rows)``.
    fit_intercept : bool
    method : str or fastopt.Method
        The default converges to the optimum. Any other runs on minibatches.
    tol : float, optional
        Stop once no entry of the gradient is above it, and not by the default test.
    max_iter : int, optional
        The most steps of the default method, or epochs of another.
    random_state : int or numpy.random.RandomState, optional
        Fixes the minibatches.
    class_weight : dict or "balanced", optional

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
        check_classification_targets(y)
        classes = np.unique(y)
        tasks, weights = self._encode(classes, y, weights)
        self._fit(tasks, X, weights).classes_ = classes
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
        known = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        labels = np.unique(np.asarray(known if classes is None else classes))
        if known is not None and not np.array_equal(labels, known):
            raise ValueError(f"classes={labels} is not the same as on the last call: {known}")
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot know the balance; give class_weight as a dict")
        X, y, weights = self._read(X, y, sample_weight, reset=known is None)
        tasks, weights = self._encode(labels, y, weights)
        self._update(tasks, X, weights).classes_ = labels
        return self

    def _encode(self, classes: Array, y: Array, weights: Any) -> tuple[list[_Task], Array | None]:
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
        if count > 2 and self.loss == "logistic":
            return [("softmax", codes, (count,))], weights
        return [(self.loss, codes == k, ()) for k in range(count == 2, count)], weights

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

    @available_if(lambda self: self.loss == "logistic")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        return np.asarray(special.softmax(self._scores(X), axis=1))

    @available_if(lambda self: self.loss == "logistic")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        return np.asarray(special.log_softmax(self._scores(X), axis=1))


class LinearRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Minimises the rows' weighted mean loss + ``l2/2·|w|²`` + ``l1·|w|₁``. X needs no scaling.

    Parameters
    ----------
    loss : {"squared", "huber", "poisson"}
        As in `fastopt.objectives.Linear`. With the last, it predicts the mean count.
    l2, l1, fit_intercept, method, tol, max_iter, random_state
        As in `LinearClassifier`. With ``l2=0``, `l1` is the alpha of `Lasso`.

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
        return self._fit([(self.loss, y, ())], X, weights)

    @_whole_or_not
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Take in more rows."""
        X, y, weights = self._read(X, y, sample_weight, reset=not hasattr(self, "coef_"))
        return self._update([(self.loss, y, ())], X, weights)

    def predict(self, X: Any) -> Array:
        return np.exp(self._margins(X)) if self.loss == "poisson" else self._margins(X)
