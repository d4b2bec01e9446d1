"""The scan kernel: Smith-Waterman scores of each profile against a different target in every vector lane.

Scores are stored above the dtype's minimum, so saturation also implements the floor at zero. A lane that overflows has
passed any cutoff, and is scored at a greater width when it is aligned. Its later scores may be too low.
"""

from typing import Any

import numpy as np

from bychance.arrays import Int64Array
from bychance.homology.model.arrays import Int32Array, LaneArray, RecordArray
from bychance.homology.model.candidate_block import CANDIDATE, SearchLimits
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.prefilter.lane_layout import COLUMNS_PER_PASS, PADDING_CODE, LaneLayout
from bychance.kernel import ensure_capacity, inlined, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.simd import (
    LOOKUP_TABLE_SIZE,
    add,
    allocate_aligned,
    broadcast,
    get_dtype_max,
    get_lane_count,
    is_any_greater,
    load,
    look_up_entries,
    select_max,
    store,
    subtract,
)

_MAX_SHARED_ROWS = 64


def build_score_tables(score_rows: Int32Array, dtype: type[np.signedinteger]) -> LaneArray:
    """Return `score_rows` and one more row for padding as flat look-up tables, saturated to `dtype`."""
    bounds = np.iinfo(dtype)
    tables = np.full((len(score_rows) + 1, LOOKUP_TABLE_SIZE), bounds.min, dtype)
    tables[:-1, :PADDING_CODE] = score_rows[:, :PADDING_CODE].clip(bounds.min, bounds.max)
    return tables.reshape(-1)


@inlined
def _compute_cell(diagonal: Any, score: Any, horizontal: Any, vertical: Any, first_cost: Any, next_cost: Any) -> Any:
    """Return a cell's match score and best score, and the horizontal and vertical gap scores that leave it."""
    matched = add(diagonal, score)
    # Two adjacent gaps score the same in either order, so only one order is tried. That removes `horizontal` from the
    # chain of dependent instructions, and is a fifth faster.
    current = select_max(matched, vertical)
    opened = subtract(current, first_cost)
    return (
        matched,
        select_max(current, horizontal),
        select_max(subtract(horizontal, next_cost), opened),
        select_max(subtract(vertical, next_cost), opened),
    )


@inlined
def _get_scores(scores: LaneArray, row: int, codes: CodeArray, code_offset: int, shift: int, is_expanded: bool) -> Any:
    """Return one row's scores for the column `shift` elements after `code_offset`: precomputed, or by table look-up."""
    return load(scores, row + shift) if is_expanded else look_up_entries(scores, row, codes, code_offset + shift)


@inlined
def _advance_four_columns(
    state: LaneArray,
    scores: LaneArray,
    row_offsets: Int64Array,
    codes: CodeArray,
    code_offset: int,
    is_expanded: bool,
    first_cost: Any,
    next_cost: Any,
) -> Any:
    """Advance every query position in `state` by four target residues, and return each lane's best score among them.

    For column k, d is the diagonal score, f the vertical gap, m the match and h the cell; e is the horizontal gap.
    """
    lane_count = get_lane_count(state)
    best = broadcast(state, -get_dtype_max(state) - 1)
    d0 = d1 = d2 = d3 = f0 = f1 = f2 = f3 = best
    for position in range(len(row_offsets)):
        state_offset = 2 * lane_count * position
        row = row_offsets[position]
        previous = load(state, state_offset)
        e = load(state, state_offset + lane_count)
        s0 = _get_scores(scores, row, codes, code_offset, 0 * lane_count, is_expanded)
        m0, h0, e, f0 = _compute_cell(d0, s0, e, f0, first_cost, next_cost)
        s1 = _get_scores(scores, row, codes, code_offset, 1 * lane_count, is_expanded)
        m1, h1, e, f1 = _compute_cell(d1, s1, e, f1, first_cost, next_cost)
        s2 = _get_scores(scores, row, codes, code_offset, 2 * lane_count, is_expanded)
        m2, h2, e, f2 = _compute_cell(d2, s2, e, f2, first_cost, next_cost)
        s3 = _get_scores(scores, row, codes, code_offset, 3 * lane_count, is_expanded)
        m3, h3, e, f3 = _compute_cell(d3, s3, e, f3, first_cost, next_cost)
        best = select_max(best, select_max(select_max(m0, m1), select_max(m2, m3)))
        store(state, state_offset, h3)
        store(state, state_offset + lane_count, e)
        d0, d1, d2, d3 = previous, h0, h1, h2
    return best


@kernel
def scan_targets(
    tables: LaneArray,
    pssms: PssmBlock,
    profile_indices: Int64Array,
    layout: LaneLayout,
    batch_indices: Int64Array,
    limits: SearchLimits,
) -> RecordArray:
    """Return, as `CANDIDATE` records, the intervals of some batches in which an alignment that reaches its cutoff ends.

    `tables` is `build_score_tables` of `pssms.score_rows`, and its dtype determines the lane width.
    """
    lane_count = get_lane_count(tables)
    zero = -get_dtype_max(tables) - 1
    max_score = get_dtype_max(tables) - zero
    first_cost = broadcast(tables, pssms.gap_open + pssms.gap_extend)
    next_cost = broadcast(tables, pssms.gap_extend)
    # The rows that many positions share are looked up once for each column, and others as they are needed.
    is_shared = len(pssms.score_rows) <= _MAX_SHARED_ROWS
    expanded = allocate_aligned(COLUMNS_PER_PASS * lane_count * _MAX_SHARED_ROWS, tables)
    shared_rows = np.empty(_MAX_SHARED_ROWS, np.int64)
    thresholds = allocate_aligned(lane_count, tables)
    lane_scores = allocate_aligned(lane_count, tables)
    lane_segments = np.empty(lane_count, np.int64)
    lane_candidates = np.empty(lane_count, np.int64)
    codes = layout.codes
    first_columns = layout.first_columns
    candidates = np.empty(0, CANDIDATE)
    candidate_count = 0

    for profile_index in profile_indices:
        rows = pssms.masked_rows[pssms.offsets[profile_index] : pssms.offsets[profile_index + 1]]
        state = allocate_aligned(2 * lane_count * len(rows), tables)
        row_offsets = np.empty(len(rows), np.int64)
        shared_row_count = 0
        for position in range(len(rows)):
            row_offsets[position] = rows[position] * LOOKUP_TABLE_SIZE
            if is_shared:
                slot = 0
                while slot < shared_row_count and shared_rows[slot] != row_offsets[position]:
                    slot += 1
                shared_rows[slot] = row_offsets[position]
                shared_row_count = max(shared_row_count, slot + 1)
                row_offsets[position] = slot * COLUMNS_PER_PASS * lane_count

        for batch in batch_indices:
            segment = layout.batch_segment_offsets[batch]
            end_segment = layout.batch_segment_offsets[batch + 1]
            batch_start = layout.batch_column_offsets[batch]
            state[:] = zero
            thresholds[:] = get_dtype_max(tables)
            for column in range(batch_start, layout.batch_column_offsets[batch + 1], COLUMNS_PER_PASS):
                while segment < end_segment and first_columns[segment] == column:
                    lane = layout.lanes[segment]
                    lane_segments[lane] = segment
                    lane_candidates[lane] = -1
                    cutoff = limits.cutoffs[profile_index, limits.length_classes[layout.target_indices[segment]]]
                    thresholds[lane] = zero + min(cutoff, max_score) - 1
                    if column > batch_start:
                        for offset in range(lane, len(state), lane_count):
                            state[offset] = zero
                    segment += 1

                code_offset = column * lane_count
                if is_shared:
                    for slot in range(shared_row_count):
                        for k in range(COLUMNS_PER_PASS):
                            entries = look_up_entries(tables, shared_rows[slot], codes, code_offset + k * lane_count)
                            store(expanded, (slot * COLUMNS_PER_PASS + k) * lane_count, entries)
                    best = _advance_four_columns(
                        state, expanded, row_offsets, codes, code_offset, True, first_cost, next_cost
                    )
                else:
                    best = _advance_four_columns(
                        state, tables, row_offsets, codes, code_offset, False, first_cost, next_cost
                    )
                if not is_any_greater(best, load(thresholds, 0)):
                    continue

                store(lane_scores, 0, best)
                candidates = ensure_capacity(candidates, candidate_count + lane_count)
                for lane in range(lane_count):
                    if lane_scores[lane] <= thresholds[lane]:
                        continue
                    start = layout.target_starts[lane_segments[lane]] + column - first_columns[lane_segments[lane]]
                    latest = lane_candidates[lane]
                    if latest < 0 or start - candidates[latest]["end"] > limits.merge_distances[profile_index]:
                        latest = lane_candidates[lane] = candidate_count
                        candidate_count += 1
                        candidates[latest]["profile_index"] = profile_index
                        candidates[latest]["target_index"] = layout.target_indices[lane_segments[lane]]
                        candidates[latest]["start"] = start
                        candidates[latest]["score"] = 0
                    candidates[latest]["end"] = start + COLUMNS_PER_PASS
                    candidates[latest]["score"] = max(candidates[latest]["score"], lane_scores[lane] - zero)
    return candidates[:candidate_count]
