"""The methods' hyper-parameters, and the compiled rule that each one selects.

The arithmetic is in `_kernels/rules.pxd`.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, cast

from scipy.optimize import OptimizeResult

from fastopt._input.checks import Default, suggest
from fastopt._input.layout import Leaf
from fastopt._input.options import Nested, Options, checked, field_checks
from fastopt._step.elementwise import Elementwise
from fastopt._step.muon import Orthogonalised, is_matrix
from fastopt._step.regulariser import Regulariser
from fastopt._step.rule import Rule


class _Custom(str):
    """A caller that picks its own solver by the start of this name would silently run that."""

    def startswith(self, *args: Any) -> bool:
        raise TypeError(
            "this function takes a solver's name, and cannot run a fastopt method; "
            "with lmfit, use Minimizer.scalar_minimize(method=...)"
        )


def _has_rate(lr: Any) -> bool:
    """Whether an `lr` does more than to freeze some arrays."""
    if isinstance(lr, Mapping | list):
        return any(map(_has_rate, lr.values() if isinstance(lr, Mapping) else lr))
    return bool(lr)


@dataclass(frozen=True)
class Method:
    """What every method has. An instance can be SciPy's ``method=``."""

    lr: Nested | None = None
    _: KW_ONLY
    weight_decay: Nested = 0.0

    published_lr: ClassVar[float] = 1e-3
    decoupled: ClassVar[bool] = False
    quasi_newton: ClassVar[bool] = False
    most_dense: ClassVar[int] = 0  # variables, for which the finish is dense from its first step
    _minimize: ClassVar[Callable[..., OptimizeResult]]  # set by the module that defines it

    def __init_subclass__(cls) -> None:
        """`dataclass` keeps these, where its own would not tell a `Default` from a given value."""
        for name in ("__eq__", "__repr__"):
            if name not in vars(cls):
                setattr(cls, name, getattr(cls, name))

    def _given(self) -> dict[str, Any]:
        """The fields, but for the defaults that a run with no `lr` adapts."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        adapts = not _has_rate(self.lr)
        return {k: v for k, v in values.items() if not (adapts and isinstance(v, Default))}

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._given() == other._given()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._given().items())
        return f"{type(self).__qualname__}({settings})"

    def __post_init__(self) -> None:
        checks = field_checks(cast(type, type(self)))
        for name, value in vars(self).items():
            if name in checks and (name != "lr" or value is not None):
                object.__setattr__(self, name, checks[name](name, value))

    def rule(self) -> Rule:
        """The compiled rule for these hyper-parameters."""
        raise NotImplementedError

    def _direction(self, regulariser: Regulariser, clip_norm: float) -> Elementwise:
        """What takes this method's steps."""
        return Elementwise(self.rule(), regulariser, clip_norm)

    def _couples(self, leaf: Leaf) -> bool:
        """Whether the step of one entry of this array depends on the others' gradients."""
        return False

    def __call__(self, fun: Callable[..., Any], x0: Any, **keywords: Any) -> OptimizeResult:
        """Minimise `fun`, as SciPy asks of a custom method."""
        return Method._minimize(fun, x0, method=self, **keywords)

    def lower(self) -> str:
        """SciPy's name for any custom method: `shgo` asks, to learn what to pass."""
        return _Custom("_custom")


@dataclass(frozen=True, kw_only=True)
class SGD(Method):
    """Gradient descent, with optional heavy-ball or Nesterov momentum.

    ``m = momentum·m + (1 − dampening)·g`` (``m = g`` at first), then ``x −= lr·m``; with
    `nesterov`, ``x −= lr·(g + momentum·m)``.

    Parameters
    ----------
    lr : float or dict, optional
        The learning rate. Left out, `minimize` finds it and `Optimizer` uses 1e-3.
    weight_decay : float or dict, default 0
        Adds ``weight_decay·x`` to the gradient.
    momentum, dampening : float, default 0
        Equal values give the moving-average form.
    nesterov : bool, default False

    Examples
    --------
    >>> import fastopt
    >>> method = fastopt.SGD(momentum=0.9, nesterov=True)
    >>> fastopt.minimize(lambda x: (x[0] - 2) ** 2, 0.0, method=method).x.round(3)
    array([2.])
    """

    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")

    def rule(self) -> Rule:
        name = "nesterov" if self.nesterov else "momentum" if self.momentum else "sgd"
        return Rule(name, {"beta1": self.momentum, "dampening": self.dampening}, self.momentum)


@dataclass(frozen=True, kw_only=True)
class Adagrad(Method):
    """Adagrad (Duchi, Hazan and Singer, 2011).

    ``v += g²``, then ``x −= lr / (1 + (t − 1)·lr_decay) · g / (√v + eps)``.

    Parameters
    ----------
    lr, weight_decay
        As for `SGD`. `Optimizer` uses ``lr=1e-2`` by default.
    eps : float, default 1e-10
    lr_decay : float, default 0
    initial_accumulator_value : float, default 0
        The first `v`.
    """

    eps: float = Default(1e-10)
    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0

    published_lr = 1e-2

    def rule(self) -> Rule:
        scalars = {"eps": self.eps, "decay": self.lr_decay}
        return Rule("adagrad", scalars, initial_v=self.initial_accumulator_value)


@dataclass(frozen=True, kw_only=True)
class RMSprop(Method):
    """RMSprop (Tieleman and Hinton, 2012).

    ``v = alpha·v + (1 − alpha)·g²``, then ``x −= lr·g / (√v + eps)``.

    Parameters
    ----------
    lr, weight_decay
        As for `SGD`. `Optimizer` uses ``lr=1e-2`` by default.
    alpha : float, default 0.99
    eps : float, default 1e-8
    momentum : float, default 0
        Heavy-ball momentum on the scaled gradient.
    centered : bool, default False
        Subtracts the square of the gradient's moving average from `v`.
    """

    alpha: float = 0.99
    eps: float = Default(1e-8)
    momentum: float = 0.0
    centered: bool = False

    published_lr = 1e-2

    def rule(self) -> Rule:
        name = ("centered" if self.centered else "rmsprop") + ("_momentum" if self.momentum else "")
        scalars = {"beta1": self.momentum, "beta2": self.alpha, "eps": self.eps}
        return Rule(name, scalars, self.momentum)


@dataclass(frozen=True, kw_only=True)
class Adadelta(Method):
    """Adadelta (Zeiler, 2012).

    ``d = √(u + eps) / √(v + eps) · g`` and ``x −= lr·d``, where `v` and `u` are moving averages
    of ``g²`` and ``d²``.

    Parameters
    ----------
    lr, weight_decay
        As for `SGD`. `Optimizer` uses ``lr=1`` by default.
    rho : float, default 0.9
        The memory of both averages.
    eps : float, default 1e-6
    """

    rho: float = 0.9
    eps: float = Default(1e-6)

    published_lr = 1.0

    def rule(self) -> Rule:
        return Rule("adadelta", {"beta2": self.rho, "eps": self.eps}, eps_power=2)


@dataclass(frozen=True, kw_only=True)
class _Moments(Method):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = Default(1e-8)

    def _rule(self, name: str, **more: float) -> Rule:
        scalars = {"beta1": self.betas[0], "beta2": self.betas[1], "eps": self.eps, **more}
        return Rule(name, scalars, self.betas[0])


@dataclass(frozen=True, kw_only=True)
class Adam(_Moments):
    """Adam (Kingma and Ba, 2015).

    ``x −= lr·m̂ / (√v̂ + eps)``, where `m̂` and `v̂` are bias-corrected moving averages of ``g``
    and ``g²``.

    Parameters
    ----------
    lr, weight_decay
        As for `SGD`.
    betas : pair of float, default (0.9, 0.999)
        The memories of the two averages.
    eps : float, default 1e-8
    amsgrad : bool, default False
        Divides by the largest `v` so far (Reddi, Kale and Kumar, 2018).

    Examples
    --------
    >>> import fastopt
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1], jac=rosen_der, method=fastopt.Adam()).x.round(3)
    array([1., 1.])
    """

    amsgrad: bool = False

    def rule(self) -> Rule:
        return self._rule("amsgrad" if self.amsgrad else "adam")


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    ``x *= 1 − lr·weight_decay``, then Adam's step.

    Parameters
    ----------
    lr, betas, eps, amsgrad
        As for `Adam`.
    weight_decay : float or dict, default 0.01
        When `minimize` finds the rate, the default is 0: decay moves x off the minimum.
    """

    weight_decay: Nested = Default(0.01)

    decoupled = True


@dataclass(frozen=True, kw_only=True)
class Adamax(_Moments):
    """Adamax (Kingma and Ba, 2015).

    ``u = max(betas[1]·u, |g| + eps)``, then ``x −= lr·m̂ / u``.

    Parameters
    ----------
    lr, weight_decay, betas, eps
        As for `Adam`. `Optimizer` uses ``lr=2e-3`` by default.
    """

    published_lr = 2e-3

    def rule(self) -> Rule:
        return self._rule("adamax")


@dataclass(frozen=True, kw_only=True)
class NAdam(_Moments):
    """Adam with Nesterov momentum (Dozat, 2016).

    Parameters
    ----------
    lr, weight_decay, betas, eps
        As for `Adam`. `Optimizer` uses ``lr=2e-3`` by default.
    momentum_decay : float, default 4e-3
        Step t has the momentum ``betas[0]·(1 − 0.96^(t·momentum_decay) / 2)``.
    """

    momentum_decay: float = 4e-3

    published_lr = 2e-3

    def rule(self) -> Rule:
        return self._rule("nadam", decay=self.momentum_decay)


@dataclass(frozen=True, kw_only=True)
class RAdam(_Moments):
    """Rectified Adam (Liu et al., 2020).

    It moves by ``lr·m̂`` until `v` rests on enough samples, then by Adam's step times a factor
    that rises to 1.

    Parameters
    ----------
    lr, weight_decay, betas, eps
        As for `Adam`.
    """

    def rule(self) -> Rule:
        return self._rule("radam")


@dataclass(frozen=True, kw_only=True)
class Muon(Method):
    """Muon (Jordan et al., 2024), with steps as long as AdamW's (Liu et al., 2025).

    For each array with two axes, ``m = momentum·m + (1 − momentum)·g``. A Newton–Schulz iteration
    brings the singular values of ``momentum·m + (1 − momentum)·g`` near 1, giving `O`, and
    ``x −= lr·0.2·√max(x.shape)·O``. Every other array steps by `Adam`, at the same rate.

    It calls BLAS, so its bits may vary between machines and thread counts.

    Parameters
    ----------
    lr : float or dict, optional
        As for `SGD`.
    weight_decay : float or dict, default 0
        Decoupled, as in `AdamW`.
    momentum : float, default 0.95
    nesterov : bool, default True
        If False, `m` itself is orthogonalised.
    ns_coefficients : three floats, default (3.4445, -4.775, 2.0315)
        An iteration takes each singular value `s` to ``a·s + b·s³ + c·s⁵``.
    ns_steps : int, default 5
    eps : float, default 1e-7
        The least norm that the matrix is divided by, before the iteration.
    betas, adam_eps : default (0.9, 0.999) and 1e-8
        Adam's `betas` and `eps`, for the other arrays.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> W = np.zeros((2, 2))
    >>> fastopt.Optimizer(W, "muon", lr=1.0).step(np.diag([-1.0, -100.0]))
    >>> W.round(1)
    array([[0.2, 0. ],
           [0. , 0.2]])
    """

    momentum: float = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    ns_steps: int = 5
    eps: float = Default(1e-7)
    betas: tuple[float, float] = (0.9, 0.999)
    adam_eps: float = Default(1e-8)

    decoupled = True

    def rule(self) -> Rule:
        return Adam(betas=self.betas, eps=self.adam_eps).rule()

    def _direction(self, regulariser: Regulariser, clip_norm: float) -> Elementwise:
        return Orthogonalised(self, regulariser, clip_norm)

    def _couples(self, leaf: Leaf) -> bool:
        return is_matrix(leaf)


@dataclass(frozen=True, kw_only=True)
class Lion(Method):
    """Lion (Chen et al., 2023).

    ``x −= lr·(sign(betas[0]·m + (1 − betas[0])·g) + weight_decay·x)``, then
    ``m = betas[1]·m + (1 − betas[1])·g``.

    Parameters
    ----------
    lr : float or dict, optional
        As for `SGD`. `Optimizer` uses 1e-4 by default.
    weight_decay : float or dict, default 0
        Decoupled, as in `AdamW`.
    betas : pair of float, default (0.9, 0.99)
    """

    betas: tuple[float, float] = (0.9, 0.99)

    published_lr = 1e-4
    decoupled = True

    def rule(self) -> Rule:
        return Rule("lion", {"beta1": self.betas[0], "beta2": self.betas[1]}, self.betas[1])


# Each public class above goes by its name in lower case, and some settings have names too.
METHODS: dict[str, Method] = {
    name.lower(): kind()
    for name, kind in list(globals().items())
    if isinstance(kind, type) and Method in kind.__mro__[1:] and not name.startswith("_")
} | {
    "gd": SGD(),
    "momentum": SGD(momentum=0.9),
    "nesterov": SGD(momentum=0.9, nesterov=True),
    "amsgrad": Adam(amsgrad=True),
}


@dataclass(frozen=True, kw_only=True)
class LBFGS(Method):
    """The quasi-Newton method that finishes exact runs, alone from the start.

    Up to 200 variables it keeps a dense BFGS matrix, and above that it is L-BFGS (Liu and Nocedal,
    1989). A line search sets each step's length, so it takes no `lr`. It cannot work on a `fun`
    that proves noisy, so Adam then takes the steps.

    Parameters
    ----------
    weight_decay
        As for `SGD`.
    memory : int, default 10
        The pairs of a step and its change in the gradient that L-BFGS keeps.

    Examples
    --------
    >>> import fastopt
    >>> from scipy.optimize import rosen, rosen_der
    >>> fastopt.minimize(rosen, [-1.2, 1], jac=rosen_der, method="lbfgs").x.round(6)
    array([1., 1.])
    """

    memory: int = 10

    quasi_newton = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr is not None and (_has_rate(self.lr) or self.lr == 0):
            name = type(self).__name__.lower()
            raise ValueError(f"{name} takes no lr: a line search sets the length of each step")

    def rule(self) -> Rule:
        return Adam().rule()


@dataclass(frozen=True, kw_only=True)
class BFGS(LBFGS):
    """The same as `LBFGS`, but with a dense, self-scaled matrix for up to 10,000 variables.

    A step takes time and memory in the square of their number. On a small network, or any smooth
    function that limited memory crawls on, it gains many more digits from each evaluation.

    Parameters
    ----------
    weight_decay
        As for `SGD`.
    memory : int, default 10
        As for `LBFGS`, above 10,000 variables.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> from scipy.optimize import rosen, rosen_der
    >>> fastopt.minimize(rosen, np.full(300, 1.2), jac=rosen_der, method="bfgs").reason
    'converged'
    """

    most_dense = 10_000


NAMES = METHODS | {"lbfgs": LBFGS(), "l-bfgs-b": LBFGS(), "bfgs": BFGS()}


def configure(method: Any, given: Mapping[str, Any], table: Any) -> tuple[Method, Options]:
    """The method, with any hyper-parameters in `given`, and the checked options of `table`."""
    if isinstance(method, str):
        if method.lower() not in NAMES:
            raise ValueError(f"unknown method {method!r}. {suggest(method, NAMES)}")
        method = NAMES[method.lower()]
    elif not isinstance(method, Method):
        raise TypeError(f"method must be a name or an instance such as Adam(), not {method!r}")
    own = [field.name for field in fields(method)]
    options = checked(given, table, type(method).__name__, own)
    hyper = {name: value for name, value in options.items() if name in own}
    rest = {name: value for name, value in options.items() if name not in own}
    return replace(method, **hyper) if hyper else method, cast(Options, rest)
