"""The nesting of dicts, lists and tuples in which the user keeps the parameters."""

import ast
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastopt._types import Tree


def _holds_arrays(tree: Tree) -> bool:
    if isinstance(tree, list | tuple):
        return any(_holds_arrays(item) for item in tree if not isinstance(item, float | int))
    return isinstance(tree, Mapping) or getattr(tree, "ndim", 0) > 0


class Form:
    """One node of the nesting. A leaf has no `kind`, and stands for an array.

    Nested lists of numbers are one leaf, unless the leaves are `in_place` arrays.
    """

    def __init__(self, tree: Tree, in_place: bool = False, path: str = "") -> None:
        self.path = path
        self.kind: Any = None
        self.keys: list[Any] = []
        if isinstance(tree, Mapping):
            self.kind, self.keys = dict, list(tree)
        elif isinstance(tree, list | tuple) and (in_place or _holds_arrays(tree)):
            self.kind, self.keys = type(tree), list(range(len(tree)))
        self.children = [Form(tree[key], in_place, f"{path}[{key!r}]") for key in self.keys]
        self.shallow = all(child.kind is None for child in self.children)

    def paths(self) -> list[str]:
        """Each leaf's subscripts, such as `['layers'][0]`."""
        if self.kind is None:
            return [self.path]
        return [path for child in self.children for path in child.paths()]

    def leaves(self, tree: Tree, name: str) -> Sequence[Any]:
        """The leaves of a tree of this form, in order. `name` is for error messages."""
        if self.kind is None:
            return (tree,)
        items = self._values(tree, name) if self.kind is dict else self._items(tree, name)
        if self.shallow:
            return items
        pairs = zip(self.children, items, strict=True)
        return [leaf for child, item in pairs for leaf in child.leaves(item, name)]

    def build(self, leaves: Iterator[Any]) -> Tree:
        """A tree of this form around the next leaves."""
        if self.kind is None:
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        return getattr(self.kind, "_make", self.kind)(items)

    def spread(self, value: Any, name: str, missing: Any = ...) -> list[Any]:
        """One value a leaf, from a single value or from a dict by top-level key."""
        if not isinstance(value, Mapping):
            return [value] * len(self.paths())
        if self.kind is not dict:
            raise TypeError(f"{name} may be a dict only when the parameters are a dict")
        defaults = {} if missing is ... else dict.fromkeys(self.keys, missing)
        pairs = zip(self.children, self._values({**defaults, **value}, name), strict=True)
        return [item for child, item in pairs for _ in child.paths()]

    def outline(self) -> Any:
        """The nesting as values that JSON can hold, for `rebuild`. A leaf is None."""
        if self.kind is None:
            return None
        node: dict[str, Any] = {"items": [child.outline() for child in self.children]}
        if self.kind is dict:
            keys = [key.item() if isinstance(key, np.generic) else key for key in self.keys]
            return {**node, "kind": "dict", "keys": list(map(repr, keys))}
        if hasattr(self.kind, "_fields"):
            node |= {"name": self.kind.__name__, "fields": list(self.kind._fields)}
        return {**node, "kind": "list" if issubclass(self.kind, list) else "tuple"}

    def _values(self, tree: Tree, name: str) -> list[Any]:
        if type(tree) is not dict and not isinstance(tree, Mapping):
            raise TypeError(
                f"{name}{self.path} must be a dict with the keys {self.keys}, "
                f"not {type(tree).__name__}"
            )
        values = [tree[key] for key in self.keys if key in tree]
        if len(values) == len(self.keys) == len(tree):
            return values
        faults = [f"lacks the key {key!r}" for key in self.keys if key not in tree]
        faults += [f"has the unknown key {key!r}" for key in tree if key not in self.keys]
        raise ValueError(f"{name}{self.path} {' and '.join(faults)}")

    def _items(self, tree: Tree, name: str) -> Any:
        sized = isinstance(tree, list | tuple) or (isinstance(tree, np.ndarray) and tree.ndim)
        if sized and len(tree) == len(self.keys):
            return tree
        found = type(tree).__name__ + (f" of length {len(tree)}" if sized else "")
        raise ValueError(
            f"{name}{self.path} must be a list or tuple of {len(self.keys)} arrays, "
            f"like the parameters, not {found}"
        )


def rebuild(outline: Any, leaves: Iterator[Any]) -> Tree:
    """A tree of a form's `outline` around the next leaves. It imports no class of the user's."""
    if outline is None:
        return next(leaves)
    items = [rebuild(item, leaves) for item in outline["items"]]
    if outline["kind"] == "dict":
        return dict(zip(map(_key, outline["keys"]), items, strict=True))
    if "fields" in outline:
        return namedtuple(outline["name"], outline["fields"], rename=True)(*items)
    return items if outline["kind"] == "list" else tuple(items)


def _key(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):  # an object such as an enum's member stays its repr
        return text
