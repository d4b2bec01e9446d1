"""Measuring the features that `compute_evalues` takes."""

import numpy as np

from bychance.homology.model.hsp_block import HspBlock
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.statistics.background_scores import RescoredHsps
from bychance.homology.statistics.evalues import HspFeatures, QueryKind
from bychance.homology.statistics.forward_filter import compute_log_floors
from bychance.homology.statistics.multi_hsp import compute_copy_weights
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.sequence_set import SequenceSet

_MIN_ENTROPY = 0.12
"""A pure repeat has less. The edge correction would then find no room for an alignment, and overrate any score."""


def compute_features(
    scoring: ScoringModel, profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock, scores: RescoredHsps
) -> HspFeatures:
    """Return the features of `hsps` with their `scores`, without reverse scores and best-score counts."""
    records = hsps.records
    profile_indices = records["profile_index"]
    entropies, variances, informative_counts = profiles.moments
    is_first = hsps.mark_pair_starts()
    pair_indices = np.cumsum(is_first) - 1
    order = np.lexsort((-scores.forward_scores, pair_indices))
    pair_offsets = np.append(np.flatnonzero(is_first), len(records))
    query_spans = records["query_end"] - records["query_start"]
    target_spans = records["target_end"] - records["target_start"]
    kind = QueryKind.HMM if len(profiles.pssms.gap_costs) else QueryKind.PROFILE
    if profiles.is_sequence:
        kind = QueryKind.SEQUENCE if scoring.uses_context else QueryKind.MATRIX
    return HspFeatures(
        pair_indices=pair_indices,
        query_kinds=np.full(len(records), int(kind)),
        constant_forward=scores.constant_forward,
        background_forward=scores.background_forward,
        reverse_forward=np.full(len(records), np.nan),
        entropies=entropies[profile_indices].clip(_MIN_ENTROPY),
        variances=variances[profile_indices],
        query_lengths=informative_counts[profile_indices],
        target_lengths=targets.lengths[records["target_index"]],
        query_spans=query_spans,
        target_spans=target_spans,
        copy_weights=compute_copy_weights(order, pair_offsets, *hsps, profiles.lengths, targets.codes, targets.offsets),
        log_floors=compute_log_floors(scoring, profiles, targets, hsps),
        best_score_log_counts=np.full(len(records), np.nan),
    )
