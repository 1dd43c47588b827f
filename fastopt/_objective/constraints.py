"""The values and the Jacobian of the constraints, as rows over the flat x."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.arrays import as_numbers
from fastopt._input.box import Box, inward, project, room
from fastopt._input.constraints import Constraint
from fastopt._input.jacobians import as_jacobian
from fastopt._input.layout import Layout
from fastopt._input.options import LIBRARIES
from fastopt._objective import libraries
from fastopt._objective.errstate import honouring
from fastopt._objective.feeds import Feed
from fastopt._types import Array
from fastopt._vectors import magnitudes, peak, scatter

Matrix = Any  # dense, or CSR
ROUNDINGS = 300  # of an affine function's terms, for each root of a variable, are no bend
STRIDE = 0.1  # of the variables' sizes, over which a function is tested for being affine


class Block:
    """One constraint's rows. This kind is linear."""

    is_differenced, is_linear = False, True

    def __init__(self, given: Constraint, layout: Layout, box: Box | None) -> None:
        self.given, self.layout, self.box = given, layout, box
        self.count: int | None = None

    def values(self, x: Array) -> Array:
        name, found = self.given.name, self._values(x)
        if self.count not in (None, found.size):
            raise ValueError(f"{name} gave {self.count} values at first, and then {found.size}")
        self.count = found.size
        return found

    def open(self, x: Array) -> Array:
        """The first values."""
        return self.values(x)

    def _values(self, x: Array) -> Array:
        return np.asarray(self.given.jac @ x)

    def jacobian(self, x: Array, values: Array, units: Array, central: bool) -> Matrix:
        return self.given.jac

    def pull(self, x: Array, values: Array, units: Array, central: bool, weights: Array) -> Array:
        """The weighted sum of the rows' gradients."""
        return np.asarray(weights @ self.jacobian(x, values, units, central))


class Given(Block):
    """A function that comes with its Jacobian."""

    is_linear = False

    def __init__(self, given: Constraint, layout: Layout, box: Box | None) -> None:
        super().__init__(given, layout, box)
        self.fun = honouring(given.fun)

    def _values(self, x: Array) -> Array:
        name = f"the value of {self.given.name}"
        found = as_numbers(self.fun(self._form(x), *self.given.args), name)
        if found.dtype.kind == "c":
            raise TypeError(f"{name} must be real; constrain its two parts")
        return found.astype(float).ravel()

    def _form(self, x: Array) -> Any:
        return self.layout.unflatten(x.astype(self.layout.dtype))

    def jacobian(self, x: Array, values: Array, units: Array, central: bool) -> Matrix:
        found = self.given.jac(self._form(x), *self.given.args)
        return as_jacobian(found, values.size, self.layout, f"the jac of {self.given.name}")


class Differenced(Given):
    """One that is affine around the start keeps that Jacobian, wherever it gives the values."""

    is_differenced = True
    affine: tuple[Array, Array, Array] | None = None  # the start, its values and its Jacobian

    def open(self, x: Array) -> Array:
        values, sizes = self.values(x), magnitudes(x, peak(x))
        way = inward(self.box, x, STRIDE * sizes * scatter(x.size, 0))
        ends = [self._rounded(x + share * way) for share in (0.5, 1)]
        middle, far = (forgiving(self, end) for end in ends)
        if (abs(values - 2 * middle + far) <= 1e-4 * (abs(far - values))).all():
            self.affine = x, values, self._differences(x, values, STRIDE * sizes, False)
            if not (self._is_affine_at(ends[0], middle) and self._is_affine_at(ends[1], far)):
                self.affine = None
        return values

    def _rounded(self, x: Array) -> Array:
        return project(self.box, x).astype(self.layout.dtype).astype(float)

    def _is_affine_at(self, x: Array, values: Array) -> bool:
        if not self.affine:
            return False
        start, first, J = self.affine
        terms = abs(J) @ (abs(x) + abs(start)) + abs(first)
        error = abs(values - first - J @ (x - start))
        return bool((error <= ROUNDINGS * self.layout.precision * math.sqrt(x.size) * terms).all())

    def jacobian(self, x: Array, values: Array, units: Array, central: bool) -> Matrix:
        if self.affine and self._is_affine_at(x, values):
            return self.affine[2]
        return self._differences(
            x, values, math.pow(self.layout.precision, 1 / (2 + central)) * units, central
        )

    def _differences(self, x: Array, values: Array, lengths: Array, central: bool) -> Array:
        lengths = inward(self.box, x, np.maximum(lengths, 4 * self.layout.precision * abs(x)))
        has_room = room(self.box, x) >= abs(lengths)
        columns = np.zeros((x.size, values.size))
        for j in np.flatnonzero(lengths).tolist():
            a, ahead = self._slope(x, values, j, lengths[j])
            if not np.isfinite(ahead).all() and has_room[j]:  # the edge of its domain
                a, ahead = self._slope(x, values, j, -lengths[j])
            columns[j] = ahead
            if central:  # the slope at x of the parabola through three points
                b, other = self._slope(x, values, j, -a if has_room[j] else a / 2)
                parabola = (a * other - b * ahead) / (a - b)
                columns[j] = np.where(np.isfinite(parabola), parabola, ahead)
        return columns.T

    def _slope(self, x: Array, values: Array, j: int, length: float) -> tuple[float, Array]:
        point = x.astype(self.layout.dtype)
        point[j] += length
        if self.box:
            point[j] = min(max(point[j], self.box.lower[j]), self.box.upper[j])
        length = point[j] - x[j]
        return length, (forgiving(self, point) - values) / length


def forgiving(block: Block, x: Array) -> Array:
    """The values at a trial point, where an error of arithmetic counts as NaN."""
    try:
        found = block._values(x)
    except (ValueError, ArithmeticError):
        return np.full(block.count or 0, np.nan)
    return found if found.size == block.count else block.values(x)


class Derived(Given):
    """A function in JAX, PyTorch or autograd, which gives one weighted sum of the rows a call."""

    def __init__(self, given: Constraint, layout: Layout, box: Box | None, library: str) -> None:
        super().__init__(given, layout, box)
        fun, bridge = self.fun, libraries.bridge_to(library)
        stacked = bridge.stacked

        def weighted(x: Any, weights: Any, *args: Any) -> Any:
            return (stacked(fun(x, *args)) * weights).sum()

        feed = Feed()
        feed.varies = True
        self.bridge = bridge(weighted, layout, feed, given.args, box)
        self.bridge.narrowing = None  # the weights are no data
        self.plain = libraries.in_arrays_of(
            library, lambda x: stacked(fun(x, *self.bridge.constants))
        )
        self.fun = lambda x, *args: self.plain(
            layout.unflatten(self.bridge.inside(layout.flatten(x, "x")))
        )

    def jacobian(self, x: Array, values: Array, units: Array, central: bool) -> Matrix:
        rows = (np.eye(1, values.size, k)[0] for k in range(values.size))
        return np.array([self.pull(x, values, units, central, row) for row in rows])

    def pull(self, x: Array, values: Array, units: Array, central: bool, weights: Array) -> Array:
        return self.bridge(x.astype(self.layout.dtype), weights)[1].astype(float)


class Constraints:
    """All of them, end to end. `lower` and `upper` are known once they have been evaluated."""

    def __init__(
        self, given: list[Constraint], layout: Layout, box: Box | None, library: str | None
    ) -> None:
        self.blocks = [_block(each, layout, box, library) for each in given]
        self.are_linear = all(block.is_linear for block in self.blocks)
        self.are_differenced = any(block.is_differenced for block in self.blocks)

    def open(self, x: Array) -> Array:
        """The first values, which show how many there are."""
        values = [block.open(x) for block in self.blocks]
        ends = np.cumsum([0, *map(len, values)]).tolist()
        self.places = list(map(slice, ends, ends[1:]))
        limits = [_limits(b.given, len(v)) for b, v in zip(self.blocks, values, strict=True)]
        self.lower, self.upper = np.hstack(limits)
        self.are_equalities = self.lower == self.upper
        return np.concatenate(values)

    def values(self, x: Array) -> Array:
        """At a trial point."""
        return np.concatenate([forgiving(block, x) for block in self.blocks])

    def nearest(self, values: Array) -> Array:
        """The nearest values that are within the limits."""
        return values.clip(self.lower, self.upper)

    def violations(self, values: Array) -> Array:
        violations: Array = abs(values - self.nearest(values))
        return violations

    def jacobian(self, x: Array, values: Array, units: Array, central: bool) -> Matrix:
        """`units` are the variables' scales, for differences."""
        pairs = zip(self.blocks, self.places, strict=True)
        parts = [b.jacobian(x, values[p], units, central) for b, p in pairs if b.count]
        if any(map(sparse.issparse, parts)):
            return sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
        return np.vstack(parts) if parts else np.zeros((0, x.size))

    def pull(self, x: Array, values: Array, units: Array, central: bool, weights: Array) -> Array:
        """The weighted sum of the rows' gradients."""
        total = np.zeros(x.size)
        for block, place in zip(self.blocks, self.places, strict=True):
            if weights[place].any():
                total += block.pull(x, values[place], units, central, weights[place])
        return total

    def name(self, row: int) -> str:
        block, place = next(
            p for p in zip(self.blocks, self.places, strict=True) if row < p[1].stop
        )
        return block.given.name + f" (its entry {row - place.start})" * (block.count != 1)

    def as_slsqp(self, multipliers: Array) -> Array:
        """For f − Σ multipliers·values. SLSQP has the equalities first, and then a positive one for
        each finite limit of the rest. Those that share a constraint with equalities come last.
        """
        equal, unequal, mixed = [np.zeros(0)], list[Array](), list[Array]()
        for place in self.places:
            found, lower, upper = multipliers[place], self.lower[place], self.upper[place]
            equal.append(found[lower == upper])
            below, above = (np.isfinite(side) & (lower < upper) for side in (lower, upper))
            sides = np.concatenate([found[below], -found[above]]).clip(0)
            (mixed if equal[-1].size else unequal).append(sides)
        return np.concatenate([*equal, *unequal, *mixed])


def _block(given: Constraint, layout: Layout, box: Box | None, library: str | None) -> Block:
    if given.fun is None:
        return Block(given, layout, box)
    if callable(given.jac):
        return Given(given, layout, box)
    if library := given.jac if given.jac in LIBRARIES else library:
        return Derived(given, layout, box, library)
    return Differenced(given, layout, box)


def _limits(given: Constraint, count: int) -> Array:
    for side in given.lower, given.upper:
        if side.size not in (1, count):
            raise ValueError(f"{given.name} has {count} values, but {side.size} limits")
    lower, upper = (np.broadcast_to(side.ravel(), count) for side in (given.lower, given.upper))
    if not (has := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        k = has.argmin()
        raise ValueError(f"the limits of {given.name} leave no room: ({lower[k]}, {upper[k]})")
    return np.array([lower, upper])
