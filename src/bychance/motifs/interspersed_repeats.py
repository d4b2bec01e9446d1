"""Distinguishing a motif from a fragment of an interspersed repeat, such as Alu, B1 or a tRNA gene."""

import math

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.kernel import kernel
from bychance.motifs.model import extract_site_codes
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock

REPEAT_MASK_RADIUS = 150
"""The number of bases by which a repeat is assumed to extend on each side of a detected fragment."""
_FLANK_LENGTH = 40
_BASE_HOMOLOGY_SCORE = 5
"""In matches minus mismatches."""
_SCORE_PER_LOG_SITE_COUNT = 1.6
"""Each extra point at least halves the null probability, so the threshold grows with the log of the site count."""
_MIN_SITE_COUNT = 4
_MAX_SITE_COUNT = 150
_MAX_ALIGNED_SEQUENCE_COUNT = 300
_ADAPTER_PROBE_LENGTH = 6
_MIN_HOMOLOGOUS_FRACTION = 0.35


def is_in_interspersed_repeat(bases: DnaBlock, starts: Int64Array, is_minus: BoolArray, width: int) -> bool:
    """Return whether at least `_MIN_HOMOLOGOUS_FRACTION` of a motif's sites have flanks homologous to another site's.

    `starts` are the sites' offsets in `bases.codes`. At most `_MAX_SITE_COUNT` evenly spaced sites are examined.
    """
    stride = max(math.ceil(len(starts) / _MAX_SITE_COUNT), 1)
    starts = starts[::stride].copy()
    is_minus = is_minus[::stride].copy()
    sequence_indices = np.searchsorted(bases.offsets, starts, "right") - 1
    site_codes = extract_site_codes(bases, sequence_indices, starts, is_minus, width, _FLANK_LENGTH)
    has_flank = (site_codes < UNKNOWN_BASE).sum(axis=1) >= width + _FLANK_LENGTH // 2
    if has_flank.sum() < _MIN_SITE_COUNT:
        return False

    # Sites at the same distance from an adapter share it as their flank, which is not evidence of a repeat.
    # Without an adapter each site gets a unique key, so that no pair is excluded.
    start_keys = np.arange(len(starts))
    end_keys = np.arange(len(starts))
    sequence_starts = bases.offsets[:-1]
    sequence_ends = bases.offsets[1:]
    if _has_adapter(bases, sequence_starts):
        start_keys = starts - sequence_starts[sequence_indices]
    if _has_adapter(bases, sequence_ends - 1 - _ADAPTER_PROBE_LENGTH):
        end_keys = starts - sequence_ends[sequence_indices]

    min_score = _BASE_HOMOLOGY_SCORE + _SCORE_PER_LOG_SITE_COUNT * np.log(len(starts))
    is_homologous = _score_best_flank_extensions(site_codes, start_keys, end_keys) >= min_score
    return bool(is_homologous[has_flank].mean() >= _MIN_HOMOLOGOUS_FRACTION)


def flag_homologous_copies(aligned_codes: CodeArray) -> BoolArray:
    """Return, for an evenly spaced sample of rows, whether each has a segment homologous to an earlier sampled row.

    `aligned_codes` has shape (sequences, columns). The result has at most `_MAX_ALIGNED_SEQUENCE_COUNT` entries.
    """
    stride = math.ceil(len(aligned_codes) / _MAX_ALIGNED_SEQUENCE_COUNT)
    sampled_codes = aligned_codes[::stride].copy()
    score_threshold = _BASE_HOMOLOGY_SCORE + 1 + _SCORE_PER_LOG_SITE_COUNT * np.log(len(sampled_codes))
    return _score_best_ungapped_segments(sampled_codes) > score_threshold


@kernel
def _score_best_ungapped_segments(aligned_codes: CodeArray) -> Int64Array:
    """Return each row's best ungapped local alignment score with any earlier row, column against column.

    A match scores +1, a mismatch -1, and a pair with an unknown base 0.
    """
    best_scores = np.zeros(len(aligned_codes), np.int64)
    for i in range(len(aligned_codes)):
        row = aligned_codes[i]
        best_score = 0
        for k in range(i):
            earlier_row = aligned_codes[k]
            score = 0
            for j in range(len(row)):
                are_known = max(row[j], earlier_row[j]) < UNKNOWN_BASE
                match_score = 2 * (row[j] == earlier_row[j]) - 1
                score = max(score + are_known * match_score, 0)
                best_score = max(best_score, score)
        best_scores[i] = best_score
    return best_scores


def _has_adapter(bases: DnaBlock, probe_starts: Int64Array) -> bool:
    """Return whether most sequences have the same k-mer at `probe_starts`, one offset in `bases.codes` per sequence.

    Only the first `_MAX_SITE_COUNT` sequences are examined.
    """
    probe_offsets = probe_starts[:_MAX_SITE_COUNT, None] + np.arange(_ADAPTER_PROBE_LENGTH)
    probe_codes = bases.codes.take(probe_offsets, mode="clip")
    matches_consensus = (probe_codes == np.median(probe_codes, axis=0)).all(axis=1)
    return bool(matches_consensus.mean() > 0.5)


@kernel
def _score_best_flank_extensions(site_codes: CodeArray, start_keys: Int64Array, end_keys: Int64Array) -> Int64Array:
    """Return each site's best score for an ungapped extension into both flanks, against any other site.

    Each row of `site_codes` is a site with `_FLANK_LENGTH` bases on either side. Pairs with equal `start_keys` or
    equal `end_keys` are skipped. A match scores +1, a mismatch -1, and a pair with an unknown base 0.
    """
    best_scores = np.zeros(len(site_codes), np.int64)
    last_column = site_codes.shape[1] - 1
    for i in range(len(site_codes)):
        for k in range(i):
            if start_keys[i] == start_keys[k] or end_keys[i] == end_keys[k]:
                continue
            site = site_codes[i]
            other_site = site_codes[k]
            left_score = right_score = 0
            best_left_score = best_right_score = 0
            for left_column in range(_FLANK_LENGTH - 1, -1, -1):
                right_column = last_column - left_column
                are_left_known = max(site[left_column], other_site[left_column]) < UNKNOWN_BASE
                left_score += are_left_known * (2 * (site[left_column] == other_site[left_column]) - 1)
                are_right_known = max(site[right_column], other_site[right_column]) < UNKNOWN_BASE
                right_score += are_right_known * (2 * (site[right_column] == other_site[right_column]) - 1)
                best_left_score = max(best_left_score, left_score)
                best_right_score = max(best_right_score, right_score)
            pair_score = best_left_score + best_right_score
            best_scores[i] = max(best_scores[i], pair_score)
            best_scores[k] = max(best_scores[k], pair_score)
    return best_scores
