"""The nesting of dicts, lists, tuples and records in which the user keeps the parameters."""

import ast
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from fastopt._input.records import as_record
from fastopt._types import Tree

DEEPEST = 100


def _deeper(depth: int) -> int:
    if depth == DEEPEST:
        raise ValueError(f"the parameters are nested over {DEEPEST} deep, or hold themselves")
    return depth + 1


def _holds_arrays(tree: Tree, depth: int) -> bool:
    if isinstance(tree, list | tuple):
        others = (item for item in tree if not isinstance(item, float | int))
        return any(_holds_arrays(item, _deeper(depth)) for item in others)
    return isinstance(tree, Mapping) or getattr(tree, "ndim", 0) > 0 or bool(as_record(tree))


class Form:
    """One node of the nesting. A leaf has no `kind`, and stands for an array.

    Nested lists of numbers are one leaf, unless the leaves are `in_place` arrays. A None inside
    the nesting holds no leaf. A record counts as a dict, which `make` turns back into its class.
    """

    def __init__(self, tree: Tree, in_place: bool = False, path: str = "", depth: int = 0) -> None:
        self.path = path
        self.kind: Any = None
        self.keys: list[Any] = []
        self.make: Callable[[list[Any]], Any] | None = None
        if not isinstance(tree, Mapping) and (record := as_record(tree)):
            tree, self.make = record
        if isinstance(tree, Mapping):
            self.kind, self.keys = dict, list(tree)
        elif isinstance(tree, list | tuple) and (in_place or _holds_arrays(tree, depth)):
            self.kind, self.keys = type(tree), list(range(len(tree)))
        elif tree is None and depth:
            self.kind = NoneType
        self.children = [
            Form(tree[key], in_place, f"{path}[{key!r}]", _deeper(depth)) for key in self.keys
        ]
        self.shallow = all(child.kind is None for child in self.children)

    def paths(self) -> list[str]:
        """Each leaf's subscripts, such as `['layers'][0]`."""
        if self.kind is None:
            return [self.path]
        return [path for child in self.children for path in child.paths()]

    def leaves(self, tree: Tree, name: str) -> Sequence[Any]:
        """The leaves of a tree of this form, in order. `name` is for error messages.

        A None inside the tree stands for all the leaves below it.
        """
        if self.kind is None:
            return (tree,)
        if self.kind is NoneType or (tree is None and self.path):
            return [None] * len(self.paths())
        items = self._values(tree, name) if self.kind is dict else self._items(tree, name)
        if self.shallow:
            return items
        pairs = zip(self.children, items, strict=True)
        return [leaf for child, item in pairs for leaf in child.leaves(item, name)]

    def build(self, leaves: Iterator[Any]) -> Tree:
        """A tree of this form around the next leaves."""
        if self.kind is None:
            return next(leaves)
        if self.kind is NoneType:
            return None
        items = [child.build(leaves) if child.kind else next(leaves) for child in self.children]
        if self.kind is dict:
            return self.make(items) if self.make else dict(zip(self.keys, items, strict=True))
        return getattr(self.kind, "_make", self.kind)(items)

    def spread(
        self,
        value: Any,
        name: str,
        missing: Any = ...,
        follows: Callable[["Form", Any], bool] = lambda node, value: True,
    ) -> list[Any]:
        """One value a leaf, from a single value or from a tree that follows this one part way.

        A key that a dict leaves out gets `missing`, if there is one. A list or a tuple is a single
        value unless it `follows` the node.
        """
        is_sequence = isinstance(value, list | tuple) and follows(self, value)
        if self.kind is NoneType or not (is_sequence or isinstance(value, Mapping)):
            return [value] * len(self.paths())
        if self.kind is None or (is_sequence and self.kind is dict):
            wanted = "a dict by key" if self.kind else "one array"
            raise TypeError(
                f"{name}{self.path} may not be a {type(value).__name__}, since the parameters "
                f"there are {wanted}"
            )
        if is_sequence:
            items = self._items(value, name)
        else:
            fields = dict(zip(getattr(self.kind, "_fields", ()), self.keys, strict=False))
            defaults = {} if missing is ... else dict.fromkeys(self.keys, missing)
            items = self._values(defaults | {fields.get(k, k): v for k, v in value.items()}, name)
        pairs = zip(self.children, items, strict=True)
        return [
            leaf for child, item in pairs for leaf in child.spread(item, name, missing, follows)
        ]

    def outline(self) -> Any:
        """The nesting as values that JSON can hold, for `rebuild`. A leaf is None."""
        if self.kind is None:
            return None
        if self.kind is NoneType:
            return {"kind": "none"}
        node: dict[str, Any] = {"items": [child.outline() for child in self.children]}
        if self.kind is dict:
            keys = [key.item() if isinstance(key, np.generic) else key for key in self.keys]
            return {**node, "kind": "dict", "keys": list(map(repr, keys))}
        if hasattr(self.kind, "_fields"):
            node |= {"name": self.kind.__name__, "fields": list(self.kind._fields)}
        return {**node, "kind": "list" if issubclass(self.kind, list) else "tuple"}

    def _values(self, tree: Tree, name: str) -> list[Any]:
        if self.make and (record := as_record(tree)):
            tree = record.fields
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
    if outline["kind"] == "none":
        return None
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
