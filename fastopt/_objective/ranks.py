"""The processes of a run: one, or MPI ranks that each hold a shard of `data`.

Every rank runs the same loop on the same bits. Once the run has begun, every exchange opens with an
Allreduce of one and the same buffer, so a rank that fails anywhere can meet the others at
whichever exchange they reach next, and tell them.
"""

import math
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._objective.combined import Combined
from fastopt._objective.objective import Objective
from fastopt._types import Array

LARGE = 1 << 16  # bytes in an array that travels apart from its pickle
MESSAGE = 1 << 30  # the most bytes in one, since MPI counts in 32 bits
PIECE = 1 << 16  # the most entries of a gradient in one Allreduce, so that they stay in the cache


def _messages(array: Array) -> list[Array]:
    size = MESSAGE // array.itemsize
    return [array[start : start + size] for start in range(0, array.size, size)]


class Solo:
    """A run in one process."""

    rank, size = 0, 1

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value. Only for setting up."""
        return [value]

    def join(self, objective: Objective) -> Objective:
        """The objective over every rank's rows. This ends the setting up."""
        return objective

    def average(self, *values: float) -> tuple[float, ...]:
        """The mean of each value over the ranks."""
        return values

    def add_up(self, array: Array) -> Array:
        """Overwrite a contiguous array of doubles with its sum over the ranks."""
        return array

    def factors(self, schedule: Callable[[int], float], first: int, until: int) -> Any:
        """Rank 0's schedule for a stretch of steps, as `Descent.advance` takes it."""
        return schedule

    def fail(self, error: BaseException) -> None:
        """Tell the other ranks that this one is leaving."""


class RankFailed(RuntimeError):
    """An exception on another rank ended the run."""


class Ranks(Solo):
    """The ranks of an mpi4py communicator."""

    HEAD = 4  # the buffer holds a count of failures, three numbers, then a gradient's first piece

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        if not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
        if comm == MPI.COMM_NULL:
            raise ValueError("comm is COMM_NULL: this rank is in no group, or comm has been freed")
        self.comm, self.in_place = comm, MPI.IN_PLACE
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.buffer: Array | None = None
        self.ended = False

    def gather(self, value: Any) -> list[Any]:
        mine: list[Array] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= LARGE:
                mine.append(np.frombuffer(buffer.raw(), np.uint8))
            return buffer.raw().nbytes < LARGE

        pickled = pickle.dumps(value, protocol=5, buffer_callback=is_small)
        pickles, sizes = zip(*self._exchange((pickled, [a.size for a in mine])), strict=True)
        arrays = [
            mine if rank == self.rank else [np.empty(size, np.uint8) for size in sizes[rank]]
            for rank in range(self.size)
        ]
        if any(sizes):
            self._exchange(None)  # a rank may have run out of memory
        for rank, apart in enumerate(arrays):
            for array in apart:
                for message in _messages(array):
                    self.comm.Bcast(message, root=rank)
        return [
            value if rank == self.rank else pickle.loads(pickles[rank], buffers=arrays[rank])
            for rank in range(self.size)
        ]

    def _exchange(self, value: Any) -> list[Any]:
        """Each rank's small value, unless one has failed."""
        failures, values = zip(*self.comm.allgather((None, value)), strict=True)
        for rank, failure in enumerate(failures):
            if failure:
                self.ended = True
                raise RankFailed(f"rank {rank} raised {failure}")
        return list(values)

    def join(self, objective: Objective) -> Objective:
        size = objective.layout.size
        buffer = np.zeros(self.HEAD + math.ceil(size / math.ceil(size / PIECE)))
        kinds = self.gather((type(objective).__name__, objective.cost))
        if len(set(kinds)) > 1:
            self.ended = True  # every rank sees it
            raise ValueError("every rank must give the same kind of fun and jac")
        self.buffer = buffer
        return Combined(objective, self)

    def factors(self, schedule: Callable[[int], float], first: int, until: int) -> Any:
        """Functions cannot be compared, so only rank 0's is called."""
        factors = np.zeros(until - first)
        if not self.rank:
            factors[:] = [schedule(step) for step in range(first, until)]
        return self.add_up(factors)

    def add_up(self, array: Array) -> Array:
        assert self.buffer is not None
        for start in range(0, array.size, self.buffer.size - 1):
            some = array.reshape(-1)[start : start + self.buffer.size - 1]
            self.buffer[:] = 0
            self.buffer[1 : 1 + some.size] = some
            some[:] = self._sum()[: some.size]
        return array

    def _sum(self) -> Array:
        assert self.buffer is not None
        self.comm.Allreduce(self.in_place, self.buffer)
        if self.buffer[0]:
            self.hear_failure()
        return self.buffer[1:]

    def hear_failure(self) -> None:
        """Raise `RankFailed`, once the buffer has counted a failure."""
        self._exchange(None)

    def average(self, *values: float) -> tuple[float, ...]:
        assert self.buffer is not None
        self.buffer[:] = 0
        self.buffer[1 : 1 + len(values)] = values
        return tuple((self._sum()[: len(values)] / self.size).tolist())

    def fail(self, error: BaseException) -> None:
        if self.ended:
            return
        self.ended = True
        if self.buffer is not None:
            self.buffer[0] = 1
            self.comm.Allreduce(self.in_place, self.buffer)
        self.comm.allgather((f"{type(error).__name__}: {error}", None))
