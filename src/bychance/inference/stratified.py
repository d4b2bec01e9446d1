"""The Cochran-Mantel-Haenszel test of each group against all others, with a skewness-corrected tail probability."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, rel_entr

from bychance.arrays import Float64Array, Int64Array

_EPSILON = 1e-9
_PROBABILITY_MARGIN = 1e-3
"""The fitted binomial probability stays this far from 1, and from 0 unless an extreme count needs a longer tail."""
_MIN_PROBABILITY = 1e-12
_MAX_SUPPORT_FRACTION = 0.8
"""The largest fraction of the fitted binomial's range above its mean that the observed excess may cover."""
_MIN_DIRECT_TAIL = 1e-290
"""Smaller tail probabilities would underflow, so the Chernoff bound replaces them."""
_HALDANE_CORRECTION = 0.5


class GroupTests(NamedTuple):
    """One-sided enrichment tests. Each array has the shape (features, groups)."""

    fraction: Float64Array
    """The fraction of the group's compared items that have the feature."""
    other_groups_fraction: Float64Array
    """The same fraction in all other groups, reweighted to this group's distribution over strata."""
    odds_ratio: Float64Array
    log_pvalue: Float64Array


def _compute_log_upper_tail(excess: Float64Array, variance: Float64Array, third_cumulant: Float64Array) -> Float64Array:
    """Return log P(X - E[X] ≥ `excess`), approximating X by a shifted binomial with the same two higher cumulants.

    The result is 0 where `variance` is negligible.
    """
    has_variance = variance > _EPSILON
    variance = variance.clip(_EPSILON)
    skew_matched_probability = (1 - third_cumulant / variance) / 2
    # The binomial's range ends variance / probability above its mean, and must extend well beyond the observed count.
    max_probability = _MAX_SUPPORT_FRACTION * variance / excess.clip(_EPSILON)
    probability = np.minimum(skew_matched_probability, max_probability).clip(_MIN_PROBABILITY, 1 - _PROBABILITY_MARGIN)
    is_moderate_excess = excess < variance / _PROBABILITY_MARGIN / 2
    probability = np.where(is_moderate_excess, probability.clip(_PROBABILITY_MARGIN), probability)
    trial_count = variance / probability / (1 - probability)
    mean_successes = trial_count * probability
    success_count = (mean_successes + excess).clip(_EPSILON, trial_count)
    failure_count = trial_count - success_count
    tail = betainc(success_count, failure_count + 1, probability)
    log_chernoff_bound = -rel_entr(success_count, mean_successes) - rel_entr(
        failure_count, trial_count * (1 - probability)
    )
    log_tail = np.where(tail > _MIN_DIRECT_TAIL, np.log(tail.clip(_MIN_DIRECT_TAIL)), log_chernoff_bound)
    return np.where(has_variance, log_tail, 0.0)


def _compute_corrected_odds(hit_counts: Float64Array, totals: Float64Array) -> Float64Array:
    """Return the odds of `hit_counts` out of `totals`, with 0.5 added to both the hits and the misses."""
    return (hit_counts + _HALDANE_CORRECTION) / (totals - hit_counts + _HALDANE_CORRECTION)


class Strata:
    """Items that each belong to a stratum and a group. A stratum with only one group is excluded from comparisons."""

    def __init__(self, stratum_labels: Int64Array, group_indices: Int64Array) -> None:
        """Precompute the feature-independent terms of the test from each item's stratum label and group index."""
        _, self._stratum_indices = np.unique(stratum_labels, return_inverse=True)
        self._group_indices = group_indices
        # This and the other 2-D arrays have the shape (strata, groups).
        cell_sizes = np.zeros((self._stratum_indices.max() + 1, group_indices.max() + 1))
        np.add.at(cell_sizes, (self._stratum_indices, group_indices), 1)
        self._stratum_sizes = cell_sizes.sum(axis=1)
        totals = self._stratum_sizes[:, None]
        other_sizes = totals - cell_sizes
        cell_sizes[other_sizes == 0] = 0
        self.compared_counts = cell_sizes.sum(axis=0)
        """For each group, the number of its items that share a stratum with another group."""
        self._is_compared = (cell_sizes > 0)[self._stratum_indices, group_indices]
        self._other_group_weights = cell_sizes / other_sizes.clip(1)
        # Each cumulant of a cell's hypergeometric count is its coefficient times a function of the stratum's hit count.
        self._mean_coefficients = cell_sizes / totals
        self._variance_coefficients = cell_sizes * other_sizes / (totals**2 * (totals - 1).clip(1))
        self._third_cumulant_coefficients = (
            self._variance_coefficients * (other_sizes - cell_sizes) / (totals * (totals - 2).clip(1))
        )

    def _sum_weights_by_group(self, features: list[Int64Array], item_weights: np.ndarray) -> Float64Array:
        """Sum `item_weights` over each feature's item indices, by group. The result's shape is (features, groups)."""
        group_count = len(self.compared_counts)
        return np.array(
            [np.bincount(self._group_indices[items], item_weights[items], group_count) for items in features]
        )

    def test_features(self, features: list[Int64Array]) -> GroupTests:
        """Test each feature for enrichment in each group. A feature is given as the indices of its items."""
        stratum_count = len(self._stratum_sizes)
        stratum_hits = np.array(
            [np.bincount(self._stratum_indices[items], minlength=stratum_count) for items in features], float
        )
        group_hits = self._sum_weights_by_group(features, self._is_compared)
        item_weights = self._other_group_weights[self._stratum_indices, self._group_indices]
        own_weighted_hits = self._sum_weights_by_group(features, item_weights)
        other_group_hits = (stratum_hits @ self._other_group_weights - own_weighted_hits).clip(0)

        hits_times_misses = stratum_hits * (self._stratum_sizes - stratum_hits)
        excess = group_hits - stratum_hits @ self._mean_coefficients
        variance = hits_times_misses @ self._variance_coefficients
        third_cumulant = (
            hits_times_misses * (self._stratum_sizes - 2 * stratum_hits) @ self._third_cumulant_coefficients
        )
        group_odds = _compute_corrected_odds(group_hits, self.compared_counts)
        other_group_odds = _compute_corrected_odds(other_group_hits, self.compared_counts)
        group_sizes = self.compared_counts.clip(1)
        return GroupTests(
            fraction=group_hits / group_sizes,
            other_groups_fraction=other_group_hits / group_sizes,
            odds_ratio=group_odds / other_group_odds,
            log_pvalue=_compute_log_upper_tail(excess, variance, third_cumulant),
        )
