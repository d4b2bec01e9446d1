"""Interleaving targets, one to a vector lane, so that the lanes stay full."""

from typing import NamedTuple

import numpy as np

from bychance.arrays import Int64Array
from bychance.kernel import kernel
from bychance.sequences.alphabet import CodeArray
from bychance.simd import LOOKUP_TABLE_SIZE

PADDING_CODE = LOOKUP_TABLE_SIZE - 1
COLUMNS_PER_PASS = 4
_TYPICAL_BATCH_COLUMNS = 1 << 14
_BATCH_COLUMNS_PER_OVERLAP = 24


class LaneLayout(NamedTuple):
    """Batches of interleaved residues. A segment is a target, or a window of a long target, in one lane."""

    codes: CodeArray
    """Flattened (column, lane)."""
    batch_column_offsets: Int64Array
    batch_segment_offsets: Int64Array
    """The segments are in order of their first columns."""
    first_columns: Int64Array
    lanes: Int64Array
    target_indices: Int64Array
    target_starts: Int64Array
    """Each segment's start in its target."""
    lengths: Int64Array


def build_lane_layout(
    codes: CodeArray, offsets: Int64Array, lane_count: int, overlap: int, min_batch_count: int = 1
) -> LaneLayout:
    """Pack the sequences `codes[offsets[k]:offsets[k + 1]]` into lanes.

    Long sequences are split into windows such that any `overlap` consecutive residues lie within one window. A single
    long sequence yields at least `min_batch_count` batches.
    """
    target_lengths = np.diff(offsets)
    residue_count = int(target_lengths.sum())
    batch_columns = max(_TYPICAL_BATCH_COLUMNS, _BATCH_COLUMNS_PER_OVERLAP * overlap)
    batch_count = min_batch_count * max(1, round(residue_count / (min_batch_count * lane_count * batch_columns)))
    window_step = max(-(-residue_count // (batch_count * lane_count)), overlap // 2, 1)
    window_counts = np.where(target_lengths > 0, np.maximum(-(-(target_lengths - overlap) // window_step), 1), 0)
    target_indices = np.repeat(np.arange(len(target_lengths)), window_counts)
    first_windows = np.repeat(np.cumsum(window_counts) - window_counts, window_counts)
    starts = (np.arange(len(target_indices)) - first_windows) * window_step
    lengths = np.minimum(target_lengths[target_indices] - starts, window_step + overlap)

    by_length = np.argsort(lengths, kind="stable")
    padded_lengths = -(-lengths[by_length] // COLUMNS_PER_PASS) * COLUMNS_PER_PASS
    first_columns, lanes, column_offsets = _pack_by_best_fit(padded_lengths, lane_count)
    by_column = np.argsort(first_columns, kind="stable")
    first_columns = first_columns[by_column]
    lanes = lanes[by_column]
    order = by_length[by_column]
    target_indices = target_indices[order]
    starts = starts[order]
    lengths = lengths[order]

    interleaved = np.full(column_offsets[-1] * lane_count, PADDING_CODE, np.uint8)
    destinations = first_columns * lane_count + lanes
    _interleave_segments(interleaved, lane_count, destinations, codes, offsets[target_indices] + starts, lengths)
    segment_offsets = np.searchsorted(first_columns, column_offsets)
    return LaneLayout(
        interleaved, column_offsets, segment_offsets, first_columns, lanes, target_indices, starts, lengths
    )


@kernel
def _pack_by_best_fit(lengths: Int64Array, lane_count: int) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Assign segments of ascending `lengths` to lanes. Return their first columns, their lanes, and the batch offsets.

    The longest unassigned segment opens a batch, and each lane repeatedly takes the longest segment that still fits.
    """
    segment_count = len(lengths)
    first_columns = np.empty(segment_count, np.int64)
    lanes = np.empty(segment_count, np.int64)
    column_offsets = np.empty(segment_count + 1, np.int64)
    column_offsets[0] = batch_count = 0
    # A disjoint-set forest in which slot k is segment k - 1. A slot's root is the next unassigned slot, or 0.
    parents = np.arange(segment_count + 1)
    longest_slot = segment_count
    while longest_slot > 0:
        batch_start = column_offsets[batch_count]
        batch_end = batch_start + lengths[longest_slot - 1]
        for lane in range(lane_count):
            column = batch_start
            while column < batch_end:
                slot = 0
                too_long_slot = longest_slot + 1
                while too_long_slot - slot > 1:
                    middle = (slot + too_long_slot) // 2
                    if lengths[middle - 1] <= batch_end - column:
                        slot = middle
                    else:
                        too_long_slot = middle
                while parents[slot] != slot:
                    parents[slot] = parents[parents[slot]]
                    slot = parents[slot]
                if slot == 0:
                    break
                parents[slot] = slot - 1
                first_columns[slot - 1] = column
                lanes[slot - 1] = lane
                column += lengths[slot - 1]
        batch_count += 1
        column_offsets[batch_count] = batch_end
        while parents[longest_slot] != longest_slot:
            longest_slot -= 1
    return first_columns, lanes, column_offsets[: batch_count + 1]


@kernel
def _interleave_segments(
    interleaved: CodeArray,
    lane_count: int,
    destinations: Int64Array,
    codes: CodeArray,
    sources: Int64Array,
    lengths: Int64Array,
) -> None:
    """Copy each segment of `codes` from its source to every `lane_count`-th element from its destination."""
    for segment in range(len(destinations)):
        source = codes[sources[segment] :]
        destination = interleaved[destinations[segment] :]
        for k in range(lengths[segment]):
            destination[np.uint64(k * lane_count)] = source[k]
