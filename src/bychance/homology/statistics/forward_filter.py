"""The raw-score filter in front of the Forward algorithm, and the bound that keeps it from losing a reported hit."""

import math

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import reduce_groups
from bychance.homology.model.hsp_block import HspBlock
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.statistics.best_score import find_best_score_cutoffs
from bychance.homology.statistics.gapped import QueryNulls, compute_log_counts, find_cutoffs
from bychance.homology.statistics.scoring_model import MIN_FORWARD_LENGTH, ScoringModel
from bychance.sequences.sequence_set import SequenceSet

_LOG_FILTER_LIMIT = math.log(2e-3)
_LOG_FILTER_MARGIN = math.log(5)
"""A target is aligned if its raw score is within the limit for a random query, or within this of what is reported."""
_LOG_SECONDARY_FILTER_LIMIT = math.log(0.02)
_LENGTH_PRECISION_BITS = 5


def _round_lengths(lengths: Int64Array) -> Int64Array:
    """Truncate `lengths` to a few significant bits, so that queries share their cutoffs."""
    dropped_bits = np.maximum(np.frexp(lengths)[1] - _LENGTH_PRECISION_BITS, 0)
    return lengths >> dropped_bits << dropped_bits


def find_forward_cutoffs(
    scoring: ScoringModel, profiles: ProfileBlock, targets: TargetBlock, log_limits: Float64Array
) -> tuple[Int64Array, Int64Array]:
    """Return the primary and secondary raw-score cutoffs (profile, length class) for each profile's `log_limits`."""
    filter_limits = np.maximum(_LOG_FILTER_LIMIT, log_limits + _LOG_FILTER_MARGIN)
    all_keys = np.column_stack([_round_lengths(profiles.lengths), filter_limits])
    keys, key_indices = np.unique(all_keys, axis=0, return_inverse=True)
    nulls = QueryNulls.for_random_queries(keys[:, 0].astype(np.int64))
    lengths = targets.min_class_lengths
    primary_limits = np.repeat(keys[:, 1:], len(lengths), axis=1)
    secondary_limits = np.full_like(primary_limits, _LOG_SECONDARY_FILTER_LIMIT)
    cutoffs = find_cutoffs(scoring.calibration.model, nulls, primary_limits, lengths)[key_indices]
    secondary_cutoffs = find_cutoffs(scoring.calibration.model, nulls, secondary_limits, lengths)[key_indices]
    short_indices = np.flatnonzero(profiles.lengths < MIN_FORWARD_LENGTH)
    if len(short_indices):
        short_cutoffs, short_secondary = find_best_score_cutoffs(scoring, profiles, short_indices, targets, log_limits)
        cutoffs[short_indices] = np.minimum(cutoffs[short_indices], short_cutoffs)
        secondary_cutoffs[short_indices] = np.minimum(secondary_cutoffs[short_indices], short_secondary)
    return cutoffs, secondary_cutoffs


def compute_log_floors(
    scoring: ScoringModel, profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock
) -> Float64Array:
    """Return, for each HSP, the lowest log count that it may be given.

    With a lower count, it would belong in the table of a search whose filter it fails.
    """
    records = hsps.records
    log_counts = compute_log_counts(
        scoring.calibration.model,
        QueryNulls.for_random_queries(_round_lengths(profiles.lengths)),
        records["profile_index"].copy(),
        records["filter_score"].clip(1),
        targets.lengths[records["target_index"]],
    )
    is_first = hsps.mark_pair_starts()
    pair_log_counts = reduce_groups(np.minimum, log_counts, is_first)
    floors = np.where(pair_log_counts > _LOG_FILTER_LIMIT, pair_log_counts - _LOG_FILTER_MARGIN, -np.inf)
    return np.where(~is_first & (log_counts > _LOG_SECONDARY_FILTER_LIMIT), log_counts, floors)
