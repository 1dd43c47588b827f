"""Walks away from x in lengthening strides, until f rises or the way ends."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastopt._exact.doubts.floor import Line, Sample
from fastopt._input.box import farthest
from fastopt._probes.protocol import Probing
from fastopt._types import Array
from fastopt._vectors import dot, peak

OUTWARDS = 1, 3, 30, 1e3, 1e6, 1e9, 1e12, 1e24, 1e36, 1e60, 1e100, 1e150  # in extents
TOWARDS_ZERO = 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.9999, 1  # shares of the way there
SUDDEN = 1e-3  # of the level: a first rise above this may have stepped over a well
HALVINGS = 12


class End(Enum):
    ROSE = auto()
    OPEN = auto()  # f did not rise, as far as there is to go
    BOUND = auto()
    LOST = auto()  # `fun` failed, or the floor could not be followed


class Side(NamedTuple):
    """What lies on one side of x. A sample with a stride of 0 stands for none."""

    end: End
    last: Sample  # where f rose, or else the farthest
    lowest: Sample
    first: Sample  # at which f was not exactly that of x
    origin: float  # 1 if that stride passes nearest to 0, or 0 if that is not ahead
    jumps: bool = False  # whether the rise is a discontinuity


def scan(line: Line, way: Array) -> Probing[Side]:
    """`way` moves no variable by more than its extent. Each stride continues the last chord."""
    site = line.site
    past = dot(way / site.extent, site.x / site.extent) / dot(way / site.extent, way / site.extent)
    unit = abs(past) if abs(past) > 1e-2 else 1.0  # how far x is from 0 along this line, if at all
    way, origin = unit * way, float(past < -1e-2)
    last = lowest = first = Sample(0.0, 0 * way, 0.0, 0.0)
    chord, end = way, End.OPEN
    for stride in _strides(line, way, origin):
        room = farthest(site.box, site.x, chord) if line.has_walls else math.inf
        if room <= last.stride * (1 + 1e-6):
            end = End.BOUND
            break
        stride = min(stride, room)
        sample = yield from line.sample(stride, stride * chord)
        if sample is None or np.array_equal(sample.offset, last.offset):
            if sample is None or last.stride:
                end = End.BOUND if sample else End.LOST
                break
            continue
        first = sample if sample.change and not first.stride else first
        if sample.change > lowest.change + sample.band:
            return (yield from _close_in(line, Side(End.ROSE, sample, lowest, first, origin), last))
        lowest = sample if sample.change < lowest.change - sample.band else lowest
        last, chord = sample, sample.offset / stride if line.has_walls else way
        if not sample.band <= line.band() + max(SUDDEN * site.level, -lowest.change):
            end = End.OPEN if stride >= 1 + origin else End.LOST
            break
    return Side(
        End.BOUND if end is End.OPEN and not last.stride else end, last, lowest, first, origin
    )


def vertex(line: Line, one: Sample, other: Sample) -> Probing[Sample | None]:
    """The floor at the vertex of the parabola through x and two samples, if f is lower there."""
    near, far = one.change / one.stride, other.change / other.stride
    bend = (far - near) / (other.stride - one.stride)
    slope = near - bend * one.stride
    if not (bend > 0 and slope * slope / (4 * bend) > line.band()):
        return None
    stride = -slope / (2 * bend)
    nearer = min(one, other, key=lambda sample: abs(sample.stride - stride))
    sample = yield from line.sample(stride, stride / nearer.stride * nearer.offset)
    return sample if sample and sample.change < -sample.band else None


def _strides(line: Line, way: Array, origin: float) -> list[float]:
    """From well within the narrowest valley, and closely spaced on the way to 0."""
    site = line.site
    width = math.sqrt(site.level / site.height) / (site.widths(way) or math.nan)
    strides = [1e-3 * width if 0 < width < 1 else 1e-3]
    while 30 * strides[-1] < 0.1:
        strides.append(30 * strides[-1])
    if origin:  # a valley that ends in 0, as where f ignores the length of x, has no floor there
        strides += TOWARDS_ZERO[: -1 if line.has_walls else None]
    else:
        strides.append(0.3)
    most = float(np.finfo(np.float32 if site.precision > 1e-10 else float).max) / peak(way)
    return strides + [origin + stride for stride in OUTWARDS if stride < most]


def _close_in(line: Line, side: Side, before: Sample) -> Probing[Side]:
    """Find the lowest point of a fall, or look for one on the way to a sudden rise."""
    risen = side.last
    if side.lowest.stride:
        sample = yield from vertex(line, side.lowest, risen)
        return (
            side._replace(lowest=sample) if sample and sample.change < side.lowest.change else side
        )
    jumps = False
    for _ in range(HALVINGS):
        if risen.change <= max(SUDDEN * line.site.level, 2 * risen.band):
            return side._replace(last=risen)
        wide = risen.stride > 4 * before.stride > 0
        stride = (
            math.sqrt(risen.stride * before.stride) if wide else (risen.stride + before.stride) / 2
        )
        sample = yield from line.sample(stride, stride / risen.stride * risen.offset)
        if sample is None:
            break
        if sample.change < -sample.band:
            return side._replace(lowest=sample)
        if sample.change > sample.band:
            jumps, risen = sample.change == risen.change, sample
        else:
            before = sample
    return side._replace(last=risen, jumps=jumps)
