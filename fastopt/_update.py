"""Joins a method to the arrays that it will step: their state, options and bounds."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fastopt._input.arrays import real_view
from fastopt._input.bounds import Box
from fastopt._input.checks import Default
from fastopt._input.form import Form
from fastopt._input.layout import Leaf
from fastopt._input.options import Options
from fastopt._kernels.stepper import Stepper, slot_names
from fastopt._methods import Method
from fastopt._types import Array

Order = Literal["C", "F"]
CACHE_LINE = 64


class Tuning(NamedTuple):
    """The options that may differ from one array to the next."""

    lr: float
    weight_decay: float
    l1: float


class Block(NamedTuple):
    """Parameters that are stepped alike, and how they lie in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Order
    tuning: Tuning
    box: Box | None


class Part:
    """A block's state and bounds, laid out like the block, as `Stepper` reads them."""

    def __init__(self, block: Block, slots: list[str]) -> None:
        self.lr, self.weight_decay, self.l1 = block.tuning
        self.wide = np.finfo(block.dtype).bits == 64
        self.size = math.prod(block.shape) * block.dtype.itemsize // (8 if self.wide else 4)
        self.slots = {name: _aligned_zeros(block) for name in slots}
        self.lower = _laid_out(block.box.lower, block) if block.box else None
        self.upper = _laid_out(block.box.upper, block) if block.box else None


def _laid_out(flat: Array, block: Block) -> Array:
    return np.asarray(flat.view(block.dtype).reshape(block.shape), order=block.order)


def _aligned_zeros(block: Block) -> Array:
    size = math.prod(block.shape) * block.dtype.itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -memory.ctypes.data % CACHE_LINE
    return memory[skip : skip + size].view(block.dtype).reshape(block.shape, order=block.order)


def tunings(method: Method, options: Options, form: Form, lr: Any) -> list[Tuning]:
    """Each leaf's options. `lr` must name every key; the penalties are 0 where they name none."""
    return list(
        map(
            Tuning,
            form.spread(lr, "lr"),
            form.spread(method.weight_decay, "weight_decay", missing=0.0),
            form.spread(options.get("l1", 0.0), "l1", missing=0.0),
        )
    )


class Update:
    """A method's compiled stepper over some blocks, with its state."""

    def __init__(self, method: Method, options: Options, blocks: Sequence[Block]) -> None:
        self.method = method
        self.rule = method.rule()
        self.parts = [Part(block, slot_names(self.rule.name)) for block in blocks]
        self.clip_norm = options.get("clip_norm", math.inf)
        self.stepper = Stepper(
            self.rule.name,
            self.rule.scalars,
            self.parts,
            decoupled=method.decoupled,
            clip_norm=self.clip_norm if self.clip_norm < math.inf else 0,
            threads=options.get("threads"),
        )
        self.set_unit(1.0)
        if self.rule.initial_v:
            self.clear()

    @property
    def has_l1(self) -> bool:
        return any(part.l1 for part in self.parts)

    def l1_weights(self) -> Array:
        """The l1 weight of each flat parameter."""
        return np.repeat([part.l1 for part in self.parts], [part.size for part in self.parts])

    def set_unit(self, unit: float) -> None:
        """Show the rule `unit` times the gradient. An `eps` the user gave keeps its meaning."""
        self.stepper.unit = unit
        eps = self.rule.scalars.get("eps", 0.0)
        if not isinstance(eps, Default):
            eps *= math.prod([unit] * self.method.eps_power)
        # Squares near the smallest normal number are flushed to 0, so eps must stand in for them.
        kind = np.finfo(np.float64 if all(part.wide for part in self.parts) else np.float32)
        least = (64 * float(kind.tiny)) ** (self.method.eps_power / 2)
        self.stepper.scalars = {"eps": min(max(eps, least), math.sqrt(kind.max))}

    def normalise(self, slope: float) -> None:
        """Show the rule a gradient of this size as 1, so that the units of f do not matter."""
        most = 2.0 ** (1000 if self.parts[0].wide else 120)
        self.set_unit(min(max(1 / min(slope, self.clip_norm), 1 / most), most) if slope else 1.0)

    def clear(self) -> None:
        """Forget every step."""
        self.stepper.t, unit = 0, self.stepper.unit
        self.stepper.scalars = {"product": 1.0}
        for part in self.parts:
            for name, slot in part.slots.items():
                real_view(slot)[:] = self.rule.initial_v * unit * unit if name == "v" else 0

    def identity(self, leaves: Sequence[Leaf]) -> dict[str, Any]:
        """What a saved state must share with this update."""
        bounded = [
            side for part in self.parts for side in (part.lower, part.upper) if side is not None
        ]
        return {
            "method": type(self.method).__name__,
            **{name: value for name, value in vars(self.method).items() if name != "lr"},
            "weight_decay": [part.weight_decay for part in self.parts],
            "l1": [part.l1 for part in self.parts],
            "clip_norm": self.clip_norm,
            "shapes": [[leaf.path, leaf.shape] for leaf in leaves],
            "dtypes": [leaf.dtype.name for leaf in leaves],
            "bounds (checksums)": [zlib.crc32(side.ravel().data) for side in bounded],
        }

    def save(self) -> dict[str, Any]:
        scalars = self.stepper.scalars
        return {
            "t": self.stepper.t,
            "unit": self.stepper.unit,
            "product": scalars["product"],
            **self._slots(),
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.stepper.t = saved["t"]
        self.set_unit(saved["unit"])
        self.stepper.scalars = {"product": saved["product"]}
        for name, slot in self._slots().items():
            slot[...] = saved[name]

    def _slots(self) -> dict[str, Array]:
        parts = enumerate(self.parts)
        return {f"{name}{k}": slot for k, part in parts for name, slot in part.slots.items()}
