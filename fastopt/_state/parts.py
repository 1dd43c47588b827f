"""How the parts of a run save themselves: as arrays, and values that JSON can hold.

A part of the stable core spells out the format's keys. A controller saves what it likes, under a
version that must rise whenever its keys or their meaning change: an older one then restarts.
"""

from typing import Any, ClassVar, Protocol

import numpy as np


class Stateful(Protocol):
    def save(self) -> dict[str, Any]: ...
    def load(self, saved: dict[str, Any]) -> None: ...


class Versioned(Stateful, Protocol):
    @property
    def version(self) -> int: ...


class Saved:
    """A controller whose state is the attributes named in `saved`."""

    version: ClassVar[int]
    saved: ClassVar[tuple[str, ...]] = ()

    def save(self) -> dict[str, Any]:
        return Attributes(self).save()

    def load(self, saved: dict[str, Any]) -> None:
        Attributes(self).load(saved)


class Attributes:
    """The attributes that `owner.saved` names, for an owner whose own `save` is the core's."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.version: int = owner.version

    def save(self) -> dict[str, Any]:
        return {name: getattr(self.owner, name) for name in self.owner.saved}

    def load(self, saved: dict[str, Any]) -> None:
        for name in self.owner.saved:
            setattr(self.owner, name, copied(saved[name]))


def copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray | list) else value
