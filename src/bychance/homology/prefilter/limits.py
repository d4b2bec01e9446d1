"""From score cutoffs to the lane widths, alignment spans and merged intervals of a block's candidates."""

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.homology.align.hsps import MAX_16_BIT_GAP_EXTEND
from bychance.homology.model.arrays import RecordArray, mark_group_starts
from bychance.homology.model.candidate_block import CANDIDATE, UNKNOWN_SCORE, CandidateBlock, SearchLimits
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.target_block import TargetBlock
from bychance.inference.karlin import KarlinAltschul
from bychance.kernel import kernel

MAX_LANE_CUTOFF_NATS = 25
"""A higher cutoff is no reason to widen the lanes, since a lane that overflows is passed on anyway."""
_MAX_16_BIT_CUTOFF = 7000
_MIN_MERGE_DISTANCES_PER_SPAN = 32
"""Up to this ratio, overlapping windows by the longest alignment is cheaper than following scores across their ends."""


def mark_byte_profiles(profiles: ProfileBlock, max_cutoffs: np.ndarray | float) -> BoolArray:
    """Return which profiles' scores, gap costs and `max_cutoffs` fit 8-bit lanes."""
    ranges = profiles.score_ranges
    first_gap_cost = profiles.pssms.gap_open + profiles.pssms.gap_extend
    fits_scores = (ranges.min_pair_scores >= -128) & (ranges.max_pair_scores < 128)
    return fits_scores & (first_gap_cost < 128) & (max_cutoffs < 255)


def compute_rise_distances(profiles: ProfileBlock, cutoffs: Int64Array, gapped: KarlinAltschul) -> Int64Array:
    """Return, for each profile, the number of residues within which an alignment nearly always rises to its cutoff."""
    residues_per_score = 1 / profiles.pssms.gap_extend + 5 * gapped.lambda_ / gapped.h
    return (cutoffs.max(axis=1) * residues_per_score).astype(np.int64) + 32


def mark_short_overlaps(
    profiles: ProfileBlock, targets: TargetBlock, cutoffs: Int64Array, max_spans: Int64Array, gapped: KarlinAltschul
) -> BoolArray:
    """Return which profiles are so long that their scan windows overlap by less than their `max_spans`."""
    longest_spans = np.minimum(max_spans, targets.max_class_lengths[-1])
    is_long = longest_spans > _MIN_MERGE_DISTANCES_PER_SPAN * compute_rise_distances(profiles, cutoffs, gapped)
    fits_16_bits = (profiles.pssms.gap_extend <= MAX_16_BIT_GAP_EXTEND) & (cutoffs.max(axis=1) <= _MAX_16_BIT_CUTOFF)
    return is_long & fits_16_bits


def build_limits(
    profiles: ProfileBlock,
    targets: TargetBlock,
    cutoffs: Int64Array,
    secondary_cutoffs: Int64Array,
    gapped: KarlinAltschul,
) -> SearchLimits:
    """Add the bounds on alignment lengths to the cutoffs (profile, length class). `gapped` describes the scheme."""
    pssms = profiles.pssms
    max_gap_lengths = np.maximum(profiles.score_ranges.max_alignment_scores - pssms.gap_open, 0) // pssms.gap_extend
    max_spans = profiles.lengths + max_gap_lengths
    # Where the merge distance proves too short, the whole span is aligned, so a long span needs a safer distance.
    safety_factors = np.where(mark_short_overlaps(profiles, targets, cutoffs, max_spans, gapped), 4, 1)
    merge_distances = np.minimum(compute_rise_distances(profiles, cutoffs, gapped) * safety_factors, max_spans)
    return SearchLimits(cutoffs, secondary_cutoffs, targets.length_classes, max_spans, merge_distances)


def sort_candidates(candidates: RecordArray) -> RecordArray:
    return candidates[np.lexsort((candidates["start"], candidates["target_index"], candidates["profile_index"]))]


@kernel
def _merge_sorted_candidates(candidates: RecordArray, limits: SearchLimits, target_lengths: Int64Array) -> RecordArray:
    """Implement `merge_candidates` for `candidates` in order of profile, target and start."""
    merged = np.empty(len(candidates), CANDIDATE)
    merged_count = index = 0
    while index < len(candidates):
        profile_index = candidates[index]["profile_index"]
        target_index = candidates[index]["target_index"]
        first_merged = merged_count
        best_score = 0
        while index < len(candidates):
            candidate = candidates[index]
            if candidate["profile_index"] != profile_index or candidate["target_index"] != target_index:
                break
            is_first = merged_count == first_merged
            if is_first or candidate["start"] - merged[merged_count - 1]["end"] > limits.merge_distances[profile_index]:
                merged[merged_count] = candidate
                merged[merged_count]["start"] = min(candidate["start"], target_lengths[target_index] - 1)
                merged[merged_count]["end"] = 0
                merged_count += 1
            latest = merged[merged_count - 1]
            latest["end"] = max(latest["end"], min(candidate["end"], target_lengths[target_index]))
            latest["score"] = max(latest["score"], candidate["score"])
            if candidate["score"] != UNKNOWN_SCORE:
                best_score = max(best_score, candidate["score"])
            index += 1

        min_score = min(best_score, limits.secondary_cutoffs[profile_index, limits.length_classes[target_index]])
        end_merged = merged_count
        merged_count = first_merged
        for k in range(first_merged, end_merged):
            if merged[k]["score"] >= min_score:
                merged[merged_count] = merged[k]
                merged_count += 1
    return merged[:merged_count]


def merge_candidates(candidates: CandidateBlock, limits: SearchLimits, targets: TargetBlock) -> CandidateBlock:
    """Sort the candidates and merge those within the merge distance.

    An interval is dropped if it contains neither its target's best score nor one that reaches the secondary cutoff.
    """
    return CandidateBlock(_merge_sorted_candidates(sort_candidates(candidates), limits, targets.sequences.lengths))


def expand_to_whole_targets(candidates: CandidateBlock, targets: TargetBlock) -> CandidateBlock:
    """Return one candidate for each distinct pair, which covers its whole target, in order of profile and target."""
    ordered = sort_candidates(candidates)
    pairs = ordered[mark_group_starts(ordered["profile_index"], ordered["target_index"])]
    pairs["start"] = 0
    pairs["end"] = targets.sequences.lengths[pairs["target_index"]]
    return CandidateBlock(pairs)
