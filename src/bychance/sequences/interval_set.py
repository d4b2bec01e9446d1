"""Sets of integer positions, stored as half-open intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bychance.arrays import BoolArray, Int64Array, concatenate_ranges


@dataclass(frozen=True, eq=False)
class IntervalSet:
    """Disjoint, non-adjacent half-open intervals."""

    bounds: Int64Array
    """Alternating starts and ends, strictly increasing."""

    @classmethod
    def from_intervals(cls, starts: ArrayLike, ends: ArrayLike) -> Self:
        """Return the union of the intervals [start, end), which may overlap and be in any order."""
        sorted_starts = np.sort(np.asarray(starts, np.int64))
        sorted_ends = np.sort(np.asarray(ends, np.int64))
        breakpoints = np.union1d(sorted_starts, sorted_ends)
        opened_counts = np.searchsorted(sorted_starts, breakpoints, "right")
        closed_counts = np.searchsorted(sorted_ends, breakpoints, "right")
        return cls._from_breakpoints(breakpoints, opened_counts > closed_counts)

    @classmethod
    def _from_breakpoints(cls, breakpoints: Int64Array, is_inside: BoolArray) -> Self:
        """Create the set that contains [breakpoints[i], breakpoints[i + 1]) wherever `is_inside[i]` is true."""
        is_transition = np.diff(is_inside, prepend=False)
        return cls(breakpoints[is_transition])

    @property
    def starts(self) -> Int64Array:
        return self.bounds[::2]

    @property
    def ends(self) -> Int64Array:
        return self.bounds[1::2]

    def contains(self, positions: Int64Array) -> BoolArray:
        """Return whether each of `positions` lies in an interval."""
        return np.searchsorted(self.bounds, positions, "right") % 2 == 1

    def to_mask(self, start: int, end: int) -> BoolArray:
        """Return whether each position in `range(start, end)` lies in an interval."""
        first_index, last_index = np.searchsorted(self.bounds, [start, end], "right")
        run_lengths = np.diff(self.bounds[first_index:last_index], prepend=start, append=end)
        is_run_inside = np.arange(first_index, last_index + 1) % 2 == 1
        return np.repeat(is_run_inside, run_lengths)

    def __and__(self, other: IntervalSet) -> Self:
        """Return the intersection of the two sets."""
        breakpoints = np.union1d(self.bounds, other.bounds)
        return self._from_breakpoints(breakpoints, self.contains(breakpoints) & other.contains(breakpoints))

    def __sub__(self, other: IntervalSet) -> Self:
        """Return the positions that are in this set but not in `other`."""
        breakpoints = np.union1d(self.bounds, other.bounds)
        return self._from_breakpoints(breakpoints, self.contains(breakpoints) & ~other.contains(breakpoints))


def find_position_overlaps(
    starts: Int64Array, ends: Int64Array, positions: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """Return `(interval_indices, position_indices)` for all pairs with `start <= position < end`."""
    order = np.argsort(positions, kind="stable")
    start_ranks, end_ranks = np.searchsorted(positions[order], [starts, ends])
    overlap_counts = end_ranks - start_ranks
    interval_indices = np.repeat(np.arange(len(starts)), overlap_counts)
    position_indices = order[concatenate_ranges(start_ranks, overlap_counts)]
    return interval_indices, position_indices
