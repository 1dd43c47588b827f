"""Names scaling as a likely cause, where a run on raw features used its budget."""

import numpy as np

from fastopt._objective.feeds import Feed
from fastopt._run.endings import Ending, Outcome

RAW = 100  # the largest column's size over the least one's spread
ROWS = 12  # of `data`, that are looked at
VARYING = 0.75  # the share of the rows in which a column must change, to be more than an indicator
NOTE = (
    "The columns of the data differ in scale by a factor of {:.0e}, and such scaling can slow "
    "the steps: centre each, and divide it by its standard deviation."
)


def explain(feed: Feed, outcome: Outcome) -> Outcome:
    """The features are taken to be the first array of a batch."""
    if outcome.ending not in (Ending.COMPLETED, Ending.PASSES) or not (feed.table or feed.is_list):
        return outcome
    if feed.table:
        rows = np.linspace(0, feed.table.rows, min(ROWS, feed.table.rows), False, dtype=np.intp)
        batch = feed.table.take(rows)
    else:
        batch = feed.arguments(feed.spare(0))
    for array in batch[:1]:
        if isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype.kind == "f":
            changes = np.count_nonzero(array[1:] != array[:-1], axis=0)
            columns = array[:, changes > VARYING * len(array)]
            ratio = columns.size and abs(columns).mean(axis=0).max() / columns.std(axis=0).min()
            if ratio > RAW:
                return outcome._replace(notes=(*outcome.notes, NOTE.format(ratio)))
    return outcome
