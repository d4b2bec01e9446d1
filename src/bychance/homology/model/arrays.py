"""Array types and grouping operations that the blocks share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Int64Array

Float32Array = NDArray[np.float32]
Int32Array = NDArray[np.int32]
RecordArray = NDArray[np.void]
"""A NumPy structured array. Its dtype names the columns, both in kernels and in Python."""
LaneArray = NDArray[Any]
"""An array of signed integers whose dtype determines the lane width of the vectors loaded from it."""


def define_record(**columns: type) -> np.dtype[np.void]:
    """Return the aligned structured dtype with the given column names and types."""
    return np.dtype(list(columns.items()), align=True)


def build_records(dtype: np.dtype[np.void], row_count: int, **columns: Any) -> RecordArray:
    """Return `row_count` records of `dtype`. Each of `columns` is an array or a scalar, and the other columns are 0."""
    records = np.zeros(row_count, dtype)
    for name, values in columns.items():
        records[name] = values
    return records


def lengths_to_offsets(lengths: NDArray[np.integer]) -> Int64Array:
    """Return the start of each of the consecutive segments with these `lengths`, followed by the end of the last."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def mark_group_starts(*keys: NDArray[Any]) -> BoolArray:
    """Return which rows differ from the previous row in any of the `keys`. The first row always does."""
    is_start = np.zeros(len(keys[0]), np.bool_)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def reduce_groups(operation: np.ufunc, values: NDArray[Any], is_start: BoolArray) -> NDArray[Any]:
    """Reduce `values` within each run of rows that begins at `is_start`, and return the result for every row."""
    return operation.reduceat(values, np.flatnonzero(is_start))[np.cumsum(is_start) - 1]


def rank_within_groups(is_start: BoolArray) -> Int64Array:
    """Return each row's zero-based index within the run of rows that begins at `is_start`."""
    row_indices = np.arange(len(is_start))
    return row_indices - np.maximum.accumulate(row_indices * is_start)
