"""Scoring seed hits, a different one in every vector lane: first without gaps, then with gaps in a small window."""

import math
from typing import Any

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import RecordArray, define_record
from bychance.homology.model.candidate_block import CANDIDATE, UNKNOWN_SCORE
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.prefilter.interval_scores import ByteTables, score_intervals
from bychance.homology.prefilter.lane_layout import PADDING_CODE
from bychance.homology.prefilter.seed_index import SPACING, SPACING_BITS, SeedIndex, SeedShapes, compute_seed_keys
from bychance.kernel import ensure_capacity, inlined, inner_noalloc_kernel, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.simd import (
    LOOKUP_TABLE_SIZE,
    VECTORS_PER_TILE,
    add,
    allocate_aligned,
    broadcast,
    get_lane_count,
    is_any_greater,
    load,
    look_up_scores,
    prefetch,
    select_max,
    store,
    transpose_into,
)

ANCHOR = define_record(profile_index=np.int64, row=np.int64, position=np.int64, score=np.int64)
"""A seed hit that scores well without gaps: a query position, and the position in the index that is aligned with it."""
DIAGONAL_TOLERANCE = 64
"""The distance that a DNA alignment may stray from its anchor's diagonal. Past a longer gap it has its own anchors."""
_WINDOW_LENGTH = 64
_ROWS_PER_BATCH = 8
_WINDOW_LEAD = 22
"""The number of rows by which a window starts before the first seed of its batch."""
_PREFETCH_DISTANCE = 24
_ZERO_SCORE = -128
_GAPPED_RADIUS = 96
_MAX_ROWS_PER_GAPPED_BATCH = 384
_EMPTY_SLOT = -(1 << 62)


@inlined
def _score_windows(tables: ByteTables, rows: Int64Array, codes: CodeArray, starts: Int64Array, tile: CodeArray) -> Any:
    """Return the best ungapped segment score in each lane's window. `rows` are offsets into `tables`."""
    best = score = broadcast(tables, _ZERO_SCORE)
    for offset in range(0, _WINDOW_LENGTH, VECTORS_PER_TILE):
        transpose_into(tile, codes, starts, offset)
        for k in range(VECTORS_PER_TILE):
            column_codes = load(tile, k * get_lane_count(tile))
            score = add(score, look_up_scores(tables, rows[np.uint64(offset + k)], column_codes, tables))
            best = select_max(best, score)
    return best


@kernel
def look_up_seeds(
    words: CodeArray,
    is_low_complexity: BoolArray,
    profile_offsets: Int64Array,
    profile_indices: Int64Array,
    shapes: SeedShapes,
    index: SeedIndex,
) -> Int64Array:
    """Return the range (position, shape, 2) in the flattened `index.positions` of the seed at each position of `words`.

    The range is empty outside `profile_indices`, and for a seed that is frequent or nearly all of low complexity.
    """
    shape_count, weight = shapes.offsets.shape
    buckets = np.zeros((len(words), shape_count, 2), np.int64)
    for profile_index in profile_indices:
        first = profile_offsets[profile_index]
        length = profile_offsets[profile_index + 1] - first
        classes = np.full(length + SPACING, -1, np.int32)
        keys = np.empty(length, np.int32)
        for row in range(length):
            classes[row] = shapes.residue_classes[words[first + row]]
        for shape in range(shape_count):
            offsets = shapes.offsets[shape]
            bucket_offsets = index.bucket_offsets[shape]
            compute_seed_keys(classes, offsets, len(shapes.log_frequencies), len(bucket_offsets) - 1, keys)
            for row in range(length - offsets[-1]):
                low_complexity_count = 0
                log_frequency = 0.0
                for offset in offsets:
                    low_complexity_count += is_low_complexity[np.uint64(first + row + offset)]
                    log_frequency += shapes.log_frequencies[classes[np.uint64(row + offset)]]
                if low_complexity_count >= weight - 1 or log_frequency > shapes.max_log_frequency:
                    keys[row] = -1
            for row in range(length):
                prefetch(bucket_offsets, keys[min(row + _PREFETCH_DISTANCE, length - 1)])
                if keys[row] >= 0:
                    for side in range(2):
                        buckets[first + row, shape, side] = (
                            shape * index.positions.shape[1] + bucket_offsets[keys[row] + side]
                        )
    return buckets


@kernel
def find_anchors(
    tables: ByteTables,
    pssms: PssmBlock,
    profile_indices: Int64Array,
    all_buckets: Int64Array,
    index: SeedIndex,
    min_score: int,
) -> RecordArray:
    """Return, as `ANCHOR` records, the hits in `all_buckets` whose window scores `min_score` without gaps."""
    lane_count = get_lane_count(tables)
    all_positions = index.positions.reshape(-1)
    tile = allocate_aligned(VECTORS_PER_TILE * lane_count, index.codes)
    lane_scores = allocate_aligned(lane_count, tables)
    starts = np.empty(0, np.int64)
    anchors = np.empty(0, ANCHOR)
    anchor_count = 0
    for profile_index in profile_indices:
        first_position = pssms.offsets[profile_index]
        length = pssms.offsets[profile_index + 1] - first_position
        buckets = all_buckets[first_position : first_position + length]
        # The last table is that of padding.
        rows = np.full(length + 2 * _WINDOW_LENGTH, len(tables) - LOOKUP_TABLE_SIZE)
        for row in range(length):
            rows[_WINDOW_LEAD + row] = pssms.masked_rows[first_position + row] * LOOKUP_TABLE_SIZE
        for top in range(0, length, _ROWS_PER_BATCH):
            hit_count = 0
            for row in range(top, min(top + _ROWS_PER_BATCH, length)):
                for shape in range(buckets.shape[1]):
                    upcoming_entry = buckets[min(row + _ROWS_PER_BATCH, length - 1), shape, 0]
                    prefetch(all_positions, upcoming_entry)
                    prefetch(all_positions, upcoming_entry + 16)
                    first_entry = buckets[row, shape, 0]
                    bucket_size = buckets[row, shape, 1] - first_entry
                    if hit_count + bucket_size + 2 * lane_count > len(starts):
                        starts = ensure_capacity(starts, hit_count + bucket_size + 2 * lane_count)
                    for k in range(bucket_size):
                        position = np.int64(all_positions[np.uint64(first_entry + k)])
                        starts[np.uint64(hit_count + k)] = position - (row - top) - _WINDOW_LEAD
                    hit_count += bucket_size
            starts[hit_count : hit_count + 2 * lane_count] = 0
            for first in range(-lane_count, hit_count, lane_count):
                for k in range(first + lane_count, first + 2 * lane_count):
                    prefetch(index.codes, starts[np.uint64(k)])
                    prefetch(index.codes, starts[np.uint64(k)] + _WINDOW_LENGTH - 1)
                if first < 0:
                    continue
                best = _score_windows(tables, rows[top:], index.codes, starts[first:], tile)
                if is_any_greater(best, broadcast(tables, _ZERO_SCORE + min_score - 1)):
                    store(lane_scores, 0, best)
                    anchors = ensure_capacity(anchors, anchor_count + lane_count)
                    for lane in range(lane_count):
                        anchor = anchors[np.uint64(anchor_count)]
                        anchor["profile_index"] = profile_index
                        anchor["row"] = top
                        anchor["position"] = starts[np.uint64(first + lane)] + _WINDOW_LEAD
                        anchor["score"] = lane_scores[lane] - _ZERO_SCORE
                        anchor_count += anchor["score"] >= min_score
    return anchors[:anchor_count]


@kernel
def assemble_homolog_words(
    anchors: RecordArray, index_codes: CodeArray, profile_offsets: Int64Array, word_count: int
) -> CodeArray:
    """Return `word_count` rows of residues along the profiles, assembled from the targets' windows at `anchors`.

    A window goes into the first row in which over a quarter of it is free, unless an earlier row already contains it.
    """
    words = np.full((word_count, profile_offsets[-1]), PADDING_CODE, np.uint8)
    for anchor in anchors:
        first_position = profile_offsets[anchor["profile_index"]]
        length = profile_offsets[anchor["profile_index"] + 1] - first_position
        first_row = max(anchor["row"] - _WINDOW_LEAD, 0)
        row_count = min(anchor["row"] - _WINDOW_LEAD + _WINDOW_LENGTH, length) - first_row
        window = index_codes[anchor["position"] - anchor["row"] + first_row :]
        for word_index in range(word_count):
            word = words[word_index, first_position + first_row :]
            free_count = identical_count = 0
            for k in range(row_count):
                free_count += word[k] == PADDING_CODE
                identical_count += word[k] == window[k]
            if 4 * free_count > row_count:
                for k in range(row_count):
                    if word[k] == PADDING_CODE:
                        word[k] = window[k]
                break
            if 2 * identical_count > row_count:
                break
    return words


@inner_noalloc_kernel
def _is_key_missing(slots: Int64Array, key: int, should_insert: bool) -> bool:
    """Return whether `key` is absent from the open-addressed hash set `slots`, and insert it if `should_insert`."""
    slot = key * 0x1E3779B97F4A7C15 >> 32 & len(slots) - 1
    while slots[slot] != key and slots[slot] != _EMPTY_SLOT:
        slot = slot + 1 & len(slots) - 1
    is_missing = slots[slot] == _EMPTY_SLOT
    if should_insert:
        slots[slot] = key
    return is_missing


@kernel
def select_anchors(
    tables: ByteTables,
    pssms: PssmBlock,
    all_anchors: RecordArray,
    index: SeedIndex,
    target_offsets: Int64Array,
    lambda_: float,
    log_search_spaces: Float64Array,
    is_protein: bool,
) -> RecordArray:
    """Return a `CANDIDATE` for each anchor that passes: a whole protein, or the interval around a DNA diagonal.

    A score S passes in a target of n residues if λ·S ≥ log_search_spaces[profile] + log n. One passing anchor suffices
    for a protein or a band of diagonals; failing that, gaps are tried. `all_anchors` are in order of profile and row.
    """
    lane_count = get_lane_count(tables)
    window_lengths = np.full(lane_count, 2 * _GAPPED_RADIUS)
    window_starts = np.empty(lane_count, np.int64)
    candidates = np.empty(len(all_anchors), CANDIDATE)
    candidate_count = first_anchor = 0
    while first_anchor < len(all_anchors):
        profile_index = all_anchors[first_anchor]["profile_index"]
        anchor_count = 0
        while first_anchor + anchor_count < len(all_anchors):
            if all_anchors[first_anchor + anchor_count]["profile_index"] != profile_index:
                break
            anchor_count += 1
        anchors = all_anchors[first_anchor : first_anchor + anchor_count]
        first_anchor += anchor_count
        rows = pssms.masked_rows[pssms.offsets[profile_index] : pssms.offsets[profile_index + 1]]
        slot_count = 2 << int(math.log2(anchor_count) + 1)
        passed_keys = np.full(slot_count, _EMPTY_SLOT)
        tried_cells = np.full(slot_count, _EMPTY_SLOT)
        target_indices = np.empty(anchor_count, np.int64)
        keys = np.empty(anchor_count, np.int64)
        min_scores = np.empty(anchor_count)
        is_passed = np.empty(anchor_count, np.bool_)
        for k in range(anchor_count):
            # An anchor's position may lie a few residues before its target.
            target_index = target_indices[k] = index.target_indices[
                anchors[k]["position"] + _ROWS_PER_BATCH >> SPACING_BITS
            ]
            keys[k] = target_index if is_protein else anchors[k]["position"] - anchors[k]["row"] >> SPACING_BITS - 2
            is_passed[k] = False
            if _is_key_missing(passed_keys, keys[k], False):
                log_length = math.log(target_offsets[target_index + 1] - target_offsets[target_index])
                min_scores[k] = min((log_search_spaces[profile_index] + log_length) / lambda_, 255)
                is_passed[k] = anchors[k]["score"] >= min_scores[k] and _is_key_missing(passed_keys, keys[k], True)

        undecided = np.empty(anchor_count, np.int64)
        undecided_count = 0
        for k in range(anchor_count):
            cell = anchors[k]["position"] >> SPACING_BITS - 1 << 24 | anchors[k]["row"] >> SPACING_BITS
            if _is_key_missing(passed_keys, keys[k], False) and _is_key_missing(tried_cells, cell, True):
                undecided[undecided_count] = k
                undecided_count += 1
        first = 0
        while first < undecided_count:
            first_row = last_row = anchors[undecided[first]]["row"]
            batch_size = 0
            for k in undecided[first : min(first + lane_count, undecided_count)]:
                if anchors[k]["row"] >= first_row + _MAX_ROWS_PER_GAPPED_BATCH:
                    break
                last_row = anchors[k]["row"]
                window_starts[batch_size] = anchors[k]["position"] - _GAPPED_RADIUS
                batch_size += 1
            batch_rows = rows[max(first_row - _GAPPED_RADIUS, 0) : last_row + _GAPPED_RADIUS]
            starts = window_starts[:batch_size]
            for score in score_intervals(
                tables, batch_rows, pssms.gap_open, pssms.gap_extend, index.codes, starts, window_lengths, tables
            ):
                is_passed[undecided[first]] = score >= min_scores[undecided[first]]
                first += 1

        for k in range(anchor_count):
            if is_passed[k]:
                target_index = target_indices[k]
                candidate = candidates[candidate_count]
                candidate_count += 1
                candidate["profile_index"] = profile_index
                candidate["target_index"] = target_index
                candidate["score"] = UNKNOWN_SCORE
                candidate["start"] = 0
                candidate["end"] = target_offsets[target_index + 1] - target_offsets[target_index]
                if not is_protein:
                    diagonal = anchors[k]["position"] - anchors[k]["row"] - index.target_starts[target_index]
                    candidate["start"] = max(diagonal - DIAGONAL_TOLERANCE, 0)
                    candidate["end"] = diagonal + len(rows) + DIAGONAL_TOLERANCE
    return candidates[:candidate_count].copy()
