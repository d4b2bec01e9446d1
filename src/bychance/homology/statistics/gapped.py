"""The expected number of random gapped alignments between a query and a random target.

Without gaps the count is exact. A gap, together with the pairs that recover its cost, adds nothing to a score but
occupies sequence length. Alignments with k gaps are therefore counted as ungapped ones between shorter sequences, with
Poisson weights. docs/search-methods.md has the formulas.
"""

import math
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.parameters import GapShapeParameters
from bychance.homology.statistics.ungapped import ScoreLattice
from bychance.kernel import INTP_ZERO, inlined, inner_noalloc_kernel, kernel

_MAX_GAP_COUNT = 100
_MIN_COUNT = 1e-200


class GapGain(NamedTuple):
    """How gaps multiply the number of random alignments under one scheme."""

    slope: float
    """The ungapped λ minus the gapped λ."""
    onset: float
    """The score from which gaps contribute."""
    length: float
    """The number of residues that a gap and the pairs that recover its cost occupy."""


class GappedModel(NamedTuple):
    lattice: ScoreLattice
    diagonal_counts: Float64Array
    """Shape (diagonal length, level): the ungapped counts for two random sequences."""
    cumulative_counts: Float64Array
    """Their cumulative sums over length."""
    gain: GapGain
    shape: GapShapeParameters


class QueryNulls(NamedTuple):
    """What the counts depend on, for each of several queries."""

    lengths: Int64Array
    diagonal_counts: Float64Array
    """Shape (query, level), from `count_diagonal_alignments`. Without levels, the queries are random sequences."""

    @classmethod
    def for_random_queries(cls, lengths: Int64Array) -> QueryNulls:
        return cls(lengths, np.empty((len(lengths), 0)))


@inlined
def _count_ungapped(model: GappedModel, level: int, shorter_length: int, length_difference: int) -> tuple[float, float]:
    """Return the ungapped counts at `level` on the longest diagonal of two random sequences, and on all diagonals."""
    tabulated_length = min(shorter_length, len(model.diagonal_counts) - 1)
    longest = model.diagonal_counts[tabulated_length, level]
    cumulative = model.cumulative_counts[tabulated_length, level]
    extra_length = shorter_length - tabulated_length
    if extra_length:
        per_pair = max(longest - model.diagonal_counts[tabulated_length - 1, level], 0.0)
        cumulative += extra_length * (longest + per_pair * (extra_length + 1) / 2)
        longest += extra_length * per_pair
    return longest, (length_difference - 1) * longest + 2 * cumulative


@inner_noalloc_kernel
def _compute_log_count_at_level(model: GappedModel, query_counts: Float64Array, level: int, m: int, n: int) -> float:
    """Return the log of the expected gapped alignments at or above `level`, for query length m and target length n."""
    shorter_length = min(m, n)
    length_difference = abs(m - n)
    onset_width = model.shape.onset_width / model.lattice.lambda_
    excess = (level * model.lattice.unit - model.gain.onset) / onset_width
    mean_gap_count = model.gain.slope * onset_width * (max(excess, 0.0) + math.log1p(math.exp(-abs(excess))))

    count = 0.0
    weight = 0.5
    if len(query_counts):
        # A query that gains score more easily than a random one also recovers the cost of its gaps more easily.
        lower_level = max(level - int(model.shape.recovery_fraction * model.gain.onset / model.lattice.unit), 0)
        ratio = query_counts[level] / _count_ungapped(model, level, m, INTP_ZERO)[0]
        lower_ratio = query_counts[lower_level] / _count_ungapped(model, lower_level, m, INTP_ZERO)[0]
        mean_gap_count *= min(ratio / lower_ratio, model.shape.max_composition_factor)
        weight *= ratio
    for gap_count in range(_MAX_GAP_COUNT):
        term = 0.0
        for deviation in (-model.shape.length_spread, model.shape.length_spread):
            remaining = max(shorter_length - model.gain.length * (gap_count + deviation * math.sqrt(gap_count)), 0.0)
            for length, fraction in ((int(remaining), 1 - remaining % 1), (int(remaining) + 1, remaining % 1)):
                term += weight * fraction * _count_ungapped(model, level, length, length_difference)[1]
        count += term
        if term < 1e-4 * count:
            break
        weight *= mean_gap_count / (gap_count + 1)
    return math.log(count)


@inner_noalloc_kernel
def _compute_log_count(model: GappedModel, query_counts: Float64Array, score: int, m: int, n: int) -> float:
    """Return the log count at a raw `score`: interpolated between levels, and extrapolated past the last."""
    unit = model.lattice.unit
    random_counts = model.diagonal_counts[min(m, n, len(model.diagonal_counts) - 1)]
    level = min((score + unit - 1) // unit, len(random_counts) - 1)
    # Gaps and ambiguous residues can score more than the walk can attain.
    while level and (random_counts[level] < _MIN_COUNT or (len(query_counts) and query_counts[level] < _MIN_COUNT)):
        level -= 1
    log_count = _compute_log_count_at_level(model, query_counts, level, m, n)
    remainder = score - level * unit
    if remainder >= 0:
        return log_count - (model.lattice.lambda_ - model.gain.slope) * remainder
    return (
        log_count + (log_count - _compute_log_count_at_level(model, query_counts, level - 1, m, n)) * remainder / unit
    )


@kernel
def compute_log_counts(
    model: GappedModel, queries: QueryNulls, query_indices: Int64Array, scores: Int64Array, target_lengths: Int64Array
) -> Float64Array:
    """Return the log of the expected alignments with each score or more, between its query and a random target."""
    log_counts = np.empty(len(scores))
    for k in range(len(scores)):
        query = query_indices[k]
        log_counts[k] = _compute_log_count(
            model, queries.diagonal_counts[query], scores[k], queries.lengths[query], target_lengths[k]
        )
    return log_counts


@kernel
def find_cutoffs(
    model: GappedModel, queries: QueryNulls, log_limits: Float64Array, target_lengths: Int64Array
) -> Int64Array:
    """Return the lowest positive score (query, target length) whose log count is within its `log_limits`."""
    cutoffs = np.empty(log_limits.shape, np.int64)
    score = INTP_ZERO + 1
    for query in range(len(cutoffs)):
        counts = queries.diagonal_counts[query]
        m = queries.lengths[query]
        if query:
            score = cutoffs[query - 1, 0]
        for k in range(len(target_lengths)):
            # Adjacent lengths have similar cutoffs, so each search starts from the previous result.
            while _compute_log_count(model, counts, score, m, target_lengths[k]) > log_limits[query, k]:
                score += 1
            while (
                score > 1 and _compute_log_count(model, counts, score - 1, m, target_lengths[k]) <= log_limits[query, k]
            ):
                score -= 1
            cutoffs[query, k] = score
    return cutoffs


def compute_random_log_counts(model: GappedModel, scores: Int64Array, m: int, n: int) -> Float64Array:
    """Return the log of the expected alignments with each score or more, for random sequences of lengths m and n."""
    queries = QueryNulls.for_random_queries(np.array([m]))
    return compute_log_counts(model, queries, np.zeros(len(scores), np.int64), scores, np.full(len(scores), n))
