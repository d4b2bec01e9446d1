"""Smith-Waterman scores of selected target intervals, one in each vector lane."""

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Int64Array
from bychance.homology.model.arrays import Int32Array, LaneArray, RecordArray, mark_group_starts
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.prefilter.lane_layout import PADDING_CODE
from bychance.homology.prefilter.scan import build_score_tables
from bychance.kernel import inner_kernel, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import (
    LOOKUP_TABLE_SIZE,
    add,
    allocate_aligned,
    broadcast,
    get_dtype_max,
    get_lane_count,
    load,
    look_up_scores,
    select_max,
    store,
    subtract,
)

ByteTables = NDArray[np.int8]
"""`build_score_tables` in 8 bits."""
MAX_CANDIDATE_SCORE = 2**16 - 1


@inner_kernel
def score_intervals(
    tables: ByteTables,
    rows: Int32Array,
    gap_open: int,
    gap_extend: int,
    codes: CodeArray,
    starts: Int64Array,
    lengths: Int64Array,
    like: LaneArray,
) -> Int64Array:
    """Return the best score of the PSSM `rows` in each interval of `codes`, saturated to the width of `like`'s dtype.

    The intervals must be in order of descending length.
    """
    lane_count = get_lane_count(like)
    zero_score = -get_dtype_max(like) - 1
    first_cost = broadcast(like, gap_open + gap_extend)
    next_cost = broadcast(like, gap_extend)
    zero = broadcast(like, zero_score)
    state = allocate_aligned(2 * lane_count * len(rows), like)
    lane_scores = allocate_aligned(lane_count, like)
    scores = np.empty(len(starts), np.int64)
    for first in range(0, len(starts), lane_count):
        interval_count = min(lane_count, len(starts) - first)
        interleaved = np.full(lengths[first] * lane_count + get_lane_count(codes), PADDING_CODE, np.uint8)
        for lane in range(interval_count):
            source = codes[starts[first + lane] :]
            for column in range(lengths[first + lane]):
                interleaved[np.uint64(column * lane_count + lane)] = source[column]
        for offset in range(0, len(state), lane_count):
            store(state, offset, zero)
        best = zero
        for column in range(lengths[first]):
            diagonal = vertical = zero
            column_codes = load(interleaved, column * lane_count)
            for position in range(len(rows)):
                offset = 2 * lane_count * position
                previous = load(state, offset)
                horizontal = load(state, offset + lane_count)
                matched = add(diagonal, look_up_scores(tables, rows[position] * LOOKUP_TABLE_SIZE, column_codes, like))
                opened = subtract(matched, first_cost)
                store(state, offset, select_max(select_max(matched, horizontal), vertical))
                store(state, offset + lane_count, select_max(subtract(horizontal, next_cost), opened))
                best = select_max(best, matched)
                diagonal = previous
                vertical = select_max(subtract(vertical, next_cost), opened)
        store(lane_scores, 0, best)
        for lane in range(interval_count):
            scores[first + lane] = np.int64(lane_scores[lane]) - zero_score
    return scores


@kernel
def _score_groups(
    tables: ByteTables,
    pssms: PssmBlock,
    profile_indices: Int64Array,
    group_offsets: Int64Array,
    codes: CodeArray,
    starts: Int64Array,
    lengths: Int64Array,
) -> Int64Array:
    """Run `score_intervals` in 16 bits for each of `profile_indices`, on its range of the intervals."""
    scores = np.empty(len(starts), np.int64)
    like = np.empty(0, np.int16)
    for group in range(len(profile_indices)):
        rows = pssms.masked_rows[pssms.offsets[profile_indices[group]] : pssms.offsets[profile_indices[group] + 1]]
        members = slice(group_offsets[group], group_offsets[group + 1])
        group_scores = score_intervals(
            tables, rows, pssms.gap_open, pssms.gap_extend, codes, starts[members], lengths[members], like
        )
        for k in range(len(group_scores)):
            scores[group_offsets[group] + k] = group_scores[k]
    return scores


def score_whole_targets(pssms: PssmBlock, targets: SequenceSet, pairs: RecordArray) -> Int64Array:
    """Return the raw score of each of the candidates `pairs` over its whole target, up to `MAX_CANDIDATE_SCORE`.

    No pair score may exceed 127.
    """
    lengths = targets.lengths[pairs["target_index"]]
    order = np.lexsort((-lengths, pairs["profile_index"]))
    profile_indices = pairs["profile_index"][order]
    group_starts = np.flatnonzero(mark_group_starts(profile_indices))
    scores = np.empty(len(pairs), np.int64)
    scores[order] = _score_groups(
        build_score_tables(pssms.score_rows, np.int8),
        pssms,
        profile_indices[group_starts],
        np.append(group_starts, len(pairs)),
        targets.codes,
        targets.offsets[pairs["target_index"][order]],
        lengths[order],
    )
    return scores
