"""The search engine: one block of profiles against one block of targets, stage by stage.

Each stage maps blocks to a block in a few kernel calls. `log_limits` always has, for each profile, the log of the
largest expected count that its HSPs may have in one target.
"""

import numpy as np

from bychance.arrays import Float64Array
from bychance.homology.align.describe import build_hit_records, format_alignments
from bychance.homology.align.hsps import UNLIMITED_DROP, align_candidates
from bychance.homology.align.trimming import trim_close_hsps
from bychance.homology.max_hits_pruning import mark_outranked_candidates, score_deferrable_candidates, select_top_hits
from bychance.homology.model.arrays import RecordArray, build_records, mark_group_starts
from bychance.homology.model.candidate_block import CandidateBlock, SearchLimits
from bychance.homology.model.hit_block import PRUNED_TARGET, HitBlock
from bychance.homology.model.hsp_block import HspBlock, Significance
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.plan import SearchPlan
from bychance.homology.prefilter.limits import build_limits, expand_to_whole_targets, merge_candidates
from bychance.homology.significance import compute_significance
from bychance.homology.statistics.best_score import MIN_SECONDARY_LOG_LIMIT, find_best_score_cutoffs
from bychance.homology.statistics.forward_filter import find_forward_cutoffs
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.sequence_set import SequenceSet

MAX_DROP_NATS = 17.0
"""With the Forward score, an HSP is split where its score drops by more, as by BLAST's final X-drop of 25 bits."""


def run_search(plan: SearchPlan, profiles: ProfileBlock, targets: TargetBlock, log_limits: Float64Array) -> HitBlock:
    limits = compute_limits(plan.scoring, profiles, targets, log_limits)
    candidates = plan.prefilter.find_candidates(profiles, targets, limits)
    candidates = consolidate_candidates(plan.scoring, candidates, limits, targets)
    return evaluate_candidates(plan, profiles, targets.sequences, candidates, limits, log_limits)


def compute_limits(
    scoring: ScoringModel, profiles: ProfileBlock, targets: TargetBlock, log_limits: Float64Array
) -> SearchLimits:
    """Convert `log_limits` to the raw-score cutoffs and length bounds that the prefilter and the aligner apply."""
    if scoring.uses_forward:
        cutoffs = find_forward_cutoffs(scoring, profiles, targets, log_limits)
    else:
        cutoffs = find_best_score_cutoffs(scoring, profiles, np.arange(len(profiles)), targets, log_limits)
    return build_limits(profiles, targets, *cutoffs, scoring.calibration.gapped)


def consolidate_candidates(
    scoring: ScoringModel, candidates: CandidateBlock, limits: SearchLimits, targets: TargetBlock
) -> CandidateBlock:
    """Return the sorted intervals to align. The Forward score combines a target's HSPs, so it takes whole targets."""
    if scoring.uses_forward:
        return expand_to_whole_targets(candidates, targets)
    return merge_candidates(candidates, limits, targets)


def find_candidate_hsps(
    scoring: ScoringModel, profiles: ProfileBlock, targets: SequenceSet, candidates: RecordArray, limits: SearchLimits
) -> HspBlock:
    max_drop = round(MAX_DROP_NATS / scoring.lambda_) if scoring.uses_forward else UNLIMITED_DROP
    return align_candidates(profiles, targets, CandidateBlock(candidates), limits, max_drop)


def evaluate_candidates(
    plan: SearchPlan,
    profiles: ProfileBlock,
    targets: SequenceSet,
    candidates: CandidateBlock,
    limits: SearchLimits,
    log_limits: Float64Array,
) -> HitBlock:
    """Align consolidated `candidates`, and return the HSPs that may be reported.

    With `max_hits`, the targets with the best raw scores are aligned first, and the rest only if they could still rank.
    """
    scoring = plan.scoring
    max_hits = plan.pruning_limits.max_hits
    deferred_nats = np.full(len(candidates), np.nan)
    if max_hits and not plan.pruning_limits.has_filters and len(scoring.minus_flags) == 1:
        deferred_nats = score_deferrable_candidates(profiles, targets, candidates, scoring.lambda_, max_hits)
    is_deferred = ~np.isnan(deferred_nats)
    hsps = find_candidate_hsps(scoring, profiles, targets, candidates[~is_deferred], limits)
    if not len(hsps.records):
        return HitBlock.concatenate([])
    significance = compute_significance(scoring, profiles, targets, hsps, log_limits)
    if not (max_hits and is_deferred.any()):
        return report_hsps(plan, profiles, targets, hsps, significance, log_limits)

    deferred = candidates[is_deferred]
    deferred_nats = deferred_nats[is_deferred]
    is_outranked = mark_outranked_candidates(
        len(profiles), hsps, significance, deferred, deferred_nats, scoring.lambda_, max_hits
    )
    other_hsps = find_candidate_hsps(scoring, profiles, targets, deferred[~is_outranked], limits)
    if len(other_hsps.records):
        other_significance = compute_significance(scoring, profiles, targets, other_hsps, log_limits)
        significance = Significance._make(map(np.concatenate, zip(significance, other_significance, strict=True)))
        hsps = HspBlock.concatenate([hsps, other_hsps])
    hits = report_hsps(plan, profiles, targets, hsps, significance, log_limits)
    is_pruned = is_outranked & mark_group_starts(deferred["profile_index"], deferred["target_index"])
    query_indices = profiles.query_indices[deferred["profile_index"][is_pruned]]
    pruned = build_records(
        PRUNED_TARGET, len(query_indices), qindex=query_indices, log_expected=-deferred_nats[is_pruned]
    )
    return hits._replace(pruned_targets=np.concatenate([hits.pruned_targets, pruned]))


def report_hsps(
    plan: SearchPlan,
    profiles: ProfileBlock,
    targets: SequenceSet,
    hsps: HspBlock,
    significance: Significance,
    log_limits: Float64Array,
) -> HitBlock:
    """Describe the HSPs that may be reported, and format the alignments of those that `max_hits` leaves."""
    hsp_limits = log_limits[hsps.records["profile_index"]]
    # Under a limit looser than the secondary one, the table needs every HSP to tell which is a target's best.
    is_reportable = (significance.log_expected <= hsp_limits) | (hsp_limits > MIN_SECONDARY_LOG_LIMIT)
    hsps = hsps.take(is_reportable)
    if plan.scoring.uses_context and plan.scoring.uses_forward and profiles.is_sequence:
        hsps = trim_close_hsps(profiles, targets, hsps)
    records = build_hit_records(profiles, targets, hsps, significance.take(is_reportable))
    query_lengths = profiles.lengths[hsps.records["profile_index"]]
    is_kept, pruned = select_top_hits(records, query_lengths, targets.lengths[records["sindex"]], plan.pruning_limits)
    text = format_alignments(profiles, targets, hsps.take(is_kept)) if plan.includes_text else np.empty(0, np.uint8)
    return HitBlock(records[is_kept], text, pruned)
