"""The calibration check of the motif test: decoy words are tested like motifs, on the same sequences and controls."""

from collections.abc import Sequence

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.kernel import kernel
from bychance.motifs.contrast import Contrast
from bychance.motifs.model import build_pwm
from bychance.sequences.background import reverse_kmer_table
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.motif import MotifMatrix, reverse_complement_matrix

_DECOY_LENGTH = 6
_DECOY_COUNT = 500
_KMER_COUNT = 4**_DECOY_LENGTH
_MIN_CANDIDATE_COUNT = 2 * _DECOY_COUNT
_MIN_SEQUENCE_COUNT = 20
_MAX_DECOY_SCORE = 4.0
"""The maximum PWM score of a decoy against a real motif, in nats: about four conserved bases."""
_PWM_PADDING = (2, 4)
"""The number of columns by which a k-mer may overhang the start and the end of a PWM."""
_MIN_PVALUE = 1e-300
_DECOY_DESCRIPTION = (
    "random six-letter words, each tested as if it were a motif, with the real motifs' sites blanked out"
)


@kernel
def _mark_decoy_occurrences(bases: DnaBlock, decoy_indices: Int64Array) -> BoolArray:
    """Return whether each decoy word occurs in each sequence, with shape (`_DECOY_COUNT`, sequences).

    `decoy_indices[strand, kmer]` is the index of the decoy that the k-mer matches on that strand, or `_DECOY_COUNT`
    (an extra row, which is discarded) if it matches none.
    """
    sequence_count = len(bases.offsets) - 1
    has_decoy = np.zeros((_DECOY_COUNT + 1, sequence_count), np.bool_)
    for sequence_index in range(sequence_count):
        kmer = 0
        known_run_length = 0
        for code in bases.codes[bases.offsets[sequence_index] : bases.offsets[sequence_index + 1]]:
            kmer = (kmer * 4 + (code & 3)) & (_KMER_COUNT - 1)
            known_run_length = known_run_length + 1 if code < UNKNOWN_BASE else 0
            if known_run_length >= _DECOY_LENGTH:
                for strand in range(len(decoy_indices)):
                    has_decoy[decoy_indices[strand, kmer], sequence_index] = True
    return has_decoy[:_DECOY_COUNT]


def _find_decoy_candidates(motifs: Sequence[MotifMatrix], strand_count: int) -> Int64Array:
    """Return the k-mers, as base-4 numbers, that resemble no part of any of the `motifs`.

    Weak and partial sites survive masking, so k-mers that resemble a motif are not valid decoys. The score cutoff is
    raised if necessary to leave more than `_MIN_CANDIDATE_COUNT` k-mers.
    """
    bit_shifts = 2 * np.arange(_DECOY_LENGTH)[::-1]
    kmer_codes = (np.arange(_KMER_COUNT)[:, None] >> bit_shifts) & 3
    one_hot_kmers = np.eye(4)[kmer_codes].reshape(_KMER_COUNT, -1)
    max_scores = np.zeros(_KMER_COUNT)
    for matrix in motifs:
        for oriented_matrix in (matrix, reverse_complement_matrix(matrix))[:strand_count]:
            padded_pwm = np.pad(build_pwm(oriented_matrix), (_PWM_PADDING, (0, 0)))
            pwm_segments = np.lib.stride_tricks.sliding_window_view(padded_pwm, (_DECOY_LENGTH, 4))
            scores = one_hot_kmers @ pwm_segments.reshape(-1, 4 * _DECOY_LENGTH).T
            max_scores = np.maximum(max_scores, scores.max(axis=1))
    score_cutoff = max(_MAX_DECOY_SCORE, np.sort(max_scores)[_MIN_CANDIDATE_COUNT])
    return np.flatnonzero(max_scores <= score_cutoff)


def scan_decoy_words(
    sequence_sets: Sequence[DnaBlock], motifs: Sequence[MotifMatrix], strand_count: int, rng: np.random.Generator
) -> list[BoolArray]:
    """Draw random words that resemble none of the `motifs`, and search all the `sequence_sets` for the same words.

    Return one array per set, of shape (decoy words, sequences), that is true where the sequence contains the word.
    """
    decoy_kmers = rng.choice(_find_decoy_candidates(motifs, strand_count), _DECOY_COUNT, replace=False)
    plus_indices = np.full((1, _KMER_COUNT), _DECOY_COUNT)
    plus_indices[0, decoy_kmers] = np.arange(_DECOY_COUNT)
    minus_indices = reverse_kmer_table(plus_indices, _DECOY_LENGTH)[:, ::-1]
    decoy_indices = np.vstack([plus_indices, minus_indices])[:strand_count]
    return [_mark_decoy_occurrences(bases, decoy_indices) for bases in sequence_sets]


def run_calibration_check(contrast: Contrast, rng: np.random.Generator) -> CalibrationCheck:
    """Test decoy words for enrichment in `contrast`, and assess the calibration of their p-values.

    The sites of the real motifs must already be masked. Any remaining difference between cases and controls can fail
    the check. No word is tested if fewer than `_MIN_SEQUENCE_COUNT` cases have a control.
    """
    if len(np.unique(contrast.case_indices)) < _MIN_SEQUENCE_COUNT:
        return CalibrationCheck.from_pvalues([], 0, _DECOY_DESCRIPTION)
    case_hits, control_hits = scan_decoy_words(
        [contrast.cases, contrast.controls], contrast.masked_motifs, contrast.strand_count, rng
    )
    log_pvalues = [contrast.compute_log_pvalue(*word_hits) for word_hits in zip(case_hits, control_hits, strict=True)]
    return CalibrationCheck.from_pvalues(np.exp(log_pvalues), _DECOY_COUNT, _DECOY_DESCRIPTION)


def compute_log_decoy_threshold(check: CalibrationCheck) -> float:
    """Return the log of the smallest decoy p-value in `check`. A `finding` must have a smaller log p-value."""
    return float(np.log(max(check.min_pvalue, _MIN_PVALUE)))
