"""The stage from HSPs to their significance."""

import numpy as np

from bychance.arrays import BoolArray, Float64Array, concatenate_ranges
from bychance.homology.model.arrays import build_records, lengths_to_offsets
from bychance.homology.model.hsp_block import DELETION, HSP, INSERTION, MATCH, HspBlock, Significance
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.profiles.build import build_forward_profiles
from bychance.homology.statistics.background_scores import rescore_hsps
from bychance.homology.statistics.best_score import compute_best_score_significance
from bychance.homology.statistics.evalues import MAX_REVERSE_GAIN, HspFeatures, compute_bit_scores, compute_evalues
from bychance.homology.statistics.features import compute_features
from bychance.homology.statistics.scoring_model import MIN_FORWARD_LENGTH, ScoringModel
from bychance.sequences.sequence_set import SequenceSet

BORDERLINE_LOG_COUNTS = (-16.0, -5.0)
"""The range of log counts in which an HSP is also scored with the roles of query and target exchanged."""
_REVERSE_MARGIN = 24
_EXCHANGED_STEPS = np.arange(256, dtype=np.uint8)
_EXCHANGED_STEPS[[INSERTION, DELETION]] = DELETION, INSERTION


def compute_reverse_scores(
    scoring: ScoringModel, queries: SequenceSet, targets: SequenceSet, hsps: HspBlock
) -> Float64Array:
    """Return each HSP's Forward score when the target's PSSM scores the query, under the less favourable background.

    The errors of the two PSSMs are partly independent, so their scores together rank pairs better.
    """
    records = hsps.records
    target_indices = records["target_index"]
    starts = np.maximum(records["target_start"] - _REVERSE_MARGIN, 0)
    ends = np.minimum(records["target_end"] + _REVERSE_MARGIN, targets.lengths[target_indices])
    segments = QuerySet(targets).extract_segments(targets.offsets[target_indices] + starts, ends - starts)
    exchanged_records = build_records(
        HSP,
        len(records),
        profile_index=np.arange(len(records)),
        target_index=records["profile_index"],
        query_start=records["target_start"] - starts,
        query_end=records["target_end"] - starts,
        target_start=records["query_start"],
        target_end=records["query_end"],
        first_step=lengths_to_offsets(records["step_count"])[:-1],
        step_count=records["step_count"],
    )
    steps = _EXCHANGED_STEPS[hsps.steps[concatenate_ranges(records["first_step"], records["step_count"])]]
    scores = rescore_hsps(
        scoring, None, build_forward_profiles(scoring, segments), queries, HspBlock(exchanged_records, steps)
    )
    return scores.forward_scores


def mark_borderline(features: HspFeatures, log_counts: Float64Array) -> BoolArray:
    """Return which HSPs, with these `log_counts` alone, are close enough to significance to need a reverse score."""
    is_in_range = (log_counts > BORDERLINE_LOG_COUNTS[0]) & (log_counts < BORDERLINE_LOG_COUNTS[1])
    return is_in_range & np.isnan(features.best_score_log_counts)


def _build_self_hsps(profiles: ProfileBlock, profile_indices: np.ndarray) -> HspBlock:
    """Return the alignment of each of some profiles with its own sequence."""
    lengths = profiles.lengths[profile_indices]
    records = build_records(
        HSP,
        len(lengths),
        profile_index=profile_indices,
        target_index=profile_indices,
        query_end=lengths,
        target_end=lengths,
        step_count=lengths,
        filter_score=profiles.score_ranges.max_alignment_scores[profile_indices],
    )
    return HspBlock(records, np.full(lengths.max(), MATCH, np.uint8))


def _cap_at_self_hits(
    scoring: ScoringModel, profiles: ProfileBlock, hsps: HspBlock, significance: Significance
) -> Significance:
    """Give no HSP a lower expected count or a higher bit score than its query has against itself."""
    profile_indices = hsps.records["profile_index"]
    is_strong = (significance.log_expected < BORDERLINE_LOG_COUNTS[0]) & (
        profiles.lengths[profile_indices] >= MIN_FORWARD_LENGTH
    )
    if not is_strong.any():
        return significance
    capped_profiles, cap_indices = np.unique(profile_indices[is_strong], return_inverse=True)
    self_hsps = _build_self_hsps(profiles, capped_profiles)
    scores = rescore_hsps(scoring, None, profiles.forward, profiles.sequences, self_hsps)
    features = compute_features(scoring, profiles, profiles.sequences, self_hsps, scores)
    min_log_counts = np.full(len(profile_indices), -np.inf)
    self_log_counts = compute_evalues(features, scoring.parameters.forward_tail)[0]
    min_log_counts[is_strong] = np.minimum(self_log_counts, BORDERLINE_LOG_COUNTS[0])[cap_indices]
    max_bit_scores = np.full(len(profile_indices), np.inf)
    max_bit_scores[is_strong] = compute_bit_scores(features)[cap_indices]
    return significance._replace(
        log_expected=np.maximum(significance.log_expected, min_log_counts),
        log_expected_alone=np.maximum(significance.log_expected_alone, min_log_counts),
        bit_scores=np.minimum(significance.bit_scores, max_bit_scores),
    )


def measure_hsps(
    scoring: ScoringModel, profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock
) -> tuple[HspFeatures, Significance]:
    """Return the features of protein `hsps` without their reverse scores, and the significance that those imply."""
    scores = rescore_hsps(scoring, profiles.pssms, profiles.forward, targets, hsps)
    features = compute_features(scoring, profiles, targets, hsps, scores)
    bit_scores = compute_bit_scores(features)
    is_short = np.minimum(profiles.lengths[hsps.records["profile_index"]], features.target_lengths) < MIN_FORWARD_LENGTH
    if is_short.any():
        short = compute_best_score_significance(
            scoring, profiles, targets, hsps.take(is_short), scores.corrected_scores[is_short]
        )
        features.best_score_log_counts[is_short] = short.log_expected
        bit_scores[is_short] = short.bit_scores
    log_counts = compute_evalues(features, scoring.parameters.forward_tail)
    return features, Significance(*log_counts, bit_scores, scores.corrected_scores)


def compute_significance(
    scoring: ScoringModel, profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock, log_limits: Float64Array
) -> Significance:
    """Return the significance of a non-empty block of HSPs: exact for those within their profile's `log_limits`."""
    if not scoring.uses_forward:
        corrected_scores = rescore_hsps(scoring, profiles.pssms, None, targets, hsps).corrected_scores
        return compute_best_score_significance(scoring, profiles, targets, hsps, corrected_scores)
    parameters = scoring.parameters.forward_tail
    features, significance = measure_hsps(scoring, profiles, targets, hsps)
    if not profiles.is_sequence:
        return significance
    if scoring.uses_context:
        is_borderline = mark_borderline(features, significance.log_expected_alone)
        best_case = np.where(is_borderline, features.forward_scores + MAX_REVERSE_GAIN, np.nan)
        best_log_counts = compute_evalues(features._replace(reverse_forward=best_case), parameters)[0]
        is_reportable = best_log_counts <= log_limits[hsps.records["profile_index"]]
        # A reported HSP's count depends on all the HSPs of its pair.
        is_borderline &= np.bincount(features.pair_indices, is_reportable)[features.pair_indices] > 0
        if is_borderline.any():
            reverse_scores = compute_reverse_scores(scoring, profiles.sequences, targets, hsps.take(is_borderline))
            features.reverse_forward[is_borderline] = reverse_scores
            log_expected, log_expected_alone = compute_evalues(features, parameters)
            significance = significance._replace(log_expected=log_expected, log_expected_alone=log_expected_alone)
    return _cap_at_self_hits(scoring, profiles, hsps, significance)
