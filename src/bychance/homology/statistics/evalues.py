"""The E-value formula of the Forward score. Both the search and the fit of its parameters call `compute_evalues`.

Each position's weights conserve probability under the background, so the Forward sum Z of an unrelated pair has a
tail of 1/z (Yu and Hwa 2001). A homologue gains the relative entropy H for each aligned pair, so alignments that reach
z are about log(z)/H long. The number of positions at which one fits, over H, is the tail's prefactor.
"""

import math
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import mark_group_starts, reduce_groups
from bychance.homology.model.parameters import ForwardTailParameters
from bychance.homology.statistics.best_score import compute_secondary_log_limits
from bychance.inference.normal import compute_normal_cdf

MAX_REVERSE_GAIN = 4.0
"""In nats. With this cap, a pair with a poor forward score needs no reverse score."""
_RANDOM_ALIGNMENT_LENGTH = 50
_MIN_COMBINED_LOG_COUNT = -50.0
"""A target's HSPs add up only this far. Beyond it, targets rank by their best HSP: the closest homologue is first."""


class QueryKind(IntEnum):
    SEQUENCE = 0
    """A single sequence with the context network's scores."""
    PROFILE = 1
    MATRIX = 2
    """A single sequence with a substitution matrix."""
    HMM = 3


class HspFeatures(NamedTuple):
    """What the E-value depends on, for each HSP."""

    pair_indices: Int64Array
    """The HSPs of one query and target share a value."""
    query_kinds: Int64Array
    constant_forward: Float64Array
    """The Forward score under the constant background, in nats."""
    background_forward: Float64Array
    """The same under the target's own background."""
    reverse_forward: Float64Array
    """The lower of those two scores with the roles of query and target exchanged. NaN where it was not computed."""
    entropies: Float64Array
    """The query's mean relative entropy for each position, in nats."""
    variances: Float64Array
    """The variance of a homologous pair's score."""
    query_lengths: Int64Array
    """Without unknown residues."""
    target_lengths: Int64Array
    query_spans: Int64Array
    target_spans: Int64Array
    copy_weights: Float64Array
    """From `compute_copy_weights`."""
    log_floors: Float64Array
    """From `compute_log_floors`."""
    best_score_log_counts: Float64Array
    """For a pair that is too short for the Forward score, the log count of its raw score. NaN for the others."""

    @property
    def forward_scores(self) -> Float64Array:
        """The score must be significant under both backgrounds, since either may describe the target."""
        return np.minimum(self.constant_forward, self.background_forward)

    def take(self, selection: Int64Array | BoolArray) -> Self:
        return type(self)(*(column[selection] for column in self))  # type: ignore[arg-type]


def _compute_log_effective_length(lengths: Int64Array, means: Float64Array, deviations: Float64Array) -> Float64Array:
    """Return log E[max(length + 1 - L, 0)] for a normal alignment length L, bounded below where L is far too long."""
    slack = ((lengths + 1 - means) / deviations).clip(-3)
    density = np.exp(-(slack**2) / 2) / math.sqrt(2 * math.pi)
    return np.log(deviations * (density + slack * compute_normal_cdf(slack)))


def _compute_single_log_counts(features: HspFeatures, parameters: ForwardTailParameters) -> Float64Array:
    """Return the log expected count of each HSP by itself, from its Forward scores."""
    scores = features.forward_scores
    entropies = features.entropies
    mean_lengths = np.maximum(scores - parameters.length_free_nats, 1) / entropies
    deviations = parameters.length_spread * np.sqrt(mean_lengths * features.variances) / entropies
    log_search_space = _compute_log_effective_length(features.query_lengths, mean_lengths, deviations)
    log_search_space += _compute_log_effective_length(features.target_lengths, mean_lengths, deviations)

    query_coverage = (features.query_spans - _RANDOM_ALIGNMENT_LENGTH) / features.query_lengths
    target_coverage = (features.target_spans - _RANDOM_ALIGNMENT_LENGTH) / features.target_lengths
    shape_nats = parameters.span_weight * np.minimum(query_coverage, target_coverage).clip(0, 1)
    length_ratios = features.query_lengths / features.target_lengths
    shape_nats -= parameters.length_ratio_weight * np.minimum(length_ratios, 1 / length_ratios)
    reverse_gains = np.minimum(features.reverse_forward - scores + parameters.reverse_offset, MAX_REVERSE_GAIN)
    reverse_nats = parameters.reverse_weight * np.nan_to_num(reverse_gains)
    log_random = log_search_space - np.log(entropies) - scores - shape_nats - reverse_nats

    kind_offsets = [
        parameters.sequence_offset,
        parameters.profile_offset,
        parameters.matrix_offset,
        parameters.hmm_offset,
    ]
    is_profile = features.query_kinds == QueryKind.PROFILE
    excesses = np.where(is_profile, parameters.profile_excess, parameters.sequence_excess)
    excess_nats = (parameters.excess_onset - log_random).clip(0, parameters.excess_range)
    return log_random + np.take(kind_offsets, features.query_kinds) + excesses * excess_nats


def _sum_other_evidence(features: HspFeatures, log_counts: Float64Array) -> Float64Array:
    """Return the nats that each HSP gains from the others in separate intervals of its target.

    An HSP's evidence is what it has beyond the secondary limit. None adds more to another than that one has itself, so
    a weak HSP does not borrow a strong one's significance, and equal HSPs stay equal.
    """
    is_combined = ~np.isnan(features.copy_weights)
    evidence = np.maximum(compute_secondary_log_limits(features.target_lengths) - log_counts, 0) * is_combined
    order = np.lexsort((evidence, features.pair_indices))
    evidence = evidence[order]
    weights = np.nan_to_num(features.copy_weights[order])
    is_first = mark_group_starts(features.pair_indices[order])

    def accumulate_in_pairs(values: Float64Array) -> Float64Array:
        # Integer sums are exact, so a pair's result does not depend on the pairs before it.
        integers = np.rint(values * 2**24).astype(np.int64)
        cumulative = np.cumsum(integers)
        return (cumulative - reduce_groups(np.minimum, cumulative - integers, is_first)) / 2**24

    cumulative_weights = accumulate_in_pairs(weights)
    stronger_weights = reduce_groups(np.maximum, cumulative_weights, is_first) - cumulative_weights
    gains = np.empty(len(order))
    gains[order] = accumulate_in_pairs(weights * evidence) + stronger_weights * evidence
    return gains


def compute_evalues(features: HspFeatures, parameters: ForwardTailParameters) -> tuple[Float64Array, Float64Array]:
    """Return each HSP's log E-value in one unrelated target: with the evidence of the pair's other HSPs, and alone."""
    log_counts = _compute_single_log_counts(features, parameters)
    log_counts = np.where(np.isnan(features.best_score_log_counts), log_counts, features.best_score_log_counts)
    log_alone = np.maximum(log_counts, features.log_floors)
    has_evidence = (features.copy_weights > 0) & (log_alone < compute_secondary_log_limits(features.target_lengths))
    if not has_evidence.any():
        return log_alone, log_alone
    has_copies = np.bincount(features.pair_indices, has_evidence)[features.pair_indices] > 0
    log_combined = log_alone.copy()
    log_combined[has_copies] -= _sum_other_evidence(features.take(has_copies), log_alone[has_copies])
    log_combined = np.maximum(log_combined, np.maximum(features.log_floors, _MIN_COMBINED_LOG_COUNT))
    return np.minimum(log_alone, log_combined), log_alone


def compute_bit_scores(features: HspFeatures) -> Float64Array:
    """Return log2(H·Z) under the constant background, which has no correction for length or composition."""
    return (features.constant_forward + np.log(features.entropies)) / math.log(2)
