"""Is f noisier than was thought, or is the gradient not its own?"""

import numpy as np

from fastopt._exact.doubts.site import Site
from fastopt._objective.rounding import DEVIATIONS
from fastopt._probes import roughness
from fastopt._probes.gradient_check import compare, persists
from fastopt._probes.protocol import Probing, value

FAINT = 1e-12  # the share of the level that no step or difference need allow for
REPEATABLE = 1e-6  # how far f may differ at one x, as a float32 sum in any order does
CLIFF = 5e-2  # of the level


def measure(site: Site) -> Probing[float]:
    """The deviation of the noise as a share of the height, or 0 if it is no more than known."""
    known = max(site.precision, site.roughness) * site.height
    if not known < site.height:
        return 0.0
    way = site.random_way(10 * site.extent) / 10
    first = 1e-8 / max(site.widths(way) / 1e4, 1)  # well within the narrowest valley
    found = yield from roughness.measure(site.x, way, first, site.height, site.precision)
    is_news = found > max(roughness.ALIKE * known, FAINT * site.level)
    return min(found / site.height, 1) if is_news else 0.0


def measure_jump(site: Site) -> Probing[float]:
    """The same for a lone step in f, such as differences make into a wall. A cliff is no noise."""
    way = site.random_way(site.extent)
    least = max(2 * site.noise, 2 * site.spread, FAINT * site.level)
    jump = yield from roughness.find_jump(site.x, way, least, site.precision, site.box)
    return 2 * jump / DEVIATIONS / site.height if 0 < jump < CLIFF * site.level else 0.0


def is_tolerable(site: Site) -> Probing[bool]:
    """Whether all of the noise was allowed for, and f repeats itself."""
    return site.spread <= site.noise and (yield from repeats(site))


def repeats(site: Site) -> Probing[bool]:
    return abs((yield from value(site.x)) - site.f) <= REPEATABLE * site.height


def contradicts_gradient(site: Site) -> Probing[bool]:
    """Whether f has a slope at x that the gradient lacks, and that hides a fall that matters."""
    lengths = np.sqrt(10 * site.negligible / site.x.size / site.stiffness)
    lengths = np.where(lengths < 1e-2 * site.extent, lengths, 1e-6 * site.extent)
    way = site.random_way(np.maximum(lengths, 100 * site.precision * abs(site.x)), 1)
    near = yield from compare(site.x, way, site.box)
    return near.excess(site.noise) > 0 and (yield from persists(site.x, way, site.box, near))
