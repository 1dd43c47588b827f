"""A snapshot from which a run, or an `Optimizer`, continues."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np


class Stateful(Protocol):
    """A part of a run. What it saves are arrays, and values that JSON can hold."""

    def save(self) -> dict[str, Any]: ...
    def load(self, saved: dict[str, Any]) -> None: ...


class Saved:
    """A `Stateful` whose state is the attributes named in `saved`."""

    saved: ClassVar[tuple[str, ...]] = ()

    def save(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

    def load(self, saved: dict[str, Any]) -> None:
        for name in self.saved:
            setattr(self, name, copied(saved[name]))


def copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray | list) else value


def plain(identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` as it reads back from a file."""
    return dict(json.loads(json.dumps(identity)))


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """Everything needed to continue bit for bit. Pass it as ``state=``, as often as you like.

    It can be pickled. Its contents are private: `identity` says which problem it belongs to,
    and `parts` holds what each part of the run saved.
    """

    identity: dict[str, Any]
    parts: dict[str, dict[str, Any]]

    def __repr__(self) -> str:
        return f"<fastopt.State of {self.identity['method']}>"

    def __deepcopy__(self, memo: Any) -> "State":
        return self  # it never changes, and SciPy's global optimizers copy every result


def capture(identity: Mapping[str, Any], parts: Mapping[str, Stateful]) -> State:
    """The parts' state. It shares their arrays."""
    return State(plain(identity), {name: part.save() for name, part in parts.items()})


def check_identity(state: Any, identity: Mapping[str, Any], source: str = "state") -> None:
    """Raise unless `state` belongs to the same problem."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a result's or an Optimizer's .state, not {type(state)}")
    for name, value in plain(identity).items():
        if state.identity.get(name) != value:
            raise ValueError(
                f"{source} is from another problem: its {name} "
                f"{state.identity.get(name)!r} does not match {value!r}"
            )
