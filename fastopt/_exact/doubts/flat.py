"""Where the Hessian is singular, only values of f along the flat directions can tell why.

| Along a line, both ways | x is |
|---|---|
| f falls | a saddle, or on a plateau: the run goes on from the lower point |
| f rises | a minimum, in a long valley or on a flat floor |
| f is level | a minimum, with a symmetry or an unused variable |
| f is level one way, and rises the other | running away, or on a plateau |
"""

import math

import numpy as np

from fastopt._exact.doubts.floor import Line, Valley, has_cancellation, rounding_at
from fastopt._exact.doubts.line_scan import SUDDEN, End, Side, scan, vertex
from fastopt._exact.doubts.site import Finding, Site
from fastopt._exact.verdict import Verdict
from fastopt._input.box import project
from fastopt._probes.protocol import Probing, value
from fastopt._types import Array
from fastopt._vectors import dot, peak, scatter

MOST_VALLEYS = 8  # each is far flatter than the last, so no more can be told from rounding
MOST_FLOORS = 200  # variables that are scanned one by one
FOLLOWED = 3e-3  # the stride over which f must stay level, for a symmetry
LEVEL = 1.5  # the stride that shows a symmetry in all of the directions that a mix has
UNROUNDED = 1e-22  # of the height: rounding leaves no slope that is so faint
SOFT = 100  # the most by which a direction may be softer than its variables, and still be trusted
CUBIC = 100  # a curvature within this factor of a difference's error may come of a cubic term
NEAR = 0.05  # of the extents: the longest stride that is still close to x
PARALLEL = 0.9  # the cosine above which a flat direction may be that of x itself
HIDDEN = 1e-3  # of f: the largest fall that rounding may hide along a valley
NEAR_ZERO = 1e-9  # of the level: f does not come to rest so near 0 unless that is its least
TAIL = 1e-7  # the share of the level below which a first rise from 0 is that of an asymptote
SYMMETRY = Finding(Verdict.CONVERGED, singular=True)


def explain(site: Site) -> Probing[Finding]:
    variables = yield from _explain_variables(site)
    if not variables.passes:
        return variables
    directions = yield from _explain_directions(site)
    return directions._replace(singular=variables.singular or directions.singular)


def explain_long_step(site: Site) -> Probing[Finding]:
    """A step that is long, but promises nothing, may lead down an asymptote."""
    if not site.fall <= site.negligible or not site.step.any():
        return Finding(Verdict.CONVERGED)
    line = Valley(site, None, site.step) if site.stiff is None else Line(site)
    return (yield from _judge(line, site.step))[0]


def find_tail(site: Site) -> Probing[Finding | None]:
    """A loss that vanishes as all of x grows, as with separable classes, has no minimum."""
    beyond = project(site.box, 2 * site.x)
    if site.has_vanished and (yield from value(beyond)) < site.f / 2:
        return Finding(_runaway(site), beyond)
    return None


def rests_at_zero(site: Site) -> Probing[bool]:
    """A loss that has vanished is least if it stays so as the flat part of x goes to 0 or past it.

    At an inflection it falls, and at the far end of a tail it rises.
    """
    way = np.where(site.dead | site.faint, np.sign(site.x) * site.extent, 0)
    way = way if way.any() else _part_of_x(site, site.flat)
    blind = site.differenced and site.dead[site.free].all()
    if blind or not (site.has_vanished and way.any()):
        return False
    for least in site.flat[:1]:  # its curvature may be negative
        if (yield from value(site.x + NEAR * least / peak(least / site.extent))) < 0:
            return False
    way = way / peak(way / site.extent)
    return -site.f <= (yield from value(site.x - way)) <= site.f + site.negligible


def _explain_variables(site: Site) -> Probing[Finding]:
    """The flat variables move together: in proportion, and then each down its own slope."""
    flat, line = site.dead | site.faint, Line(site)
    if not flat.any():
        return Finding(Verdict.CONVERGED)
    downhill = np.where(site.slope, -np.sign(site.slope), 1) * abs(scatter(flat.size, 0))
    downhill *= np.where(site.slope, 1, np.sign(scatter(flat.size, 0)))
    ways = [flat * site.x] * bool((flat * site.x).any())
    ways += [flat * site.extent * downhill] * int(flat.sum() > 1 or not ways)
    walled = False
    for way in ways:
        finding, sides = yield from _judge(line, way)
        if not finding.passes:
            return finding
        walled |= _has_wall(sides)
    # No variable is unused if it has a true slope, and nor are all: the scan has missed a well.
    effects = abs(site.slope * site.extent)[site.faint & (site.slope != 0)]
    used = (effects < UNROUNDED * site.height).any()
    used &= not (site.has_vanished or site.differenced)  # differences cannot see so faint a one
    if not walled and (used or (site.dead[site.free].all() and not site.f < site.f0)):
        return Finding(Verdict.PLATEAU)
    if 1 < flat.sum() <= MOST_FLOORS:  # one variable's walls, or its plateau, may hide another's
        for i in np.flatnonzero(flat if walled else site.faint).tolist():
            finding, sides = yield from _judge(line, np.eye(1, flat.size, i)[0])
            if not finding.passes:
                return finding
            if _has_wall(sides) != walled and not site.has_vanished:
                return Finding(Verdict.PLATEAU)
    return SYMMETRY


def _explain_directions(site: Site) -> Probing[Finding]:
    """A random mix of the flat directions has a slope or a curvature if any of them has.

    A valley joins the stiff directions, and the next mix is conjugate to it (Powell, 1964).
    """
    stiff, flat = site.stiff, site.flat
    variation = max(site.widths(site.extent) ** 2 * site.height, site.f0 - site.f)
    if site.differenced and len(flat) and variation < math.sqrt(site.precision) * abs(site.f):
        return Finding(Verdict.UNEXPLAINED)  # an offset has taken half of the digits of f
    if stiff is None and len(flat) and (yield from _ignores_length(site)):
        flat = site.x[None]
    if stiff is not None:
        soft = _may_be_flat(site, stiff)
        stiff, flat = stiff[~soft], np.vstack([flat, stiff[soft] / math.sqrt(SOFT)])
    for k in range(min(len(flat), MOST_VALLEYS)):
        way = np.einsum("i,ij->j", scatter(len(flat) - k, k), flat[k:])
        finding, sides = yield from _judge(Valley(site, stiff, way), way)
        if not finding.passes:
            return finding
        if k == 0 and len(flat) > 1 and not all(side.last.stride > LEVEL for side in sides):
            # Walls may hide a negative curvature in the mix, or that x itself is running away.
            for way in flat[0], _part_of_x(site, flat):
                finding, _ = yield from _judge(Valley(site, stiff, way), way)
                if not finding.passes:
                    return finding
        if {side.end for side in sides} != {End.ROSE}:
            return Finding(Verdict.UNEXPLAINED) if has_cancellation(site) else SYMMETRY
        hidden = max(rounding_at(site, side.last.offset) for side in sides)
        if has_cancellation(site) and hidden > HIDDEN * abs(site.f) + site.negligible:
            return Finding(Verdict.UNEXPLAINED)
        if stiff is not None:
            one, other = (side.last for side in sides)
            bend = (one.change / one.stride + other.change / other.stride) / (
                one.stride + other.stride
            )
            chord = (one.offset - other.offset) / (one.stride + other.stride)
            stiff = np.vstack([stiff, chord / math.sqrt(2 * bend)])
    unscanned = stiff is None or len(flat) > MOST_VALLEYS
    if unscanned and site.widths(site.x) ** 2 * site.precision > 1:
        # Too much is left to rounding, if it is along a flat direction that x has gone so far.
        beyond = project(site.box, site.x * (1 + 30 / site.widths(site.x)))
        if not (yield from value(beyond)) - site.f > 1e-2 * site.height:
            return Finding(Verdict.UNEXPLAINED)
    return Finding(Verdict.CONVERGED)


def _may_be_flat(site: Site, stiff: Array) -> Array:
    """The stiff directions whose measured curvature may be only an error."""
    soft = np.zeros(len(stiff), bool)
    if has_cancellation(site):  # differences have few digits left
        soft |= np.einsum("ij,ij,j->i", stiff, stiff, site.stiffness) > SOFT
    if len(site.flat) and not site.differenced:  # x may be at an inflection
        inverse_curvature = np.sum((stiff / site.extent) ** 2, axis=1) * site.level
        soft |= CUBIC * math.sqrt(site.accuracy) * inverse_curvature > 1
    return soft


def _ignores_length(site: Site) -> Probing[bool]:
    """Whether the flat direction is x's own, as for a wave function, and so is known exactly."""
    if not site.widths(_part_of_x(site, site.flat)) > PARALLEL * site.widths(site.x):
        return False
    return abs((yield from value(site.x * (1 - FOLLOWED))) - site.f) <= Line(site).band()


def _has_wall(sides: tuple[Side, ...]) -> bool:
    return any(side.end is End.ROSE for side in sides)


def _part_of_x(site: Site, rows: Array) -> Array:
    """The projection of x on these directions, with each variable weighed by its curvature."""
    if not len(rows):
        return 0 * site.x
    weights = np.einsum("ij,j->i", rows, site.stiffness * site.x)
    squares = np.einsum("ij,ij,j->i", rows, rows, site.stiffness)
    part: Array = np.einsum("i,ij->j", weights / (squares + (squares == 0)), rows)
    return part


def _judge(line: Line, way: Array) -> Probing[tuple[Finding, tuple[Side, ...]]]:
    """The table above, and what was found away from 0 and towards it."""
    site = line.site
    if not way.any():
        return Finding(Verdict.CONVERGED), ()
    way = way / math.copysign(peak(way / site.extent), dot(way / site.extent, site.x / site.extent))
    left = Verdict.SADDLE if line.has_walls else Verdict.PLATEAU
    sides: list[Side] = []
    for sign in 1, -1:
        side = yield from scan(line, sign * way)
        lowest = side.lowest
        if lowest.stride and (side.end is End.ROSE or -lowest.change > site.negligible):
            # A large fall far across a plateau is often a degenerate fit, so the run ends here.
            distant = side.first.stride > NEAR and -lowest.change > SUDDEN * site.level
            if distant and not line.has_walls:
                return Finding(Verdict.PLATEAU), ()
            return Finding(left, site.x + lowest.offset), ()
        sides.append(side)
        if line.has_walls and side.last.stride and side.end is End.OPEN:
            way = side.last.offset / peak(side.last.offset / site.extent)
    outward, inward = sides
    if outward.end is inward.end is End.ROSE:
        opposite = inward.last._replace(stride=-inward.last.stride)
        if lower := (yield from vertex(line, outward.last, opposite)):
            return Finding(left, site.x + lower.offset), ()
    return Finding(_verdict(line, way, outward, inward)), (outward, inward)


def _verdict(line: Line, way: Array, outward: Side, inward: Side) -> Verdict:
    """Where f falls on neither side."""
    site, ends = line.site, {outward.end, inward.end}
    if site.differenced and (outward.jumps or inward.jumps) and not line.has_walls:
        return Verdict.CONVERGED if site.has_vanished else Verdict.STEPS
    if End.ROSE not in ends:
        followed = all(
            side.last.stride >= FOLLOWED or side.end is End.BOUND for side in (outward, inward)
        )
        at_zero = 0 <= site.f <= NEAR_ZERO * site.level < site.f0
        return Verdict.CONVERGED if followed or at_zero else Verdict.UNEXPLAINED
    if len(ends) == 1:
        return Verdict.CONVERGED
    risen = inward if inward.end is End.ROSE else outward
    if site.has_vanished:  # a hinge comes down to exactly 0, and a tail only underflows
        first = risen.first
        late = risen.origin and first.stride > 0.75 * risen.origin
        is_tail = End.OPEN in ends and (late or first.change <= TAIL * site.level)
        return _runaway(site) if is_tail else Verdict.CONVERGED
    if End.OPEN not in ends or (line.has_walls and risen.last.stride > risen.origin * 0.9999 > 0):
        return Verdict.CONVERGED
    return _runaway(site) if risen is inward and not site.dead[way != 0].all() else Verdict.PLATEAU


def _runaway(site: Site) -> Verdict:
    """Inside a finite box there is no such thing."""
    return Verdict.PLATEAU if site.box and np.isfinite(site.box).all() else Verdict.RUNAWAY
