"""How a method's dataclass selects its compiled rule."""

from typing import NamedTuple


class Rule(NamedTuple):
    """A row of the table in `_kernels/sweeps.pyx.tp`, and the fields of its `Rule` struct."""

    name: str
    scalars: dict[str, float]
    memory: float = 0.0  # how much of its momentum the rule keeps at each step
    initial_v: float = 0.0  # what the state array called v starts at
    eps_power: int = 1  # eps has the units of the gradient to this power
