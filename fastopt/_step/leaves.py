"""Gives each array of the parameters its options, and says which of them a saved state fixes."""

import zlib
from collections.abc import Sequence
from functools import cache
from types import NoneType
from typing import Any

from fastopt._input.form import Form
from fastopt._input.layout import Leaf


def read_rates(form: Form, lr: Any) -> list[Any]:
    """Each array's `lr`, which must name every key. None is automatic, and 0 freezes."""
    rates = form.spread(lr, "lr")
    if None in rates and any(rates):
        raise ValueError("an lr of None mixes only with 0: give every array a rate, or none")
    return rates


def with_options(
    leaves: Sequence[Leaf], form: Form, rates: list[Any], weight_decay: Any, l1: Any
) -> list[Leaf]:
    """An automatic rate multiplies 1. The penalties are 0 where they name no key."""
    options = zip(
        leaves,
        [1.0 if rate is None else rate for rate in rates],
        form.spread(weight_decay, "weight_decay", missing=0.0),
        form.spread(l1, "l1", missing=0.0),
        strict=True,
    )
    return [
        leaf._replace(lr=lr, weight_decay=decay or 0.0, l1=l1 or 0.0)
        for leaf, lr, decay, l1 in options
    ]


def _settings(method: Any) -> dict[str, Any]:
    """Its fields but `lr`; of a subclass's own, those that a state can hold."""
    held = str, int, float, tuple, NoneType
    return {k: _plain(v) for k, v in vars(method).items() if k != "lr" and isinstance(v, held)}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return float(value) if isinstance(value, float) else value


@cache  # NumPy works it out anew each time, in Python
def _name(dtype: Any) -> str:
    return str(dtype.name)


def identify(
    method: Any, clip_norm: float, leaves: Sequence[Leaf], arrays: Sequence[Leaf]
) -> dict[str, Any]:
    """What a saved state must share with these steps, as it reads back from a file.

    `arrays` hold the leaves and the bounds.
    """
    sides = [side for array in arrays for side in array.box or ()]
    return {
        "method": type(method).__name__,
        **_settings(method),
        "weight_decay": [float(leaf.weight_decay) for leaf in leaves],
        "l1": [leaf.l1 for leaf in leaves],
        "clip_norm": clip_norm,
        "shapes": [[leaf.path, list(leaf.shape)] for leaf in leaves],
        "dtypes": [_name(leaf.dtype) for leaf in leaves],
        "bounds (checksums)": [zlib.crc32(side.ravel().data) for side in sides],
    }
