"""`Optimizer`: a method's step, in place, for the user's own loop."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from copy import deepcopy
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Final, Literal, Unpack

import numpy as np
from numpy.lib.array_utils import byte_bounds
from scipy.optimize import Bounds

from fastopt import schedules
from fastopt._input import checks
from fastopt._input.arrays import as_gradient
from fastopt._input.bounds import read_bounds
from fastopt._input.box import Box
from fastopt._input.form import Form
from fastopt._input.layout import Leaf, describe
from fastopt._input.options import Nested, OptimizerOptions
from fastopt._input.rows import Rows
from fastopt._methods import SGD, Method, RAdam, configure
from fastopt._state import State, check_identity, plain
from fastopt._state.parts import Versioned
from fastopt._step.inplace import InPlace, is_direct
from fastopt._step.leaves import identify, read_rates, with_options
from fastopt._step.parameters import Parameters
from fastopt._step.rate import GradientRate
from fastopt._step.regulariser import Regulariser
from fastopt._types import Array, Tree

AUTO: Final = "auto"
PLAIN = np.ndarray, dict, list, tuple


def _is_auto(lr: Any) -> bool:
    return isinstance(lr, str) and lr == AUTO


def _collected(arrays: Tree) -> Tree:
    """An iterator, as from a PyTorch module, as a list; or as a dict if its items have names."""
    if not isinstance(arrays, Iterator | ValuesView):
        return arrays
    items = list(arrays)
    is_named = all(isinstance(item, tuple) and isinstance(item[0], str) for item in items)
    return dict(items) if is_named else items


def _writable(value: Any, name: str) -> Array:
    if hasattr(value, "requires_grad"):  # PyTorch
        try:
            value = value.detach().numpy()
        except (TypeError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be updated in place: {error}") from None
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array or a tensor, not {type(value)}")
    if value.dtype.char not in "fdFD":
        raise TypeError(f"{name} is {value.dtype}; it must be float32, float64 or complex")
    if not value.flags.writeable:
        raise ValueError(f"{name} is read-only, so it cannot be updated in place")
    if value.size and any(n > 1 and not s for n, s in zip(value.shape, value.strides, strict=True)):
        raise ValueError(f"{name} is a broadcast view: its entries share memory")
    return np.asarray(value).view()


def _extents(arrays: list[Array], leaves: list[Leaf]) -> Array:
    """The disjoint address ranges that hold the arrays, which must share no entry."""
    ranges: list[list[int]] = []
    neighbours: list[int] = []
    for (low, high), k in sorted((byte_bounds(a), k) for k, a in enumerate(arrays) if a.size):
        if not ranges or low >= ranges[-1][1]:
            ranges.append([low, high])
            neighbours = []
        for j in neighbours:
            if np.shares_memory(arrays[j], arrays[k]):
                raise ValueError(
                    f"params{leaves[j].path} and params{leaves[k].path} share memory; "
                    "the same array given twice would be stepped twice"
                )
        neighbours.append(k)
        ranges[-1][1] = max(ranges[-1][1], high)
    return np.array(ranges, np.uintp).reshape(-1, 2)


def _laid_out(leaf: Leaf, array: Array, box: Box | None) -> Leaf:
    """The leaf with the order of its array's memory, and with a flat `box` in that order."""
    leaf = leaf._replace(order="F" if is_direct(array) and array.flags.fnc else "C")
    sides = [side.view(leaf.dtype).reshape(leaf.shape) for side in box or ()]
    return leaf._replace(box=box and Box(*(np.asarray(side, order=leaf.order) for side in sides)))


def _conform(leaf: Leaf, gradient: Any, whole: bool) -> tuple[Array | None, Array]:
    name = f"the gradient{leaf.path}"
    if isinstance(gradient, Rows):
        rows, values = gradient.summed(leaf.shape, leaf.dtype, name)
        if not whole:
            return rows, values
        gradient = np.zeros(leaf.shape, leaf.dtype)
        gradient[rows] = values
    return None, as_gradient(gradient, leaf.shape, leaf.dtype, name)


class Optimizer:
    """Updates your arrays in place, one step at a time.

    Parameters
    ----------
    params : array, or dict, list, tuple or dataclass of arrays
        Writable float32, float64 or complex arrays, in any memory layout; or PyTorch's tensors on
        the CPU, such as ``model.parameters()``.
    method : str or Method, default "adam"
        As in `minimize`. Its options (`lr`, `betas`, ...) may be keywords here. An `lr` left
        out is the method's published default. With ``lr="auto"`` the rate is found from the
        gradients; it does best under a decaying `schedule`.
    schedule : str or callable, optional
        A factor on `lr`: any of `fastopt.schedules` but ``plateau``.
    maxiter : int, optional
        The length of a ``"linear"`` or ``"cosine"`` schedule. It stops nothing.
    bounds, clip_norm, l1, threads
        As in `minimize`, but a start outside the bounds is clipped only when it is stepped.
    state : State, optional
        Another optimizer's `state`, to continue from. It does not hold the parameters. Its rate
        goes on, unless `lr` is a new one.
    check_finite : bool, default True
        Whether to refuse a gradient that is not finite, or would overflow the state. It
        costs one more read of the gradient.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> w = np.zeros(2)
    >>> opt = fastopt.Optimizer(w, "adam", lr=0.1)
    >>> for _ in range(300):
    ...     opt.step(2 * (w - [1, 2]))
    >>> w.round(3)
    array([1., 2.])
    """

    def __init__(
        self, params: Tree, method: str | Method = "adam", **options: Unpack[OptimizerOptions]
    ) -> None:
        automatic = _is_auto(options.get("lr"))
        given = {**options, "lr": None} if automatic else options
        self._method, clean = configure(method, given, OptimizerOptions)
        if self._method.quasi_newton:
            raise ValueError("lbfgs needs the loss for its line search; use minimize")
        self._options = {
            name: value for name, value in clean.items() if name not in ("state", "bounds")
        }
        params = _collected(params)
        self._form = form = Form(params, in_place=True)
        values = zip(form.leaves(params, "params"), form.paths(), strict=True)
        arrays = [_writable(value, f"params{path}") for value, path in values]
        if not arrays:
            raise ValueError("params holds no array")
        self._params = list(form.leaves(params, "params"))
        self._tensors = [(a, a.data_ptr()) for a in self._params if hasattr(a, "data_ptr")]
        leaves = describe(form, arrays)
        extents = _extents(arrays, leaves)

        self._lr: Any = self._method.published_lr if self._method.lr is None else self._method.lr
        rates = read_rates(form, self._lr)
        bounds = options.get("bounds")
        boxes = [None] * len(leaves) if bounds is None else read_bounds(bounds, form, leaves)
        leaves = with_options(leaves, form, rates, self._method.weight_decay, clean.get("l1", 0.0))
        leaves = list(map(_laid_out, leaves, arrays, boxes))
        parameters = Parameters(leaves, None, clean.get("threads"))
        clip_norm = clean.get("clip_norm", math.inf)
        regulariser = Regulariser(parameters, self._method.decoupled)
        self._direction = self._method._direction(regulariser, clip_norm)
        self._identity = {"owner": "Optimizer", **identify(self._method, clip_norm, leaves, leaves)}
        self._first_lr: Any = rates
        whole = list(map(self._method._couples, leaves))
        self._in_place = InPlace(
            self._direction,
            arrays,
            extents,
            lambda k, gradient: _conform(leaves[k], gradient, whole[k]),
            options.get("check_finite") is None or bool(options["check_finite"]),
        )
        self._step = self._in_place.step
        self._length = clean.get("maxiter")
        self._factor = self._read_schedule(clean.get("schedule"), self._length)
        if automatic:
            self.lr = AUTO
            self._first_lr = AUTO
        elif None in rates:
            self.lr = self._lr
        if "state" in clean:
            self._load(clean["state"], automatic or self._method.lr is not None)

    def step(self, grads: Tree = ...) -> None:
        """Take one step.

        Parameters
        ----------
        grads : same form as `params`, optional
            The gradients, which are never written to. Any of them may be `Rows`, or None to leave
            that array and its state as they are. For tensors, the default is each one's ``grad``.

        Raises
        ------
        FloatingPointError
            With `check_finite`, for a gradient that would spoil the state. Nothing is changed.
        """
        for tensor, address in self._tensors:
            if tensor.data_ptr() != address:
                raise RuntimeError(
                    "a tensor in params has new memory; make the Optimizer after that"
                )
        factor = self._factor(self._direction.t) if self._factor else 1.0
        self._step(
            self._form.leaves(grads, "the gradient")
            if type(grads) in PLAIN
            else self._gradients(grads),
            factor,
        )

    def _gradients(self, grads: Tree) -> Sequence[Any]:
        if grads is not ...:
            return self._form.leaves(_collected(grads), "the gradient")
        if not all(hasattr(array, "grad") for array in self._params):
            raise TypeError("step needs grads, unless the parameters are PyTorch's tensors")
        return [tensor.grad for tensor in self._params]

    @property
    def params(self) -> Tree:
        """The arrays that `step` updates, in the form in which they were given."""
        return self._form.build(iter(self._params))

    @property
    def lr(self) -> Nested:
        """The learning rate, before any schedule. Assign a number, a whole dict by key or "auto".

        An automatic rate shows as that of the next step, and as 0 before the first. "auto" starts
        a new search.
        """
        if control := self._in_place.control:
            return control.distance.rate
        lr: Nested = deepcopy(self._lr)  # a change to it would reach no step
        return MappingProxyType(lr) if isinstance(lr, Mapping) else lr

    @lr.setter
    def lr(self, value: Nested | Literal["auto"]) -> None:
        lr = AUTO if _is_auto(value) else checks.by_key("lr", value)
        rates = read_rates(self._form, None if lr is AUTO else lr)
        if None in rates:
            proportional = isinstance(self._method, SGD)
            trials = proportional or isinstance(self._method, RAdam)  # it begins as SGD
            control = GradientRate(self._direction, self._length, proportional, trials)
            self._in_place.set_lr([float(rate is None) for rate in rates], control)
        else:
            self._in_place.set_lr(rates)
        self._lr = lr

    @property
    def state(self) -> State:
        """A snapshot of the moments, the step count and the learning rate."""
        parts, automatic = self._in_place.snapshot(), self._automatic_parts()
        parts["lr"] = {"first": self._first_lr, "now": self._lr}
        versions = {name: part.version for name, part in automatic.items()}
        return State(plain(self._identity), parts, versions)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name.startswith("_") or type(self) is not Optimizer or name == "lr"):
            raise AttributeError(f"an Optimizer's {name} cannot be set; only its lr can")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Optimizer {self._method!r} after {self._direction.t} steps>"

    def __getstate__(self) -> Any:
        boxes = [leaf.box for leaf in self._direction.parameters.leaves if leaf.box]
        sides = [np.concatenate([a.real for a in side], None) for side in zip(*boxes, strict=True)]
        bounds = Bounds(*sides) if sides else None
        options = {**self._options, "bounds": bounds, "state": self.state}
        return self.params, self._method, options | ({"lr": AUTO} if self._first_lr == AUTO else {})

    def __setstate__(self, saved: Any) -> None:
        params, method, options = saved
        Optimizer.__init__(self, params, method, **options)

    def _automatic_parts(self) -> dict[str, Versioned]:
        control = self._in_place.control
        return {"rate": control, "distance": control.distance} if control else {}

    def _load(self, state: State, has_lr: bool) -> None:
        check_identity(state, self._identity)
        self._direction.load(state.parts["update"])
        first, now = state.parts["lr"]["first"], state.parts["lr"]["now"]
        # The call that began the run repeats its first rate, and does not ask to go back to it.
        if not has_lr or self._first_lr == first:
            self._first_lr, self.lr = first, now
            parts = self._automatic_parts()
            if all(state.versions.get(name) == part.version for name, part in parts.items()):
                for name, part in parts.items():
                    part.load(state.parts[name])

    @staticmethod
    def _read_schedule(option: Any, length: int | None) -> Callable[[int], float] | None:
        schedule = schedules._read("constant" if option is None else option)
        if not isinstance(schedule, schedules.Schedule):
            return schedule
        if isinstance(schedule, schedules.plateau):
            raise ValueError("the plateau schedule needs a loss; use minimize, or assign opt.lr")
        if schedule.needs_length and not length:
            raise ValueError(f"the {type(schedule).__name__} schedule needs maxiter as its length")
        if schedule == schedules.constant():
            return None
        ahead = lru_cache(1)(
            lambda k: schedule.factors(256 * k, 256 * (k + 1), length or 1).tolist()
        )
        return lambda t: ahead(t // 256)[t % 256]
