"""Comparing two classes of trials within each cluster, such as a patient, so that clusters may differ arbitrarily."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtr, stdtrit

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.odds import UNDEFINED_ESTIMATE, Estimate

_MIN_INFORMATION = 1e-12
_MIN_CLUSTERS_FOR_ROBUST_ERROR = 3


class PairedOdds(NamedTuple):
    """A Mantel-Haenszel estimate of the first class's odds factor divided by the second's, stratified by cluster."""

    log_ratio: float
    variance: float
    """The variance of `log_ratio` if all trials were independent."""
    influences: Float64Array
    """Each cluster's first-order effect on `log_ratio`."""

    @classmethod
    def from_trials(
        cls,
        is_success: BoolArray,
        null_probabilities: Float64Array,
        is_first_class: BoolArray,
        cluster_indices: Int64Array,
        cluster_count: int,
    ) -> Self:
        """Estimate the ratio from arrays with one element per trial.

        `null_probabilities` are the success probabilities at an odds factor of 1. If no cluster is informative,
        `log_ratio` is NaN.
        """
        cell_indices = 2 * cluster_indices + ~is_first_class

        def sum_by_class_and_cluster(values: Float64Array) -> Float64Array:
            sums = np.bincount(cell_indices, values, 2 * cluster_count).astype(float)
            return sums.reshape(cluster_count, 2).T

        # With these weights, E[successes] = odds factor × E[failures], however few trials a cluster has.
        success_weights = is_success * (1 - null_probabilities)
        failure_weights = ~is_success * null_probabilities
        successes = sum_by_class_and_cluster(success_weights)
        failures = sum_by_class_and_cluster(failure_weights)
        null_variances = null_probabilities * (1 - null_probabilities)
        information = sum_by_class_and_cluster(null_variances).sum(axis=0).clip(_MIN_INFORMATION)
        numerator_terms, denominator_terms = successes * failures[::-1] / information
        squared_successes = sum_by_class_and_cluster(success_weights**2).sum(axis=0)
        squared_failures = sum_by_class_and_cluster(failure_weights**2).sum(axis=0)
        variance_terms = failures.prod(axis=0) * squared_successes + successes.prod(axis=0) * squared_failures
        variance_sum = (variance_terms / information**2).sum()
        numerator = numerator_terms.sum()
        denominator = denominator_terms.sum()
        if not variance_sum:
            return cls(math.nan, math.inf, np.zeros(cluster_count))
        if not (numerator and denominator):
            # Continuity correction for a zero count: add half of a typical trial's weight to each side.
            trial_weight = variance_sum / (numerator + denominator)
            variance_sum += trial_weight**2
            numerator += trial_weight / 2
            denominator += trial_weight / 2
        influences = numerator_terms / numerator - denominator_terms / denominator
        return cls(math.log(numerator / denominator), variance_sum / numerator / denominator, influences)

    def estimate_ratio_to(self, other: PairedOdds, level: float) -> Estimate:
        """Return this ratio divided by `other`, from the same clusters, with its interval at confidence `level`.

        The interval and the p-value are each the more conservative of two: the normal approximation for independent
        trials, and Student's t with the cluster-robust standard error.
        """
        log_ratio = self.log_ratio - other.log_ratio
        if math.isnan(log_ratio):
            return UNDEFINED_ESTIMATE
        # Pairs of a standard error and its degrees of freedom.
        error_models = [(math.sqrt(self.variance + other.variance), math.inf)]
        influences = self.influences - other.influences
        informative_count = int(np.count_nonzero(influences))
        if informative_count >= _MIN_CLUSTERS_FOR_ROBUST_ERROR:
            robust_variance = influences @ influences * informative_count / (informative_count - 1)
            error_models.append((math.sqrt(robust_variance), informative_count - 1))
        log_half_widths = []
        pvalues = []
        for standard_error, degrees_of_freedom in error_models:
            log_half_widths.append(standard_error * stdtrit(degrees_of_freedom, (1 + level) / 2))
            pvalues.append(2 * float(stdtr(degrees_of_freedom, -abs(log_ratio) / standard_error)))
        return Estimate.from_log_interval(log_ratio, max(log_half_widths), max(pvalues))
