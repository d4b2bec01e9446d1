"""Local alignment of embedded proteins, in which every pair of residues has its own score.

A query residue is a vector, and a target residue is the signs of one. Their dot product is summed from a lookup table
with a row for each value of each four signs, so that one vector addition serves many query residues. A final row,
selected by the target's residue code, adds the substitution score.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.align.gap_costs import build_gap_costs
from bychance.homology.align.smith_waterman import create_grid, update_grid
from bychance.homology.align.traceback import trace_path
from bychance.homology.align.whole_forward import sum_alignments_in_both_orders
from bychance.homology.model.arrays import Float32Array, Int32Array, RecordArray
from bychance.homology.model.embedded_block import SIGN_BYTES
from bychance.homology.model.hsp_block import HSP, HspBlock
from bychance.homology.model.query_set import TRANSITION_COUNT
from bychance.kernel import INTP_ZERO, kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.simd import LOOKUP_TABLE_SIZE, VECTOR_BYTES, add, allocate_aligned, load, store

UNITS_PER_BIT = 16
Int8Array = NDArray[np.int8]

# These were chosen on SCOP superfamilies other than the benchmark's, and the results are insensitive to small changes.
_BITS_PER_DOT_PRODUCT = 0.5
_BITS_PER_MATRIX_UNIT = 0.28
_OFFSET_BITS = -0.5
_MASKED_BITS = -0.2
_UNKNOWN_TARGET_BITS = -2.0
_GAP_OPEN_BITS = 6.0
_GAP_EXTEND_BITS = 0.5
IS_KNOWN_RESIDUE = np.array([symbol not in "X*" for symbol in PROTEIN.symbols])

_ROWS_PER_NIBBLE = 16
_SIGN_ROW_COUNT = 2 * _ROWS_PER_NIBBLE * SIGN_BYTES
_TABLE_ROW_COUNT = _SIGN_ROW_COUNT + LOOKUP_TABLE_SIZE
_NIBBLE_SIGNS = (2.0 * (np.arange(_ROWS_PER_NIBBLE)[:, None] >> np.arange(4) & 1) - 1).astype(np.float32)
_LANES_OF_32_BITS = VECTOR_BYTES // 4
_PADDING_SCORE = -(1 << 15)
# In score units, the float32 exponent of 1, and one so low that a padding row adds nothing.
_EXPONENT_OF_ONE = 127 * UNITS_PER_BIT
_EXPONENT_OF_PADDING = 103 * UNITS_PER_BIT
_EXPONENT_SHIFT = 19
"""The 23 bits of a float32 mantissa, less the 4 fractional bits of a score."""


@kernel
def _fill_scores(table: Int8Array, signs: CodeArray, codes: CodeArray, scores: Int8Array) -> None:
    """Write the scores of the target residues against the query positions of `table`, flattened (residue, position)."""
    height = len(table) // _TABLE_ROW_COUNT
    for row in range(0, height, VECTOR_BYTES):
        tile_start = row * _TABLE_ROW_COUNT
        for column in range(len(codes)):
            total = load(table, tile_start + (_SIGN_ROW_COUNT + codes[column]) * VECTOR_BYTES)
            for byte_index in range(SIGN_BYTES):
                sign_bits = np.intp(signs[column, byte_index])
                byte_start = tile_start + 2 * _ROWS_PER_NIBBLE * byte_index * VECTOR_BYTES
                low_scores = load(table, byte_start + (sign_bits & 15) * VECTOR_BYTES)
                high_scores = load(table, byte_start + (_ROWS_PER_NIBBLE + (sign_bits >> 4)) * VECTOR_BYTES)
                total = add(total, add(low_scores, high_scores))
            store(scores, column * height + row, total)


@kernel
def _compute_forward_scores(
    table: Int8Array,
    exponents: Int32Array,
    signs: CodeArray,
    codes: CodeArray,
    starts: Int64Array,
    ends: Int64Array,
    opening_odds: float,
    extension_odds: float,
) -> Float64Array:
    """Implement `VectorProfile.compute_forward_scores`, given the striped `table` and each striped row's exponent."""
    height = len(table) // _TABLE_ROW_COUNT
    row_count = len(exponents)
    max_column_count = (ends - starts).max()
    scores = allocate_aligned(max_column_count * height, table)
    odds_bits = allocate_aligned(max_column_count * row_count, exponents)
    forward_scores = np.empty((len(starts), 2))
    for k in range(len(starts)):
        column_count = ends[k] - starts[k]
        _fill_scores(table, signs[starts[k] : ends[k]], codes[starts[k] : ends[k]], scores)
        for column in range(column_count):
            column_scores = scores[column * height :]
            column_bits = odds_bits[column * row_count :]
            for row in range(row_count):
                # In a float's exponent field, a score becomes 2 to its power, interpolated between whole bits.
                column_bits[row] = (np.int32(column_scores[row]) + exponents[row]) << _EXPONENT_SHIFT
        odds = odds_bits[: column_count * row_count].view(np.float32)
        sum_alignments_in_both_orders(odds, row_count, opening_odds, extension_odds, forward_scores[k])
    return forward_scores


@kernel
def _align_segments(
    table: Int8Array,
    row_count: int,
    signs: CodeArray,
    codes: CodeArray,
    starts: Int64Array,
    ends: Int64Array,
    gap_open: int,
    gap_extend: int,
    hsps: RecordArray,
    steps: CodeArray,
) -> int:
    """Write each segment's best alignment to its zeroed record in `hsps` and to `steps`, and count the steps."""
    table_height = len(table) // _TABLE_ROW_COUNT
    height = -(-row_count // _LANES_OF_32_BITS) * _LANES_OF_32_BITS
    max_column_count = (ends - starts).max()
    byte_scores = allocate_aligned(max_column_count * table_height, table)
    scores = allocate_aligned(max_column_count * height, np.empty(0, np.int32))
    scores[:] = _PADDING_SCORE
    gap_costs = build_gap_costs(np.empty((0, TRANSITION_COUNT), np.int32), gap_open, gap_extend, scores)
    no_rectangles = np.empty((0, 4), np.int64)
    # The grid looks scores up by target code, so each column is a code of its own.
    column_codes = np.arange(max_column_count)
    total_step_count = 0
    for k in range(len(starts)):
        column_count = ends[k] - starts[k]
        _fill_scores(table, signs[starts[k] : ends[k]], codes[starts[k] : ends[k]], byte_scores)
        for column in range(column_count):
            for row in range(row_count):
                scores[column * height + row] = byte_scores[column * table_height + row]
        grid = create_grid(scores, height, column_codes[:column_count], gap_costs)
        score, last_row, last_column = update_grid(grid, no_rectangles, INTP_ZERO, height, INTP_ZERO, column_count)
        path = steps[total_step_count:]
        first_row, first_column, step_count = trace_path(grid, no_rectangles, score, last_row, last_column, path)
        hsp = hsps[k]
        hsp["query_start"] = first_row
        hsp["query_end"] = last_row + 1
        hsp["target_start"] = first_column
        hsp["target_end"] = last_column + 1
        hsp["first_step"] = total_step_count
        hsp["step_count"] = step_count
        total_step_count += step_count
    return total_step_count


@dataclass(frozen=True, eq=False)
class VectorProfile:
    """A query's scores, at `UNITS_PER_BIT`. A gap of k residues costs `gap_open + k * gap_extend`.

    The methods take the `signs` and `codes` of concatenated targets, and the `starts` and `ends` of segments of them.
    """

    sign_weights: Float32Array
    """Shape (position, sign)."""
    substitution_scores: Float32Array
    """Shape (position, target code)."""
    gap_open: int
    gap_extend: int

    def __len__(self) -> int:
        return len(self.sign_weights)

    def _build_table(self, positions: Int64Array) -> Int8Array:
        """Return the lookup table for `positions`, in tiles one vector wide, each of which fits in the L1 cache."""
        rows = np.zeros((_TABLE_ROW_COUNT, len(self)), np.int8)
        nibble_scores = _NIBBLE_SIGNS @ self.sign_weights.T.reshape(-1, 4, len(self))
        rows[:_SIGN_ROW_COUNT] = np.rint(nibble_scores).reshape(_SIGN_ROW_COUNT, -1)
        rows[_SIGN_ROW_COUNT:][: self.substitution_scores.shape[1]] = np.rint(self.substitution_scores.T)
        padded_positions = np.pad(positions, (0, -len(positions) % VECTOR_BYTES))
        tiles = rows.take(padded_positions, axis=1, mode="clip").reshape(_TABLE_ROW_COUNT, -1, VECTOR_BYTES)
        table = allocate_aligned(tiles.size, rows)
        table.reshape(-1, _TABLE_ROW_COUNT, VECTOR_BYTES)[:] = tiles.transpose(1, 0, 2)
        return table

    @cached_property
    def _sequential_table(self) -> Int8Array:
        return self._build_table(np.arange(len(self)))

    def compute_pair_scores(self, signs: CodeArray, codes: CodeArray) -> Int8Array:
        """Return the scores (target residue, query position)."""
        scores = np.empty((len(codes), len(self._sequential_table) // _TABLE_ROW_COUNT), np.int8)
        _fill_scores(self._sequential_table, signs, codes, scores.ravel())
        return scores[:, : len(self)]

    def compute_forward_scores(
        self, signs: CodeArray, codes: CodeArray, starts: Int64Array, ends: Int64Array
    ) -> Float64Array:
        """Return the Forward scores (segment, 2) in nats, against each segment and against its reverse."""
        row_count = len(self) + -len(self) % _LANES_OF_32_BITS
        striped_positions = np.arange(row_count).reshape(_LANES_OF_32_BITS, -1).T.ravel()
        table = self._build_table(striped_positions)
        exponents = np.where(striped_positions < len(self), _EXPONENT_OF_ONE, _EXPONENT_OF_PADDING).astype(np.int32)
        opening_odds = 2.0 ** (-(self.gap_open + self.gap_extend) / UNITS_PER_BIT)
        extension_odds = 2.0 ** (-self.gap_extend / UNITS_PER_BIT)
        return _compute_forward_scores(table, exponents, signs, codes, starts, ends, opening_odds, extension_odds)

    def align_segments(self, signs: CodeArray, codes: CodeArray, starts: Int64Array, ends: Int64Array) -> HspBlock:
        """Return each segment's best alignment, relative to its start. It has no steps if no pair scores above 0."""
        hsps = np.zeros(len(starts), HSP)
        steps = np.empty((ends - starts + len(self)).sum(), np.uint8)
        step_count = _align_segments(
            self._sequential_table, len(self), signs, codes, starts, ends, self.gap_open, self.gap_extend, hsps, steps
        )
        return HspBlock(hsps, steps[:step_count].copy())


def build_vector_profile(
    vectors: Float32Array, matrix_rows: Int32Array, weights: Float32Array, is_masked: BoolArray
) -> VectorProfile:
    """Return the scores of query positions with these unit `vectors`, substitution matrix rows and `weights`."""
    weighted_bits = _BITS_PER_MATRIX_UNIT * weights[:, None] * matrix_rows + _OFFSET_BITS
    substitution_bits = np.where(IS_KNOWN_RESIDUE, weighted_bits, _UNKNOWN_TARGET_BITS)
    substitution_bits[is_masked] = _MASKED_BITS
    sign_bits = _BITS_PER_DOT_PRODUCT * vectors * (weights * ~is_masked)[:, None]
    return VectorProfile(
        np.asarray(UNITS_PER_BIT * sign_bits, np.float32),
        np.asarray(UNITS_PER_BIT * substitution_bits, np.float32),
        round(UNITS_PER_BIT * _GAP_OPEN_BITS),
        round(UNITS_PER_BIT * _GAP_EXTEND_BITS),
    )
