"""The motif model, and the kernels that score sequence windows with it.

A motif is stored as a position probability matrix (PPM) of shape (width, 4). Its log-odds form is the position weight
matrix (PWM).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.motif import MotifMatrix

WindowScores = NDArray[np.float32]
"""Scores of shape (start offset, 2): the plus strand, then the minus strand."""
NO_SITE_SCORE = -1e6
"""An upper bound on the score of any window that contains an unknown base."""
PWM_PSEUDOCOUNT = 0.01
BIN_COUNT = 10
"""Positions within a sequence, and ranks among the sequences, are binned into deciles."""
FEATURE_COUNT = 3
"""A site can be biased by three features: its position, the rank of its sequence, and its strand."""
POSITION_FEATURE, RANK_FEATURE, STRAND_FEATURE = range(FEATURE_COUNT)
NO_BIAS_SCORES = np.zeros((1, 2))
"""The `bias_scores` for `find_best_sites` that favour no position or strand."""

_SCORE_BLOCK_SIZE = 2048
_NEGLIGIBLE_WEIGHT = 1e-7


def build_pwm(matrix: MotifMatrix) -> MotifMatrix:
    """Return the log-odds of `matrix` in nats against uniform frequencies. A pseudocount keeps each entry finite."""
    return np.log((matrix + PWM_PSEUDOCOUNT) / (0.25 + PWM_PSEUDOCOUNT))


@kernel
def score_windows(codes: CodeArray, pwm: MotifMatrix) -> WindowScores:
    """Return the `pwm` score of the window that starts at each offset of `codes`, with shape (len(codes), 2 strands).

    Four PWM columns are scored by one table lookup, indexed by the 4-mer as a base-5 number (A, C, G, T, unknown).
    A window that contains an unknown base or extends past the end scores at most `NO_SITE_SCORE`.
    """
    width = len(pwm)
    group_count = (width + 3) // 4
    column_scores = np.zeros((4 * group_count, 5, 2), np.float32)
    for j in range(width):
        column_scores[j, UNKNOWN_BASE] = 2 * NO_SITE_SCORE
        for base in range(4):
            column_scores[j, base, 0] = pwm[j, base]
            column_scores[j, base, 1] = pwm[width - 1 - j, 3 - base]
    # The two strands' scores are packed into one complex number, so that one addition updates both.
    packed_scores = column_scores.reshape(-1).view(np.complex64)
    lookup_tables = np.empty((group_count, 5**4), np.complex64)
    for group in range(group_count):
        group_scores = packed_scores[4 * 5 * group :]
        for first_pair in range(25):
            for second_pair in range(25):
                lookup_tables[group, 25 * first_pair + second_pair] = (
                    group_scores[first_pair // 5]
                    + group_scores[5 + first_pair % 5]
                    + group_scores[10 + second_pair // 5]
                    + group_scores[15 + second_pair % 5]
                )

    padded_codes = np.full(len(codes) + 4 * group_count + 3, UNKNOWN_BASE, np.uint8)
    for i in range(len(codes)):
        padded_codes[i] = codes[i]
    kmers = np.empty(len(codes) + 4 * group_count, np.uint16)
    for i in range(len(kmers)):
        kmers[i] = padded_codes[i] * 125 + padded_codes[i + 1] * 25 + padded_codes[i + 2] * 5 + padded_codes[i + 3]
    scores = np.zeros(len(codes), np.complex64)
    for block_start in range(0, len(codes), _SCORE_BLOCK_SIZE):
        block_scores = scores[block_start : block_start + _SCORE_BLOCK_SIZE]
        for group in range(group_count):
            lookup_table = lookup_tables[group]
            group_kmers = kmers[block_start + 4 * group :]
            for i in range(len(block_scores)):
                block_scores[i] += lookup_table[group_kmers[i]]
    return scores.view(np.float32).reshape((-1, 2))


class BestSites(NamedTuple):
    """The highest-scoring window of each sequence."""

    score: Float64Array
    start: Int64Array
    """The window's offset in `DnaBlock.codes`."""
    is_minus: BoolArray


@kernel
def find_best_sites(bases: DnaBlock, pwm: MotifMatrix, strand_count: int, bias_scores: Float64Array) -> BestSites:
    """Return the highest-scoring window of each sequence, with `NO_SITE_SCORE` where it has no valid window.

    `bias_scores`, of shape (position bins, 2 strands), is added to the `pwm` score. Its bins divide each sequence's
    windows equally.
    """
    scores = score_windows(bases.codes, pwm)
    sequence_count = len(bases.offsets) - 1
    bin_count = len(bias_scores)
    best_sites = BestSites(
        np.full(sequence_count, NO_SITE_SCORE), bases.offsets[:-1].copy(), np.zeros(sequence_count, np.bool_)
    )
    for sequence_index in range(sequence_count):
        offset = bases.offsets[sequence_index]
        window_count = bases.offsets[sequence_index + 1] - offset - len(pwm)
        for position_bin in range(bin_count):
            # -(-a // b) is ceiling division.
            bin_start = -(-position_bin * window_count // bin_count)
            bin_end = -(-(position_bin + 1) * window_count // bin_count)
            for strand in range(strand_count):
                max_score = np.float32(NO_SITE_SCORE)
                max_score_start = offset
                for i in range(np.uint64(offset + max(bin_start, 0)), np.uint64(offset + max(bin_end, 0))):
                    if scores[i, strand] > max_score:
                        max_score = scores[i, strand]
                        max_score_start = np.int64(i)
                biased_score = max_score + bias_scores[position_bin, strand]
                if max_score > NO_SITE_SCORE and biased_score > best_sites.score[sequence_index]:
                    best_sites.score[sequence_index] = biased_score
                    best_sites.start[sequence_index] = max_score_start
                    best_sites.is_minus[sequence_index] = strand == 1
    return best_sites


@kernel
def extract_site_codes(
    bases: DnaBlock,
    sequence_indices: Int64Array,
    starts: Int64Array,
    is_minus: BoolArray,
    width: int,
    flank_length: int,
) -> CodeArray:
    """Return the base codes of each site and its flanks, with shape (sites, `width + 2 * flank_length`).

    `starts` are offsets in `bases.codes`. Minus-strand sites are reverse-complemented, and positions beyond the ends
    of the sequence are `UNKNOWN_BASE`.
    """
    site_codes = np.full((len(starts), width + 2 * flank_length), UNKNOWN_BASE, np.uint8)
    for site in range(len(starts)):
        segment_start = starts[site] - flank_length
        segment_end = starts[site] + width + flank_length
        sequence_start = bases.offsets[sequence_indices[site]]
        sequence_end = bases.offsets[sequence_indices[site] + 1]
        for i in range(max(segment_start, sequence_start), min(segment_end, sequence_end)):
            if bases.codes[i] < UNKNOWN_BASE:
                column = segment_end - 1 - i if is_minus[site] else i - segment_start
                site_codes[site, column] = 3 - bases.codes[i] if is_minus[site] else bases.codes[i]
    return site_codes


@kernel
def count_column_bases(site_codes: CodeArray, weights: Float64Array) -> MotifMatrix:
    """Return the weighted counts of A, C, G and T in each column of `site_codes`, with shape (columns, 4).

    `site_codes` has one row, and `weights` one entry, per site. Unknown bases are not counted.
    """
    counts = np.zeros((site_codes.shape[1], 5))
    for i in range(len(site_codes)):
        if abs(weights[i]) > _NEGLIGIBLE_WEIGHT:
            for j in range(site_codes.shape[1]):
                counts[j, site_codes[i, j]] += weights[i]
    return counts[:, :4].copy()
