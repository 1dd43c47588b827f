"""`minibatches`: the batches of `minimize`, for the user's own loop."""

from collections.abc import Iterator
from operator import length_hint
from typing import Any

from fastopt._input.checks import UNLIMITED
from fastopt._input.options import CHECKS, DEFAULT_BATCH_SIZE
from fastopt._input.table import Table
from fastopt._objective.feeds import seed_from
from fastopt._objective.sampler import Sampler


class _Minibatches(Iterator[Any]):
    def __init__(self, table: Table, sampler: Sampler, epochs: int, single: bool) -> None:
        self.table, self.sampler, self.single = table, sampler, single
        self.steps = iter(range(min(epochs * sampler.per_epoch, UNLIMITED)))

    def __next__(self) -> Any:
        batch = self.table.take(self.sampler.draw(next(self.steps)))
        return batch[0] if self.single else batch

    def __len__(self) -> int:
        return length_hint(self.steps)


def minibatches(
    data: Any,
    batch_size: int = DEFAULT_BATCH_SIZE,
    epochs: int = 1,
    *,
    sampling: str = "shuffle",
    rng: Any = None,
) -> Iterator[Any]:
    """Iterate over batches of rows: the same ones that `minimize` uses with the same options.

    Parameters
    ----------
    data : array, or tuple of arrays with equally many rows
        NumPy, memmap, SciPy sparse or pandas. Rows pair by position.
    batch_size : int, default 128
        The last batch of an epoch may be shorter.
    epochs : int, default 1
    sampling : {"shuffle", "random", "sequential"}, default "shuffle"
        Each row once an epoch in a new order; drawn with replacement; or in the given order.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    iterator
        Of copies of the rows, as a tuple if `data` is one. Its `len` is the batches left.

    Examples
    --------
    >>> import fastopt
    >>> list(fastopt.minibatches([0, 1, 2, 3, 4], batch_size=3, sampling="sequential"))
    [array([0, 1, 2]), array([3, 4])]
    """
    given = {"batch_size": batch_size, "epochs": epochs, "sampling": sampling}
    batch_size, epochs, sampling = (CHECKS[name](name, value) for name, value in given.items())
    table = Table(data)
    sampler = Sampler([table.rows], 0, batch_size, sampling, seed_from(rng))
    return _Minibatches(table, sampler, epochs, not isinstance(data, tuple))
