"""Finding every separate local alignment in each candidate interval, best first."""

from typing import Any

import numpy as np

from bychance.arrays import BoolArray, Int64Array, concatenate_ranges
from bychance.homology.align.gap_costs import GapCosts, build_gap_costs
from bychance.homology.align.path_segments import find_best_segment, trim_path
from bychance.homology.align.smith_waterman import (
    BOTTOM,
    LEFT,
    RIGHT,
    TOP,
    Rectangles,
    create_grid,
    do_entering_scores_vanish,
    get_overflow_score,
    update_grid,
)
from bychance.homology.align.traceback import trace_path
from bychance.homology.model.arrays import Int32Array, LaneArray, RecordArray
from bychance.homology.model.candidate_block import CandidateBlock, SearchLimits
from bychance.homology.model.hsp_block import HSP, HspBlock
from bychance.homology.model.profile_block import ProfileBlock, PssmBlock
from bychance.kernel import INTP_ZERO, ensure_capacity, ir_inlined, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import LOOKUP_TABLE_SIZE, allocate_aligned, get_dtype_max, get_lane_count

MAX_16_BIT_GAP_EXTEND = 100
UNLIMITED_DROP = 1 << 40
_ANCHOR_CODE = LOOKUP_TABLE_SIZE - 2
_INITIAL_UNMASKING_MARGIN = 48
_MAX_SPANS_PER_WINDOW = 10
_MIN_WINDOW_LENGTH = 100_000


@kernel
def build_score_columns(pssms: PssmBlock, rows: Int32Array, like: LaneArray) -> tuple[LaneArray, int]:
    """Return the scores of the PSSM `rows`, flattened (code, position) in `like`'s dtype, and their padded height."""
    lane_count = get_lane_count(like)
    height = (len(rows) + lane_count - 1) // lane_count * lane_count
    scores = allocate_aligned((_ANCHOR_CODE + 1) * height, like)
    for code in range(pssms.symbol_count):
        for row in range(height):
            score = pssms.score_rows[rows[row], code] if row < len(rows) else -get_dtype_max(like) // 2
            scores[code * height + row] = score
    return scores, height


@kernel
def _build_rectangles(hsps: RecordArray, top: int, left: int) -> Rectangles:
    """Return the bounding rectangles of `hsps`, in a grid whose first cell is (`top`, `left`)."""
    rectangles = np.empty((len(hsps), 4), np.int64)
    for k in range(len(hsps)):
        rectangles[k, TOP] = hsps[k]["query_start"] - top
        rectangles[k, BOTTOM] = hsps[k]["query_end"] - top
        rectangles[k, LEFT] = hsps[k]["target_start"] - left
        rectangles[k, RIGHT] = hsps[k]["target_end"] - left
    return rectangles


@ir_inlined
def _extend_through_masks(
    pssms: PssmBlock, target: CodeArray, earlier_hsps: RecordArray, hsp: Any, steps: CodeArray, like: LaneArray
) -> bool:
    """Replace `hsp` and its `steps` by the best alignment under the unmasked scores that contains its last pair.

    Masking thus determines significance without truncating the alignment. Returns False if `like`'s dtype overflows.
    """
    first_position = pssms.offsets[hsp["profile_index"]]
    query_length = pssms.offsets[hsp["profile_index"] + 1] - first_position
    anchor_row = hsp["query_end"] - 1
    anchor_column = hsp["target_end"] - 1
    margin = _INITIAL_UNMASKING_MARGIN
    while True:
        top = max(hsp["query_start"] - margin, 0)
        bottom = min(hsp["query_end"] + margin, query_length)
        left = max(hsp["target_start"] - margin, 0)
        right = min(hsp["target_end"] + margin, len(target))
        rows = pssms.unmasked_rows[first_position + top : first_position + bottom]
        is_any_masked = False
        for row in range(len(rows)):
            is_any_masked |= rows[row] != pssms.masked_rows[first_position + top + row]
        if not is_any_masked:
            return True
        anchor_bonus = 1
        for score_row in rows:
            max_score = 0
            for code in range(LOOKUP_TABLE_SIZE):
                max_score = max(max_score, pssms.score_rows[score_row, code])
            anchor_bonus += max_score
        position_costs = pssms.gap_costs[first_position + top : first_position + bottom]
        gap_costs = build_gap_costs(position_costs, pssms.gap_open, pssms.gap_extend, like)
        if 2 * anchor_bonus >= get_overflow_score(gap_costs):
            return False

        # The anchor's column gets a code of its own, which scores more in the anchor's row than any alignment can.
        scores, height = build_score_columns(pssms, rows, like)
        for row in range(height):
            scores[_ANCHOR_CODE * height + row] = scores[target[anchor_column] * height + row]
        scores[_ANCHOR_CODE * height + anchor_row - top] += anchor_bonus
        window = target[left:right].copy()
        window[anchor_column - left] = _ANCHOR_CODE

        grid = create_grid(scores, height, window, gap_costs)
        forbidden = _build_rectangles(earlier_hsps, top, left)
        score, last_row, last_column = update_grid(grid, forbidden, INTP_ZERO, height, INTP_ZERO, len(window))
        first_row, first_column, step_count = trace_path(grid, forbidden, score, last_row, last_column, steps)
        hsp["step_count"] = step_count
        hsp["query_start"] = top + first_row
        hsp["query_end"] = top + last_row + 1
        hsp["target_start"] = left + first_column
        hsp["target_end"] = left + last_column + 1

        clearance = _INITIAL_UNMASKING_MARGIN // 2
        if not (
            (top > 0 and first_row < clearance)
            or (left > 0 and first_column < clearance)
            or (bottom < query_length and bottom - hsp["query_end"] < clearance)
            or (right < len(target) and right - hsp["target_end"] < clearance)
        ):
            return True
        margin *= 4


@ir_inlined
def find_first_column(
    scores: LaneArray,
    height: int,
    gap_costs: GapCosts,
    target: CodeArray,
    start: int,
    cutoff: int,
    max_span: int,
    merge_distance: int,
) -> int:
    """Return a column of `target` before which no alignment starts that first reaches `cutoff` at `start` or later."""
    first_column = max(start - max_span, 0)
    if start - first_column > 3 * merge_distance and 4 * cutoff < get_overflow_score(gap_costs):
        preceding_grid = create_grid(scores, height, target[start - merge_distance : start], gap_costs)
        if do_entering_scores_vanish(preceding_grid, cutoff):
            return start - merge_distance
    return first_column


@kernel
def find_hsps(
    pssms: PssmBlock,
    target_codes: CodeArray,
    target_offsets: Int64Array,
    candidates: RecordArray,
    limits: SearchLimits,
    max_pair_scores: Int64Array,
    max_drop: int,
    like: LaneArray,
) -> tuple[RecordArray, CodeArray, BoolArray]:
    """Align each candidate, and return the `HSP` records, their steps, and which candidates overflowed `like`'s dtype.

    Each HSP's bounding rectangle is forbidden to the next, so two HSPs never overlap in both sequences. An alignment
    whose score drops by more than `max_drop` is reduced to its best segment. A candidate that overflows has no HSPs.
    """
    hsps = np.empty(0, HSP)
    all_steps = np.empty(0, np.uint8)
    is_overflowed = np.empty(len(candidates), np.bool_)
    hsp_count = total_step_count = 0
    has_position_costs = len(pssms.gap_costs) > 0
    uniform_costs = gap_costs = build_gap_costs(pssms.gap_costs[:0], pssms.gap_open, pssms.gap_extend, like)
    scores, height = build_score_columns(pssms, pssms.masked_rows[:0], like)
    for candidate_index in range(len(candidates)):
        candidate = candidates[candidate_index]
        profile_index = candidate["profile_index"]
        target_index = candidate["target_index"]
        first_position = pssms.offsets[profile_index]
        query_length = pssms.offsets[profile_index + 1] - first_position
        if candidate_index == 0 or profile_index != candidates[candidate_index - 1]["profile_index"]:
            positions = slice(first_position, first_position + query_length)
            scores, height = build_score_columns(pssms, pssms.masked_rows[positions], like)
            gap_costs = build_gap_costs(pssms.gap_costs[positions], pssms.gap_open, pssms.gap_extend, like)
        target = target_codes[target_offsets[target_index] : target_offsets[target_index + 1]]
        length_class = limits.length_classes[target_index]
        cutoff = limits.cutoffs[profile_index, length_class]
        max_span = len(target) if has_position_costs else limits.max_spans[profile_index]
        merge_distance = limits.merge_distances[profile_index]
        left = find_first_column(
            scores, height, gap_costs, target, candidate["start"], cutoff, max_span, merge_distance
        )
        right = candidate["end"]
        grid = create_grid(scores, height, target[left:right], gap_costs)
        first_hsp = hsp_count
        first_step = total_step_count
        forbidden = np.empty((0, 4), np.int64)
        changed = (INTP_ZERO, height, INTP_ZERO, right - left)
        while True:
            score, row, column = update_grid(
                grid, forbidden, changed[TOP], changed[BOTTOM], changed[LEFT], changed[RIGHT]
            )
            is_overflowed[candidate_index] = score >= get_overflow_score(gap_costs)
            if is_overflowed[candidate_index] or score < cutoff:
                break
            hsps = ensure_capacity(hsps, hsp_count + 1)
            all_steps = ensure_capacity(all_steps, total_step_count + query_length + max_span)
            hsp = hsps[hsp_count]
            steps = all_steps[total_step_count:]
            first_row, first_column, step_count = trace_path(grid, forbidden, score, row, column, steps)
            hsp["profile_index"] = profile_index
            hsp["target_index"] = target_index
            hsp["candidate_index"] = candidate_index
            hsp["first_step"] = total_step_count
            hsp["step_count"] = step_count
            hsp["query_start"] = first_row
            hsp["query_end"] = row + 1
            hsp["target_start"] = left + first_column
            hsp["target_end"] = left + column + 1
            hsp["masked_score"] = hsp["filter_score"] = score
            if has_position_costs:
                unlimited_drop = INTP_ZERO + UNLIMITED_DROP
                uniform_score = find_best_segment(scores, height, uniform_costs, target, hsp, steps, unlimited_drop)[0]
                hsp["filter_score"] = min(score, uniform_score)
            if score > max_drop:
                segment = find_best_segment(scores, height, gap_costs, target, hsp, steps, max_drop)
                hsp["masked_score"] = segment[0]
                trim_path(hsp, steps, segment[1], segment[2])
            hsp["core_query_start"] = hsp["query_start"]
            hsp["core_query_end"] = hsp["query_end"]
            hsp["core_target_start"] = hsp["target_start"]
            hsp["core_target_end"] = hsp["target_end"]
            if not _extend_through_masks(pssms, target, hsps[first_hsp:hsp_count], hsp, steps, like):
                is_overflowed[candidate_index] = True
                break
            hsp_count += 1
            total_step_count += hsp["step_count"]
            cutoff = limits.secondary_cutoffs[profile_index, length_class]
            unaligned_rows = query_length - (hsp["query_end"] - hsp["query_start"])
            unaligned_columns = max(hsp["target_start"] - left, 0) + max(right - hsp["target_end"], 0)
            if min(score, (unaligned_rows + unaligned_columns) * max_pair_scores[profile_index]) < cutoff:
                break
            forbidden = _build_rectangles(hsps[first_hsp:hsp_count], INTP_ZERO, left)
            changed = (
                hsp["query_start"],
                hsp["query_end"],
                max(hsp["target_start"] - left, 0),
                hsp["target_end"] - left,
            )
        if is_overflowed[candidate_index]:
            hsp_count = first_hsp
            total_step_count = first_step
    return hsps[:hsp_count], all_steps[:total_step_count], is_overflowed


def _find_hsps_at_any_width(
    profiles: ProfileBlock, targets: SequenceSet, candidates: RecordArray, limits: SearchLimits, max_drop: int
) -> HspBlock:
    """Run `find_hsps` with 16-bit lanes, and with 32-bit lanes for the candidates that overflow."""
    blocks = []
    remaining_indices = np.arange(len(candidates))
    dtypes = (np.int32,) if profiles.pssms.gap_extend > MAX_16_BIT_GAP_EXTEND else (np.int16, np.int32)
    for dtype in dtypes:
        records, steps, is_overflowed = find_hsps(
            profiles.pssms,
            targets.codes,
            targets.offsets,
            candidates[remaining_indices],
            limits,
            profiles.score_ranges.max_pair_scores,
            max_drop,
            np.empty(0, dtype),
        )
        records["candidate_index"] = remaining_indices[records["candidate_index"]]
        blocks.append(HspBlock(records, steps))
        remaining_indices = remaining_indices[is_overflowed]
        if not len(remaining_indices):
            break
    hsps = HspBlock.concatenate(blocks)
    return hsps.take(np.argsort(hsps.records["candidate_index"], kind="stable"))


def align_candidates(
    profiles: ProfileBlock,
    targets: SequenceSet,
    candidates: CandidateBlock,
    limits: SearchLimits,
    max_drop: int = UNLIMITED_DROP,
) -> HspBlock:
    """Return the HSPs that reach their cutoffs in `candidates`, in the order of those.

    Dense repeats can merge a whole chromosome into one candidate. Such a candidate is aligned in overlapping windows,
    each of which keeps the HSPs that end in its central part.
    """
    max_spans = limits.max_spans[candidates["profile_index"]]
    window_lengths = np.maximum(_MAX_SPANS_PER_WINDOW * max_spans, _MIN_WINDOW_LENGTH)
    is_long = candidates["end"] - candidates["start"] > 2 * window_lengths
    if not is_long.any():
        return _find_hsps_at_any_width(profiles, targets, candidates, limits, max_drop)
    window_lengths[~is_long] = targets.lengths.max()
    first_windows = candidates["start"] // window_lengths
    window_counts = -(-candidates["end"] // window_lengths) - first_windows
    window_indices = concatenate_ranges(first_windows, window_counts)
    windows = np.repeat(candidates, window_counts)
    window_lengths = np.repeat(window_lengths, window_counts)
    max_spans = np.repeat(max_spans, window_counts)
    windows["start"] = np.maximum(window_indices * window_lengths - max_spans, windows["start"])
    windows["end"] = np.minimum((window_indices + 1) * window_lengths + max_spans, windows["end"])
    hsps = _find_hsps_at_any_width(profiles, targets, windows, limits, max_drop)
    source_windows = hsps.records["candidate_index"]
    last_columns = hsps.records["target_end"] - 1
    return hsps.take(last_columns // window_lengths[source_windows] == window_indices[source_windows])
