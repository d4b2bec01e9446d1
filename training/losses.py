"""Smooth measures of calibration and of ranking, for the log counts of a sample's pairs."""

import numpy as np
from scipy.special import expit, xlogy

_SMOOTHING_NATS = 0.15
"""A pair this near a threshold counts partly on both sides."""


def count_false_hits(log_counts, group, levels):
    """Return the weighted number of the `group`'s pairs at or below each of `levels`."""
    return expit((np.log(levels)[:, None] - log_counts[group.pair_indices]) / _SMOOTHING_NATS) @ group.weights


def compute_false_hit_ratios(log_counts, group, levels):
    return count_false_hits(log_counts, group, levels) / (group.total_weight * np.asarray(levels))


def compute_deviance(log_counts, groups, levels, tolerance, max_ratio=None):
    """Return the Poisson deviance of the false hits at each level in each group.

    False hits come in families, so no count is taken to be more precise than the relative `tolerance`. With
    `max_ratio`, only counts above that multiple of their expectation contribute.
    """
    deviance = 0.0
    for group in groups:
        observed = count_false_hits(log_counts, group, levels)
        expected = group.total_weight * levels * (max_ratio or 1)
        if max_ratio:
            observed = np.maximum(observed, expected)
        deviance += (
            2 * (xlogy(observed, observed / expected) - observed + expected) / (1 + tolerance**2 * expected)
        ).sum()
    return deviance


def find_thresholds(log_counts, group, rates):
    """Return the log counts below which the fractions `rates` of the `group`'s pairs lie."""
    order = np.argsort(log_counts[group.pair_indices])
    return np.interp(rates, np.cumsum(group.weights[order]) / group.total_weight, log_counts[group.pair_indices[order]])


def compute_coverage(log_counts, labels, rates):
    """Return the mean fraction of homologues that are found at the false-positive `rates`."""
    is_true = labels.true_weights > 0
    thresholds = find_thresholds(log_counts, labels.overall, rates)
    return (labels.true_weights[is_true] @ expit((thresholds - log_counts[is_true, None]) / _SMOOTHING_NATS)).mean()


def compute_sensitivity(log_counts, labels):
    """Return the mean fraction of a query's homologues that rank before its first false hit."""
    first_false = np.zeros(labels.query_indices.max() + 1)
    np.minimum.at(first_false, labels.query_indices[labels.is_false], log_counts[labels.is_false])
    return labels.true_weights @ expit((first_false[labels.query_indices] - log_counts) / _SMOOTHING_NATS)
