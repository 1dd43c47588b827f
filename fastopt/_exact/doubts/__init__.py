"""Settles what the certificate could not, by generators: see `_probes/protocol.py`."""

from fastopt._exact.certificate import Doubt
from fastopt._exact.doubts import flat, kinks, noise
from fastopt._exact.doubts.inverse import inverse_hessian
from fastopt._exact.doubts.site import Finding, Site
from fastopt._exact.verdict import Verdict
from fastopt._probes.protocol import Probing

SINGULAR, BENT, MISMATCH, ROUGH, LONG, STALL, KINK, INVERSE = (doubt.value for doubt in Doubt)


def settle(site: Site, doubts: int) -> Probing[Finding]:
    if doubts & INVERSE:
        return (yield from inverse_hessian(site))
    if doubts & (LONG | STALL) and (tail := (yield from flat.find_tail(site))):
        return tail
    is_flat = doubts & (SINGULAR | BENT)
    if is_flat and not doubts & STALL and (yield from flat.rests_at_zero(site)):
        return flat.SYMMETRY

    # Noise can cause any other doubt. Differences make slopes, kinks and walls of it.
    wrong = doubts & MISMATCH and (yield from noise.contradicts_gradient(site))
    if wrong or doubts & STALL or (site.differenced and doubts != ROUGH):
        roughness = yield from noise.measure(site)
        if site.differenced and doubts & (KINK | STALL | BENT):
            roughness = roughness or (yield from noise.measure_jump(site))
        if roughness:
            return Finding(Verdict.UNFINISHED, roughness=roughness)
    if wrong or (doubts & ROUGH and not (yield from noise.is_tolerable(site))):
        return Finding(Verdict.STALLED)

    if doubts & (KINK | BENT):
        finding = yield from kinks.settle(site)
        if finding.verdict != Verdict.UNFINISHED or doubts & KINK:
            return finding
    if doubts & (LONG | STALL):
        finding = yield from flat.explain_long_step(site)
        if not finding.passes:
            return finding
    if doubts & STALL:
        return Finding(Verdict.STALLED)
    return (yield from flat.explain(site)) if is_flat else Finding(Verdict.CONVERGED)
