"""A snapshot from which a run, or an `Optimizer`, continues. Pickles name `State` here."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fastopt._state import format1

FORMAT = 2


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """Everything needed to continue bit for bit. Pass it as ``state=``, as often as you like.

    It can be pickled. Its contents are private: `identity` says which problem it belongs to,
    `parts` holds what each part of the run saved, and `versions` has those of the parts that are
    outside the format's stable core.
    """

    identity: dict[str, Any]
    parts: dict[str, dict[str, Any]]
    versions: dict[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<fastopt.State of {self.identity['method']}>"

    def __deepcopy__(self, memo: Any) -> "State":
        return self  # it never changes, and SciPy's global optimizers copy every result

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, **vars(self)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(vars(upgraded(**saved)))


class NewerFormat(ValueError):
    """What was saved needs a later fastopt."""


def check_format(format: int, source: str = "the state") -> None:
    if format > FORMAT:
        raise NewerFormat(
            f"{source} has format version {format}, from a newer fastopt; "
            f"this one reads up to version {FORMAT}, so upgrade it"
        )


def upgraded(format: int = 1, **contents: Any) -> State:
    """The state that was saved in any released format. Format 1's pickles have no number."""
    check_format(format)
    if format == 1:
        return State(*format1.upgrade(contents["identity"], contents["parts"]))
    return State(contents["identity"], contents["parts"], contents["versions"])


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Name the source of a state that lacks a part or a value."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{source} is damaged: it lacks {error}") from None


def plain(identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` as it reads back from a file."""
    return dict(json.loads(json.dumps(identity)))


def _alike(name: str, value: Any) -> Any:
    """Format 1 gave some 0-d arrays the shape (1,), and in 0.2.0 "bfgs" was a name of LBFGS."""
    if name == "method" and value == "BFGS":
        return "LBFGS"
    return [[path, shape or [1]] for path, shape in value] if name == "shapes" else value


def check_identity(state: Any, identity: Mapping[str, Any], source: str = "state") -> None:
    """Raise unless `state` belongs to the same problem."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a result's or an Optimizer's .state, not {type(state)}")
    for name, value in plain(identity).items():
        if _alike(name, state.identity.get(name)) != _alike(name, value):
            raise ValueError(
                f"{source} is from another problem: its {name} "
                f"{state.identity.get(name)!r} does not match {value!r}"
            )
