"""Dropping the targets that `max_hits` will remove, before they are aligned or formatted.

A pruned target still counts towards its query's q-values and prior, so its expected count is passed on.
"""

import math

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import RecordArray, build_records, mark_group_starts, rank_within_groups
from bychance.homology.model.hit_block import PRUNED_TARGET
from bychance.homology.model.hsp_block import HspBlock, Significance
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.plan import HitLimits
from bychance.homology.prefilter.interval_scores import MAX_CANDIDATE_SCORE, score_whole_targets
from bychance.homology.statistics.best_score import compute_secondary_log_limits
from bychance.sequences.sequence_set import SequenceSet

_MIN_PRUNABLE_COUNT = 24
"""With fewer surplus targets, aligning them all is as fast as scoring them first."""
_EXTRA_LEADER_COUNT = 3
_CERTAIN_NATS = 55.0
"""A target with this score has a posterior of 1, and no influence on a better target's q-value."""
_MARGIN_NATS = 5.0
_MARGIN_FACTOR = 1.03


def find_kth_smallest(values: Float64Array, groups: Int64Array, group_count: int, k: int) -> Float64Array:
    """Return the `k`-th smallest of each group's `values`, counting from 1, or infinity if it has fewer."""
    order = np.lexsort((values, groups))
    kth_indices = order[rank_within_groups(mark_group_starts(groups[order])) == k - 1]
    kth_values = np.full(group_count, np.inf)
    kth_values[groups[kth_indices]] = values[kth_indices]
    return kth_values


def score_deferrable_candidates(
    profiles: ProfileBlock, targets: SequenceSet, candidates: RecordArray, lambda_: float, max_hits: int
) -> Float64Array:
    """Return the raw score, in nats, of each candidate whose alignment can wait for its profile's leaders; else NaN.

    Such a candidate is certainly significant, even if the background explains as much as it does in the query itself.
    """
    profile_indices = candidates["profile_index"]
    is_first = mark_group_starts(profile_indices, candidates["target_index"])
    target_counts = np.bincount(profile_indices[is_first], minlength=len(profiles))
    is_prunable = (target_counts >= max_hits + _MIN_PRUNABLE_COUNT) & (profiles.score_ranges.max_pair_scores <= 127)
    pairs = candidates[is_first]
    is_scored = is_prunable[pairs["profile_index"]]
    pair_nats = np.full(len(pairs), np.nan)
    if is_scored.any() and not len(profiles.pssms.gap_costs):
        scored_profiles = pairs["profile_index"][is_scored]
        scores = score_whole_targets(profiles.pssms, targets, pairs[is_scored])
        leader_scores = -find_kth_smallest(
            -scores.astype(float), scored_profiles, len(profiles), max_hits + _EXTRA_LEADER_COUNT
        )
        is_certain = lambda_ * scores - profiles.explained_nats[scored_profiles] >= _CERTAIN_NATS
        is_deferred = is_certain & (scores < leader_scores[scored_profiles]) & (scores < MAX_CANDIDATE_SCORE)
        pair_nats[is_scored] = np.where(is_deferred, lambda_ * scores, np.nan)
    return pair_nats[np.cumsum(is_first) - 1]


def mark_outranked_candidates(
    profile_count: int,
    leaders: HspBlock,
    significance: Significance,
    candidates: RecordArray,
    candidate_nats: Float64Array,
    lambda_: float,
    max_hits: int,
) -> BoolArray:
    """Return which deferred `candidates`, with these raw scores, cannot beat `max_hits` of their profile's `leaders`.

    The leaders show how far a bit score, which bounds the negative log count, can exceed a raw score.
    """
    records = leaders.records
    pair_starts = np.flatnonzero(leaders.mark_pair_starts())
    pair_log_counts = np.minimum.reduceat(significance.log_expected, pair_starts)
    thresholds = find_kth_smallest(pair_log_counts, records["profile_index"][pair_starts], profile_count, max_hits)
    surpluses = np.zeros(profile_count)
    np.maximum.at(
        surpluses, records["profile_index"], math.log(2) * significance.bit_scores - lambda_ * records["masked_score"]
    )
    max_nats = _MARGIN_FACTOR * candidate_nats + surpluses[candidates["profile_index"]] + _MARGIN_NATS
    return max_nats < -thresholds[candidates["profile_index"]]


def _mark_tabulated(hits: RecordArray, pair_indices: Int64Array, target_lengths: Int64Array) -> BoolArray:
    """Return which `hits` `build_hsp_table` keeps: each pair's first, and the others within the secondary limit."""
    order = np.lexsort((hits["qend"], hits["send"], hits["is_minus"], -hits["core_score"], pair_indices))
    is_tabulated = hits["log_expected_alone"] <= compute_secondary_log_limits(target_lengths)
    is_tabulated[order[mark_group_starts(pair_indices[order])]] = True
    return is_tabulated


def select_top_hits(
    hits: RecordArray, query_lengths: Int64Array, target_lengths: Int64Array, limits: HitLimits
) -> tuple[BoolArray, RecordArray]:
    """Return which `HIT` records can be among their query's `max_hits` best targets, and the other targets.

    `query_lengths` and `target_lengths` have one element for each record.
    """
    if not limits.max_hits or len(hits) <= limits.max_hits:
        return np.ones(len(hits), np.bool_), np.empty(0, PRUNED_TARGET)
    target_count = hits["sindex"].max() + 1
    pair_keys, pair_indices = np.unique(hits["qindex"] * target_count + hits["sindex"], return_inverse=True)
    query_indices, pair_groups = np.unique(pair_keys // target_count, return_inverse=True)
    pair_log_counts = np.full(len(pair_keys), np.inf)
    is_tabulated = _mark_tabulated(hits, pair_indices, target_lengths)
    np.minimum.at(pair_log_counts, pair_indices[is_tabulated], hits["log_expected"][is_tabulated])
    passes_filters = 100 * hits["nident"] >= limits.min_identity * hits["length"]
    passes_filters &= 100 * (hits["qend"] - hits["qstart"] + 1) >= limits.min_coverage * query_lengths
    # Only a target's best HSP is certain to be listed.
    is_best = hits["log_expected"] == pair_log_counts[pair_indices]
    is_listed = np.bincount(pair_indices, passes_filters & is_best) > 0
    thresholds = find_kth_smallest(
        pair_log_counts[is_listed], pair_groups[is_listed], len(query_indices), limits.max_hits
    )
    is_kept = (pair_log_counts <= thresholds[pair_groups]) & (np.bincount(pair_indices, passes_filters) > 0)
    pruned_queries = query_indices[pair_groups[~is_kept]]
    pruned = build_records(
        PRUNED_TARGET, len(pruned_queries), qindex=pruned_queries, log_expected=pair_log_counts[~is_kept]
    )
    return is_kept[pair_indices], pruned
