"""Find every window at which any of many PWMs reaches a p-value threshold, with exact p-values.

A window's *deficit* is its motif's maximum score minus the window's score. A SIMD prefilter sums deficits that are
rounded down to 8 bits, two columns per table lookup. The few windows that pass it are rescored at full precision.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.bisection import find_lower_bound
from bychance.kernel import kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE
from bychance.sequences.motif import MotifMatrix
from bychance.simd import (
    LOOKUP_TABLE_SIZE,
    VECTOR_BYTES,
    add,
    broadcast,
    get_lane_count,
    is_any_greater,
    look_up_entries,
    store,
)

_CODE_COUNT = UNKNOWN_BASE + 1
"""The four bases and the unknown base."""
_MAX_QUANTIZED_DEFICIT = 126
"""The 8-bit value to which the largest deficit of a hit is scaled."""
_SATURATED_DEFICIT = 128
_BLOCK_SIZE = 1 << 14
_INITIAL_HIT_CAPACITY = 1024
_TIE_TOLERANCE = 1e-9
_COARSE_BIN_COUNT = 512
_FINE_BIN_COUNT = 1 << 14
_LENIENT_PVALUE = 0.002
_LENIENT_BIN_FACTOR = 16
"""A threshold above `_LENIENT_PVALUE` spans more scores, so it uses this many times as many bins."""


@kernel
def _compute_deficit_distribution(
    column_deficits: MotifMatrix, background: Float64Array, max_deficit: float, bin_count: int
) -> tuple[Float64Array, Float64Array]:
    """Return every total deficit up to `max_deficit`, unsorted, and its probability under `background`.

    The columns of `column_deficits`, of shape (width, 4), are convolved one at a time. Whenever there are more than
    `bin_count` totals, those in the same bin are merged at their probability-weighted mean.
    """
    deficits = np.zeros(4 * bin_count + 4)
    probabilities = np.ones(4 * bin_count + 4)
    count = 1
    bin_weighted_sums = np.empty(bin_count + 1)
    bin_probabilities = np.empty(bin_count + 1)
    for column in column_deficits:
        if count > bin_count:
            bin_weighted_sums[:] = 0
            bin_probabilities[:] = 0
            for i in range(count):
                bin_index = int(deficits[i] / max_deficit * bin_count)
                bin_weighted_sums[bin_index] += deficits[i] * probabilities[i]
                bin_probabilities[bin_index] += probabilities[i]
            count = 0
            for bin_index in range(bin_count + 1):
                if bin_probabilities[bin_index] > 0:
                    deficits[count] = bin_weighted_sums[bin_index] / bin_probabilities[bin_index]
                    probabilities[count] = bin_probabilities[bin_index]
                    count += 1
        best_base = 0
        previous_count = count
        for base in range(1, 4):
            best_base = base if column[base] < column[best_base] else best_base
        # The best base adds no deficit, so its entries are updated in place after the other bases' are appended.
        for base in range(4):
            for i in range(previous_count if base != best_base else 0):
                deficits[count] = deficits[i] + column[base]
                probabilities[count] = probabilities[i] * background[base]
                count += deficits[count] <= max_deficit
        for i in range(previous_count):
            probabilities[i] *= background[best_base]
    return deficits[:count], probabilities[:count]


def compute_deficit_pvalues(
    column_deficits: MotifMatrix, background: Float64Array, max_pvalue: float, fine_bin_count: int = _FINE_BIN_COUNT
) -> tuple[Float64Array, Float64Array]:
    """Return the distinct total deficits whose p-value is at most `max_pvalue`, ascending, and those p-values.

    `column_deficits` has shape (width, 4). The p-value of a deficit is the probability under `background` of that
    deficit or a smaller one. A coarse pass bounds the largest deficit needed, and a fine pass computes the result.
    """
    max_deficit = float(column_deficits.max(axis=1).sum()) + _TIE_TOLERANCE
    # The most selective columns come first, so that pruning starts early.
    second_best_deficits = np.sort(column_deficits)[:, 1]
    column_deficits = column_deficits[np.argsort(-second_best_deficits, kind="stable")]
    if max_pvalue > _LENIENT_PVALUE:
        fine_bin_count *= _LENIENT_BIN_FACTOR
    for bin_count in (_COARSE_BIN_COUNT, fine_bin_count):
        deficits, probabilities = _compute_deficit_distribution(column_deficits, background, max_deficit, bin_count)
        order = np.argsort(deficits)
        deficits = deficits[order]
        pvalues = np.cumsum(probabilities[order])
        passing_count = np.searchsorted(pvalues, max_pvalue * (1 + _TIE_TOLERANCE), "right")
        if passing_count < len(deficits):
            binning_error = len(column_deficits) * max_deficit / bin_count
            max_deficit = min(max_deficit, deficits[passing_count] + binning_error)
    # Tied deficits share the p-value of the last of them.
    increments = np.diff(deficits[: passing_count + 1], append=np.inf)[:passing_count]
    distinct_indices = np.flatnonzero(increments > _TIE_TOLERANCE)
    return deficits[distinct_indices], pvalues[distinct_indices].clip(None, 1)


def _pad_deficits(column_deficits: MotifMatrix) -> MotifMatrix:
    """Add an infinite deficit for the unknown base, and a column of zeros if the motif's width is odd."""
    width = len(column_deficits)
    padded = np.zeros((width + width % 2, _CODE_COUNT))
    padded[:width, :UNKNOWN_BASE] = column_deficits
    padded[:width, UNKNOWN_BASE] = np.inf
    return padded


def _build_lookup_tables(padded_deficits: MotifMatrix, scale: float) -> NDArray[np.int8]:
    """Return one 8-bit table per pair of adjacent motif columns, indexed by `5 * first_code + second_code`.

    An entry is minus the pair's total deficit, after multiplying by `scale` and rounding down.
    """
    pair_deficits = padded_deficits[::2, :, None] + padded_deficits[1::2, None]
    quantized = np.minimum(scale * pair_deficits, _SATURATED_DEFICIT).astype(int)
    tables = np.zeros((len(pair_deficits), LOOKUP_TABLE_SIZE), np.int8)
    tables[:, : _CODE_COUNT**2] = -quantized.reshape(-1, _CODE_COUNT**2)
    return tables


class PwmHits(NamedTuple):
    """Parallel arrays with one element per hit."""

    position: Int64Array
    """The window's start in the scanned codes."""
    pattern: Int64Array
    """`motif_index * strand_count`, plus 1 for the minus strand."""
    score_level: Int64Array
    """An index into the scanner's `deficits` and `pvalues`."""


class PwmScanner(NamedTuple):
    """PWMs packed into flat arrays for scanning.

    A *pattern* is one motif on one strand. A *score level* is one distinct deficit that passes the p-value threshold.
    """

    strand_count: int
    widths: Int64Array
    max_scores: Float64Array
    level_offsets: Int64Array
    """Motif `m` has the score levels `level_offsets[m]:level_offsets[m + 1]`."""
    deficits: Float64Array
    """Per score level, ascending within each motif."""
    pvalues: Float64Array
    """Per score level."""
    pattern_offsets: Int64Array
    """Pattern `k` has the columns `pattern_offsets[k]:pattern_offsets[k + 1]`, always an even number."""
    column_deficits: MotifMatrix
    """Per column and base code; infinite for the unknown base."""
    lookup_tables: NDArray[np.int8]

    @classmethod
    def from_pwms(
        cls,
        pwms: Sequence[MotifMatrix],
        background: Float64Array,
        pvalue: float,
        strands: int,
        bins: int = _FINE_BIN_COUNT,
    ) -> Self:
        """Build a scanner for the windows of `pwms` whose p-value under `background` is at most `pvalue`.

        `strands` is 1 or 2; with 2, `background` must be strand-symmetric. Fewer `bins` give less precise p-values
        in less time.
        """
        deficits_by_motif = []
        pvalues_by_motif = []
        patterns = []
        lookup_tables = []
        for pwm in pwms:
            column_deficits = pwm.max(axis=1, keepdims=True) - pwm
            deficits, pvalues = compute_deficit_pvalues(column_deficits, background, pvalue, bins)
            deficits_by_motif.append(deficits)
            pvalues_by_motif.append(pvalues)
            scale = _MAX_QUANTIZED_DEFICIT / (deficits.max(initial=0) + 1e-6)
            for strand_deficits in (column_deficits, column_deficits[::-1, ::-1])[:strands]:
                pattern = _pad_deficits(strand_deficits)
                patterns.append(pattern)
                lookup_tables.append(_build_lookup_tables(pattern, scale))
        return cls(
            strand_count=strands,
            widths=np.array(list(map(len, pwms))),
            max_scores=np.array([pwm.max(axis=1).sum() for pwm in pwms]),
            level_offsets=np.cumsum([0, *map(len, deficits_by_motif)]),
            deficits=np.concatenate(deficits_by_motif),
            pvalues=np.concatenate(pvalues_by_motif),
            pattern_offsets=np.cumsum([0, *map(len, patterns)]),
            column_deficits=np.concatenate(patterns),
            lookup_tables=np.concatenate(lookup_tables).ravel(),
        )

    def find_hits(self, codes: CodeArray, count: int | None = None) -> PwmHits:
        """Return the hits among the first `count` windows of `codes` (by default all), in unspecified order."""
        max_width = self.widths.max()
        if count is None:
            window_count = len(codes)
        else:
            codes = codes[: count + max_width]
            window_count = min(count, len(codes))
        padded_codes = np.full(len(codes) + max_width + 2 * VECTOR_BYTES, UNKNOWN_BASE, np.uint8)
        padded_codes[: len(codes)] = codes
        return PwmHits(*_scan_windows(self, padded_codes, window_count).T)


@kernel
def _scan_windows(scanner: PwmScanner, codes: CodeArray, window_count: int) -> Int64Array:
    """Return a row `(position, pattern, score_level)` for each hit among the first `window_count` windows.

    `codes` must extend past the last window by the widest motif plus two vectors. Each vector lane sums the negated
    8-bit deficits of one window, with saturation; lanes that pass are rescored with the exact deficits.
    """
    tables = scanner.lookup_tables
    column_deficits = scanner.column_deficits
    deficits = scanner.deficits
    lane_count = get_lane_count(tables)
    overhang = len(codes) - window_count - 1
    pair_codes = np.empty(_BLOCK_SIZE + overhang, np.uint8)
    lane_scores = np.empty(lane_count, np.int8)
    hits = np.empty((_INITIAL_HIT_CAPACITY, 3), np.int64)
    hit_count = 0
    for block_start in range(0, window_count, _BLOCK_SIZE):
        block = codes[block_start:]
        block_length = min(_BLOCK_SIZE, window_count - block_start)
        for i in range(block_length + overhang):
            pair_codes[np.uint64(i)] = _CODE_COUNT * block[np.uint64(i)] + block[np.uint64(i + 1)]
        for pattern in range(len(scanner.pattern_offsets) - 1):
            first_column = scanner.pattern_offsets[pattern]
            width = scanner.pattern_offsets[pattern + 1] - first_column
            motif_index = pattern // scanner.strand_count
            level_start = scanner.level_offsets[motif_index]
            level_end = scanner.level_offsets[motif_index + 1]
            if hit_count + block_length > len(hits):
                previous_hits = hits
                hits = np.empty((2 * hit_count + block_length, 3), np.int64)
                for i in range(hit_count):
                    hits[i, 0] = previous_hits[i, 0]
                    hits[i, 1] = previous_hits[i, 1]
                    hits[i, 2] = previous_hits[i, 2]
            for offset in range(0, block_length if level_end > level_start else 0, lane_count):
                scores = broadcast(tables, 0)
                for column in range(0, width, 2):
                    table_offset = (first_column + column) * (LOOKUP_TABLE_SIZE // 2)
                    scores = add(scores, look_up_entries(tables, table_offset, pair_codes, offset + column))
                if not is_any_greater(scores, broadcast(tables, -_MAX_QUANTIZED_DEFICIT - 1)):
                    continue
                store(lane_scores, 0, scores)
                for lane in range(min(lane_count, block_length - offset)):
                    if lane_scores[lane] < -_MAX_QUANTIZED_DEFICIT:
                        continue
                    deficit = -_TIE_TOLERANCE
                    for column in range(width):
                        deficit += column_deficits[first_column + column, block[offset + lane + column]]
                    if deficit <= deficits[level_end - 1]:
                        score_level = find_lower_bound(deficits, deficit, level_start, level_end)
                        hits[hit_count, 0] = block_start + offset + lane
                        hits[hit_count, 1] = pattern
                        hits[hit_count, 2] = score_level
                        hit_count += 1
    return hits[:hit_count]
