"""Objects that hold parameters by name: dataclasses, and any class that is registered with JAX."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Record(NamedTuple):
    """An object's `fields`, and a function that makes one like it from others."""

    fields: dict[Any, Any]
    rebuild: Callable[[list[Any]], Any]


def as_record(value: Any) -> Record | None:
    """JAX knows which fields are static. A class can be registered only once it is imported."""
    if hasattr(value, "__array__") or isinstance(value, list | tuple | dict | float | int | None):
        return None
    if jax := sys.modules.get("jax"):
        pairs, node = jax.tree_util.tree_flatten_with_path(value, lambda item: item is not value)
        if not (pairs and pairs[0][1] is value):
            return Record({_name(key): item for (key,), item in pairs}, node.unflatten)
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return None
    names = [field.name for field in dataclasses.fields(value)]

    def rebuild(items: list[Any]) -> Any:
        made = copy.copy(value)
        for name, item in zip(names, items, strict=True):
            object.__setattr__(made, name, item)  # it may be frozen
        return made

    return Record({name: getattr(value, name) for name in names}, rebuild)


def _name(key: Any) -> Any:
    return next(getattr(key, kind) for kind in ("name", "key", "idx") if hasattr(key, kind))
