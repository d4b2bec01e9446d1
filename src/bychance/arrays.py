"""Aliases for the common NumPy array types, and array utilities that NumPy lacks."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
Int64Array = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def concatenate_ranges(starts: Int64Array, lengths: Int64Array) -> Int64Array:
    """Return the concatenation of `arange(start, start + length)` for each pair of `starts` and `lengths`."""
    end_offsets = np.cumsum(lengths)
    total_length = end_offsets[-1] if len(end_offsets) else 0
    range_shifts = starts - end_offsets + lengths
    return np.repeat(range_shifts, lengths) + np.arange(total_length)


def split_by_cost(items: Int64Array, costs: NDArray[np.number], batch_cost: float) -> Iterator[Int64Array]:
    """Split `items` into consecutive, non-empty batches whose `costs` sum to approximately `batch_cost`."""
    if costs.sum() > batch_cost:
        preceding_costs = np.cumsum(costs) - costs
        batch_indices = preceding_costs // batch_cost
        batch_starts = np.flatnonzero(np.diff(batch_indices)) + 1
        yield from np.split(items, batch_starts)
    elif len(items):
        yield items
