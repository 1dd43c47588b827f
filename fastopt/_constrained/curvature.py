"""The Hessian of the Lagrangian, measured along the constraints that are active."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastopt._constrained.steps import ConstrainedSteps, Point
from fastopt._input.box import room
from fastopt._types import Array

FLAT = 10  # an eigenvalue within this factor of its error may be 0
DEPENDENT = 1e-7  # the least singular value of independent rows of length 1


class Curvature(NamedTuple):
    """Rising `values` along the rows of `ways`, which are orthonormal in the variables' units.

    One that is smaller than `floor` cannot be told from 0.
    """

    ways: Array
    values: Array
    floor: float

    @property
    def inverse(self) -> Array | None:
        inverse: Array = (self.ways.T / self.values) @ self.ways
        return inverse if (self.values > self.floor).all() else None

    def within(self, model: Array, least: float) -> Array:
        """A model of the whole Hessian, with these curvatures' sizes, or the `least`."""
        bent = self.ways @ model
        coordinates = np.linalg.lstsq(bent @ self.ways.T, bent)[0]
        rest = np.eye(len(model)) - self.ways.T @ coordinates
        sizes = np.maximum(abs(self.values), self.floor or least)
        model = rest.T @ model @ rest + (coordinates.T * sizes) @ coordinates
        return np.asarray((model + model.T) / 2)


def tangents(active: Array, free: Array, units: Array) -> Array:
    """Rows that span the moves of the `free` variables which change no `active` row."""
    norms = np.linalg.norm(rows := (active * units)[:, free], axis=1)
    rows = rows[norms > 0] / norms[norms > 0, None]
    _, values, vectors = linalg.svd(rows) if rows.size else (0, np.zeros(0), np.eye(free.sum()))
    ways = np.zeros((len(vectors) - np.count_nonzero(values > DEPENDENT), len(units)))
    ways[:, free] = vectors[len(vectors) - len(ways) :] * units[free]
    return ways


def measure(
    steps: ConstrainedSteps, multipliers: Array, J: Array, free: Array, units: Array
) -> Curvature | None:
    """By forward differences of the Lagrangian's gradient. None if that is not finite."""
    here, box, constraints, given = steps.here, steps.box, steps.constraints, steps.problem.hessian
    active = (multipliers != 0) | constraints.are_equalities
    ways, share = tangents(J[active], free & steps.moves, units), math.sqrt(steps.accuracy)
    if not len(ways):
        return Curvature(ways, np.zeros(0), 0.0)

    def slope(point: Point) -> Array:
        pull = constraints.pull(point.x, point.values, units, steps.central, multipliers)
        return steps.slope(point) - pull

    def at(x: Array) -> Point:
        x = steps.placed(x)
        if not given:
            return steps.evaluate(x, units)
        return Point(x, here.f, here.g + given.product(here.x, x - here.x), constraints.values(x))

    reach, base = share * abs(ways).max(axis=0), here
    if box and (room(box, here.x) < reach).any():
        base = at(here.x.clip(box.lower + reach, box.upper - reach))
    origin = slope(base)
    matrix = np.array([slope(at(base.x + share * way)) - origin for way in ways]) @ ways.T / share
    if not np.isfinite(matrix).all():
        return None
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    size = abs(values).max() + np.linalg.norm((here.g * units)[reach > 0])
    size += steps.objective.differenced * abs(here.f)
    return Curvature(vectors.T @ ways, values, FLAT * share * size + abs(matrix - matrix.T).max())
