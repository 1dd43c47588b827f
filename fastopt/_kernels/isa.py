"""Chooses, at import, the widest instruction set that the CPU has and `FASTOPT_ISA` allows."""

import os
from importlib import import_module
from importlib.util import find_spec

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

# Narrowest first, with the CPU feature that each needs, as NumPy names it.
FEATURES = {"baseline": None, "avx2": "AVX2", "avx512": "AVX512_SKX"}

AVAILABLE = [
    name
    for name, feature in FEATURES.items()
    if feature is None or (__cpu_features__[feature] and find_spec(f"{__package__}.sweeps_{name}"))
]


def _choose() -> str:
    names = list(FEATURES)
    cap = os.environ.get("FASTOPT_ISA", "").strip().lower() or names[-1]
    if cap not in names:
        raise ValueError(f"FASTOPT_ISA is {cap!r}; it must be one of {', '.join(names)}")
    return [name for name in AVAILABLE if names.index(name) <= names.index(cap)][-1]


NAME = _choose()
sweeps = import_module(f"{__package__}.sweeps_{NAME}")
streams = import_module(f"{__package__}.streams_{NAME}")
tiles = import_module(f"{__package__}.tiles_{NAME}")
