"""`IntervalSet`, compared with Python sets of positions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bychance.sequences.interval_set import IntervalSet

INTERVALS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 8)), max_size=8)
"""Lists of `(start, length)` pairs."""


def build_interval_set(intervals):
    """Convert `(start, length)` pairs to an `IntervalSet`."""
    starts = [start for start, _ in intervals]
    ends = [start + length for start, length in intervals]
    return IntervalSet.from_intervals(starts, ends)


def build_position_set(intervals):
    """Return the set of positions that the `(start, length)` pairs cover."""
    return {position for start, length in intervals for position in range(start, start + length)}


@given(INTERVALS, INTERVALS)
def test_interval_set_operations_match_python_sets(first_intervals, second_intervals):
    first_set = build_interval_set(first_intervals)
    second_set = build_interval_set(second_intervals)
    first_positions = build_position_set(first_intervals)
    second_positions = build_position_set(second_intervals)
    cases = [
        (first_set, first_positions),
        (first_set & second_set, first_positions & second_positions),
        (first_set - second_set, first_positions - second_positions),
    ]
    for interval_set, expected_positions in cases:
        masked_positions = set(np.flatnonzero(interval_set.to_mask(5, 45)) + 5)
        assert masked_positions == expected_positions & set(range(5, 45))
        assert (np.diff(interval_set.bounds) > 0).all()
