"""Gives each array of the parameters its options, and says which of them a saved state fixes."""

import zlib
from collections.abc import Sequence
from typing import Any

from fastopt._input.form import Form
from fastopt._input.layout import Leaf


def with_options(
    leaves: Sequence[Leaf], form: Form, lr: Any, weight_decay: Any, l1: Any
) -> list[Leaf]:
    """`lr` must name every key; the penalties are 0 where they name none."""
    options = zip(
        leaves,
        form.spread(lr, "lr"),
        form.spread(weight_decay, "weight_decay", missing=0.0),
        form.spread(l1, "l1", missing=0.0),
        strict=True,
    )
    return [leaf._replace(lr=lr, weight_decay=decay, l1=l1) for leaf, lr, decay, l1 in options]


def identify(
    method: Any, clip_norm: float, leaves: Sequence[Leaf], arrays: Sequence[Leaf]
) -> dict[str, Any]:
    """What a saved state must share with these steps. `arrays` hold the leaves and the bounds."""
    sides = [side for array in arrays for side in array.box or ()]
    return {
        "method": type(method).__name__,
        **{name: value for name, value in vars(method).items() if name != "lr"},
        "weight_decay": [leaf.weight_decay for leaf in leaves],
        "l1": [leaf.l1 for leaf in leaves],
        "clip_norm": clip_norm,
        "shapes": [[leaf.path, leaf.shape] for leaf in leaves],
        "dtypes": [leaf.dtype.name for leaf in leaves],
        "bounds (checksums)": [zlib.crc32(side.ravel().data) for side in sides],
    }
