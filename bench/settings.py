"""What the command line asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL")}


@dataclass(frozen=True)
class Settings:
    """A filter that is None leaves the choice to the section."""

    quick: bool
    data: Path
    methods: list[str] | None
    sizes: list[int] | None
    dtypes: list[str] | None
    rounds: int | None

    def choose(self, given: Sequence[T] | None, full: Sequence[T], quick: Sequence[T]) -> list[T]:
        """The filter if there is one, else the default of this mode."""
        return list(given or (quick if self.quick else full))

    def repeats(self, full: int) -> int:
        """How many rounds to time, or seeds to try."""
        return self.rounds or (min(full, 3) if self.quick else full)
