"""Turns format 1, which 0.1.0 wrote, into format 2."""

import math
import re
import zlib
from typing import Any

import numpy as np

Parts = dict[str, dict[str, Any]]

CONTROLLERS = ("judge", "legs", "estimates", "tuner", "window")  # each had its version 1
DESCENT = ("x", "other", "nit", "f", "epoch_loss", "epoch_sum", "epoch_steps")
UNRECORDED = {"best_step": None, "opening": math.inf, "final": None}  # of the validation


def upgrade(identity: dict[str, Any], old: Parts) -> tuple[dict[str, Any], Parts, dict[str, int]]:
    """The identity, parts and versions."""
    if identity["owner"] == "Optimizer":
        return identity, old, {}
    identity, groups, leaves = dict(identity), len(identity["l1"]), len(identity["shapes"])
    for name in ("lr", "weight_decay", "l1"):  # these had a value for each group of parameters
        identity[name] = identity[name] and (identity[name] * leaves)[:leaves]
    checksums, sizes = identity["bounds (checksums)"], _sizes(identity, groups, old["descent"]["x"])
    identity["bounds (checksums)"] = checksums and [_joined(checksums[k::2], sizes) for k in (0, 1)]

    steps, problem, feed = old["descent"], old["problem"], old["feed"]
    gave_up = steps.get("spoiled") and old["tuner"]["failures"] >= 30
    differences = old.get("differences", old["objective"])
    parts = {
        "run": {
            "form": _form([_keys(path) for path, _ in identity["shapes"]]),
            "lr": identity.pop("lr"),
            "reach": problem["reach"],
            "seed": problem["seed"],
            "data": None,
            "failed": bool(gave_up or steps.get("collapses", 0) >= 3),
            "closing": None,
            "untried": False,
        },
        "descent": _descent(steps, old["judge"], identity),
        "update": _update(old["update"], groups),
        "objective": {**differences, **old["objective"], "noisy": problem["noisy"], "errors": 0},
        "batches": _batches(feed),
        "history": {**old["history"], "averaged": "g" not in steps},
        "budget": {**old["budget"], "aside": 0},
        "epochs": {**old["epochs"], **UNRECORDED, "curve": np.empty((0, 2))},
    }
    controllers = {"steps": steps, **{name: old[name] for name in CONTROLLERS if name in old}}
    return identity, parts | controllers, dict.fromkeys(controllers, 1)


def _sizes(identity: dict[str, Any], groups: int, x: Any) -> list[int]:
    """Each group's bytes. The groups were all of x, each leaf, or weights and their intercept."""
    shapes = [shape for _, shape in identity["shapes"]]
    if groups > len(shapes):
        intercept = x.nbytes // shapes[0][0]
        return [x.nbytes - intercept, intercept]
    reals = [1 + dtype.startswith("complex") for dtype in identity["dtypes"]]
    return [math.prod(shape) * k * x.itemsize for shape, k in zip(shapes, reals, strict=True)]


def _joined(checksums: list[int], sizes: list[int]) -> int:
    """The CRC-32 of some stretches end to end, from that of each: a CRC is affine."""
    total = checksums[0]
    for checksum, size in zip(checksums[1:], sizes[1:], strict=False):
        zeros = bytes(size)
        total = zlib.crc32(zeros, total) ^ zlib.crc32(zeros) ^ checksum
    return total


def _keys(path: str) -> list[str]:
    """The reprs of the subscripts in a path such as `['layers'][0]`."""
    return re.findall(r"""\[((?:'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|.)+?)\](?=\[|$)""", path)


def _form(paths: list[list[str]]) -> Any:
    """Format 1 kept only the leaves' paths, so whatever counts from 0 is taken for a list."""
    if paths == [[]]:
        return None
    keys = list(dict.fromkeys(path[0] for path in paths))
    items = [_form([path[1:] for path in paths if path[0] == key]) for key in keys]
    counts = keys == [str(k) for k in range(len(keys))]
    return {"items": items, "kind": "list" if counts else "dict", "keys": keys}


def _descent(steps: dict[str, Any], judge: dict[str, Any], identity: Any) -> dict[str, Any]:
    core = {name: steps[name] for name in DESCENT} | {"npolish": 0}
    if "g" in steps:
        flags = {name: steps[name] for name in ("pending", "rejected")}
        return core | flags | {"exact": True, "first_loss": judge["f0"], "x0": None}
    core |= {"pending": False, "rejected": steps["spoiled"], "exact": False}
    core |= {"first_loss": steps["first_loss"], "x0": judge["x0"]}
    if "scale" in steps:
        # Lazy SGD kept x as scale·v, then any intercept. Its |v|² tells whether there is one.
        v, x = steps["x"], steps["x"].copy()
        ends = v.size, v.size - v.size // identity["shapes"][0][1][0]
        end = min(ends, key=lambda k: abs(np.sum(v[:k] ** 2, dtype=float) - steps["squares"]))
        x[:end] *= steps["scale"]
        core |= {"x": x, "unscaled": v, "scale": steps["scale"], "squares": steps["squares"]}
    return core


def _update(update: dict[str, Any], groups: int) -> dict[str, Any]:
    names = [name[:-1] for name in update if name[-1] == "0" and name[:-1].isalpha()]
    slots = {f"{s}0": np.concatenate([update[f"{s}{k}"] for k in range(groups)]) for s in names}
    return {name: update[name] for name in ("t", "unit", "product")} | slots


def _batches(feed: dict[str, Any]) -> dict[str, Any]:
    batches = {"began": feed.get("began", 0), "count": 0, "checksum": 0}
    if "rng" in feed:
        step, before = feed["mark"]
        batches |= {"step": step, "before": [before, 0], "after": [feed["rng"], 0]}
    return batches
