"""The Forward score of an HSP: the sum over the local alignments in a band around its path.

    M[i, j] = w[i, j] · (1 + M[i-1, j-1] · (1 - io - do) + I[i-1, j-1] · (1 - ie) + D[i-1, j-1] · (1 - de))
    I[i, j] = M[i, j-1] · io + I[i, j-1] · ie
    D[i, j] = M[i-1, j] · do + D[i-1, j] · de

where io, ie, do and de are the probabilities to open and extend an insertion and a deletion, out of the row on the
right-hand side. The score is the log of the sum of every M. Under a constant background, the weight w[i, j] is the
profile's odds for the target's residue. Under the target's own background b[j], it is those odds divided by
d + γ·max(d - d₀, 0), where d = Σ_a odds[i, a] · b[j, a].
"""

import math
from typing import Any

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, RecordArray
from bychance.homology.model.hsp_block import DELETION, INSERTION
from bychance.homology.model.query_set import DELETE_EXTEND, DELETE_OPEN, INSERT_EXTEND, INSERT_OPEN
from bychance.kernel import inlined, inner_kernel, kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.simd import (
    add_floats,
    allocate_aligned,
    broadcast,
    broadcast_last,
    divide_floats,
    get_lane_count,
    load,
    multiply_floats,
    scan_decaying_sum,
    select_max_floats,
    shift_in,
    store,
)

BiasPenalty = tuple[float, float]
"""γ and d₀."""
NO_BIAS_PENALTY = (0.0, 1.0)
BAND_RADIUS = 8
BAND_STEP = 16
"""The band's edges are multiples of this at every vector width, so that all processors sum the same cells."""
_AMINO_ACID_COUNT = len(PROTEIN.standard_symbols)
_CODE_COUNT = len(PROTEIN.symbols)
# A profile's table has one plane for each code, then one for each transition, and then these.
_MATCH_CONTINUE, _INSERT_CLOSE, _DELETE_CLOSE, _PADDING_PLANE = range(_CODE_COUNT + 4, _CODE_COUNT + 8)
_PLANE_COUNT = _CODE_COUNT + 8
_MIN_WEIGHT = 1e-12
"""The weight of padding. With 0, the gap states would decay into denormal numbers, which are slow."""
_COLUMNS_PER_RESCALING = 8
_MIN_ENTRY_WEIGHT = 1e-25


@inner_kernel
def _build_table(odds: Float32Array, transitions: Float32Array) -> Float32Array:
    """Interleave one profile's `odds` (position, code) and `transitions` as (vector of rows, plane, lane)."""
    lane_count = get_lane_count(odds)
    height = -(-len(odds) // BAND_STEP) * BAND_STEP
    table = allocate_aligned(height * _PLANE_COUNT, odds.reshape(-1))
    table[:] = _MIN_WEIGHT
    for row in range(height):
        base = row // lane_count * lane_count * _PLANE_COUNT + row % lane_count
        if row >= len(odds):
            # The padding's mean odds are 1, so the background does not raise its weights. No path leaves it.
            table[base + _PADDING_PLANE * lane_count] = 1
            continue
        for code in range(_CODE_COUNT):
            table[base + code * lane_count] = max(odds[row, code], _MIN_WEIGHT)
        for transition in range(4):
            table[base + (_CODE_COUNT + transition) * lane_count] = transitions[row, transition]
        table[base + _MATCH_CONTINUE * lane_count] = 1 - transitions[row, INSERT_OPEN] - transitions[row, DELETE_OPEN]
        table[base + _INSERT_CLOSE * lane_count] = 1 - transitions[row, INSERT_EXTEND]
        table[base + _DELETE_CLOSE * lane_count] = 1 - transitions[row, DELETE_EXTEND]
    return table


@inlined
def _load_plane(table: Float32Array, row: int, plane: int) -> Any:
    return load(table, row * _PLANE_COUNT + plane * get_lane_count(table))


@inlined
def _compute_divisor(table: Float32Array, row: int, background: Float32Array, bias_penalty: BiasPenalty) -> Any:
    """Return d + γ·max(d - d₀, 0) for the vector of rows from `row`, given one column's `background`."""
    bias_slope, bias_onset = bias_penalty
    even_sum = _load_plane(table, row, _PADDING_PLANE)
    odd_sum = broadcast(table, 0)
    for code in range(0, _AMINO_ACID_COUNT, 2):
        even_term = multiply_floats(_load_plane(table, row, code), broadcast(table, background[code]))
        odd_term = multiply_floats(_load_plane(table, row, code + 1), broadcast(table, background[code + 1]))
        even_sum = add_floats(even_sum, even_term)
        odd_sum = add_floats(odd_sum, odd_term)
    mean_odds = add_floats(even_sum, odd_sum)
    excess = select_max_floats(add_floats(mean_odds, broadcast(table, -bias_onset)), broadcast(table, 0))
    return add_floats(mean_odds, multiply_floats(excess, broadcast(table, bias_slope)))


@kernel
def compute_forward_scores(
    odds: Float32Array,
    transitions: Float32Array,
    profile_offsets: Int64Array,
    target_codes: CodeArray,
    target_offsets: Int64Array,
    hsps: RecordArray,
    all_steps: CodeArray,
    backgrounds: Float32Array,
    bias_penalty: BiasPenalty,
) -> Float64Array:
    """Return the banded Forward score of each HSP, in nats.

    `odds` (position, code) and `transitions` (position, transition) are those of a `ForwardProfiles`.
    `all_steps` has the paths of `hsps`. Each target column updates the band's rows, one vector at a time.
    `backgrounds` (column, amino acid) covers the HSPs' target intervals one after another. If it is empty, the
    background is constant.
    """
    lane_count = get_lane_count(odds)
    profile_table = _build_table(odds[:0], transitions[:0])
    # For each vector of rows: the weight that enters the next row's match state, and the next column's insert state.
    column_state = allocate_aligned(0, profile_table)
    lane_sums = allocate_aligned(lane_count, profile_table)
    zero = broadcast(profile_table, 0)
    log_sums = np.empty(len(hsps))
    background_index = padded_row_count = 0
    for hsp_index in range(len(hsps)):
        hsp = hsps[hsp_index]
        if hsp_index == 0 or hsp["profile_index"] != hsps[hsp_index - 1]["profile_index"]:
            positions = slice(profile_offsets[hsp["profile_index"]], profile_offsets[hsp["profile_index"] + 1])
            profile_table = _build_table(odds[positions], transitions[positions])
            padded_row_count = len(profile_table) // _PLANE_COUNT
            column_state = allocate_aligned(2 * padded_row_count, profile_table)
        first_column = target_offsets[hsp["target_index"]] + hsp["target_start"]
        column_count = hsp["target_end"] - hsp["target_start"]
        step_index = hsp["first_step"]
        end_step = step_index + hsp["step_count"]
        path_row = hsp["query_start"]
        band_end = max(path_row - BAND_RADIUS, 0) & -BAND_STEP
        unscaled_lane_sums = zero
        entry_weight = broadcast(profile_table, 1)
        log_scale = 0.0
        log_sum = -np.inf
        for column in range(column_count):
            band_start = max(path_row - BAND_RADIUS, 0) & -BAND_STEP
            path_row += all_steps[step_index] != DELETION
            step_index += 1
            while step_index < end_step and all_steps[step_index] == INSERTION:
                path_row += 1
                step_index += 1
            while band_end < min(path_row + BAND_RADIUS, padded_row_count):
                for offset in range(2 * band_end, 2 * (band_end + BAND_STEP), lane_count):
                    store(column_state, offset, zero)
                band_end += BAND_STEP

            previous_entering = previous_delete_scan = zero
            code = target_codes[first_column + column]
            for row in range(band_start, band_end, lane_count):
                weight = _load_plane(profile_table, row, code)
                if len(backgrounds):
                    divisor = _compute_divisor(profile_table, row, backgrounds[background_index + column], bias_penalty)
                    weight = divide_floats(weight, divisor)
                entering_weights = load(column_state, 2 * row)
                insert_state = load(column_state, 2 * row + lane_count)
                match_state = multiply_floats(
                    weight, add_floats(shift_in(previous_entering, entering_weights), entry_weight)
                )
                delete_extend = _load_plane(profile_table, row, _CODE_COUNT + DELETE_EXTEND)
                delete_openings = multiply_floats(
                    match_state, _load_plane(profile_table, row, _CODE_COUNT + DELETE_OPEN)
                )
                carried_deletes = multiply_floats(shift_in(broadcast_last(previous_delete_scan), zero), delete_extend)
                delete_scan = scan_decaying_sum(add_floats(delete_openings, carried_deletes), delete_extend)
                delete_state = shift_in(previous_delete_scan, delete_scan)
                leaving_weights = multiply_floats(match_state, _load_plane(profile_table, row, _MATCH_CONTINUE))
                leaving_weights = add_floats(
                    leaving_weights, multiply_floats(insert_state, _load_plane(profile_table, row, _INSERT_CLOSE))
                )
                leaving_weights = add_floats(
                    leaving_weights, multiply_floats(delete_state, _load_plane(profile_table, row, _DELETE_CLOSE))
                )
                store(column_state, 2 * row, leaving_weights)
                insert_extensions = multiply_floats(
                    insert_state, _load_plane(profile_table, row, _CODE_COUNT + INSERT_EXTEND)
                )
                insert_openings = multiply_floats(
                    match_state, _load_plane(profile_table, row, _CODE_COUNT + INSERT_OPEN)
                )
                store(column_state, 2 * row + lane_count, add_floats(insert_extensions, insert_openings))
                previous_entering = entering_weights
                previous_delete_scan = delete_scan
                unscaled_lane_sums = add_floats(unscaled_lane_sums, match_state)

            if column % _COLUMNS_PER_RESCALING == _COLUMNS_PER_RESCALING - 1 or column == column_count - 1:
                store(lane_sums, 0, unscaled_lane_sums)
                unscaled_sum = 0.0
                for lane in range(lane_count):
                    unscaled_sum += lane_sums[lane]
                log_partial_sum = math.log(unscaled_sum) + log_scale
                log_sum = np.logaddexp(log_sum, log_partial_sum)
                unscaled_lane_sums = zero
                rescaling_factor = broadcast(profile_table, math.exp(log_scale - max(log_partial_sum, 0)))
                log_scale = max(log_partial_sum, 0.0)
                for offset in range(2 * band_start, 2 * band_end, lane_count):
                    store(column_state, offset, multiply_floats(load(column_state, offset), rescaling_factor))
                entry_weight = broadcast(profile_table, max(math.exp(-log_scale), _MIN_ENTRY_WEIGHT))
        log_sums[hsp_index] = log_sum
        background_index += column_count
    return log_sums
