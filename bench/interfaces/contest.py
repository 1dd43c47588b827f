"""One row of the table: a call of fastopt's, and its peers at the same accuracy."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Call = Callable[[], Any]
GAP = 1e-8  # the share of the fall from the start that a converged peer may leave
TOLERANCES = [10.0**-k for k in range(2, 16)]


class Contest(NamedTuple):
    """The fastest of the `peers` is reported."""

    call: str
    size: str
    ours: Call
    peers: Mapping[str, Call]


def loosest(
    peers: Mapping[str, Callable[[float], Any]],
    is_accurate: Callable[[Any], bool],
    tolerances: Iterable[float] = TOLERANCES,
) -> dict[str, Call]:
    """Each peer at its loosest tolerance that is accurate enough. One with none is left out."""
    found: dict[str, Call] = {}
    for name, peer in peers.items():
        for tolerance in tolerances:
            if is_accurate(peer(tolerance)):
                found[name] = lambda peer=peer, tolerance=tolerance: peer(tolerance)
                break
    return found
