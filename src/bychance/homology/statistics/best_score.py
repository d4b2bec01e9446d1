"""The significance of the best alignment's score, under a matrix or a PSSM."""

import math

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array, concatenate_ranges
from bychance.homology.model.hsp_block import HspBlock, Significance
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.statistics.composition import compute_composition_corrections
from bychance.homology.statistics.gapped import QueryNulls, compute_log_counts, find_cutoffs
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.homology.statistics.ungapped import build_walk, count_diagonal_alignments
from bychance.sequences.alphabet import DNA
from bychance.sequences.sequence_set import SequenceSet

MIN_SECONDARY_LOG_LIMIT = math.log(0.01)
_MAX_DISCOUNT_NATS = 1.0
"""No correction lowers a log count by more, so the scan can find every hit by its raw score."""
_BACKGROUND_NOISE_NATS = 2.0
"""The background explains up to about this much of a matrix's score even in a random target."""


def compute_secondary_log_limits(target_lengths: NDArray[np.integer]) -> Float64Array:
    """Return the log count that a target's other HSPs must reach: one in 100 pairs, or one in 100,000 residues."""
    return np.maximum(MIN_SECONDARY_LOG_LIMIT, np.log(target_lengths / 100_000))


def compute_diagonal_counts(scoring: ScoringModel, profiles: ProfileBlock, profile_indices: Int64Array) -> Float64Array:
    """Return the ungapped counts (profile, level) of some profiles on one diagonal, summed over the searched strands.

    Both strands of a query share the counts of its plus strand. So do all DNA queries of one length whose positions
    have the same score distribution, as most reads do.
    """
    pssms = profiles.pssms
    frequencies = scoring.alphabet.background
    lattice = scoring.calibration.model.lattice
    standard_scores = pssms.score_rows[:, : len(frequencies)]
    all_rows = pssms.masked_rows if scoring.alphabet is DNA else pssms.unmasked_rows
    keys = profiles.query_indices
    if scoring.alphabet is DNA and profiles.is_sequence:
        sorted_scores = np.sort(standard_scores)
        is_atypical = (sorted_scores != sorted_scores[0]).any(axis=1)
        keys = np.where(profiles.count_positions(is_atypical[all_rows]) > 0, keys, -profiles.lengths)
    _, first_occurrences, key_indices = np.unique(keys[profile_indices], return_index=True, return_inverse=True)
    representatives = profile_indices[first_occurrences]
    lengths = profiles.lengths[representatives]
    starts = pssms.offsets[representatives]
    positions = concatenate_ranges(starts, lengths)
    mirrored_positions = np.repeat(2 * starts + lengths - 1, lengths) - positions
    positions = np.where(np.repeat(profiles.is_minus[representatives], lengths), mirrored_positions, positions)
    used_rows, rows = np.unique(all_rows[positions], return_inverse=True)
    walk = build_walk(standard_scores[used_rows], frequencies, lattice)
    counts = count_diagonal_alignments(walk, rows.astype(np.int32), np.cumsum(lengths) - lengths, lengths, lattice)
    return len(scoring.minus_flags) * counts[key_indices]


def _build_query_nulls(scoring: ScoringModel, profiles: ProfileBlock, profile_indices: Int64Array) -> QueryNulls:
    if profiles.diagonal_counts is None:
        return QueryNulls(
            profiles.lengths[profile_indices], compute_diagonal_counts(scoring, profiles, profile_indices)
        )
    return QueryNulls(profiles.lengths[profile_indices], profiles.diagonal_counts[profile_indices])


def find_best_score_cutoffs(
    scoring: ScoringModel,
    profiles: ProfileBlock,
    profile_indices: Int64Array,
    targets: TargetBlock,
    log_limits: Float64Array,
) -> tuple[Int64Array, Int64Array]:
    """Return the primary and secondary cutoffs (profile, length class) of the profiles at `profile_indices`.

    `log_limits` has, for each profile of the block, the log of the largest expected count that is reported.
    """
    nulls = _build_query_nulls(scoring, profiles, profile_indices)
    lengths = targets.min_class_lengths
    primary_limits = np.repeat(log_limits[profile_indices, None] + _MAX_DISCOUNT_NATS, len(lengths), axis=1)
    secondary_limits = np.minimum(
        primary_limits, compute_secondary_log_limits(targets.max_class_lengths) + _MAX_DISCOUNT_NATS
    )
    cutoffs = find_cutoffs(scoring.calibration.model, nulls, primary_limits, lengths)
    if (secondary_limits == primary_limits).all():
        return cutoffs, cutoffs
    return cutoffs, find_cutoffs(scoring.calibration.model, nulls, secondary_limits, lengths)


def compute_best_score_significance(
    scoring: ScoringModel, profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock, corrected_scores: Int64Array
) -> Significance:
    """Judge each HSP by its raw score. `corrected_scores` are the masked scores less what the background explains."""
    profile_indices, null_indices = np.unique(hsps.records["profile_index"], return_inverse=True)
    nulls = _build_query_nulls(scoring, profiles, profile_indices)
    target_lengths = targets.lengths[hsps.records["target_index"]]
    model = scoring.calibration.model
    log_expected = compute_log_counts(model, nulls, null_indices, hsps.records["masked_score"].clip(1), target_lengths)
    log_expected += np.maximum(
        compute_composition_corrections(scoring, profiles.pssms, targets, hsps), -_MAX_DISCOUNT_NATS
    )
    if scoring.uses_background:
        log_corrected = compute_log_counts(model, nulls, null_indices, corrected_scores.clip(1), target_lengths)
        log_expected = np.maximum(log_expected, log_corrected - _BACKGROUND_NOISE_NATS)
    bit_scores = scoring.calibration.gapped.to_bit_score(hsps.records["masked_score"])
    return Significance(log_expected, log_expected, bit_scores, corrected_scores)
